/*
 * How one rank carries out a call: which algorithm, in pieces of what size.
 *
 * Whatever shapes the messages depends only on what ranks agree on, so that a rank with host
 * buffers and one with GPU buffers fit together. The order in which an element's values are
 * combined depends on neither the piece size nor a lossless codec.
 *
 * An algorithm moves one piece of each segment in a `round`, which has `phases` exchanges of
 * messages. PLAN_LANES rounds are under way at once, and take turns: see turn.h.
 */
#ifndef COLL_PLAN_H
#define COLL_PLAN_H

#include "base/util.h"
#include "coll/call.h"
#include "coll/layout.h"

#define PLAN_LANES UINT64_C(4)

/* Up to this size the data rides on the messages by which ranks agree, and skips the codec. */
#define PLAN_INLINE_BYTES_MAX (48 * KIB)

/* A lane has this many boxes to receive into and to send from, each of `width` slots. */
#define PLAN_INBOXES 3
#define PLAN_OUTBOXES 2
#define PLAN_BOXES (PLAN_LANES * (PLAN_INBOXES + PLAN_OUTBOXES))
#define PLAN_SCRATCH_BYTES_MAX (32 * MIB)

/* A slot starts with the length of what it holds, and has its data at this offset. */
#define PLAN_SLOT_HEADER_BYTES UINT64_C(128)

struct ipc_arena;
struct plan;
struct turn;

struct algorithm {
    const char *name;
    /* Sets phases, width and encodings, and segment_count if it is not the default. */
    void (*shape)(struct plan *plan);
    /* Describes what happens before a round's exchange number `stage`, and that exchange. The
     * last stage is number `phases`: it receives nothing. */
    void (*stage)(struct turn *turn, uint64_t round, uint32_t stage);
};

extern const struct algorithm algorithm_ring;
extern const struct algorithm algorithm_doubling;
extern const struct algorithm algorithm_halving;
extern const struct algorithm algorithm_two_shot;
extern const struct algorithm algorithm_broadcast;
extern const struct algorithm algorithm_reduce;
extern const struct algorithm algorithm_alltoall;
extern const struct algorithm algorithm_hierarchy;

struct plan {
    struct call call;
    int rank;
    int size;
    const struct algorithm *algorithm; /* null if the data is inline */
    int inline_halvings;     /* then, the levels that exchange only half of what is left */
    struct codec_spec codec; /* none if the call's is skipped */
    size_t element_bytes;
    uint32_t contributors; /* what an average divides by */

    /* Set for an AllReduce that combines within hosts first: see hierarchy.c. */
    const struct layout *layout;
    const struct algorithm *between;
    uint32_t trips_per_round; /* pieces of each segment; 1 for other algorithms */
    uint32_t extra_rounds;

    /* The ranks' buffers are windows on one vector, which is cut into a segment for each rank. */
    uint64_t vector_count;
    uint64_t input_origin;
    uint64_t output_origin;
    uint64_t segment_count;
    uint64_t piece_count;

    uint32_t phases;
    uint32_t width;     /* the most slots that a turn receives into, or sends from */
    uint32_t encodings; /* whose errors add up in one element of the result */
    bool staggered;     /* the lanes are at different stages, since those load different links */
    uint64_t rounds;
    uint64_t turns;
    bool direct; /* messages go from and to the caller's buffers where they can */

    uint64_t slot_bytes;
    uint8_t *scratch; /* whoever runs the plan sets these three */
    void *workspace;
    struct ipc_arena *arena; /* if the steps' slots are in GPU memory: see ipc.h */
};

void plan_make(struct plan *plan, const struct call *call, int rank, int size,
               const struct layout *layout);
const char *plan_algorithm_name(const struct plan *plan);
uint64_t plan_scratch_bytes(const struct plan *plan);

/* The part of `whole` that moves in a round. It may be empty. */
struct span plan_piece_of(const struct plan *plan, struct span whole, uint64_t round);

/* The same for a segment of the vector. */
struct span plan_piece(const struct plan *plan, int segment, uint64_t round);

/* The turns that a lane sits out at first. */
static inline uint64_t plan_lane_delay(const struct plan *plan, uint64_t lane)
{
    return plan->staggered ? lane * plan->phases / PLAN_LANES : 0;
}

/* The rank that is `distance` places further round the ring. */
static inline int plan_rank_at(const struct plan *plan, int distance)
{
    return ((plan->rank + distance) % plan->size + plan->size) % plan->size;
}

#endif
