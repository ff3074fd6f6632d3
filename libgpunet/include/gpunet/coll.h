/*
 * Groups of ranks, and collectives on host and CUDA buffers.
 *
 * The conventions of gpunet.h hold here too. In addition:
 *  - Every rank of a group calls the same collectives in the same order, and they run in that
 *    order. Threads that call collectives at the same time need a group each.
 *  - Every rank ends with the same bits, and so does a rerun.
 *  - A call that is refused for its buffers, flags or stream was never started, and does not count.
 *    One with an impossible type, reduction, root, algorithm or codec counts, as a disagreement
 *    with every rank that asked for something else.
 *  - If ranks disagree on a collective, each gets -EINVAL with a text that names the difference,
 *    and the group stays usable; an output on a GPU is then undefined. Any other failure of a
 *    collective is final, and reaches every rank.
 */
#ifndef GPUNET_COLL_H
#define GPUNET_COLL_H

#include <gpunet/gpunet.h>
#include <gpunet/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Room for a group's id, with its terminating zero. */
#define GPUNET_GROUP_ID_MAX 128

struct gpunet_group;
struct gpunet_request;

/*
 * Groups
 */

struct gpunet_group_options {
    size_t size;
    const char *name;                 /* tells apart groups that form at the same time */
    struct gpunet_endpoint *endpoint; /* default: the shared one that leads to rank 0 */
    uint32_t join_timeout_ms;         /* how long to wait for the others; GPUNET_JOIN_TIMEOUT */
    uint32_t reserved;
};

/*
 * Joins the processes that torchrun, mpirun or srun started, or that RANK, WORLD_SIZE, MASTER_ADDR
 * and MASTER_PORT describe. A process with no launcher is a group of one. Ranks may start in any
 * order. Fails with -ETIMEDOUT, naming the ranks that did not come.
 */
int gpunet_group_join(const struct gpunet_group_options *options, struct gpunet_group **group);

/*
 * Makes an id for gpunet_group_join_id(), in the process that will be rank 0. The application
 * passes the text on to the others. `host` is the address at which they reach this process; null
 * means that of GPUNET_IFACE, or else of the default route. An id serves one join.
 */
int gpunet_group_id_create(const char *host, char id[GPUNET_GROUP_ID_MAX]);

/* Frees an id that this process made and will not join with. */
void gpunet_group_id_discard(const char *id);

/* Joins without a launcher. `id` is from gpunet_group_id_create(), or "HOST:PORT" of rank 0. */
int gpunet_group_join_id(const char *id, int rank, int size,
                         const struct gpunet_group_options *options, struct gpunet_group **group);

/*
 * A collective that makes a new group of the ranks with the same `color`, ordered by `key` and then
 * by rank. A negative color joins none, and gets null. The new group is independent of its parent.
 */
int gpunet_group_split(struct gpunet_group *group, int color, int key, struct gpunet_group **part);

int gpunet_group_rank(const struct gpunet_group *group);
int gpunet_group_size(const struct gpunet_group *group);

struct gpunet_group_info {
    size_t size;
    const char *backend;    /* a socket's or, if nothing leaves this host, "shm" or "none" */
    const char *algorithm;  /* of the latest collective that has ended */
    uint64_t bytes_sent;    /* by this rank's collectives, after compression */
    uint64_t scratch_bytes; /* the most that one collective has used */
    uint32_t hosts;
    uint32_t reserved;
    uint64_t shm_bytes_sent;  /* the part of bytes_sent that went through shared host memory */
    uint64_t ipc_bytes_sent;  /* the part that went from GPU to GPU within this host */
    const char *shm_fallback; /* why a rank of this host is reached over the network, or "" */
    const char *ipc_fallback; /* why its GPU data passes through host memory, or "" */
    /* For sockets of your own between the ranks: listen on "HOST:0", with this endpoint. */
    const char *host;
    struct gpunet_endpoint *endpoint;
};

/* Fills in as much of *info as info->size allows. The strings live as long as the group. */
int gpunet_group_get_info(struct gpunet_group *group, struct gpunet_group_info *info);

/*
 * Fails the group with -ETIMEDOUT when a collective has waited this long for a rank without any
 * progress. The default is GPUNET_FOREVER; a dead rank is noticed regardless. Ranks that wait for
 * one that is itself waiting hold out a little longer, so that the error names the late rank.
 */
void gpunet_group_set_timeout(struct gpunet_group *group, int timeout_ms);

/* 0 while the group works. Otherwise its error, with the text in gpunet_last_error(). */
int gpunet_group_error(struct gpunet_group *group);

/*
 * Fails the group now, from any thread: its operations end with -ECONNABORTED, and the other ranks
 * get an error with this rank's number and `reason`, which may be null. It must still be closed.
 */
void gpunet_group_abort(struct gpunet_group *group, const char *reason);

/*
 * Finishes the collectives that were started, delivers what was sent, and frees the group whatever
 * it returns. It does not wait for the other ranks to close. Requests stay valid.
 */
int gpunet_group_close(struct gpunet_group *group);

/*
 * How an operation runs
 *
 * By default a call returns when its result is in place, and does not wait for work that is queued
 * on a CUDA stream. A rank's buffers are both in host memory or both on one GPU; ranks may differ.
 */

enum gpunet_algorithm {
    GPUNET_ALGORITHM_AUTO = 0,
    GPUNET_ALGORITHM_RING = 1,
    GPUNET_ALGORITHM_RECURSIVE_DOUBLING = 2, /* for AllReduce only */
    GPUNET_ALGORITHM_TWO_SHOT = 3,
};

enum gpunet_coll_flags {
    /* Order the operation on `stream`, and return at once. With no request to report to, a failure
     * or a disagreement fails the group and releases the stream: see gpunet_group_error(). */
    GPUNET_COLL_ON_STREAM = 1,
    /* The buffers are host memory: do not ask CUDA. */
    GPUNET_COLL_HOST = 2,
    /* Use the codec even if the message is too small to gain. */
    GPUNET_COLL_FORCE_CODEC = 4,
};

struct gpunet_coll_options {
    size_t size;
    uint32_t flags;     /* enum gpunet_coll_flags */
    uint32_t algorithm; /* enum gpunet_algorithm, for AllReduce, reduce-scatter and all-gather */
    void *stream;       /* a CUstream or cudaStream_t, with GPUNET_COLL_ON_STREAM */
    /* If not null, the call returns at once and stores a request here. The operation progresses
     * whether or not anybody waits, and owns its buffers until it has ended. */
    struct gpunet_request **request;
    const char *codec; /* "int8", "zfp:8", "abs:1e-3", "lossless" and so on; default none */
    /* With a "+ef" codec: a float for each element of `input`, in the same kind of memory. Zero it
     * once, and pass it with every reduction of the same tensor. */
    float *feedback;
    /* A collective that blocks calls this on the caller's thread about once a millisecond, so that
     * another library can make progress. It must return soon, and start no collective. */
    void (*on_wait)(void *context);
    void *on_wait_context;
};

/* The operation's result once it has ended, or -EINPROGRESS if the time ran out first. */
int gpunet_request_wait(struct gpunet_request *request, int timeout_ms);

/* Gives up the handle. An operation that has not ended goes on. */
void gpunet_request_free(struct gpunet_request *request);

/*
 * Collectives
 *
 * Counts are in elements. Buffers need no alignment, and overlap only as each call describes.
 */

/* Combines every rank's `input` into every rank's `output`, which may be `input`. */
int gpunet_allreduce(struct gpunet_group *group, const void *input, void *output, size_t count,
                     enum gpunet_type type, enum gpunet_reduction reduction,
                     const struct gpunet_coll_options *options);

/* The same, but only `root` gets the result. The other ranks' `output` is not used. */
int gpunet_reduce(struct gpunet_group *group, const void *input, void *output, size_t count,
                  enum gpunet_type type, enum gpunet_reduction reduction, int root,
                  const struct gpunet_coll_options *options);

/*
 * `input` holds a block of `count` for each rank, and rank r gets the combination of every rank's
 * block r. `output` may be this rank's block of `input`.
 */
int gpunet_reduce_scatter(struct gpunet_group *group, const void *input, void *output, size_t count,
                          enum gpunet_type type, enum gpunet_reduction reduction,
                          const struct gpunet_coll_options *options);

/* Rank r's `count` elements become block r of `output`. `input` may be this rank's block of it. */
int gpunet_allgather(struct gpunet_group *group, const void *input, void *output, size_t count,
                     enum gpunet_type type, const struct gpunet_coll_options *options);

/* Copies the root's `buffer` to every rank's. A lossy codec changes the root's too. */
int gpunet_broadcast(struct gpunet_group *group, void *buffer, size_t count, enum gpunet_type type,
                     int root, const struct gpunet_coll_options *options);

/* Block s of rank r's `input` becomes block r of rank s's `output`, which may be `input`. */
int gpunet_alltoall(struct gpunet_group *group, const void *input, void *output, size_t count,
                    enum gpunet_type type, const struct gpunet_coll_options *options);

/*
 * The same with a count and an offset for each rank. Null offsets put the blocks one after another.
 * The arrays may be freed on return. `output` may be `input` if both have the same blocks.
 */
int gpunet_alltoallv(struct gpunet_group *group, const void *input, const size_t *input_counts,
                     const size_t *input_offsets, void *output, const size_t *output_counts,
                     const size_t *output_offsets, enum gpunet_type type,
                     const struct gpunet_coll_options *options);

/* Ends when every rank has called it. A rank that orders it on a stream comes when that does. */
int gpunet_barrier(struct gpunet_group *group, const struct gpunet_coll_options *options);

/*
 * Transfers between two ranks
 *
 * They match in the order of their calls, are independent of collectives, and take no codec. A
 * receive names the exact size in bytes, or fails the group with -EMSGSIZE. A send of more than
 * GPUNET_SMALL_MESSAGE_MAX waits for its receive.
 */

int gpunet_group_send(struct gpunet_group *group, const void *buffer, size_t length, int peer,
                      const struct gpunet_coll_options *options);
int gpunet_group_recv(struct gpunet_group *group, void *buffer, size_t length, int peer,
                      const struct gpunet_coll_options *options);

struct gpunet_transfer {
    uint32_t kind; /* GPUNET_OP_SEND or GPUNET_OP_RECV */
    int32_t peer;
    void *buffer;
    size_t length; /* in bytes */
};

/* Runs several side by side as one operation, so that ranks can both send and receive. */
int gpunet_group_transfer(struct gpunet_group *group, const struct gpunet_transfer *transfers,
                          size_t count, const struct gpunet_coll_options *options);

#ifdef __cplusplus
}
#endif

#endif
