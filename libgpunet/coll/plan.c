#include "coll/plan.h"

#include "coll/butterfly.h"

/* Segments start on a cache line, if the buffer does. */
#define SEGMENT_GRANULE 64

/* Enough rounds to hide the element-wise work, unless that makes pieces not worth a message. */
#define ROUNDS_WANTED 8
#define PIECE_BYTES_MIN (128 * KIB)

/* Blocks of unequal counts give no size that all ranks know. */
#define UNEQUAL_PIECE_BYTES MIB

#define DOUBLING_BYTES_MAX (128 * KIB)
#define TWO_SHOT_BYTES_MAX (512 * KIB)
#define TWO_SHOT_RANKS_MAX 16

/* Between hosts, a ring's many exchanges pay once each moves this much. */
#define RING_SEGMENT_BYTES_MIN (4 * KIB)

/* It needs a slot for every other rank, and beyond this the pieces get too small. */
#define HALVING_RANKS_MAX 32

/* An inline vector is halved, at one more exchange each time, until one half of the hosts sends the
 * other no more than the first of these, or a host no more than the second. */
#define INLINE_CROSSING_BYTES (16 * KIB)
#define INLINE_HALVED_BYTES_MIN (2 * KIB)

/* Between hosts it needs a slot for each rank of the group, which makes the pieces small. */
#define TWO_SHOT_TIERED_RANKS_MAX 32

static uint64_t divide_up(uint64_t value, uint64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static uint64_t round_up(uint64_t value, uint64_t multiple)
{
    return divide_up(value, multiple) * multiple;
}

static uint64_t vector_bytes(const struct plan *plan)
{
    return plan->vector_count * plan->element_bytes;
}

/* The ranks, or the hosts if each acts as one. */
static int parties(const struct plan *plan)
{
    return plan->layout ? plan->layout->hosts : plan->size;
}

static void lay_out_vector(struct plan *plan)
{
    const struct call *call = &plan->call;
    uint64_t own_block = call->count * (uint64_t)plan->rank;

    if (call->kind == CALL_REDUCE_SCATTER || call->kind == CALL_ALLGATHER ||
        call->kind == CALL_ALLTOALL) {
        plan->vector_count = call->count * (uint64_t)plan->size;
        plan->segment_count = call->count;
    } else {
        plan->vector_count = call->count;
        plan->segment_count =
            round_up(divide_up(call->count, (uint64_t)parties(plan)), SEGMENT_GRANULE);
    }
    plan->input_origin = call->kind == CALL_ALLGATHER ? own_block : 0;
    plan->output_origin = call->kind == CALL_REDUCE_SCATTER ? own_block : 0;
}

static bool may_be_inline(const struct call *call)
{
    return call->algorithm == GPUNET_ALGORITHM_AUTO ||
           call->algorithm == GPUNET_ALGORITHM_RECURSIVE_DOUBLING;
}

static bool uses_codec(const struct plan *plan)
{
    const struct call *call = &plan->call;

    if (plan->size == 1)
        return false;
    if (call->kind == CALL_ALLTOALLV || vector_bytes(plan) > PLAN_INLINE_BYTES_MAX)
        return true;
    /* Inline, these combine in another order, which would show in a lossless result. */
    if (call->codec.kind == CODEC_LOSSLESS && call->algorithm == GPUNET_ALGORITHM_AUTO &&
        (call->kind == CALL_REDUCE || call->kind == CALL_REDUCE_SCATTER))
        return false;
    if (call->codec.kind == CODEC_LOSSLESS && plan->layout && may_be_inline(call))
        return false;
    return call->force_codec;
}

static bool is_inline(const struct plan *plan)
{
    const struct call *call = &plan->call;

    if (call->kind == CALL_ALLTOALLV)
        return false;
    if (plan->vector_count == 0)
        return true;
    return call->kind != CALL_ALLTOALL && vector_bytes(plan) <= PLAN_INLINE_BYTES_MAX &&
           plan->codec.kind == CODEC_NONE && may_be_inline(call);
}

/* The last level gains nothing by it, and neither does shared memory. */
static int count_inline_halvings(const struct plan *plan, const struct layout *layout)
{
    int levels = butterfly_of(0, layout->hosts).levels;
    uint64_t most = max_u64(2 * INLINE_CROSSING_BYTES >> levels, INLINE_HALVED_BYTES_MIN);
    int halvings = 0;

    while (halvings < levels - 1 && vector_bytes(plan) >> halvings > most)
        halvings++;
    return halvings;
}

static bool is_lossy(const struct plan *plan)
{
    return plan->codec.kind != CODEC_NONE && plan->codec.kind != CODEC_LOSSLESS;
}

static bool suits_halving(const struct plan *plan, const struct layout *layout)
{
    return plan->call.kind == CALL_ALLREDUCE && !is_lossy(plan) && layout->most == 1 &&
           plan->size > 2 && plan->size <= HALVING_RANKS_MAX &&
           !butterfly_of(0, plan->size).has_outsiders;
}

/*
 * Recursive doubling has the fewest exchanges and sends the most. Two-shot sends no more than a
 * ring, in two exchanges, and encodes each value only twice. A ring talks to one neighbour, so
 * large messages cross a network's core least often and never converge on one receiver.
 */
static enum gpunet_algorithm choose_automatically(const struct plan *plan,
                                                  const struct layout *layout)
{
    if (layout->hosts > 2 && !is_lossy(plan) &&
        vector_bytes(plan) >
            max_u64(RING_SEGMENT_BYTES_MIN * (uint64_t)parties(plan), PLAN_INLINE_BYTES_MAX))
        return GPUNET_ALGORITHM_RING;
    if (plan->call.kind == CALL_ALLREDUCE && vector_bytes(plan) <= DOUBLING_BYTES_MAX)
        return GPUNET_ALGORITHM_RECURSIVE_DOUBLING;
    if (parties(plan) > 2 && parties(plan) <= TWO_SHOT_RANKS_MAX &&
        plan->size <= TWO_SHOT_TIERED_RANKS_MAX &&
        (vector_bytes(plan) <= TWO_SHOT_BYTES_MAX || (is_lossy(plan) && call_reduces(&plan->call))))
        return GPUNET_ALGORITHM_TWO_SHOT;
    return GPUNET_ALGORITHM_RING;
}

static const struct algorithm *choose_algorithm(const struct plan *plan,
                                                const struct layout *layout)
{
    enum gpunet_algorithm choice = plan->call.algorithm;
    enum call_kind kind = plan->call.kind;

    if (kind == CALL_ALLTOALL || kind == CALL_ALLTOALLV)
        return &algorithm_alltoall;
    if (kind == CALL_BROADCAST || plan->size == 1)
        return &algorithm_broadcast;
    if (kind == CALL_REDUCE)
        return &algorithm_reduce;
    if (choice == GPUNET_ALGORITHM_AUTO && suits_halving(plan, layout))
        return &algorithm_halving;
    if (choice == GPUNET_ALGORITHM_AUTO)
        choice = choose_automatically(plan, layout);
    if (choice == GPUNET_ALGORITHM_RECURSIVE_DOUBLING)
        return &algorithm_doubling;
    return choice == GPUNET_ALGORITHM_TWO_SHOT ? &algorithm_two_shot : &algorithm_ring;
}

static uint64_t slot_bytes_for(const struct plan *plan, uint64_t count)
{
    uint64_t raw_bytes = plan->layout ? count * plan->element_bytes : 0;
    uint64_t bytes = max_u64(codec_bound(&plan->codec, plan->call.type, count), raw_bytes);

    return PLAN_SLOT_HEADER_BYTES + round_up(bytes, PLAN_SLOT_HEADER_BYTES);
}

static void cut_into_pieces(struct plan *plan)
{
    uint64_t wanted = plan->call.kind == CALL_ALLTOALLV
                          ? UNEQUAL_PIECE_BYTES / plan->element_bytes
                          : max_u64(plan->segment_count / plan->trips_per_round / ROUNDS_WANTED,
                                    PIECE_BYTES_MIN / plan->element_bytes);
    uint64_t room = PLAN_SCRATCH_BYTES_MAX / PLAN_BOXES / plan->width;

    /* Thousands of slots leave no room for a tile of lossless f64. The bits stay the same. */
    if (plan->codec.kind == CODEC_LOSSLESS && slot_bytes_for(plan, 1) > room)
        plan->codec = (struct codec_spec){0};
    plan->piece_count = 1;
    while (plan->piece_count < wanted && slot_bytes_for(plan, 2 * plan->piece_count) <= room)
        plan->piece_count *= 2;
    plan->slot_bytes = slot_bytes_for(plan, min_u64(plan->piece_count, plan->segment_count));
    plan->rounds = divide_up(plan->segment_count, plan->piece_count * plan->trips_per_round) +
                   plan->extra_rounds;
    plan->turns = (divide_up(plan->rounds, PLAN_LANES) * plan->phases + 1 +
                   plan_lane_delay(plan, PLAN_LANES - 1)) *
                  PLAN_LANES;
}

void plan_make(struct plan *plan, const struct call *call, int rank, int size,
               const struct layout *layout)
{
    *plan = (struct plan){.call = *call, .rank = rank, .size = size, .trips_per_round = 1};
    plan->contributors = (uint32_t)size;
    if (call->kind == CALL_ALLREDUCE && layout_has_tiers(layout))
        plan->layout = layout;
    plan->element_bytes = codec_type_bytes(call->type);
    lay_out_vector(plan);
    if (uses_codec(plan))
        plan->codec = call->codec;
    if (is_inline(plan)) {
        if (call->algorithm == GPUNET_ALGORITHM_AUTO)
            plan->inline_halvings = count_inline_halvings(plan, layout);
        return;
    }
    plan->direct = !call->on_device && plan->codec.kind == CODEC_NONE;
    plan->algorithm = choose_algorithm(plan, layout);
    if (plan->layout) {
        plan->between = plan->algorithm;
        plan->algorithm = &algorithm_hierarchy;
    }
    plan->algorithm->shape(plan);
    cut_into_pieces(plan);
}

const char *plan_algorithm_name(const struct plan *plan)
{
    if (plan->inline_halvings > 0)
        return plan->layout ? "hierarchical-recursive-halving" : algorithm_halving.name;
    if (!plan->layout)
        return (plan->algorithm ? plan->algorithm : &algorithm_doubling)->name;
    if (plan->between == &algorithm_ring)
        return "hierarchical-ring";
    return plan->between == &algorithm_two_shot ? "hierarchical-two-shot"
                                                : "hierarchical-recursive-doubling";
}

uint64_t plan_scratch_bytes(const struct plan *plan)
{
    return PLAN_BOXES * plan->width * plan->slot_bytes;
}

struct span plan_piece_of(const struct plan *plan, struct span whole, uint64_t round)
{
    uint64_t start = round * plan->piece_count;

    return (struct span){whole.offset + start,
                         min_u64(excess_u64(whole.count, start), plan->piece_count)};
}

struct span plan_piece(const struct plan *plan, int segment, uint64_t round)
{
    uint64_t start = (uint64_t)segment * plan->segment_count;
    struct span whole = {start,
                         min_u64(excess_u64(plan->vector_count, start), plan->segment_count)};

    return plan_piece_of(plan, whole, round);
}
