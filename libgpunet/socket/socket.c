/* Making sockets, connecting them, and asking about them. */
#include "socket/socket.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "ctrl/resolve.h"
#include "socket/operation.h"
#include "socket/options.h"
#include "socket/strand.h"

void socket_init(struct gpunet_socket *socket, struct gpunet_endpoint *endpoint,
                 const struct address *peer)
{
    socket->endpoint = endpoint;
    list_init(&socket->backlog_link);
    list_init(&socket->waiters);
    list_init(&socket->operations);
    atomic_init(&socket->timeout_ms, GPUNET_FOREVER);
    address_format(peer, socket->peer);
    bundle_init(&socket->bundle);
}

struct gpunet_socket *socket_create(struct gpunet_endpoint *endpoint, const struct address *peer)
{
    struct gpunet_socket *socket = calloc(1, sizeof(*socket));

    if (socket)
        socket_init(socket, endpoint, peer);
    return socket;
}

void socket_destroy(struct gpunet_socket *socket)
{
    struct gpunet_endpoint *endpoint = socket->endpoint;

    engine_lock(endpoint->engine);
    while (!list_is_empty(&socket->operations))
        endpoint_wait(endpoint, &socket->waiters, NEVER);
    channel_release(socket->channel);
    bundle_release(socket);
    engine_unlock(endpoint->engine);
    endpoint_release(endpoint);
    free(socket);
}

int socket_read_options(struct gpunet_socket_options *ours,
                        const struct gpunet_socket_options *given)
{
    int error = OPTIONS_COPY_RESERVED(ours, given, "gpunet_socket_options");

    if (!error && ours->flags & ~(uint32_t)GPUNET_CONNECT_ASYNC)
        return error_set(-EINVAL, "gpunet_socket_options has unknown flags: %#x", ours->flags);
    return error;
}

void socket_on_change(void *context UNUSED, void *owner)
{
    struct gpunet_socket *socket = owner;

    if (socket->is_strand) {
        strand_on_change(container_of(socket, struct strand, socket));
        return;
    }
    if (socket->bundle.width != 1)
        bundle_on_change(socket);
    /* The peer's orderly CLOSE can overtake its ACCEPT. */
    if (channel_get_state(socket->channel) == CHANNEL_OPEN ||
        channel_get_error(socket->channel, NULL) == -EPIPE)
        socket->connected = true;
    waiter_raise_all(&socket->waiters);
}

void socket_abort(struct gpunet_socket *socket, int error, const char *text)
{
    channel_abort(socket->channel, error, text);
    bundle_abort(socket, error, text);
}

int socket_channel_error(const struct gpunet_socket *socket)
{
    const char *text;
    int error = channel_get_error(socket->channel, &text);

    return error ? error_set(error, "%s", text) : 0;
}

uint64_t socket_progress(const struct gpunet_socket *socket, bool sends)
{
    uint64_t progress = (socket->completed[sends] << 48) + bundle_progress(socket, sends);

    list_for_each(link, &socket->operations) {
        const struct operation *operation = container_of(link, struct operation, socket_link);

        if (operation->is_send == sends)
            progress += operation->transfer.moved + operation->transfer.progress +
                        operation->transfer.landed;
    }
    return progress;
}

static int dial(struct gpunet_endpoint *endpoint, const struct address *peer, uint32_t service,
                uint32_t timeout_ms, struct gpunet_socket **socket)
{
    uint64_t timeout_ns =
        timeout_ms ? timeout_ms * MILLISECOND : endpoint->settings.connect_timeout_ns;
    struct gpunet_socket *made = socket_create(endpoint, peer);
    uint64_t now_ns;
    int error;

    if (!made)
        return error_set(-ENOMEM, "out of memory for a socket");
    engine_lock(endpoint->engine);
    /* The listener may be a process on this host that has yet to start, as rank 0 may. */
    crew_vacate_port(endpoint, peer->port);
    now_ns = clock_now_ns();
    error = channel_connect(endpoint->node, peer, service, made, now_ns, now_ns + timeout_ns,
                            &made->channel);
    if (!error)
        bundle_greet(made);
    engine_unlock(endpoint->engine);
    if (error) {
        error_format("cannot connect to %s: %s", made->peer,
                     error == -EMFILE ? "this endpoint has too many sockets or peers"
                                      : "out of memory");
        free(made);
        return error;
    }
    *socket = made;
    return 0;
}

static int start_connecting(const char *address, const struct gpunet_socket_options *options,
                            struct gpunet_socket **socket)
{
    struct gpunet_endpoint *endpoint;
    struct address peer;
    uint32_t service;
    int error = resolve_address(address, &peer, &service);

    if (error)
        return error;
    if (address_is_wildcard(&peer) || peer.port == 0)
        return error_set(-EINVAL, "cannot connect to '%s': it needs a host and a port", address);
    error = endpoint_acquire(options, &peer, &endpoint);
    if (error)
        return error;
    engine_lock(endpoint->engine);
    error = backend_check_route(&endpoint->backend, &peer);
    engine_unlock(endpoint->engine);
    if (!error)
        error = dial(endpoint, &peer, service, options->connect_timeout_ms, socket);
    if (error)
        endpoint_release(endpoint);
    return error;
}

int gpunet_connect(const char *address, const struct gpunet_socket_options *options,
                   struct gpunet_socket **socket)
{
    struct gpunet_socket_options given;
    struct gpunet_socket *made;
    int error = socket_read_options(&given, options);

    if (error)
        return error;
    if (!address || !socket)
        return error_set(-EINVAL, "gpunet_connect: the address or the result pointer is null");
    error = start_connecting(address, &given, &made);
    if (error)
        return error;
    if (!(given.flags & GPUNET_CONNECT_ASYNC))
        error = gpunet_socket_wait_connected(made, GPUNET_FOREVER);
    if (error)
        socket_destroy(made);
    else
        *socket = made;
    return error;
}

int gpunet_socket_wait_connected(struct gpunet_socket *socket, int timeout_ms)
{
    uint64_t deadline_ns = clock_deadline_ns(timeout_ms);
    int error = 0;

    if (!socket)
        return error_set(-EINVAL, "gpunet_socket_wait_connected: the socket is null");
    engine_lock(socket->endpoint->engine);
    while (channel_get_state(socket->channel) == CHANNEL_OPENING &&
           endpoint_wait(socket->endpoint, &socket->waiters, deadline_ns))
        continue;
    if (!socket->connected)
        error = socket_channel_error(socket);
    if (!socket->connected && !error)
        error = error_set(-EINPROGRESS, "still connecting to %s", socket->peer);
    engine_unlock(socket->endpoint->engine);
    return error;
}

void gpunet_socket_set_timeout(struct gpunet_socket *socket, int timeout_ms)
{
    if (socket)
        atomic_store(&socket->timeout_ms, timeout_ms);
}

int gpunet_socket_error(struct gpunet_socket *socket)
{
    int error = 0;

    if (!socket)
        return error_set(-EINVAL, "gpunet_socket_error: the socket is null");
    engine_lock(socket->endpoint->engine);
    if (channel_get_error(socket->channel, NULL) != -EPIPE || socket->operation_failed)
        error = socket_channel_error(socket);
    engine_unlock(socket->endpoint->engine);
    return error;
}

static struct gpunet_socket_info describe(struct gpunet_socket *socket)
{
    const struct backend *backend = &socket->endpoint->backend;
    struct flow_stats stats;
    struct io_route route;

    if (!socket->local_host[0] &&
        backend->router.lookup(backend->router.context, channel_get_peer(socket->channel),
                               &route) == 0)
        address_format_host(&route.source, socket->local_host);
    channel_get_stats(socket->channel, &stats);
    bundle_add_stats(socket, &stats);
    return (struct gpunet_socket_info){
        .backend = backend->io->name,
        .backend_reason = backend->reason,
        .interface = backend->interface,
        .peer = socket->peer,
        .local_host = socket->local_host,
        .packets_sent = stats.packets_sent,
        .packets_retransmitted = stats.packets_retransmitted,
        .packets_received = stats.packets_received,
        .packets_slow_path = stats.packets_slow_path,
        .bytes_acked = stats.bytes_acked,
        .bytes_received = stats.bytes_received,
        .bytes_placed_directly = stats.bytes_placed_directly,
        .rtt_ns = stats.rtt_ns,
        .base_rtt_ns = stats.base_rtt_ns,
        .window_bytes = stats.window_bytes,
        .datagram_bytes = stats.datagram_bytes,
        .paths = stats.paths,
        .paths_retired = stats.paths_retired,
        .engines = (uint32_t)crew_size(socket->endpoint),
    };
}

int gpunet_socket_get_info(struct gpunet_socket *socket, struct gpunet_socket_info *info)
{
    struct gpunet_socket_info ours;

    if (!socket || !info || info->size < sizeof(info->size))
        return error_set(-EINVAL, "gpunet_socket_get_info needs a socket, and info->size set to "
                                  "sizeof(struct gpunet_socket_info)");
    engine_lock(socket->endpoint->engine);
    ours = describe(socket);
    engine_unlock(socket->endpoint->engine);
    ours.size = info->size;
    memcpy(info, &ours, min_u64(info->size, sizeof(ours)));
    return 0;
}
