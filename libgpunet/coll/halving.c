/*
 * Recursive halving, for a power of two of ranks and no lossy codec. At level k a rank hands half
 * of its partial sums to the one whose number differs in bit k, until it holds one segment's total.
 * The totals then spread the same way back. Neighbours in rank exchange the most and distant ranks
 * the least, so a network's core carries half of what a ring gives it. Sums have the order of
 * recursive doubling.
 */
#include "coll/turn.h"

static int levels_of(const struct plan *plan)
{
    return __builtin_ctz((unsigned)plan->size);
}

static void shape(struct plan *plan)
{
    plan->phases = 2 * (uint32_t)levels_of(plan);
    plan->width = (uint32_t)plan->size / 2;
    plan->encodings = 1;
    plan->staggered = true;
}

/* The first of the segments whose low `bits` are those of `rank`. */
static int first_segment(int rank, int bits)
{
    return rank & ((1 << bits) - 1);
}

/* Adds what this rank kept of a segment at the level before to what it received. */
static struct codec_step combine(struct turn *turn, struct span piece, int segment, int level)
{
    struct codec_step step = turn_step(turn, piece);
    bool theirs_first = turn->plan->rank & 1 << (level - 1);

    if (theirs_first)
        turn_add_received(turn, &step, (uint32_t)segment >> level);
    if (level == 1)
        turn_add_input(turn, &step, piece);
    else
        turn_add_sent(turn, &step, (uint32_t)segment >> (level - 1));
    if (!theirs_first)
        turn_add_received(turn, &step, (uint32_t)segment >> level);
    return step;
}

static void halve(struct turn *turn, uint64_t round, int level)
{
    const struct plan *plan = turn->plan;
    int partner = plan->rank ^ 1 << level;

    for (int segment = first_segment(plan->rank, level); segment < plan->size;
         segment += 1 << level) {
        struct span piece = plan_piece(plan, segment, round);
        bool is_kept = !((segment ^ plan->rank) & 1 << level);
        struct message partial = {0};

        if (level > 0) {
            struct codec_step step = combine(turn, piece, segment, level);

            partial = turn_encode(turn, &step, (uint32_t)segment >> level);
        } else if (!is_kept) {
            partial = turn_encode_input(turn, piece, (uint32_t)segment >> 1);
        }
        if (is_kept)
            turn_receive(turn, partner, piece, (uint32_t)segment >> (level + 1));
        else
            turn_send(turn, partner, partial);
    }
}

/* A total that this rank holds once the exchange at `level` is over. */
static struct message total_of(struct turn *turn, uint64_t round, int segment, int level)
{
    const struct plan *plan = turn->plan;
    struct span piece = plan_piece(plan, segment, round);
    struct codec_step step;

    if ((segment ^ plan->rank) & 1 << level)
        return turn_store(turn, piece, (uint32_t)segment >> (level + 1));
    if (level == 0)
        return (struct message){0};
    if (level < levels_of(plan))
        return turn_encode_output(turn, piece, (uint32_t)segment >> level);
    step = combine(turn, piece, segment, level);
    return turn_finish_shared(turn, &step, piece);
}

/* Passes on all that the exchange at `level` has left this rank with, at the level below. */
static void spread(struct turn *turn, uint64_t round, int level)
{
    const struct plan *plan = turn->plan;
    int bit = (1 << level) / 2;

    for (int segment = first_segment(plan->rank, level); segment < plan->size;
         segment += 1 << level) {
        struct message total = total_of(turn, round, segment, level);

        if (level == 0)
            continue;
        turn_send(turn, plan->rank ^ bit, total);
        turn_receive_output(turn, plan->rank ^ bit, plan_piece(plan, segment ^ bit, round),
                            (uint32_t)segment >> level);
    }
}

static void describe(struct turn *turn, uint64_t round, uint32_t stage)
{
    if ((int)stage < levels_of(turn->plan))
        halve(turn, round, (int)stage);
    else
        spread(turn, round, (int)(turn->plan->phases - stage));
}

const struct algorithm algorithm_halving = {"recursive-halving", shape, describe};
