/*
 * gpunet: reliable, ordered messages between host and GPU buffers, sprayed over every path.
 *
 * Unless a function says otherwise:
 *  - It returns 0 or a negative errno value, and gpunet_last_error() then names peer and cause.
 *  - It may be called from any thread. A handle must not be in use while it is being closed.
 *  - Closing, aborting, destroying or freeing a null handle does nothing.
 *  - It keeps no pointer to an option struct or a string that it is given.
 *  - A child of fork() may close or abort its parent's handles, which does nothing, and no more.
 *  - A timeout is in milliseconds: 0 does not wait, and GPUNET_FOREVER has no limit.
 *  - An option struct starts with its own size, a zero field means the default, and a null
 *    pointer means all defaults. Zero all of it, `reserved` too: a library refuses a field that is
 *    newer than itself with -E2BIG, and such a flag with -EINVAL.
 *  - Set `size` in an info struct too. Fields that the library lacks are left as they were.
 *
 * A struct that starts with its size may grow at its end in a later version. The others never do.
 */
#ifndef GPUNET_GPUNET_H
#define GPUNET_GPUNET_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Of these headers. A minor version only adds to the earlier ones. */
#define GPUNET_VERSION_MAJOR 1
#define GPUNET_VERSION_MINOR 0

#define GPUNET_FOREVER (-1)

/* Room for any address in text form, with its terminating zero. */
#define GPUNET_ADDRESS_MAX 80

/* A message of at most this size goes at once. A larger one flows when its receive is posted. */
#define GPUNET_SMALL_MESSAGE_MAX 65536

struct gpunet_endpoint;
struct gpunet_listener;
struct gpunet_socket;
struct gpunet_queue;
struct gpunet_region;

/* The version of the library that is loaded, such as "1.0.0". */
const char *gpunet_version(void);

/* The text of this thread's latest error. It stays valid until the thread's next failing call. */
const char *gpunet_last_error(void);

/*
 * Endpoints
 *
 * An endpoint is one back end on one interface, with the engines that poll it. Programs rarely
 * open one: listen and connect share an endpoint per interface, set up from the environment.
 */

struct gpunet_endpoint_options {
    size_t size;
    const char *backend;      /* such as "auto", "xdp" or "udp"; overrides GPUNET_BACKEND */
    const char *interface;    /* overrides GPUNET_IFACE */
    const char *path_policy;  /* such as "reps", or a plug-in's path; overrides GPUNET_LB */
    uint32_t paths;           /* source ports to spray over; overrides GPUNET_PATHS */
    uint32_t peer_timeout_ms; /* silence after which a peer is dead; overrides GPUNET_TIMEOUT */
    const char *nics;         /* NICs to spread each connection over; overrides GPUNET_NICS */
    uint32_t engines;         /* threads that move packets; overrides GPUNET_ENGINES */
    uint32_t reserved;
};

/* Opens an endpoint that only the sockets and listeners that name it will use. */
int gpunet_endpoint_open(const struct gpunet_endpoint_options *options,
                         struct gpunet_endpoint **endpoint);

/* Gives up the handle. The endpoint lives on until its last socket and listener are closed. */
void gpunet_endpoint_close(struct gpunet_endpoint *endpoint);

/*
 * Connections
 *
 * An address is "HOST:PORT", where HOST is a name, an IPv4 address or an IPv6 address in brackets.
 * Listeners that share a port are told apart by a suffix: "HOST:PORT/SERVICE".
 */

enum gpunet_socket_flags {
    /* gpunet_connect() returns at once. Operations may be posted, and fail if connecting does. */
    GPUNET_CONNECT_ASYNC = 1,
};

struct gpunet_socket_options {
    size_t size;
    struct gpunet_endpoint *endpoint; /* default: the shared one for the address's interface */
    uint32_t flags;                   /* enum gpunet_socket_flags */
    uint32_t connect_timeout_ms;      /* overrides GPUNET_CONNECT_TIMEOUT */
    uint32_t backlog;                 /* connections that may wait for accept; default 4096 */
    uint32_t reserved;
};

/*
 * Listens on a UDP port. ":PORT" listens on every address, IPv4 and IPv6. With port 0 the library
 * chooses, and gpunet_listener_address() tells. Fails with -EADDRINUSE if the port is taken.
 */
int gpunet_listen(const char *address, const struct gpunet_socket_options *options,
                  struct gpunet_listener **listener);

/* The text that a peer passes to gpunet_connect(). The listener owns it. */
const char *gpunet_listener_address(const struct gpunet_listener *listener);

/* Takes the next connection, which the caller must close. -ETIMEDOUT if none came in time. */
int gpunet_accept(struct gpunet_listener *listener, int timeout_ms, struct gpunet_socket **socket);

/* Resets the connections that were never accepted. Accepted sockets are not affected. */
void gpunet_listener_close(struct gpunet_listener *listener);

/*
 * Connects to a listener. Fails with -ECONNREFUSED if nobody listens there, -ETIMEDOUT if nothing
 * answers, and -EPROTONOSUPPORT if the peer speaks another wire version.
 */
int gpunet_connect(const char *address, const struct gpunet_socket_options *options,
                   struct gpunet_socket **socket);

/* After GPUNET_CONNECT_ASYNC: 0 once connected, -EINPROGRESS if not yet, or the failure. */
int gpunet_socket_wait_connected(struct gpunet_socket *socket, int timeout_ms);

/*
 * Delivers what was sent, tells the peer, and frees the socket whatever it returns. 0 means that
 * every message sent on it reached the peer's host. Pending receives complete with -ECANCELED.
 * It gives up with -ETIMEDOUT once the sends have made no progress for the socket's timeout, or
 * for the peer timeout if the socket has none.
 */
int gpunet_close(struct gpunet_socket *socket);

/*
 * Fails the socket now, without waiting for the peer: every operation, also one that blocks in
 * another thread, ends with -ECONNABORTED. The peer gets -ECONNRESET, with `reason` (which may be
 * null) in its error text. The socket must still be closed.
 */
void gpunet_abort(struct gpunet_socket *socket, const char *reason);

/*
 * Blocking transfers
 *
 * A buffer is host or CUDA memory; the library finds out which. These calls do not wait for work
 * that is queued on a CUDA stream: synchronise first, or use gpunet_submit_on_stream().
 */

/* Sends one message. On return the buffer may be reused. -EPIPE if the peer has closed. */
int gpunet_send(struct gpunet_socket *socket, const void *buffer, size_t length);

/*
 * Receives one message and stores its size in *length, which may be null. Fails with -EPIPE once
 * the peer has closed and all its messages were read.
 *
 * If the message is larger than `capacity`, it fails with -EMSGSIZE, *length is the size needed,
 * and the message stays for the next receive. If later receives were already posted, messages and
 * receives can no longer be matched, so the socket fails at both ends, and their other receives
 * end with -ECONNRESET.
 */
int gpunet_recv(struct gpunet_socket *socket, void *buffer, size_t capacity, size_t *length);

/* Waits for the message that the next receive would take, and gives its size. */
int gpunet_probe(struct gpunet_socket *socket, int timeout_ms, size_t *length);

/*
 * Makes blocking calls fail with -ETIMEDOUT after this long without progress. The default is
 * GPUNET_FOREVER; a dead peer is noticed regardless. A host receive that has not begun, and has no
 * other receive behind it, is withdrawn, and the socket stays usable. Any other operation that
 * times out fails the socket. A host receive gets at least a second before that, and also once the
 * peer is known to be sending its message.
 */
void gpunet_socket_set_timeout(struct gpunet_socket *socket, int timeout_ms);

/*
 * 0 while the socket works. Otherwise its error, with the text in gpunet_last_error(). A peer's
 * orderly close counts only once an operation has failed because of it.
 */
int gpunet_socket_error(struct gpunet_socket *socket);

/*
 * The counters cover the flows that the socket uses, one for each engine, which all sockets to one
 * peer share. Strings live as the socket.
 */
struct gpunet_socket_info {
    size_t size;
    const char *backend;        /* "xdp", "udp", "dpdk" or "verbs" */
    const char *backend_reason; /* its mode, and why it was chosen */
    const char *interface;
    const char *peer;       /* "ADDRESS:PORT" */
    const char *local_host; /* this host's address towards the peer; IPv6 in brackets */
    uint64_t packets_sent;  /* with retransmissions, without bare acks and probes */
    uint64_t packets_retransmitted;
    uint64_t packets_received;
    uint64_t packets_slow_path; /* of those received, how many missed XDP and took the socket */
    uint64_t bytes_acked;
    uint64_t bytes_received;
    uint64_t rtt_ns;      /* smoothed, hosts included */
    uint64_t base_rtt_ns; /* lowest in the fabric alone */
    uint64_t window_bytes;
    uint32_t datagram_bytes; /* the largest UDP payload in use */
    uint32_t paths;
    uint32_t paths_retired;
    uint32_t engines;               /* of this end */
    uint64_t bytes_placed_directly; /* of those received, how many an RDMA NIC wrote in place */
};

/* Fills in as much of *info as info->size allows. */
int gpunet_socket_get_info(struct gpunet_socket *socket, struct gpunet_socket_info *info);

/*
 * Asynchronous transfers
 *
 * Sends and receives on one socket match in posting order. An accepted operation completes exactly
 * once, errors included, and after that nothing touches its buffer. Operations progress whether or
 * not anybody polls.
 */

enum gpunet_op_kind {
    GPUNET_OP_SEND = 1,
    GPUNET_OP_RECV = 2,
};

enum gpunet_op_flags {
    /* The buffer is host memory: do not ask CUDA. */
    GPUNET_OP_HOST = 1,
    /* A small host send may be copied and complete before it is acknowledged, as gpunet_send(). */
    GPUNET_OP_BUFFERED = 2,
    /* A gated send takes its size from gate->length when the gate opens; `length` is the most. */
    GPUNET_OP_GATE_LENGTH = 4,
    /* A gated operation completes only after gate->finished is set. */
    GPUNET_OP_GATE_HOLD = 8,
    /*
     * For a reader that polls flags inside the receive's buffer; set it on the send and on the
     * receive. Each 8-byte word is stored whole and once, and in each line of GPUNET_LINE_BYTES,
     * counted from the message's start, the last word is stored last. Lines arrive in any order.
     * It is for host buffers with no gate, and promises nothing unless the receive's is 8-aligned.
     */
    GPUNET_OP_LINES = 16,
};

#define GPUNET_LINE_BYTES 128

/* Above any size, and within what CUDA's signed 64-bit stream waits compare correctly. */
#define GPUNET_GATE_ENDED (UINT64_C(1) << 62)

/*
 * A gate lets another thread, or a GPU, produce or consume a message while it is on the wire,
 * through host memory alone. Zero it before submitting, and keep it until the completion. Each
 * side writes its words with release order, and only ever raises them.
 */
struct gpunet_gate {
    /* Yours. Nothing happens while it is 0. Then gpunet may touch bytes [0, limit). */
    uint64_t limit;
    /* Yours, with GPUNET_OP_GATE_HOLD: not 0 once you have finished with buffer and gate. */
    uint64_t finished;
    uint64_t reserved_writer[6];
    /* gpunet's. Bytes [0, progress) are acknowledged, or in place. GPUNET_GATE_ENDED at the end,
     * on failure too, so that nothing waits for ever. */
    uint64_t progress;
    /* gpunet's, for a receive: the message's size, set before progress is; 0 after a failure. */
    uint64_t length;
    /* gpunet's: 0 or a negative errno value, set before GPUNET_GATE_ENDED. */
    int64_t status;
    uint64_t reserved_library[5];
};

struct gpunet_op {
    size_t size;    /* sizeof(struct gpunet_op), in every element of an array */
    uint32_t kind;  /* enum gpunet_op_kind */
    uint32_t flags; /* enum gpunet_op_flags */
    struct gpunet_socket *socket;
    void *buffer;
    size_t length;                /* in bytes: a send's size, or a receive's capacity */
    uint64_t cookie;              /* comes back in the completion */
    struct gpunet_region *region; /* optional: a region that holds the buffer */
    struct gpunet_gate *gate;     /* optional, for host buffers */
    /* With a gate, optional: the buffer is a ring of this size, a power of two of at least 256 KiB,
     * and byte i of the message is buffer[i % window]. */
    size_t window;
};

struct gpunet_completion {
    uint64_t cookie;
    size_t length;  /* the message's size, also with -EMSGSIZE */
    int32_t status; /* 0 or a negative errno value */
    uint32_t kind;  /* enum gpunet_op_kind */
};

int gpunet_queue_create(struct gpunet_queue **queue);

/* Drops unread completions. Operations still in flight go on, and their completions are dropped. */
void gpunet_queue_destroy(struct gpunet_queue *queue);

/* A descriptor that polls readable while completions wait, or a negative errno. Do not close it. */
int gpunet_queue_fd(struct gpunet_queue *queue);

/*
 * Waits for completions and returns how many it stored, or 0 if the time ran out. If any has
 * failed, gpunet_last_error() describes the first of those.
 */
int gpunet_queue_wait(struct gpunet_queue *queue, struct gpunet_completion *completions,
                      size_t capacity, int timeout_ms);

/* Accepts all `count` operations or none. A broken socket is reported in the completions. */
int gpunet_submit(struct gpunet_queue *queue, const struct gpunet_op *ops, size_t count);

/* gpunet_submit() for one operation. */
int gpunet_post_send(struct gpunet_socket *socket, const void *buffer, size_t length,
                     struct gpunet_queue *queue, uint64_t cookie);
int gpunet_post_recv(struct gpunet_socket *socket, void *buffer, size_t capacity,
                     struct gpunet_queue *queue, uint64_t cookie);

/*
 * Orders a group of operations on CUDA buffers on `stream`, a CUstream or cudaStream_t, without
 * blocking the host. They start after the stream's earlier work, run side by side, and its later
 * work waits for all of them. A failure releases the stream and stays on the socket: see
 * gpunet_socket_error(). `queue` may be null.
 */
int gpunet_submit_on_stream(struct gpunet_queue *queue, const struct gpunet_op *ops, size_t count,
                            void *stream);

/* gpunet_submit_on_stream() for one operation, with no completion. */
int gpunet_send_on_stream(struct gpunet_socket *socket, const void *buffer, size_t length,
                          void *stream);
int gpunet_recv_on_stream(struct gpunet_socket *socket, void *buffer, size_t capacity,
                          void *stream);

/*
 * Registers memory that many operations will use, so that what kind it is gets looked up, and the
 * GPU path gets set up, once and ahead of time. Registration is never required. On verbs the NIC
 * pins the region at its first use, so it must stay mapped until it is deregistered.
 */
int gpunet_region_register(void *base, size_t length, struct gpunet_region **region);

/* No operation that names the region may be submitted afterwards. */
void gpunet_region_deregister(struct gpunet_region *region);

#ifdef __cplusplus
}
#endif

#endif
