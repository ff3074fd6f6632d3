#include "embed/gpu/enqueue.h"

#include <string.h>

#include "embed/gpu/tier.h"

CUDA_MODULE(embed_kernels, "embed_lookup", "embed_scatter", "embed_count", "embed_sort",
            "embed_copy");

enum kernel {
    KERNEL_LOOKUP,
    KERNEL_SCATTER,
    KERNEL_COUNT,
    KERNEL_SORT,
    KERNEL_COPY,
};

/* The staging of one round, in which every row may be a miss. */
#define ROUND_BYTES (64 * MIB)

/* What a block has in flight at once, and enough blocks to fill a large GPU. */
#define TILE_BYTES (16 * KIB)
#define BLOCKS_MAX 1056

/* With fewer ids, all are in flight at once in any order. */
#define SORTED_MIN 8192

#define STAGING_ALIGNMENT 128

static size_t aligned(size_t bytes)
{
    return bytes + -bytes % STAGING_ALIGNMENT;
}

static int launch(const struct submission *submission, enum kernel kernel, uint64_t tiles,
                  const void *arguments)
{
    return cuda_launch(submission->device->context, &embed_kernels, kernel,
                       (unsigned)clamp_u64(tiles, 1, BLOCKS_MAX), EMBED_THREADS, submission->stream,
                       arguments);
}

/* If not even this can be enqueued, the context is lost and nothing will run. */
static int conclude(const struct submission *submission, struct lane_call *call, int status)
{
    int outcome = 0;

    if (status == 0)
        status = outcome = cuda_enqueue_write(submission->stream, &call->control->finished, 1);
    else if (cuda_driver.stream_write_value(submission->stream,
                                            cuda_address_of(&call->control->finished), 1, 0))
        outcome = status;
    if (outcome)
        __atomic_store_n(&call->control->finished, 1, __ATOMIC_RELEASE);
    lane_end(call);
    return status;
}

static int stage_misses(struct gpunet_table *table, struct lane_call *call)
{
    uint64_t epoch = stamps_epoch(&table->stamps);
    int status = table_check_alive(table);

    if (status == 0)
        status = fetch_rows(table, call->access.ids, call->control->miss_count, call->access.rows,
                            call->purpose);
    call->control->cache_epoch = table->has_lost_peer ? 0 : epoch;
    return status;
}

/*
 * A block waits several times over for each tile, so a large batch gets larger ones. Sorted ids
 * keep small ones, for the tiles in flight to be near each other.
 */
static uint32_t choose_tile_rows(const struct embed_round *round)
{
    uint64_t rows = TILE_BYTES / round->view.row_bytes;

    if (!round->sorting)
        rows = max_u64(rows, round->count / BLOCKS_MAX + 1);
    return (uint32_t)clamp_u64(rows, 1, EMBED_THREADS);
}

static int enqueue_sorting(const struct submission *submission, const struct embed_round *round)
{
    _Static_assert(EMBED_SORTED_MAX <= BLOCKS_MAX * EMBED_THREADS, "a thread for each id");
    uint64_t blocks = (round->count + EMBED_THREADS - 1) / EMBED_THREADS;
    int status = launch(submission, KERNEL_COUNT, blocks, round);

    return status ? status : launch(submission, KERNEL_SORT, blocks, round);
}

static int enqueue_rounds(const struct submission *submission, struct embed_round round,
                          size_t round_rows)
{
    int status = 0;

    for (size_t left = submission->access->count; left && status == 0; left -= round.count) {
        uint64_t tiles;

        round.count = (uint32_t)min_u64(left, round_rows);
        round.is_last = left == round.count;
        round.number++;
        round.tile_rows = choose_tile_rows(&round);
        tiles = (round.count + round.tile_rows - 1) / round.tile_rows;
        if (round.sorting)
            status = enqueue_sorting(submission, &round);
        if (status == 0)
            status = launch(submission, KERNEL_LOOKUP, tiles, &round);
        if (status == 0 && round.miss_ids)
            status = cuda_enqueue_wait(submission->stream, &round.control->done, round.number);
        if (status == 0 && round.miss_ids)
            status = launch(submission, KERNEL_SCATTER, tiles, &round);
        round.ids += round.count;
        round.rows += round.count * round.view.row_bytes;
    }
    return status;
}

static struct embed_round describe_round(const struct submission *submission)
{
    size_t row_bytes = submission->table->row_bytes;
    uintptr_t bits = (uintptr_t)submission->rows | row_bytes | 16;

    return (struct embed_round){
        .view = tier_view(submission->table, submission->device),
        .ids = submission->ids,
        .rows = submission->rows,
        .vector_bytes = (uint32_t)(bits & -bits),
        .is_warming = submission->purpose == FETCH_TO_WARM_GPU,
    };
}

int enqueue_lookup(const struct submission *submission)
{
    const struct access *access = submission->access;
    struct embed_round round = describe_round(submission);
    bool needs_host = !round.view.id_limit || round.view.shard_rows < round.view.id_limit;
    size_t miss_bytes = round.view.row_bytes + sizeof(int64_t) + sizeof(uint32_t);
    bool sorts = access->count >= SORTED_MIN && tier_wants_sorting(&round.view);
    size_t most_rows = sorts ? EMBED_SORTED_MAX : INT32_MAX;
    size_t round_rows = min_u64(min_u64(access->count, most_rows),
                                needs_host ? ROUND_BYTES / miss_bytes + 1 : SIZE_MAX);
    size_t ids_bytes = submission->ids ? 0 : access->count * sizeof(int64_t);
    struct lane_call *call;
    int status = lane_begin(submission->table, submission->device, submission->stream, ids_bytes,
                            needs_host ? round_rows * miss_bytes + STAGING_ALIGNMENT : 0, &call);

    if (status)
        return status;
    round.control = call->control;
    round.tally = call->tally;
    round.sorting = sorts ? call->sorting : NULL;
    if (ids_bytes)
        round.ids = memcpy(call->extra, access->ids, ids_bytes);
    if (needs_host) {
        round.staged = call->staging;
        round.miss_ids = (int64_t *)(call->staging + aligned(round_rows * round.view.row_bytes));
        round.miss_places = (uint32_t *)(round.miss_ids + round_rows);
    }
    call->serve = stage_misses;
    call->purpose = submission->purpose;
    call->access = (struct access){.ids = round.miss_ids, .rows = round.staged};
    lane_start(call, submission->request);
    status = enqueue_rounds(submission, round, round_rows);
    if (status || needs_host)
        return conclude(submission, call, status);
    lane_end(call);
    return 0;
}

static int enqueue_copy(const struct submission *submission, const void *target, const void *source,
                        size_t bytes)
{
    struct embed_move move = {(uint8_t *)target, source, bytes};

    return target && source && bytes ? launch(submission, KERNEL_COPY, bytes / TILE_BYTES, &move)
                                     : 0;
}

static int run_on_host(struct gpunet_table *table, struct lane_call *call)
{
    return access_run(table, &call->access);
}

/* A list in ordinary memory is copied now, and so cannot go in staging that earlier calls use. */
static const int64_t *place_list(const int64_t *list, const void *on_gpu, size_t bytes,
                                 uint8_t **extra, uint8_t **staging)
{
    uint8_t **cursor = on_gpu ? staging : extra;
    uint8_t *place = *cursor;

    if (!bytes)
        return NULL;
    *cursor += aligned(bytes);
    return (const int64_t *)(on_gpu ? place : memcpy(place, list, bytes));
}

static int enqueue_steps(const struct submission *submission, struct lane_call *call)
{
    const struct access *host = &call->access;
    bool is_update = host->kind == ACCESS_UPDATE;
    int status =
        enqueue_copy(submission, host->ids, submission->ids, host->count * sizeof(int64_t));

    if (status == 0)
        status = enqueue_copy(submission, host->offsets, submission->offsets,
                              host->bags * sizeof(int64_t));
    if (status == 0 && is_update)
        status = enqueue_copy(submission, host->rows, submission->rows, host->rows_bytes);
    if (status == 0)
        status = cuda_enqueue_write(submission->stream, &call->control->ready, 1);
    if (status == 0)
        status = cuda_enqueue_wait(submission->stream, &call->control->done, 1);
    if (status == 0 && !is_update)
        status = enqueue_copy(submission, submission->rows, host->rows, host->rows_bytes);
    return status;
}

int enqueue_detour(const struct submission *submission)
{
    const struct access *access = submission->access;
    size_t ids_bytes = access->count * sizeof(int64_t);
    size_t offsets_bytes = access->bags * sizeof(int64_t);
    size_t sizes[2] = {0, submission->rows ? access->rows_bytes : 0}; /* of extra and staging */
    struct lane_call *call;
    uint8_t *extra;
    uint8_t *staging;
    int status;

    sizes[submission->ids != NULL] += aligned(ids_bytes);
    sizes[submission->offsets != NULL] += aligned(offsets_bytes);
    status = lane_begin(submission->table, submission->device, submission->stream, sizes[0],
                        sizes[1], &call);
    if (status)
        return status;
    extra = call->extra;
    staging = call->staging;
    call->serve = run_on_host;
    call->access = *access;
    call->access.ids = place_list(access->ids, submission->ids, ids_bytes, &extra, &staging);
    call->access.offsets =
        place_list(access->offsets, submission->offsets, offsets_bytes, &extra, &staging);
    if (submission->rows)
        call->access.rows = staging;
    lane_start(call, submission->request);
    return conclude(submission, call, enqueue_steps(submission, call));
}
