#include "embed/shard.h"

#include <string.h>

#include "embed/arithmetic.h"
#include "embed/disk.h"
#include "embed/memory.h"

/* The lock is given up after about this much, so that a large batch holds nobody up for long. */
#define TURN_BYTES (256 * KIB)

/* The page cache keeps what is written in such pieces as huge pages, which are quicker to find. */
#define DISK_TURN_BYTES (2 * MIB)

/* A row's first line is asked for earlier still, which gets its page's address translated. */
#define TRANSLATE_ROWS 32
#define PREFETCH_ROWS 8
#define PREFETCH_BYTES 512
#define LINE_BYTES 64

PREFETCHER void prefetch_row(const struct gpunet_table *table, int64_t row)
{
    const uint8_t *start = table->shard + (size_t)row * table->row_bytes;

    for (size_t at = 0; at < min_u64(table->row_bytes, PREFETCH_BYTES); at += LINE_BYTES)
        __builtin_prefetch(start + at);
}

static size_t turn_rows(const struct gpunet_table *table)
{
    return max_u64((table->disk ? DISK_TURN_BYTES : TURN_BYTES) / table->row_bytes, 1);
}

static void gather(const struct gpunet_table *table, const struct picks *picks, size_t first,
                   size_t end, uint8_t *rows)
{
    size_t row_bytes = table->row_bytes;

    for (size_t k = first; k < end; k++) {
        if (k + TRANSLATE_ROWS < picks->count)
            __builtin_prefetch(table->shard + (size_t)picks->ids[k + TRANSLATE_ROWS] * row_bytes);
        if (k + PREFETCH_ROWS < picks->count)
            prefetch_row(table, picks->ids[k + PREFETCH_ROWS]);
        memcpy(rows + picks_place(picks, k) * row_bytes,
               table->shard + (size_t)picks->ids[k] * row_bytes, row_bytes);
    }
}

int shard_read(struct gpunet_table *table, const struct picks *picks, uint8_t *rows)
{
    size_t step = table->disk ? picks->count : turn_rows(table);
    int status = 0;

    for (size_t first = 0; first < picks->count; first += step) {
        pthread_rwlock_rdlock(&table->shard_lock);
        if (table->disk)
            status = disk_read_rows(table->disk, picks, rows);
        else
            gather(table, picks, first, min_u64(first + step, picks->count), rows);
        pthread_rwlock_unlock(&table->shard_lock);
    }
    return status;
}

int shard_read_run(struct gpunet_table *table, uint64_t first, size_t count, uint8_t *rows)
{
    int status = 0;

    pthread_rwlock_rdlock(&table->shard_lock);
    if (table->disk)
        status = disk_read(table->disk, first, count, rows);
    else
        memcpy(rows, table->shard + first * table->row_bytes, count * table->row_bytes);
    pthread_rwlock_unlock(&table->shard_lock);
    return status;
}

int shard_find(const struct gpunet_table *table, const int64_t *ids, size_t count, int64_t *found)
{
    for (size_t k = 0; k < count; k++) {
        int64_t row = directory_row_at(&table->directory, ids, k, count);

        if (unlikely(row < 0))
            return table_refuse_id(table, ids[k]);
        if (found)
            found[k] = row;
    }
    return 0;
}

static void update_memory(const struct gpunet_table *table, const struct picks *picks, size_t first,
                          size_t end, const uint8_t *rows, enum gpunet_update update)
{
    for (size_t k = first; k < end; k++) {
        size_t row = (size_t)directory_row(&table->directory, picks->ids[k]);
        const uint8_t *given = rows + picks_place(picks, k) * table->row_bytes;

        if (update == GPUNET_UPDATE_ADD)
            row_add(table->type, table->shard + row * table->row_bytes, given, table->width);
        else
            memmove(table->shard + row * table->row_bytes, given, table->row_bytes);
    }
}

/* Rows that follow each other both in the file and in `rows` take one write. */
static int set_on_disk(const struct gpunet_table *table, const struct picks *picks, size_t first,
                       size_t end, const uint8_t *rows)
{
    int status = 0;

    for (size_t k = first, run; k < end && status == 0; k += run) {
        int64_t row = directory_row(&table->directory, picks->ids[k]);
        size_t place = picks_place(picks, k);

        for (run = 1; k + run < end && picks_place(picks, k + run) == place + run &&
                      directory_row(&table->directory, picks->ids[k + run]) == row + (int64_t)run;)
            run++;
        status = disk_write(table->disk, (uint64_t)row, run, rows + place * table->row_bytes);
    }
    return status;
}

static int add_on_disk(const struct gpunet_table *table, const struct picks *picks, size_t first,
                       size_t end, const uint8_t *rows)
{
    uint8_t *sum;
    int status = memory_allocate(&sum, 1, table->row_bytes, "a row");

    for (size_t k = first; k < end && status == 0; k++) {
        uint64_t row = (uint64_t)directory_row(&table->directory, picks->ids[k]);

        status = disk_read(table->disk, row, 1, sum);
        if (status)
            break;
        row_add(table->type, sum, rows + picks_place(picks, k) * table->row_bytes, table->width);
        status = disk_write(table->disk, row, 1, sum);
    }
    free(sum);
    return status;
}

int shard_update(struct gpunet_table *table, const struct picks *picks, const uint8_t *rows,
                 enum gpunet_update update)
{
    int status = 0;

    for (size_t first = 0; first < picks->count && status == 0; first += turn_rows(table)) {
        size_t end = min_u64(first + turn_rows(table), picks->count);

        pthread_rwlock_wrlock(&table->shard_lock);
        stamps_begin(&table->stamps, picks->ids + first, end - first);
        if (!table->disk)
            update_memory(table, picks, first, end, rows, update);
        else if (update == GPUNET_UPDATE_ADD)
            status = add_on_disk(table, picks, first, end, rows);
        else
            status = set_on_disk(table, picks, first, end, rows);
        stamps_end(&table->stamps);
        pthread_rwlock_unlock(&table->shard_lock);
    }
    return status;
}
