/* The life of a table once it is made, and what it tells about itself. */
#include "embed/table.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/fork.h"
#include "embed/disk.h"
#include "embed/gpu/gpu.h"
#include "embed/peers.h"
#include "embed/tiers.h"
#include "embed/workspace.h"

int table_allocate(const struct team *team, struct gpunet_table **table)
{
    pthread_rwlockattr_t attributes;
    int status = memory_allocate(table, 1, sizeof(**table), "a table");

    if (status)
        return status;
    (*table)->generation = fork_generation();
    (*table)->team = *team;
    (*table)->timeout_ms = GPUNET_FOREVER;
    pthread_mutex_init(&(*table)->lock, NULL);
    pthread_mutex_init(&(*table)->asking_lock, NULL);
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&(*table)->shard_lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
    runners_init(&(*table)->runners);
    desk_init(&(*table)->desk);
    return gpunet_queue_create(&(*table)->desk.queue);
}

int table_publish_counters(struct gpunet_table *table)
{
    static const char *const names[TIER_COUNT] = {"gpu", "shard", "cache", "disk", "remote"};
    int status = 0;

    for (size_t tier = 0; tier < TIER_COUNT && status == 0; tier++) {
        const char *labels[] = {"table", table->name, "tier", names[tier], NULL};
        struct gpunet_counter_options options = {
            .size = sizeof(options),
            .name = "embed_rows",
            .help = "Rows that this rank has fetched, by where it found them",
            .labels = labels,
        };

        status = gpunet_counter_create(&options, &table->published[tier]);
    }
    return status;
}

static int finish(struct gpunet_table *table)
{
    runners_stop(&table->runners);
    gpu_stop_lanes(table);
    return peers_close(table);
}

void table_free(struct gpunet_table *table)
{
    finish(table);
    for (size_t tier = 0; tier < TIER_COUNT; tier++)
        gpunet_counter_destroy(table->published[tier]);
    workspaces_free(table);
    tiers_close(table);
    directory_free(&table->directory);
    gpunet_codec_destroy(table->codec);
    desk_free(&table->desk);
    runners_free(&table->runners);
    pthread_rwlock_destroy(&table->shard_lock);
    pthread_mutex_destroy(&table->asking_lock);
    pthread_mutex_destroy(&table->lock);
    free(table);
}

int gpunet_table_close(struct gpunet_table *table)
{
    char text[ERROR_TEXT_MAX];
    int status;

    if (!table || fork_is_inherited(table->generation))
        return 0;
    status = table_blame(table->name, finish(table));
    snprintf(text, sizeof(text), "%s", error_text());
    table_free(table);
    return status ? error_set(status, "%s", text) : 0;
}

void gpunet_table_abort(struct gpunet_table *table, const char *reason)
{
    if (table && !fork_is_inherited(table->generation) &&
        !atomic_exchange(&table->is_aborted, true))
        peers_abort(table, reason ? reason : "it aborted the table");
}

int table_check_alive(const struct gpunet_table *table)
{
    return unlikely(table->is_aborted) ? error_set(-ECONNABORTED, "this rank has aborted it") : 0;
}

int table_refuse_id(const struct gpunet_table *table, int64_t id)
{
    const struct directory *directory = &table->directory;

    if (!directory->is_dense || !directory->rows)
        return error_set(-ENOENT, "there is no id %" PRId64, id);
    return error_set(-ENOENT, "there is no id %" PRId64 ": ids are 0 to %" PRIu64, id,
                     directory->rows - 1);
}

int table_blame(const char *name, int status)
{
    return status ? error_set(status, "table '%s': %s", name ? name : "", error_text()) : 0;
}

void table_keep_error(struct gpunet_table *table, int status)
{
    pthread_mutex_lock(&table->lock);
    if (!table->stream_status) {
        table->stream_status = status;
        snprintf(table->stream_error, sizeof(table->stream_error), "%s", error_text());
    }
    pthread_mutex_unlock(&table->lock);
}

int gpunet_table_take_error(struct gpunet_table *table)
{
    int status;

    if (!table)
        return error_set(-EINVAL, "the table is a null pointer");
    gpu_settle_lanes(table);
    pthread_mutex_lock(&table->lock);
    status = table->stream_status;
    table->stream_status = 0;
    if (status)
        error_format("%s", table->stream_error);
    pthread_mutex_unlock(&table->lock);
    return status;
}

int gpunet_table_locate(const struct gpunet_table *table, const int64_t *ids, size_t count,
                        int32_t *owners, int64_t *shard_rows)
{
    if (!table || (count && !ids))
        return error_set(-EINVAL, "gpunet_table_locate needs a table and ids");
    for (size_t i = 0; i < count; i++) {
        int64_t id = ids[i];
        int owner = directory_owner(&table->directory, id);
        int64_t row = owner == table->team.rank ? directory_row(&table->directory, id) : -1;

        if (owners)
            owners[i] = owner == table->team.rank && row < 0 ? -1 : owner;
        if (shard_rows)
            shard_rows[i] = row;
    }
    return 0;
}

static void describe_tiers(const struct gpunet_table *table, struct gpunet_table_info *info)
{
    info->gpu_bytes = gpu_cache_bytes(table);
    info->host_bytes = table->host_bytes;
    info->index_bytes = directory_bytes(&table->directory) +
                        (table->stamps.words ? stamps_bytes(table->stamps.stripes) : 0);
    info->disk_reader = "";
    if (table->disk) {
        info->disk_bytes = table->directory.shard_rows * table->row_bytes;
        info->disk_reader = table->disk->has_rings ? "io_uring" : "pread";
    }
}

int gpunet_table_get_info(struct gpunet_table *table, struct gpunet_table_info *info)
{
    struct gpunet_table_info all;

    if (!table || !info || info->size < sizeof(info->size))
        return error_set(-EINVAL, "a table is needed, and an info struct with its `size` set");
    gpu_settle_lanes(table);
    all = (struct gpunet_table_info){
        .size = info->size,
        .name = table->name,
        .backend = peers_backend(table),
        .type = table->type,
        .partition = table->directory.partition,
        .is_dense = table->directory.is_dense,
        .width = table->width,
        .row_bytes = table->row_bytes,
        .rows = table->directory.rows,
        .shard_rows = table->directory.shard_rows,
        .shard = table->shard,
        .shard_ids = table->directory.own.ids,
        .first_id = table->directory.first_id,
        .id_stride = table->directory.id_stride,
        .rows_from_gpu = table->rows_from[TIER_GPU],
        .rows_from_shard = table->rows_from[TIER_SHARD],
        .rows_from_cache = table->rows_from[TIER_CACHE],
        .rows_from_disk = table->rows_from[TIER_DISK],
        .rows_from_remote = table->rows_from[TIER_REMOTE],
        .rows_received = table->rows_received,
        .rows_served = table->rows_served,
        .bytes_sent = table->bytes_sent,
        .bytes_received = table->bytes_received,
    };
    describe_tiers(table, &all);
    memcpy(info, &all, min_u64(info->size, sizeof(all)));
    return 0;
}
