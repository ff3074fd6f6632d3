/* One rank's call of a collective, with its arguments checked. */
#ifndef COLL_CALL_H
#define COLL_CALL_H

#include <gpunet/coll.h>

#include "codec/codec.h"

enum call_kind {
    CALL_BARRIER,
    CALL_ALLREDUCE,
    CALL_REDUCE,
    CALL_REDUCE_SCATTER,
    CALL_ALLGATHER,
    CALL_BROADCAST,
    CALL_ALLTOALL,
    CALL_ALLTOALLV,
};

/* The kind of a codec whose name could not be read. */
#define CALL_CODEC_UNKNOWN (CODEC_LOSSLESS + 1)

/* A run of elements. */
struct span {
    uint64_t offset;
    uint64_t count;
};

/* What an all-to-all exchanges with one peer. */
struct call_blocks {
    struct span input;
    struct span output;
};

struct call {
    /* Ranks must agree on these. */
    enum call_kind kind;
    enum gpunet_type type;
    enum gpunet_reduction reduction;
    enum gpunet_algorithm algorithm;
    struct codec_spec codec;
    bool force_codec;
    int root;
    uint64_t count;

    /* These are the rank's own. A buffer that it does not use has a count of 0. */
    const uint8_t *input;
    uint8_t *output;
    uint64_t input_count;
    uint64_t output_count;
    float *feedback;
    struct call_blocks *blocks; /* for CALL_ALLTOALLV, by rank */
    bool on_device;
};

static inline bool call_reduces(const struct call *call)
{
    return call->kind == CALL_ALLREDUCE || call->kind == CALL_REDUCE ||
           call->kind == CALL_REDUCE_SCATTER;
}

/* These take any number, since it may have come from a peer. */
const char *call_kind_name(uint32_t kind);
const char *call_reduction_name(uint32_t reduction);
const char *call_algorithm_name(uint32_t algorithm);

/* Refuses one that this version does not know, and sets the error text. */
int call_check_flags(uint32_t flags);

/*
 * These add the options to a call and check it, in this order, and set the error text. Whether the
 * first refuses depends only on what ranks must agree on, which it fills in even then.
 */
int call_add_terms(struct call *call, const struct gpunet_coll_options *options, int size);
int call_add_buffers(struct call *call, const struct gpunet_coll_options *options, int rank,
                     int size);

#endif
