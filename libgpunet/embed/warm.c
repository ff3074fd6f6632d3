/* Fills the caches with the best rows, and so only sorts as many as they hold. */
#include <errno.h>
#include <math.h>

#include "embed/access.h"
#include "embed/gpu/gpu.h"
#include "embed/memory.h"

#define STEP_BYTES (4 * MIB)

/* A GPU takes one step's rows in any order, so only an earlier step has the first claim. */
#define STEPS_MIN 8

struct candidates {
    const int64_t *ids;
    const float *scores;
    size_t count;
};

struct entry {
    float score;
    size_t index;
};

static bool is_worse(struct entry a, struct entry b)
{
    return a.score < b.score || (a.score == b.score && a.index > b.index);
}

/* The heap's root is its worst entry. This puts `entry` in the root's place. */
static void replace_root(struct entry *heap, size_t length, struct entry entry)
{
    size_t at = 0;

    for (size_t child = 1; child < length; at = child, child = 2 * at + 1) {
        child += child + 1 < length && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], entry))
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

static void append(struct entry *heap, size_t length, struct entry entry)
{
    for (; length && is_worse(entry, heap[(length - 1) / 2]); length = (length - 1) / 2)
        heap[length] = heap[(length - 1) / 2];
    heap[length] = entry;
}

static int64_t id_at(const struct candidates *candidates, size_t index)
{
    return candidates->ids ? candidates->ids[index] : (int64_t)index;
}

/* Stores up to `room` ids, the best first, and returns how many. */
static size_t choose(const struct gpunet_table *table, const struct candidates *candidates,
                     bool skips_shard, struct entry *heap, size_t room, int64_t *best)
{
    size_t length = 0;

    for (size_t i = 0; i < candidates->count; i++) {
        struct entry entry = {candidates->scores ? candidates->scores[i] : 0, i};

        if (isnan(entry.score) ||
            (skips_shard && directory_row(&table->directory, id_at(candidates, i)) >= 0))
            continue;
        if (length < room)
            append(heap, length++, entry);
        else if (is_worse(heap[0], entry))
            replace_root(heap, length, entry);
    }
    for (size_t left = length; left > 0; left--) {
        best[left - 1] = id_at(candidates, heap[0].index);
        replace_root(heap, left - 1, heap[left - 1]);
    }
    return length;
}

static int fill_host(struct gpunet_table *table, const int64_t *ids, size_t count)
{
    uint8_t *rows;
    int status = memory_allocate(&rows, count, table->row_bytes, "rows to warm a cache with");

    if (status == 0)
        status = fetch_rows(table, ids, count, rows, FETCH_TO_WARM_HOST);
    free(rows);
    return status;
}

static int warm_tier(struct gpunet_table *table, const struct candidates *candidates, bool is_gpu)
{
    size_t room = min_u64(is_gpu ? gpu_cache_rows(table) : table->cache_rows, candidates->count);
    size_t step = min_u64(STEP_BYTES / table->row_bytes, room / STEPS_MIN) + 1;
    struct entry *heap;
    int64_t *best = NULL;
    size_t count = 0;
    int status = memory_allocate(&heap, room, sizeof(*heap), "the best ids");

    if (status == 0)
        status = memory_allocate(&best, room, sizeof(*best), "the best ids");
    if (status == 0 && room)
        count = choose(table, candidates, !is_gpu && !table->disk, heap, room, best);
    free(heap);
    /* Where not all find room, the GPU keeps the first that come, and the host the last. */
    for (size_t done = 0; done < count && status == 0; done += step) {
        size_t length = min_u64(step, count - done);

        if (is_gpu)
            status = gpu_warm(table, best + done, length);
        else
            status =
                table_blame(table->name, fill_host(table, best + count - done - length, length));
    }
    free(best);
    return status;
}

int gpunet_table_warm(struct gpunet_table *table, const int64_t *ids, const float *scores,
                      size_t count)
{
    struct candidates candidates = {ids, scores, count};
    int status;

    if (!table)
        return error_set(-EINVAL, "the table is a null pointer");
    status = table_blame(table->name, table_check_alive(table));
    if (status == 0)
        status = warm_tier(table, &candidates, true);
    return status ? status : warm_tier(table, &candidates, false);
}
