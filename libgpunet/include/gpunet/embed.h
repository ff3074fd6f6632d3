/*
 * Tables of rows that are sharded over a group's ranks, and fetched and updated by id.
 *
 * The conventions of gpunet.h hold here too. In addition:
 *  - Creating, loading and saving are collectives of the group, and fail on all ranks or on none.
 *    Everything else is one-sided: a thread of the library answers for each owner.
 *  - A fetch that starts after an update has ended sees it, on every rank and through every cache.
 *    No fetch sees half a row.
 *  - An unknown id gives -ENOENT and is named. It fails only its own call, as a dead owner fails
 *    only the calls that need it. A failed fetch leaves its output undefined.
 */
#ifndef GPUNET_EMBED_H
#define GPUNET_EMBED_H

#include <gpunet/coll.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Room for a table's name, with its terminating zero. */
#define GPUNET_TABLE_NAME_MAX 64

struct gpunet_table;

/*
 * Making tables
 *
 * A table of N rows is dense if its ids are 0 to N - 1. Otherwise they are any 64-bit values.
 */

enum gpunet_partition {
    /* GIVEN if there are owners, or no ids. Otherwise RANGE if dense, and HASH if not. */
    GPUNET_PARTITION_AUTO = 0,
    /* Ranges of ids, with about as many rows in each. */
    GPUNET_PARTITION_RANGE = 1,
    /* The id, or its hash if the table is not dense, modulo the number of ranks. */
    GPUNET_PARTITION_HASH = 2,
    /* As `owners` says. Without it, rows stay with the rank that brought them, in their order. */
    GPUNET_PARTITION_GIVEN = 3,
};

enum gpunet_table_flags {
    /* Updates fail with -EROFS. It must be set on all ranks or on none. */
    GPUNET_TABLE_READ_ONLY = 1,
    /* Pin the shard, so that this thread's GPU reads it directly. `gpu_bytes` implies it. */
    GPUNET_TABLE_PINNED = 2,
    /* The shard is `values` itself, which must outlive the table and which updates write to. The
     * rank must bring exactly its shard, in order. It is neither pinned nor counted in a budget. */
    GPUNET_TABLE_BORROW = 4,
};

/* Ranks must agree on `partition` and `codec`. Budgets are this rank's, for this table. */
struct gpunet_table_options {
    size_t size;
    uint32_t flags;     /* enum gpunet_table_flags */
    uint32_t partition; /* enum gpunet_partition */
    /* A cache of rows on this thread's GPU. Default: none. */
    uint64_t gpu_bytes;
    /* For the shard and the host's cache. A larger shard goes to a file. Default: no limit. */
    uint64_t host_bytes;
    /* A host cache of remote rows and of those in the file. Default: what `host_bytes` leaves. */
    uint64_t cache_bytes;
    const char *directory; /* for that file; default TMPDIR, or else /var/tmp */
    const char *codec;     /* compresses fetched rows on the wire: see codec.h; default none */
    /* An owner that sends no answer for this long counts as dead, and closing waits no longer.
     * Default: no limit; a dead rank is noticed regardless. */
    uint32_t timeout_ms;
    uint32_t reserved;
};

/* The rows that one rank brings, in host memory. Ranks must agree on `type` and `width`. */
struct gpunet_rows {
    size_t size;
    uint32_t type; /* GPUNET_F32, GPUNET_F16, GPUNET_BF16 or GPUNET_I8 */
    uint32_t reserved;
    uint64_t width; /* elements in a row */
    uint64_t count;
    const void *values;    /* with neither this nor `read`, the rows are zero */
    const int64_t *ids;    /* default: they count up from 0, through the ranks in turn */
    const int32_t *owners; /* a rank for each row */
    /* For more rows than memory holds: stores some, and returns 0 or a negative errno value. */
    int (*read)(void *context, uint64_t first, size_t count, void *values);
    void *read_context;
};

/*
 * Moves the rows to their owners. The group must outlive the table. A null group makes a table of
 * this process alone. Fails with -EEXIST if an id comes twice.
 */
int gpunet_table_create(struct gpunet_group *group, const char *name,
                        const struct gpunet_rows *rows, const struct gpunet_table_options *options,
                        struct gpunet_table **table);

enum gpunet_table_file_flags {
    /* Convert to `type`. By default rows keep the file's type if a table can, and else are f32. */
    GPUNET_TABLE_FILE_CONVERT = 1,
};

/* A .npy or safetensors file, or one that gpunet_table_save() wrote. Every rank must see it. */
struct gpunet_table_file {
    size_t size;
    const char *path;
    const char *tensor;     /* which of a safetensors file; default: its only one */
    const char *ids_path;   /* integers, one for each row; default `path` if `ids_tensor` is set */
    const char *ids_tensor; /* with neither, row i has id i */
    /* A rank for each of the file's rows, or each id of a dense saved table. The same on all ranks.
     */
    const int32_t *owners;
    uint64_t owner_count;
    uint32_t flags; /* enum gpunet_table_file_flags */
    uint32_t type;  /* enum gpunet_type */
};

/* Each rank reads an equal share. A damaged file is refused with its name and the cause. */
int gpunet_table_load(struct gpunet_group *group, const char *name,
                      const struct gpunet_table_file *file,
                      const struct gpunet_table_options *options, struct gpunet_table **table);

/*
 * Writes one checksummed file, which loads on any number of ranks. Every rank must see its
 * directory. What was at `path` stays whole until the new file is complete and on the disk.
 */
int gpunet_table_save(struct gpunet_table *table, const char *path);

/*
 * Finishes this rank's operations, and answers the other ranks until each has closed the table too
 * or has died. So ranks close their tables in the same order. It frees the table whatever it
 * returns, and with a GPU it may wait as cudaFree() does. Requests stay valid.
 */
int gpunet_table_close(struct gpunet_table *table);

/*
 * Leaves now, from any thread: this rank's operations end with -ECONNABORTED, and to the others it
 * is a dead owner, with `reason` (which may be null) in their errors. It must still be closed,
 * and cannot be aborted once that call has begun: `timeout_ms` is what bounds a close.
 */
void gpunet_table_abort(struct gpunet_table *table, const char *reason);

/*
 * Fetching and updating
 *
 * Each buffer is host or CUDA memory. By default a call returns when it is done, and does not wait
 * for work that is queued on a CUDA stream. Calls that overlap in time take effect in any order,
 * unless they are on one stream. A call takes fewer than 2^31 ids.
 */

enum gpunet_access_flags {
    /* Order the operation on `stream`, and return at once. Ids and offsets in ordinary host memory
     * are copied by the call; rows must be where the GPU reaches them. A failure releases the
     * stream, and goes to the request or else to gpunet_table_take_error(). */
    GPUNET_ACCESS_ON_STREAM = 1,
    /* The buffers are host memory: do not ask CUDA. */
    GPUNET_ACCESS_HOST = 2,
};

struct gpunet_access_options {
    size_t size;
    uint32_t flags; /* enum gpunet_access_flags */
    uint32_t reserved;
    void *stream; /* a CUstream or cudaStream_t, with GPUNET_ACCESS_ON_STREAM */
    /* If not null, the call returns at once and stores a request here, for gpunet_request_wait().
     * The operation progresses whether or not anybody waits, and owns its buffers until it ends. */
    struct gpunet_request **request;
};

/* Row i of `rows` becomes the row with ids[i]. A repeated id crosses the network once. */
int gpunet_table_fetch(struct gpunet_table *table, const int64_t *ids, size_t count, void *rows,
                       const struct gpunet_access_options *options);

/*
 * Row b of `pooled` becomes the GPUNET_SUM or GPUNET_AVERAGE of bag b, or zero if that is empty.
 * The bag is ids[offsets[b]] up to the next bag's start, or to `count`, and offsets[0] is 0. Each
 * owner sends one row for a bag. Sums are float32 whatever the table holds.
 */
int gpunet_table_fetch_pooled(struct gpunet_table *table, const int64_t *ids, size_t count,
                              const int64_t *offsets, size_t bags, enum gpunet_reduction reduction,
                              float *pooled, const struct gpunet_access_options *options);

enum gpunet_update {
    GPUNET_UPDATE_SET = 0, /* of a repeated id, the last row stays */
    GPUNET_UPDATE_ADD = 1, /* every row is added, in order; int8 saturates */
};

/* With an unknown id, no row changes. With a dead owner, the other owners' rows may have. */
int gpunet_table_update(struct gpunet_table *table, const int64_t *ids, size_t count,
                        const void *rows, enum gpunet_update update,
                        const struct gpunet_access_options *options);

/* Gives and forgets the first failure of an operation on a stream that had no request, or 0. */
int gpunet_table_take_error(struct gpunet_table *table);

/*
 * Fills this rank's caches with the rows of the highest scores, such as their nodes' degrees. Null
 * `ids` count up from 0. With null `scores`, the first id is the best. Both are in host memory.
 */
int gpunet_table_warm(struct gpunet_table *table, const int64_t *ids, const float *scores,
                      size_t count);

/*
 * Looking inside
 */

/*
 * Stores each id's owner, and its row in this rank's shard or else -1, without asking any other
 * rank. Either result may be null. An unknown id has owner -1, unless the table is not dense and
 * the id would be another rank's by range or hash: only that rank knows.
 */
int gpunet_table_locate(const struct gpunet_table *table, const int64_t *ids, size_t count,
                        int32_t *owners, int64_t *shard_rows);

/* Pointers live as long as the table. Counters are this rank's, and a repeated id counts again. */
struct gpunet_table_info {
    size_t size;
    const char *name;
    const char *backend; /* towards the next rank, or "none" */
    uint32_t type;       /* enum gpunet_type */
    uint32_t partition;  /* enum gpunet_partition, never AUTO */
    uint32_t is_dense;
    uint32_t reserved;
    uint64_t width;
    uint64_t row_bytes;
    uint64_t rows;

    uint64_t shard_rows;
    const void *shard;        /* null if it is in a file; not to be read during an update */
    const int64_t *shard_ids; /* null if row i has the id first_id + i * id_stride */
    int64_t first_id;
    int64_t id_stride;

    uint64_t gpu_bytes;      /* in use under that budget */
    uint64_t host_bytes;     /* the same */
    uint64_t disk_bytes;     /* of the shard's file */
    uint64_t index_bytes;    /* for finding ids, outside the budgets */
    const char *disk_reader; /* "io_uring", "pread", or "" with no file */

    /* Where fetches found their rows. */
    uint64_t rows_from_gpu;
    uint64_t rows_from_shard; /* in host memory */
    uint64_t rows_from_cache; /* the host's */
    uint64_t rows_from_disk;
    uint64_t rows_from_remote;

    uint64_t rows_received;  /* over the network, without repeats; a pooled one counts once */
    uint64_t rows_served;    /* to other ranks */
    uint64_t bytes_sent;     /* in this rank's requests */
    uint64_t bytes_received; /* in the answers to them, after compression */
};

/* Fills in as much of *info as info->size allows. */
int gpunet_table_get_info(struct gpunet_table *table, struct gpunet_table_info *info);

#ifdef __cplusplus
}
#endif

#endif
