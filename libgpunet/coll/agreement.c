#include "coll/agreement.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "coll/butterfly.h"
#include "coll/links.h"
#include "coll/terms.h"

#define NO_PEER (-1)

struct letter {
    struct terms terms;
    uint8_t vector[PLAN_INLINE_BYTES_MAX];
};

_Static_assert(sizeof(struct letter) <= GPUNET_SMALL_MESSAGE_MAX, "a letter must go at once");

struct agreement {
    struct letter ours;
    struct letter theirs;
    struct letter half;     /* what leaves of ours, if that is not its start */
    struct letter *outcome; /* one of those two */
    struct gpunet_group *group;
    const struct plan *plan;
    uint64_t vector_bytes;
    uint8_t depth; /* of the next exchange: the steps that any rank can have had before it */
};

struct agreement *agreement_create(void)
{
    return malloc(sizeof(struct agreement));
}

static int await(struct links *links, int expected, uint64_t *received_bytes)
{
    struct link_completion completions[LINKS_BATCH];

    while (expected > 0) {
        int count = links_wait(links, completions, true);

        if (count < 0)
            return count;
        for (int i = 0; i < count; i++) {
            if (completions[i].kind == GPUNET_OP_RECV)
                *received_bytes = completions[i].bytes;
        }
        expected -= count;
    }
    return 0;
}

/* An inline vector's elements, or its bytes if nothing is reduced. */
static uint64_t unit_bytes(const struct agreement *agreement)
{
    return call_reduces(&agreement->plan->call) ? agreement->plan->element_bytes : 1;
}

static struct span whole(const struct agreement *agreement)
{
    uint64_t bytes = agreement->vector_bytes;

    return (struct span){0, bytes ? bytes / unit_bytes(agreement) : 0};
}

static uint8_t *start_of(struct agreement *agreement, struct span part)
{
    return agreement->ours.vector + part.offset * unit_bytes(agreement);
}

static struct letter *letter_with(struct agreement *agreement, struct span part)
{
    if (part.offset == 0)
        return &agreement->ours;
    agreement->half.terms = agreement->ours.terms;
    memcpy(agreement->half.vector, start_of(agreement, part), part.count * unit_bytes(agreement));
    return &agreement->half;
}

/* Sends our letter with `part` to `to`, and receives theirs from `from`. Either may be NO_PEER. */
static int exchange_part(struct agreement *agreement, int to, int from, struct span part)
{
    struct gpunet_group *group = agreement->group;
    uint64_t bytes = sizeof(struct terms) + part.count * unit_bytes(agreement);
    struct link_message send = {to, GPUNET_OP_SEND, letter_with(agreement, part), bytes,
                                .is_alone = true};
    struct link_message receive = {from,
                                   GPUNET_OP_RECV,
                                   &agreement->theirs,
                                   sizeof(struct letter),
                                   .is_alone = true,
                                   .depth = agreement->depth};
    int status = to == NO_PEER ? 0 : links_post(group->links, &send);

    if (status == 0 && from != NO_PEER)
        status = links_post(group->links, &receive);
    if (status == 0)
        status = await(group->links, (to != NO_PEER) + (from != NO_PEER), &bytes);
    if (status == 0 && bytes < sizeof(struct terms))
        return group_fail(group, error_set(-EPROTO, "rank %d sent a malformed message", from));
    return status;
}

static int exchange(struct agreement *agreement, int to, int from)
{
    return exchange_part(agreement, to, from, whole(agreement));
}

/* Once the ranks agree, the parts of the result need no terms. */
static int swap_results(struct agreement *agreement, int peer, struct span ours, struct span theirs)
{
    struct links *links = agreement->group->links;
    uint64_t bytes = theirs.count * unit_bytes(agreement);
    uint64_t received = 0;
    struct link_message send = {peer, GPUNET_OP_SEND, start_of(agreement, ours),
                                ours.count * unit_bytes(agreement), .is_alone = true};
    struct link_message receive = {peer,  GPUNET_OP_RECV,   start_of(agreement, theirs),
                                   bytes, .is_alone = true, .depth = agreement->depth};
    int status = links_post(links, &send);

    if (status == 0)
        status = links_post(links, &receive);
    if (status == 0)
        status = await(links, 2, &received);
    if (status == 0 && received != bytes)
        return group_fail(agreement->group,
                          error_set(-EPROTO, "rank %d sent a malformed message", peer));
    return status;
}

static int pass_on_outcome(struct agreement *agreement, int to)
{
    uint64_t bytes = sizeof(struct terms) + agreement->vector_bytes;
    struct link_message send = {to, GPUNET_OP_SEND, agreement->outcome, bytes, .is_alone = true};
    int status = links_post(agreement->group->links, &send);

    return status < 0 ? status : await(agreement->group->links, 1, &bytes);
}

/* Both ends of an exchange must combine in the same order. Without a reduction, at most one of two
 * bytes is not zero, so their sum is that byte. */
static void absorb(struct agreement *agreement, struct span part, bool theirs_first, bool is_last)
{
    const struct plan *plan = agreement->plan;
    bool reduces = call_reduces(&plan->call);
    struct codec_step step = {
        .type = reduces ? plan->call.type : GPUNET_U8,
        .reduction = plan->call.reduction,
        .count = part.count,
        .divisor = is_last && plan->call.reduction == GPUNET_AVERAGE ? (uint32_t)plan->size : 0,
        .inputs = {agreement->theirs.vector},
        .input_count = 1,
        .local_position = theirs_first,
        .local = start_of(agreement, part),
        .result = start_of(agreement, part),
    };

    terms_merge(&agreement->ours.terms, &agreement->theirs.terms);
    if (agreement->vector_bytes > 0 && !terms_have_dissent(&agreement->ours.terms))
        codec_run(&step);
}

/* Where hosts have several ranks, the butterfly is between their lowest. */
static int rank_of(const struct agreement *agreement, int member)
{
    const struct layout *layout = &agreement->group->layout;

    return layout_has_tiers(layout) ? layout_rank_at(layout, member, 0) : member;
}

/* The part of the vector that a seat answers for after that many halvings. */
static struct span part_of(const struct agreement *agreement, int seat, int halvings)
{
    struct span part = whole(agreement);

    for (int level = 0; level < halvings && level < agreement->plan->inline_halvings; level++) {
        uint64_t lower = part.count / 2;

        part = seat & 1 << level ? (struct span){part.offset + lower, part.count - lower}
                                 : (struct span){part.offset, lower};
    }
    return part;
}

/*
 * Ranks that disagree may halve differently. But two that exchange letters then know of it, and use
 * neither's values, and after the last level all know.
 */
static int run_levels(struct agreement *agreement, const struct butterfly *butterfly)
{
    int levels = butterfly->levels;
    int seat = butterfly->seat;
    int status = 0;

    for (int level = 0; level < levels && status == 0; level++, agreement->depth++) {
        int other = seat ^ 1 << level;
        int partner = rank_of(agreement, butterfly_rank_in(butterfly, other));

        status = exchange_part(agreement, partner, partner, part_of(agreement, other, level + 1));
        if (status == 0)
            absorb(agreement, part_of(agreement, seat, level + 1), other < seat,
                   level == levels - 1);
    }
    if (terms_have_dissent(&agreement->ours.terms))
        return status;
    for (int level = agreement->plan->inline_halvings; level > 0 && status == 0; level--) {
        int other = seat ^ 1 << (level - 1);

        status = swap_results(agreement, rank_of(agreement, butterfly_rank_in(butterfly, other)),
                              part_of(agreement, seat, level), part_of(agreement, other, level));
    }
    return status;
}

static int run_in_core(struct agreement *agreement, const struct butterfly *butterfly)
{
    int status = 0;

    if (butterfly->twin >= 0) {
        status = exchange(agreement, NO_PEER, rank_of(agreement, butterfly->twin));
        if (status == 0)
            absorb(agreement, whole(agreement), false, false);
    }
    agreement->depth += butterfly->has_outsiders;
    if (status == 0)
        status = run_levels(agreement, butterfly);
    if (status == 0 && butterfly->twin >= 0)
        status = exchange(agreement, rank_of(agreement, butterfly->twin), NO_PEER);
    return status;
}

/* How many exchanges bring together the letters of that many ranks. */
static uint8_t steps_for(int ranks)
{
    struct butterfly butterfly = butterfly_of(0, ranks);

    return (uint8_t)(butterfly.levels + butterfly.has_outsiders);
}

/* Sends our letter to `peer`, and takes its answer as the outcome. */
static int defer_to(struct agreement *agreement, int peer)
{
    const struct layout *layout = &agreement->group->layout;

    agreement->outcome = &agreement->theirs;
    agreement->depth = steps_for(layout->most) + steps_for(layout->hosts);
    return exchange(agreement, peer, peer);
}

static int run_butterfly(struct agreement *agreement, int member, int members)
{
    struct butterfly butterfly = butterfly_of(member, members);

    return butterfly.in_core ? run_in_core(agreement, &butterfly)
                             : defer_to(agreement, rank_of(agreement, butterfly.twin));
}

/* Letters go up a binomial tree on each host, so that only one leaves it, and the outcome down. */
static int run_in_tiers(struct agreement *agreement, const struct layout *layout)
{
    int ranks = layout_ranks_on(layout, layout->host);
    const int *own = layout->ranks + layout->starts[layout->host] + layout->place;
    int reach = 1;
    int status = 0;

    for (; reach < ranks && !(layout->place & reach) && status == 0; reach *= 2) {
        if (layout->place + reach >= ranks)
            continue;
        agreement->depth = steps_for(reach);
        status = exchange(agreement, NO_PEER, own[reach]);
        if (status == 0)
            absorb(agreement, whole(agreement), false, false);
    }
    agreement->depth = steps_for(layout->most);
    if (status == 0)
        status = layout->place > 0 ? defer_to(agreement, own[-reach])
                                   : run_butterfly(agreement, layout->host, layout->hosts);
    for (reach /= 2; reach > 0 && status == 0; reach /= 2) {
        if (layout->place + reach < ranks)
            status = pass_on_outcome(agreement, own[reach]);
    }
    return status;
}

static void write_letter(struct agreement *agreement, const uint8_t *input)
{
    const struct plan *plan = agreement->plan;
    uint8_t *vector = agreement->ours.vector;

    agreement->ours.terms = terms_of(&plan->call, plan->rank, plan->size);
    agreement->vector_bytes = plan->algorithm ? 0 : plan->vector_count * plan->element_bytes;
    if (agreement->vector_bytes == 0)
        return;
    if (plan->call.input_count < plan->vector_count)
        memset(vector, 0, agreement->vector_bytes);
    if (plan->call.input_count > 0)
        memcpy(vector + plan->input_origin * plan->element_bytes, input,
               plan->call.input_count * plan->element_bytes);
}

int agreement_run(struct gpunet_group *group, const struct plan *plan, const uint8_t *input,
                  uint8_t *output)
{
    struct agreement *agreement = group->agreement;
    int status;

    agreement->group = group;
    agreement->plan = plan;
    write_letter(agreement, input);
    agreement->outcome = &agreement->ours;
    agreement->depth = 0;
    status = layout_has_tiers(&group->layout) ? run_in_tiers(agreement, &group->layout)
                                              : run_butterfly(agreement, plan->rank, plan->size);
    if (status == 0)
        status = terms_check(&agreement->outcome->terms, plan->size);
    if (status == 0 && agreement->vector_bytes > 0 && plan->call.output_count > 0)
        memcpy(output, agreement->outcome->vector + plan->output_origin * plan->element_bytes,
               plan->call.output_count * plan->element_bytes);
    return status;
}
