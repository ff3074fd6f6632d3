/* A block takes a tile of ids at a time: a thread decides for each, and all threads copy. */
#include "embed/gpu/cache_logic.h"

#define VECTORS_IN_FLIGHT 4
#define BLOCKS_RESIDENT 4 /* on a multiprocessor; with more, registers spill */
#define LOOK_POLL_NS 100
#define FIRST_LOOK 2

struct tile {
    const uint8_t *sources[EMBED_THREADS]; /* null for a row that is not to be copied */
    uint8_t *targets[EMBED_THREADS];
    uint64_t epoch;
    uint64_t begun;
};

/* Sources change behind this GPU's caches, hence the loads that always fetch again. */
template <typename vector>
static __device__ void copy_as(tile &rows, uint32_t count, uint32_t bytes)
{
    uint32_t per_row = bytes / sizeof(vector);

    for (uint32_t base = threadIdx.x; base < count * per_row;
         base += VECTORS_IN_FLIGHT * EMBED_THREADS) {
        vector held[VECTORS_IN_FLIGHT];
        vector *targets[VECTORS_IN_FLIGHT];

#pragma unroll
        for (uint32_t i = 0; i < VECTORS_IN_FLIGHT; i++) {
            uint32_t row = (base + i * EMBED_THREADS) / per_row;
            uint32_t column = base + i * EMBED_THREADS - row * per_row;

            targets[i] = nullptr;
            if (row < count && rows.sources[row]) {
                held[i] = __ldcv((const vector *)rows.sources[row] + column);
                targets[i] = (vector *)rows.targets[row] + column;
            }
        }
#pragma unroll
        for (uint32_t i = 0; i < VECTORS_IN_FLIGHT; i++)
            if (targets[i])
                *targets[i] = held[i];
    }
}

/* The whole block calls it, each thread with its own row or with none. */
static __device__ void copy_rows(const embed_round &round, tile &rows, const uint8_t *source,
                                 uint8_t *target)
{
    uint32_t bytes = (uint32_t)round.view.row_bytes;

    rows.sources[threadIdx.x] = source;
    rows.targets[threadIdx.x] = target;
    if (!__syncthreads_or(source != nullptr))
        return;
    if (round.vector_bytes == 16)
        copy_as<uint4>(rows, round.tile_rows, bytes);
    else if (round.vector_bytes == 8)
        copy_as<uint2>(rows, round.tile_rows, bytes);
    else if (round.vector_bytes == 4)
        copy_as<unsigned>(rows, round.tile_rows, bytes);
    else if (round.vector_bytes == 2)
        copy_as<unsigned short>(rows, round.tile_rows, bytes);
    else
        copy_as<unsigned char>(rows, round.tile_rows, bytes);
    __syncthreads();
}

/* From the output, which nobody else writes. */
static __device__ void cache_rows(const embed_round &round, tile &rows, int64_t id,
                                  const uint8_t *row, uint64_t epoch)
{
    int64_t slot = row ? embed_claim(&round, id, epoch) : -1;

    copy_rows(round, rows, slot < 0 ? nullptr : row,
              slot < 0 ? nullptr : round.view.rows + slot * round.view.row_bytes);
    if (slot >= 0)
        embed_publish(&round.view, slot, epoch);
}

/*
 * Reads of one word of host memory take turns, at a microsecond each. So one block reads for all
 * that are waiting, and leaves the values in the tally. `looks` is odd while it does.
 */
template <typename function>
static __device__ void await_look(uint64_t *looks, uint64_t goal, function look)
{
    for (uint64_t seen = embed_acquire(looks); seen < goal; seen = embed_acquire(looks)) {
        if (seen & 1 || !embed_replace(looks, seen, seen + 1)) {
            __nanosleep(LOOK_POLL_NS);
            continue;
        }
        look();
        embed_fence();
        EMBED_POKE(uint64_t, looks, seen + 2);
    }
}

/* For a look that begins after all that this block has done. */
static __device__ uint64_t next_look(const uint64_t *looks)
{
    __threadfence();
    return (EMBED_PEEK(uint64_t, looks) + 3) & ~UINT64_C(1);
}

/* The whole block calls it. Gives the epoch, and leaves the latest change begun in `rows`. */
static __device__ uint64_t read_stamps(const embed_round &round, tile &rows, bool is_first)
{
    embed_tally *tally = round.tally;

    if (!round.view.stamps)
        return STAMP_FIRST_EPOCH;
    __syncthreads();
    if (threadIdx.x == 0) {
        await_look(&tally->looks, is_first ? FIRST_LOOK : next_look(&tally->looks), [&] {
            if (!is_first)
                EMBED_POKE(uint64_t, &tally->begun, embed_begun(&round.view));
            uint64_t epoch = embed_epoch(&round.view);

            embed_fence();
            EMBED_POKE(uint64_t, &tally->epoch, epoch);
        });
        rows.epoch = embed_acquire(&tally->epoch);
        rows.begun = EMBED_PEEK(uint64_t, &tally->begun);
    }
    __syncthreads();
    return rows.epoch;
}

static __device__ bool is_disturbed(const embed_round &round, tile &rows, uint64_t epoch)
{
    read_stamps(round, rows, false);
    return round.view.stamps && rows.begun != epoch;
}

/* A row that changed while it was being copied is copied again. No writer waits for this block. */
static __device__ void look_up_tile(const embed_round &round, tile &rows, uint32_t first,
                                    uint64_t &epoch, uint32_t &cache_hits, uint32_t &shard_hits)
{
    uint32_t index = first + threadIdx.x;
    bool is_wanted = threadIdx.x < round.tile_rows && index < round.count;
    int64_t id = is_wanted ? (round.sorting ? round.sorting->ids : round.ids)[index] : 0;
    uint32_t place =
        is_wanted && round.sorting ? min(round.sorting->places[index], round.count - 1) : index;
    uint8_t *target = round.rows + place * round.view.row_bytes;

    for (;; epoch = read_stamps(round, rows, false)) {
        embed_source source = is_wanted ? embed_resolve(&round, id, epoch) : embed_source{};
        bool is_from_shard = source.row && !source.state;

        if (is_wanted && !source.row)
            embed_record_miss(&round, id, place);
        copy_rows(round, rows, source.row, target);

        bool uses_shard = __syncthreads_or(is_from_shard);
        bool disturbed = uses_shard && is_disturbed(round, rows, epoch);
        bool is_whole = source.row && embed_is_whole(&round.view, id, &source, epoch, disturbed);

        if (uses_shard && round.view.sets)
            cache_rows(round, rows, id, is_whole && is_from_shard ? target : nullptr, epoch);
        cache_hits += is_whole && !is_from_shard;
        shard_hits += is_whole && is_from_shard;
        is_wanted = source.row && !is_whole;
        if (!__syncthreads_or(is_wanted))
            return;
    }
}

static __device__ void add_up(uint64_t *total, uint32_t own)
{
    for (int distance = 16; distance; distance /= 2)
        own += __shfl_down_sync(~0u, own, distance);
    if (threadIdx.x % 32 == 0 && own)
        embed_add(total, own);
}

extern "C" __global__ void __launch_bounds__(EMBED_THREADS, BLOCKS_RESIDENT)
    embed_lookup(const __grid_constant__ embed_round round)
{
    __shared__ tile rows;
    uint64_t epoch = read_stamps(round, rows, true);
    uint32_t cache_hits = 0;
    uint32_t shard_hits = 0;

    if (round.sorting && blockIdx.x == 0)
        round.sorting->counts[threadIdx.x] = round.sorting->filled[threadIdx.x] = 0;
    for (uint32_t first = blockIdx.x * round.tile_rows; first < round.count;
         first += gridDim.x * round.tile_rows)
        look_up_tile(round, rows, first, epoch, cache_hits, shard_hits);
    add_up(&round.tally->cache_hits, cache_hits);
    add_up(&round.tally->shard_hits, shard_hits);
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    embed_fence();
    if (embed_add(&round.tally->blocks_ended, 1) + 1 < gridDim.x)
        return;
    embed_fence();
    embed_end_lookup(&round);
}

extern "C" __global__ void __launch_bounds__(EMBED_THREADS)
    embed_scatter(const __grid_constant__ embed_round round)
{
    __shared__ tile rows;
    embed_tally *tally = round.tally;

    if (blockIdx.x * round.tile_rows >= tally->last_misses)
        return;
    if (threadIdx.x == 0)
        await_look(&tally->scatter_looks, FIRST_LOOK, [&] { embed_begin_scatter(&round); });
    __syncthreads();

    uint32_t staged_rows = (uint32_t)EMBED_PEEK(uint64_t, &tally->staged_rows);
    uint64_t epoch = EMBED_PEEK(uint64_t, &tally->staged_epoch);

    for (uint32_t first = blockIdx.x * round.tile_rows; first < staged_rows;
         first += gridDim.x * round.tile_rows) {
        uint32_t index = first + threadIdx.x;
        bool has_row = threadIdx.x < round.tile_rows && index < staged_rows;
        uint32_t place = has_row ? EMBED_PEEK(uint32_t, &round.miss_places[index]) : 0;
        int64_t id = has_row ? EMBED_PEEK(int64_t, &round.miss_ids[index]) : 0;
        uint8_t *target = round.rows + place * round.view.row_bytes;

        copy_rows(round, rows, has_row ? round.staged + index * round.view.row_bytes : nullptr,
                  target);
        if (round.view.sets && epoch)
            cache_rows(round, rows, id, has_row ? target : nullptr, epoch);
    }
}

/* These two take an id for each thread, and each thread also minds one region. */
extern "C" __global__ void __launch_bounds__(EMBED_THREADS)
    embed_count(const __grid_constant__ embed_round round)
{
    __shared__ uint32_t counts[EMBED_REGIONS];
    uint32_t place = blockIdx.x * EMBED_THREADS + threadIdx.x;

    counts[threadIdx.x] = 0;
    __syncthreads();
    if (place < round.count)
        atomicAdd(&counts[embed_region(&round.view, round.ids[place])], 1);
    __syncthreads();
    if (counts[threadIdx.x])
        atomicAdd(&round.sorting->counts[threadIdx.x], counts[threadIdx.x]);
}

extern "C" __global__ void __launch_bounds__(EMBED_THREADS)
    embed_sort(const __grid_constant__ embed_round round)
{
    __shared__ uint32_t totals[EMBED_REGIONS];
    __shared__ uint32_t own[EMBED_REGIONS]; /* this block's count, and then its first position */
    uint32_t place = blockIdx.x * EMBED_THREADS + threadIdx.x;
    int64_t id = place < round.count ? round.ids[place] : 0;
    uint32_t region = embed_region(&round.view, id);
    uint32_t start = 0;

    totals[threadIdx.x] = round.sorting->counts[threadIdx.x];
    own[threadIdx.x] = 0;
    __syncthreads();

    uint32_t position = place < round.count ? atomicAdd(&own[region], 1) : 0;

    for (uint32_t earlier = 0; earlier < threadIdx.x; earlier++)
        start += totals[earlier];
    __syncthreads();
    if (own[threadIdx.x])
        own[threadIdx.x] = start + atomicAdd(&round.sorting->filled[threadIdx.x], own[threadIdx.x]);
    __syncthreads();
    position += own[region];
    /* A caller that rewrites its ids meanwhile may get wrong rows, but no stray store. */
    if (place < round.count && position < round.count) {
        round.sorting->ids[position] = id;
        round.sorting->places[position] = place;
    }
}

template <typename vector> static __device__ void move_as(const embed_move &move)
{
    for (uint64_t i = blockIdx.x * EMBED_THREADS + threadIdx.x; i < move.bytes / sizeof(vector);
         i += gridDim.x * EMBED_THREADS)
        ((vector *)move.target)[i] = __ldcv((const vector *)move.source + i);
}

extern "C" __global__ void __launch_bounds__(EMBED_THREADS)
    embed_copy(const __grid_constant__ embed_move move)
{
    uint64_t bits = (uintptr_t)move.target | (uintptr_t)move.source | move.bytes;

    if (bits % 16 == 0)
        move_as<uint4>(move);
    else if (bits % 4 == 0)
        move_as<unsigned>(move);
    else
        move_as<unsigned char>(move);
}
