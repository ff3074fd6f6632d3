/* A socket is the application's handle on a channel. It outlives all of its operations. */
#ifndef SOCKET_SOCKET_H
#define SOCKET_SOCKET_H

#include "socket/bundle.h"

struct gpunet_socket {
    struct gpunet_endpoint *endpoint;
    struct channel *channel;
    struct list backlog_link;
    struct list waiters; /* raised when the channel changes, or the last operation completes */
    struct list operations;
    atomic_int timeout_ms;
    bool connected;
    bool operation_failed;
    int send_error;          /* the first send that failed */
    uint64_t completed[2];   /* receives and sends */
    uint64_t buffered_bytes; /* copies of small sends that are not acknowledged yet */
    size_t sends_pending;
    char peer[ADDRESS_TEXT_MAX];
    char local_host[ADDRESS_TEXT_MAX];
    bool is_strand; /* it is the start of a struct strand */
    struct bundle bundle;
};

void socket_init(struct gpunet_socket *socket, struct gpunet_endpoint *endpoint,
                 const struct address *peer);

/* The caller gives it a channel, and a reference to the endpoint. */
struct gpunet_socket *socket_create(struct gpunet_endpoint *endpoint, const struct address *peer);

/* Without the engine's lock. Waits for the operations that are left. */
void socket_destroy(struct gpunet_socket *socket);

int socket_read_options(struct gpunet_socket_options *ours,
                        const struct gpunet_socket_options *given);

/* For struct node_host. */
void socket_on_change(void *context, void *owner);

/* With the lock, outside the loop: channel_abort(), and the same for the strands. */
void socket_abort(struct gpunet_socket *socket, int error, const char *text);

/* With the lock: the channel's error, which also sets the error text, or 0. */
int socket_channel_error(const struct gpunet_socket *socket);

/* With the lock: a number that changes whenever the socket's sends, or its receives, progress. */
uint64_t socket_progress(const struct gpunet_socket *socket, bool sends);

#endif
