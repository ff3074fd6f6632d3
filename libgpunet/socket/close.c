/* Closing and aborting a socket. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/thread.h"
#include "socket/socket.h"

/* The process may exit next, so close stays this long to repeat a CLOSE that was lost. */
#define FAREWELL_NS (500 * MILLISECOND)
#define FAREWELL_AFTER_ERROR_NS (100 * MILLISECOND)

/* How long close waits for a GPU to let go of operations that have already ended. */
#define HELD_WAIT_NS (200 * MILLISECOND)

static void deliver_sends(struct gpunet_socket *socket)
{
    int timeout_ms = atomic_load(&socket->timeout_ms);
    uint64_t patience_ns = timeout_ms < 0 ? socket->endpoint->settings.peer_timeout_ns
                                          : (uint64_t)timeout_ms * MILLISECOND;
    char text[128];

    channel_close(socket->channel);
    bundle_close(socket);
    while (channel_get_state(socket->channel) == CHANNEL_DRAINING || socket->bundle.large_sends) {
        uint64_t progress = socket_progress(socket, true);

        if (endpoint_wait(socket->endpoint, &socket->waiters, clock_now_ns() + patience_ns) ||
            socket_progress(socket, true) != progress)
            continue;
        snprintf(text, sizeof(text), "closed with messages that were not received within %.1f s",
                 (double)patience_ns / SECOND);
        socket_abort(socket, -ETIMEDOUT, text);
    }
}

static void say_farewell(struct gpunet_socket *socket)
{
    uint64_t deadline_ns =
        clock_now_ns() +
        (channel_get_error(socket->channel, NULL) ? FAREWELL_AFTER_ERROR_NS : FAREWELL_NS);

    while ((channel_get_state(socket->channel) != CHANNEL_CLOSED || !bundle_is_closed(socket)) &&
           endpoint_wait(socket->endpoint, &socket->waiters, deadline_ns))
        continue;
}

static bool wait_for_held(struct gpunet_socket *socket)
{
    uint64_t deadline_ns = clock_now_ns() + HELD_WAIT_NS;

    while (!list_is_empty(&socket->operations) &&
           endpoint_wait(socket->endpoint, &socket->waiters, deadline_ns))
        continue;
    return list_is_empty(&socket->operations);
}

static void *destroy_when_free(void *socket)
{
    socket_destroy(socket);
    return NULL;
}

/* A held operation may sit on a stream behind work that only this thread's next step releases. */
static void destroy_later(struct gpunet_socket *socket)
{
    if (thread_start_detached(destroy_when_free, socket) < 0)
        socket_destroy(socket);
}

int gpunet_close(struct gpunet_socket *socket)
{
    bool is_free;
    int error;

    if (!socket || endpoint_is_inherited(socket->endpoint))
        return 0;
    engine_lock(socket->endpoint->engine);
    deliver_sends(socket);
    say_farewell(socket);
    is_free = wait_for_held(socket);
    error = socket->send_error;
    if (error && !socket_channel_error(socket))
        error_format("peer %s: it has closed the connection", socket->peer);
    engine_unlock(socket->endpoint->engine);
    if (is_free)
        socket_destroy(socket);
    else
        destroy_later(socket);
    return error;
}

void gpunet_abort(struct gpunet_socket *socket, const char *reason)
{
    struct engine *engine;

    if (!socket || endpoint_is_inherited(socket->endpoint))
        return;
    engine = socket->endpoint->engine;
    engine_lock(engine);
    socket_abort(socket, -ECONNABORTED, reason);
    engine_unlock(engine);
}
