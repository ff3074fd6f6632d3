/*
 * A lane is a table's side of one CUDA stream: a thread that serves the stream's operations in
 * order, and the memory that they use in turn. An idle lane goes to whichever stream needs one.
 */
#ifndef EMBED_GPU_LANE_H
#define EMBED_GPU_LANE_H

#include "embed/access.h"
#include "embed/gpu/device.h"
#include "embed/gpu/kernels.h"

struct lane_call {
    struct list link;
    struct lane *lane;
    unsigned references; /* the submitter's and the lane's */
    uint64_t number;

    /* In pinned memory. `extra` follows the control words, and is this call's alone. */
    struct embed_control *control;
    uint8_t *extra;
    uint8_t *staging; /* aligned to 128 bytes, and this call's while the stream is at it */

    /* In GPU memory. */
    struct embed_tally *tally;
    struct embed_sorting *sorting; /* if tier_wants_sorting() */

    /* The submitter sets these before lane_start(). */
    int (*serve)(struct gpunet_table *table, struct lane_call *call); /* for each ready round */
    struct access access;
    enum fetch_purpose purpose;

    struct gpunet_request *request;
    struct pinned_block *control_block;
    struct arena *arena;
};

/* Needs the device's scope. Keeps other submitters off the stream until lane_end(). */
int lane_begin(struct gpunet_table *table, struct table_device *device, cuda_stream stream,
               size_t extra_bytes, size_t staging_bytes, struct lane_call **call);

/* Before the stream is made to wait. The call takes a reference to `request`, which may be null. */
void lane_start(struct lane_call *call, struct gpunet_request *request);

/* A started call ends once control->finished is set, which the submitter must see to. */
void lane_end(struct lane_call *call);

#endif
