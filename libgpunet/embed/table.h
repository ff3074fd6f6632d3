/*
 * A table's state. Internal functions return 0 or a negative errno and set the error text; the
 * public ones put the table's name in front of it.
 *
 * The shard is the truth: every other copy of a row is in a cache, under the rule of stamps.h.
 */
#ifndef EMBED_TABLE_H
#define EMBED_TABLE_H

#include <gpunet/codec.h>
#include <gpunet/control.h>
#include <gpunet/embed.h>
#include <stdatomic.h>

#include "base/error.h"
#include "embed/desk.h"
#include "embed/directory.h"
#include "embed/runners.h"
#include "embed/stamps.h"

#define TABLE_ROW_BYTES_MAX (256 * MIB)

enum tier {
    TIER_GPU,
    TIER_SHARD,
    TIER_CACHE,
    TIER_DISK,
    TIER_REMOTE,
    TIER_COUNT,
};

struct table_peer {
    struct gpunet_socket *asking;    /* for this rank's requests; null for itself */
    struct gpunet_socket *answering; /* for the peer's */
    bool has_cache;
};

struct gpunet_table {
    unsigned generation; /* see base/fork.h */
    char name[GPUNET_TABLE_NAME_MAX];
    struct team team;
    enum gpunet_type type;
    size_t width;
    size_t row_bytes;
    uint32_t flags;
    int timeout_ms;
    struct gpunet_codec *codec; /* null for none */
    struct directory directory;

    pthread_rwlock_t shard_lock;
    uint8_t *shard; /* null if it is on `disk` */
    struct disk *disk;
    struct stamps stamps;
    struct cache *cache; /* null for none */
    size_t cache_rows;
    struct table_gpu *gpu; /* null unless the table is pinned */
    uint64_t host_bytes;

    /* A lost rank may have changed rows and told nobody, and may still be doing so. */
    atomic_bool has_lost_peer;
    atomic_bool is_aborted;
    atomic_bool is_frozen; /* read-only, and its first rows have all come */

    struct table_peer *peers; /* by rank */
    struct server *server;
    struct desk desk;
    pthread_mutex_t asking_lock; /* keeps requests and their receives in the same order */

    pthread_mutex_t lock; /* for the rest */
    struct workspace *idle_workspaces;
    struct runners runners;
    struct lane *lanes;
    int stream_status;
    char stream_error[ERROR_TEXT_MAX];

    _Atomic uint64_t rows_from[TIER_COUNT];
    struct gpunet_counter *published[TIER_COUNT]; /* the same, for gpunetctl */
    _Atomic uint64_t rows_received;
    _Atomic uint64_t rows_served;
    _Atomic uint64_t bytes_sent;
    _Atomic uint64_t bytes_received;
};

int table_allocate(const struct team *team, struct gpunet_table **table);

/* Once it has its name. */
int table_publish_counters(struct gpunet_table *table);

/* Takes a table at any stage of being made. Its peers must have closed, or it must be aborted. */
void table_free(struct gpunet_table *table);

/* Sets the error text, and returns -ENOENT. */
int table_refuse_id(const struct gpunet_table *table, int64_t id);

/* -ECONNABORTED once the table is aborted. */
int table_check_alive(const struct gpunet_table *table);

/* Puts a table's name on the error text unless `status` is 0, and returns that. */
int table_blame(const char *name, int status);

/* Keeps the failure of an operation on a stream for gpunet_table_take_error(). */
void table_keep_error(struct gpunet_table *table, int status);

static inline void table_count(_Atomic uint64_t *counter, uint64_t amount)
{
    if (amount)
        atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static inline void table_count_rows(struct gpunet_table *table, enum tier tier, uint64_t rows)
{
    if (!rows)
        return;
    table_count(&table->rows_from[tier], rows);
    gpunet_counter_add(table->published[tier], (int64_t)rows);
}

#endif
