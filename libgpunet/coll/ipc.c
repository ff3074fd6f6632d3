#include "coll/ipc.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "coll/ipc_arena.h"
#include "coll/shm_link.h"
#include "coll/turn.h"
#include "ctrl/settings.h"

/* How long a group's first collective on a GPU waits for the neighbours' handles. One that comes
 * later is mapped by a later call, and until then its messages come through host memory. */
#define INTRODUCTION_NS (200 * MILLISECOND)
#define INTRODUCTION_NAP_NS (100 * MICROSECOND)

/* A rank's roles in a collective, above which the collective's number is kept. */
#define ROLE_LENDS 1
#define ROLE_BORROWS 2
#define ROLE_BITS 2

struct neighbour {
    struct shm_link *link; /* null for other ranks */
    _Atomic cuda_address memory;
    bool is_refused;
    uint64_t roles; /* this rank's towards it, in the current collective */
};

struct ipc {
    struct gpunet_group *group;
    bool is_allowed;
    const struct ipc_arena *arena; /* only the first GPU that a group uses takes part */
    _Atomic uint64_t collectives;
    atomic_bool has_fallback;
    char fallback[ERROR_TEXT_MAX];
    struct neighbour *begin; /* the range of `peers` that holds all neighbours */
    struct neighbour *end;
    struct neighbour peers[];
};

struct visit {
    struct ipc *ipc;
    const struct plan *plan;
};

int ipc_create(struct gpunet_group *group, struct ipc **ipc)
{
    struct ipc *made = calloc(1, sizeof(*made) + (size_t)group->size * sizeof(made->peers[0]));
    struct settings settings;
    int status = made ? settings_load(&settings) : error_set(-ENOMEM, "no memory for a group");

    for (int peer = 0; peer < group->size && status == 0; peer++) {
        made->peers[peer].link = links_neighbour(group->links, peer);
        if (made->peers[peer].link) {
            made->begin = made->begin ? made->begin : &made->peers[peer];
            made->end = &made->peers[peer + 1];
        }
    }
    if (status != 0 || !made->begin) {
        free(made);
        return status;
    }
    made->group = group;
    made->is_allowed = settings.local == LOCAL_CHOICE_AUTO;
    *ipc = made;
    return 0;
}

void ipc_destroy(struct ipc *ipc)
{
    free(ipc);
}

const char *ipc_fallback(const struct ipc *ipc)
{
    return ipc && ipc->has_fallback ? ipc->fallback : "";
}

static int rank_of(const struct ipc *ipc, const struct neighbour *neighbour)
{
    return (int)(neighbour - ipc->peers);
}

static void fall_back(struct ipc *ipc, int peer)
{
    error_format("GPU data from rank %d passes through host memory: %s", peer, error_text());
    log_write(LOG_WARN, "%s", error_text());
    if (!ipc->has_fallback)
        snprintf(ipc->fallback, sizeof(ipc->fallback), "%s", error_text());
    ipc->has_fallback = true;
}

/* Whether it has shown its arena, or has come to this collective without one. */
static bool has_spoken(const struct ipc *ipc, const struct neighbour *neighbour)
{
    const struct ipc_notice *notice = shm_link_peer_notice(neighbour->link);

    return notice->arena_id ||
           max_u64(notice->roles[0], notice->roles[1]) >> ROLE_BITS > ipc->collectives;
}

static void introduce(struct ipc *ipc, const struct ipc_arena *arena)
{
    uint64_t deadline_ns = clock_now_ns() + INTRODUCTION_NS;

    ipc->arena = arena;
    for (struct neighbour *neighbour = ipc->begin; neighbour < ipc->end; neighbour++) {
        if (!neighbour->link)
            continue;
        shm_link_own_notice(neighbour->link)->handle = arena->handle;
        shm_link_own_notice(neighbour->link)->arena_id = arena->id;
    }
    for (struct neighbour *neighbour = ipc->begin; neighbour < ipc->end; neighbour++) {
        while (neighbour->link && !has_spoken(ipc, neighbour) && clock_now_ns() < deadline_ns)
            clock_sleep_ns(INTRODUCTION_NAP_NS);
    }
}

/* Returns whether any neighbour is mapped, or may yet be. */
static bool map_neighbours(struct ipc *ipc)
{
    bool is_any_left = false;

    for (struct neighbour *neighbour = ipc->begin; neighbour < ipc->end; neighbour++) {
        const struct ipc_notice *notice;
        cuda_address memory;

        if (!neighbour->link || neighbour->is_refused)
            continue;
        notice = shm_link_peer_notice(neighbour->link);
        if (!neighbour->memory && notice->arena_id) {
            neighbour->is_refused = ipc_arena_map(ipc->arena->context, notice, &memory) != 0;
            if (neighbour->is_refused)
                fall_back(ipc, rank_of(ipc, neighbour));
            else
                neighbour->memory = memory;
        }
        is_any_left |= !neighbour->is_refused;
    }
    return is_any_left;
}

static int provide_arena(struct cuda_context *context, struct ipc_arena **arena)
{
    if (cuda_require_kernels(context) < 0)
        return -ENOTSUP;
    if (!*arena)
        return ipc_arena_create(context, arena);
    return (*arena)->id ? 0 : error_set(-ENOTSUP, "an earlier group could not share GPU memory");
}

void ipc_reserve(struct ipc *ipc, struct cuda_context *context, struct ipc_arena **arena,
                 struct plan *plan)
{
    if (!ipc || !ipc->is_allowed || !plan->algorithm || PLAN_BOXES * plan->width > IPC_SLOTS_MAX)
        return;
    if (!ipc->arena) {
        ipc->is_allowed = provide_arena(context, arena) == 0;
        if (!ipc->is_allowed) {
            fall_back(ipc, rank_of(ipc, ipc->begin));
            return;
        }
        introduce(ipc, *arena);
    }
    if (ipc->arena == *arena && map_neighbours(ipc))
        plan->arena = *arena;
}

void ipc_announce(struct ipc *ipc, const struct plan *plan)
{
    if (!ipc)
        return;
    for (struct neighbour *neighbour = ipc->begin; neighbour < ipc->end; neighbour++) {
        if (!neighbour->link)
            continue;
        neighbour->roles = plan->arena ? ROLE_LENDS | (neighbour->memory ? ROLE_BORROWS : 0) : 0;
        shm_link_own_notice(neighbour->link)->roles[ipc->collectives % 2] =
            (ipc->collectives + 1) << ROLE_BITS | neighbour->roles;
    }
}

/* Every rank took part in the agreement, so every neighbour has announced its roles. */
void ipc_begin(struct ipc *ipc, const struct plan *plan)
{
    if (!ipc)
        return;
    for (struct neighbour *neighbour = ipc->begin; neighbour < ipc->end && plan->arena;
         neighbour++) {
        uint64_t theirs = neighbour->link
                              ? shm_link_peer_notice(neighbour->link)->roles[ipc->collectives % 2]
                              : 0;

        neighbour->roles &=
            (theirs & ROLE_BORROWS ? ROLE_LENDS : 0) | (theirs & ROLE_LENDS ? ROLE_BORROWS : 0);
    }
    ipc->collectives++;
}

bool ipc_is_loan(const struct ipc *ipc, int peer, bool is_send)
{
    return ipc && ipc->peers[peer].roles & (is_send ? ROLE_LENDS : ROLE_BORROWS);
}

void ipc_note_arrival(const struct ipc *ipc, const struct plan *plan, uint64_t offset,
                      const struct link_completion *completion)
{
    uint64_t last_offset = IPC_ARENA_BYTES - plan->slot_bytes + PLAN_SLOT_HEADER_BYTES;
    uint64_t loan_offset = min_u64(completion->loan_offset, last_offset) & -PLAN_SLOT_HEADER_BYTES;

    ipc_sources_at(plan, offset)->arrival = ipc_is_loan(ipc, completion->peer, false)
                                                ? ipc->peers[completion->peer].memory + loan_offset
                                                : cuda_address_of(plan->scratch + offset);
}

static int cancel_departure(void *context, int peer UNUSED, const struct message *message)
{
    const struct plan *plan = ((const struct visit *)context)->plan;

    ipc_sources_at(plan, ipc_offset_of(plan, message->data))->departure = 0;
    return 0;
}

static int book_departure(void *context, int peer, const struct message *message)
{
    const struct visit *visit = context;
    uint64_t offset = ipc_offset_of(visit->plan, message->data);

    if (!ipc_is_loan(visit->ipc, peer, true))
        ipc_sources_at(visit->plan, offset)->departure = visit->plan->arena->memory + offset;
    return 0;
}

/* A message is copied out if any of the peers that it goes to needs that. */
void ipc_before_turn(struct ipc *ipc, const struct plan *plan, uint64_t turn)
{
    static const struct turn_visitor canceller = {.send = cancel_departure};
    static const struct turn_visitor booker = {.send = book_departure};
    struct visit visit = {ipc, plan};

    turn_visit(plan, turn, &canceller, &visit);
    turn_visit(plan, turn, &booker, &visit);
}

static int return_loan(void *context, int peer, const struct message *message UNUSED)
{
    const struct ipc *ipc = context;

    if (ipc_is_loan(ipc, peer, false))
        shm_link_return_loan(ipc->peers[peer].link);
    return 0;
}

void ipc_after_turn(struct ipc *ipc, const struct plan *plan, uint64_t turn)
{
    static const struct turn_visitor returner = {.receive = return_loan};

    if (turn >= PLAN_LANES)
        turn_visit(plan, turn - PLAN_LANES, &returner, ipc);
}

/* A lender that has failed lets its stream run on, over slots that this rank may have been reading.
 */
static int check_lenders(struct ipc *ipc)
{
    for (struct neighbour *neighbour = ipc->begin; neighbour < ipc->end; neighbour++) {
        int status = neighbour->roles & ROLE_BORROWS ? shm_link_check_abort(neighbour->link) : 0;

        if (status < 0)
            return group_fail(ipc->group, status);
    }
    return 0;
}

/* After a failure the remaining kernels still run, and must find no source. */
int ipc_end(struct ipc *ipc, const struct plan *plan, int status)
{
    for (uint64_t slot = 0; slot < PLAN_BOXES * plan->width; slot++) {
        __atomic_store_n(&plan->arena->sources[slot].arrival, 0, __ATOMIC_RELAXED);
        __atomic_store_n(&plan->arena->sources[slot].departure, 0, __ATOMIC_RELAXED);
    }
    return status < 0 ? status : check_lenders(ipc);
}
