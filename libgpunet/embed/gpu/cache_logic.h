/*
 * Every decision of a table's kernels, one thread for one id. It compiles as CUDA and as C, so that
 * the test double runs the same logic as the GPU.
 *
 * The cache is set-associative, and any number of kernels may use it at once. Readers take no lock:
 * they copy a row and then check that its slot's version, or its stamp, has not moved. A hit raises
 * a slot's score, and a new row starts at 0 and replaces the lowest, so the rows of a scan replace
 * each other. Scores fade as rows come in, which lets the cache follow a change of favourites.
 */
#ifndef EMBED_GPU_CACHE_LOGIC_H
#define EMBED_GPU_CACHE_LOGIC_H

#include "embed/gpu/kernels.h"

#define EMBED_WAYS 16
#define EMBED_SCORE_MAX 15
#define EMBED_SCORE_WARM 4

/* Each score drops by 1 while the cache takes in this many times its capacity. */
#define EMBED_FADING 2

/* A slot's state is its row's epoch above a version, which is odd during a write. 0 is empty. */
#define EMBED_VERSION_BITS 20
#define EMBED_VERSION_MASK ((UINT64_C(1) << EMBED_VERSION_BITS) - 1)

#ifdef __CUDACC__

#define EMBED_PEEK(type, pointer) (*(const volatile type *)(pointer))
#define EMBED_POKE(type, pointer, value) (*(volatile type *)(pointer) = (value))

SHARED uint64_t embed_acquire(const uint64_t *word)
{
    uint64_t value;

    asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

SHARED uint64_t embed_acquire_from_host(const uint64_t *word)
{
    uint64_t value;

    asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

SHARED void embed_fence(void)
{
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

SHARED void embed_fence_for_host(void)
{
    __threadfence_system();
}

SHARED uint64_t embed_add(uint64_t *word, uint64_t amount)
{
    return atomicAdd((unsigned long long *)word, (unsigned long long)amount);
}

SHARED bool embed_replace(uint64_t *word, uint64_t expected, uint64_t value)
{
    return atomicCAS((unsigned long long *)word, expected, value) == expected;
}

SHARED uint32_t embed_set_low_bit(uint32_t *word)
{
    return atomicOr(word, 1u);
}

#else

/* The fences would do, but ThreadSanitizer sees only the order that an access itself carries. */
#define EMBED_PEEK(type, pointer) ((type)__atomic_load_n(pointer, __ATOMIC_ACQUIRE))
#define EMBED_POKE(type, pointer, value) __atomic_store_n(pointer, (type)(value), __ATOMIC_RELEASE)

SHARED uint64_t embed_acquire(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

SHARED uint64_t embed_acquire_from_host(const uint64_t *word)
{
    return embed_acquire(word);
}

SHARED void embed_fence(void)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

SHARED void embed_fence_for_host(void)
{
    embed_fence();
}

SHARED uint64_t embed_add(uint64_t *word, uint64_t amount)
{
    return __atomic_fetch_add(word, amount, __ATOMIC_RELAXED);
}

SHARED bool embed_replace(uint64_t *word, uint64_t expected, uint64_t value)
{
    return __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_RELAXED,
                                       __ATOMIC_RELAXED);
}

SHARED uint32_t embed_set_low_bit(uint32_t *word)
{
    return __atomic_fetch_or(word, 1u, __ATOMIC_ACQUIRE);
}

#endif

/* Where a row is. With no `row`, the host must find it; with no `state`, it is in the shard. */
struct embed_source {
    const uint8_t *row;
    uint64_t slot;
    uint64_t state;
};

SHARED uint64_t embed_epoch(const struct embed_view *view)
{
    return view->stamps ? embed_acquire_from_host(&view->stamps->epoch) : STAMP_FIRST_EPOCH;
}

SHARED bool embed_has_changed(const struct embed_view *view, int64_t id, uint64_t epoch)
{
    return EMBED_PEEK(uint64_t, stamp_stripe(view->stamps, view->stripes, id)) > epoch;
}

/* Consecutive ids fall in different sets, so a dense table that fits has no conflicts. */
SHARED uint64_t embed_set_of(const struct embed_view *view, int64_t id)
{
    uint64_t key = (uint64_t)id;

    if (key < view->sets)
        return key;
    return (key % view->sets + stamp_scramble(key / view->sets)) % view->sets;
}

/* The slot with this id, whatever its state, or -1. */
SHARED int64_t embed_find(const struct embed_view *view, uint64_t set, int64_t id, uint64_t *state)
{
    uint32_t matches = 0;

    for (uint32_t way = 0; way < view->ways; way++)
        matches |= (uint32_t)(EMBED_PEEK(int64_t, &view->ids[set * view->ways + way]) == id) << way;
    for (uint64_t slot = set * view->ways; matches; slot++, matches >>= 1) {
        if (!(matches & 1))
            continue;
        *state = embed_acquire(&view->states[slot]);
        if (*state && EMBED_PEEK(int64_t, &view->ids[slot]) == id)
            return (int64_t)slot;
    }
    return -1;
}

SHARED void embed_raise_score(const struct embed_view *view, uint64_t slot, bool is_warming)
{
    uint8_t score = EMBED_PEEK(uint8_t, &view->scores[slot]);

    if (is_warming && score < EMBED_SCORE_WARM)
        EMBED_POKE(uint8_t, &view->scores[slot], EMBED_SCORE_WARM);
    else if (score < EMBED_SCORE_MAX)
        EMBED_POKE(uint8_t, &view->scores[slot], (uint8_t)(score + 1));
}

SHARED bool embed_try_cache(const struct embed_view *view, int64_t id, uint64_t epoch,
                            bool is_warming, struct embed_source *source)
{
    uint64_t state = 0;
    int64_t slot = embed_find(view, embed_set_of(view, id), id, &state);

    if (slot < 0 || state & 1)
        return false;
    if (view->ways > 1)
        embed_raise_score(view, (uint64_t)slot, is_warming);
    if (state >> EMBED_VERSION_BITS < epoch) {
        if (embed_has_changed(view, id, state >> EMBED_VERSION_BITS))
            return false;
        /* Then later hits need not look across the bus. */
        embed_replace(&view->states[slot], state,
                      epoch << EMBED_VERSION_BITS | (state & EMBED_VERSION_MASK));
    }
    source->row = view->rows + (uint64_t)slot * view->row_bytes;
    source->slot = (uint64_t)slot;
    source->state = state;
    return true;
}

/* `shard_rows` if the shard lacks the id. */
SHARED uint64_t embed_shard_row(const struct embed_view *view, int64_t id)
{
    uint64_t row = (uint64_t)id - (uint64_t)view->first_id;

    if (view->id_stride > 1)
        row = row % view->id_stride ? view->shard_rows : row / view->id_stride;
    return row < view->shard_rows ? row : view->shard_rows;
}

SHARED uint32_t embed_region(const struct embed_view *view, int64_t id)
{
    return (uint32_t)(embed_shard_row(view, id) / (view->shard_rows / EMBED_REGIONS + 1));
}

SHARED struct embed_source embed_resolve(const struct embed_round *round, int64_t id,
                                         uint64_t epoch)
{
    const struct embed_view *view = &round->view;
    struct embed_source source = {NULL, 0, 0};
    uint64_t row;

    if (view->id_limit && (uint64_t)id >= view->id_limit)
        return source;
    if (view->sets && embed_try_cache(view, id, epoch, round->is_warming, &source))
        return source;
    row = embed_shard_row(view, id);
    if (row < view->shard_rows)
        source.row = view->shard + row * view->row_bytes;
    return source;
}

/* After copying from the shard. If it is still the copy's epoch, no row has changed meanwhile. */
SHARED uint64_t embed_begun(const struct embed_view *view)
{
    if (!view->stamps)
        return STAMP_FIRST_EPOCH;
    embed_fence_for_host();
    return EMBED_PEEK(uint64_t, &view->stamps->begun);
}

/* After copying: whether the copy is one whole row. */
SHARED bool embed_is_whole(const struct embed_view *view, int64_t id,
                           const struct embed_source *source, uint64_t epoch, bool is_disturbed)
{
    if (!source->state)
        return !is_disturbed || !embed_has_changed(view, id, epoch);
    embed_fence();
    return !((EMBED_PEEK(uint64_t, &view->states[source->slot]) ^ source->state) &
             EMBED_VERSION_MASK);
}

SHARED void embed_fade(uint8_t *score)
{
    uint8_t value = EMBED_PEEK(uint8_t, score);

    if (value)
        EMBED_POKE(uint8_t, score, (uint8_t)(value - 1));
}

/*
 * With the set's lock. `turn` counts the rows that it has taken in. If the lowest slots are all
 * being filled there is no victim, or else a batch's many new rows would push the favourites out.
 */
SHARED int64_t embed_choose_victim(const struct embed_view *view, uint64_t set, uint32_t turn,
                                   bool is_warming)
{
    uint8_t *scores = view->scores + set * view->ways;
    uint32_t fading = turn % (EMBED_FADING * view->ways);
    uint32_t lowest = is_warming ? EMBED_SCORE_WARM + 1 : EMBED_SCORE_MAX + 2;
    int64_t victim = -1;

    for (uint32_t i = 0; i < view->ways; i++) {
        uint32_t way = (turn + i) % view->ways;
        uint64_t state = EMBED_PEEK(uint64_t, &view->states[set * view->ways + way]);
        uint32_t standing = state ? EMBED_PEEK(uint8_t, &scores[way]) + 1u : 0;

        if (standing < lowest || (standing == lowest && victim < 0 && !is_warming)) {
            lowest = standing;
            victim = state & 1 ? -1 : (int64_t)(set * view->ways + way);
        }
    }
    if (fading < view->ways && !is_warming)
        embed_fade(&scores[fading]);
    /* A victim that had a hit suggests new favourites, for which the old must fade sooner. */
    if (victim >= 0 && lowest > 1 && !is_warming)
        for (uint32_t way = 0; way < view->ways; way++)
            embed_fade(&scores[way]);
    if (victim >= 0)
        EMBED_POKE(uint8_t, &view->scores[victim], is_warming ? EMBED_SCORE_WARM : 0);
    return victim;
}

SHARED bool embed_needs_no_copy(uint64_t state, uint64_t epoch)
{
    return state & 1 || state >> EMBED_VERSION_BITS >= epoch;
}

/* A slot that the caller must fill and publish, or -1 if the row is not to be cached. */
SHARED int64_t embed_claim(const struct embed_round *round, int64_t id, uint64_t epoch)
{
    const struct embed_view *view = &round->view;
    uint64_t set = embed_set_of(view, id);
    uint64_t state = 0;
    uint32_t lock;
    int64_t slot;

    do {
        if (embed_find(view, set, id, &state) >= 0 && embed_needs_no_copy(state, epoch))
            return -1;
        lock = embed_set_low_bit(&view->locks[set]);
    } while (lock & 1);
    embed_fence();
    slot = embed_find(view, set, id, &state);
    if (slot < 0) {
        slot = embed_choose_victim(view, set, lock >> 1, round->is_warming);
        lock += 2;
    } else if (embed_needs_no_copy(state, epoch)) {
        slot = -1;
    }
    if (slot >= 0) {
        EMBED_POKE(uint64_t, &view->states[slot], EMBED_PEEK(uint64_t, &view->states[slot]) | 1);
        embed_fence();
        EMBED_POKE(int64_t, &view->ids[slot], id);
    }
    embed_fence();
    EMBED_POKE(uint32_t, &view->locks[set], lock);
    return slot;
}

SHARED void embed_publish(const struct embed_view *view, int64_t slot, uint64_t epoch)
{
    uint64_t version = (EMBED_PEEK(uint64_t, &view->states[slot]) + 1) & EMBED_VERSION_MASK;

    embed_fence();
    EMBED_POKE(uint64_t, &view->states[slot], epoch << EMBED_VERSION_BITS | version);
}

SHARED void embed_record_miss(const struct embed_round *round, int64_t id, uint32_t place)
{
    uint64_t index = embed_add(&round->tally->misses, 1);

    if (round->miss_ids) {
        round->miss_ids[index] = id;
        round->miss_places[index] = place;
    } else if (index == 0) {
        round->control->unknown_id = id;
        round->control->has_unknown_id = 1;
    }
}

/* By one thread, after all that the lookup has written is visible. */
SHARED void embed_end_lookup(const struct embed_round *round)
{
    struct embed_tally *tally = round->tally;
    struct embed_control *control = round->control;
    uint64_t misses = EMBED_PEEK(uint64_t, &tally->misses);

    control->miss_count = misses;
    tally->last_misses = misses;
    tally->misses = 0;
    tally->blocks_ended = 0;
    tally->looks = 0;
    tally->scatter_looks = 0;
    if (round->is_last) {
        control->cache_hits = EMBED_PEEK(uint64_t, &tally->cache_hits);
        control->shard_hits = EMBED_PEEK(uint64_t, &tally->shard_hits);
        tally->cache_hits = 0;
        tally->shard_hits = 0;
    }
    embed_fence_for_host();
    if (round->miss_ids)
        EMBED_POKE(uint64_t, misses ? &control->ready : &control->done, round->number);
    else if (round->is_last)
        EMBED_POKE(uint64_t, &control->finished, 1);
}

/* By one thread: notes what the host has staged for this round. */
SHARED void embed_begin_scatter(const struct embed_round *round)
{
    struct embed_tally *tally = round->tally;
    bool is_staged = tally->last_misses && embed_acquire_from_host(&round->control->is_staged);

    tally->staged_rows = is_staged ? tally->last_misses : 0;
    tally->staged_epoch = is_staged ? EMBED_PEEK(uint64_t, &round->control->cache_epoch) : 0;
}

#endif
