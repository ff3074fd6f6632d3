/*
 * Recursive doubling. Both ends of an exchange combine the same two encoded messages in the same
 * order, never their own exact values, so they get the same bits.
 */
#include "coll/butterfly.h"
#include "coll/turn.h"

static void shape(struct plan *plan)
{
    struct butterfly butterfly = butterfly_of(plan->rank, plan->size);
    uint32_t core = UINT32_C(1) << butterfly.levels;

    plan->phases = (uint32_t)butterfly.levels + (butterfly.has_outsiders ? 2 : 0);
    plan->width = 1;
    /* Each edge of the tree of sums is one, and so is the result if it goes to outsiders. */
    plan->encodings = (uint32_t)plan->size + core - 2 + (butterfly.has_outsiders ? 1 : 0);
    plan->segment_count = plan->vector_count;
}

static void describe_outsider(struct turn *turn, struct span piece, uint32_t stage, int twin)
{
    if (stage == 0)
        turn_send(turn, twin, turn_encode_input(turn, piece, 0));
    else if (stage == turn->plan->phases - 1)
        turn_receive_output(turn, twin, piece, 0);
    else if (stage == turn->plan->phases)
        turn_store(turn, piece, 0);
}

static struct codec_step step_before(struct turn *turn, struct span piece, int level,
                                     const struct butterfly *butterfly)
{
    struct codec_step step = turn_step(turn, piece);

    if (level == 0) {
        turn_add_input(turn, &step, piece);
        if (butterfly->twin >= 0)
            turn_add_received(turn, &step, 0);
    } else if (butterfly->seat & 1 << (level - 1)) {
        turn_add_received(turn, &step, 0);
        turn_add_sent(turn, &step, 0);
    } else {
        turn_add_sent(turn, &step, 0);
        turn_add_received(turn, &step, 0);
    }
    return step;
}

static void describe_level(struct turn *turn, struct span piece, int level,
                           const struct butterfly *butterfly)
{
    struct codec_step step = step_before(turn, piece, level, butterfly);

    if (level < butterfly->levels) {
        int partner = butterfly_rank_in(butterfly, butterfly->seat ^ 1 << level);

        turn_send(turn, partner, turn_encode(turn, &step, 0));
        turn_receive(turn, partner, piece, 0);
    } else if (butterfly->has_outsiders) {
        struct message result = turn_finish_shared(turn, &step, piece);

        if (butterfly->twin >= 0)
            turn_send(turn, butterfly->twin, result);
    } else {
        turn_finish(turn, &step, piece);
    }
}

static void describe(struct turn *turn, uint64_t round, uint32_t stage)
{
    struct butterfly butterfly = butterfly_of(turn->plan->rank, turn->plan->size);
    struct span piece = plan_piece(turn->plan, 0, round);
    int level = (int)stage - (butterfly.has_outsiders ? 1 : 0);

    if (!butterfly.in_core)
        describe_outsider(turn, piece, stage, butterfly.twin);
    else if (level < 0 && butterfly.twin >= 0)
        turn_receive(turn, butterfly.twin, piece, 0);
    else if (level >= 0 && level <= butterfly.levels)
        describe_level(turn, piece, level, &butterfly);
}

const struct algorithm algorithm_doubling = {"recursive-doubling", shape, describe};
