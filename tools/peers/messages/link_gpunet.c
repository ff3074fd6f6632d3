/* One gpunet socket: blocking calls for a single message, and a queue for many. */
#include <err.h>
#include <gpunet/gpunet.h>
#include <stdio.h>
#include <string.h>

#include "link.h"

#define POSTED_BYTES_MAX (16 * MIB)
#define POSTED_MAX 1024
#define COMPLETIONS_MAX 256

static struct gpunet_socket *connection;
static struct gpunet_queue *queue;

static int require(int result)
{
    if (result < 0)
        errx(1, "%s", gpunet_last_error());
    return result;
}

static uint64_t reap(void)
{
    struct gpunet_completion completions[COMPLETIONS_MAX];
    int count = require(gpunet_queue_wait(queue, completions, COMPLETIONS_MAX, GPUNET_FOREVER));

    for (int i = 0; i < count; i++)
        if (completions[i].status < 0)
            errx(1, "a message failed: %s", strerror(-completions[i].status));
    return (uint64_t)count;
}

static void move(enum direction direction, void *buffer, size_t size, uint64_t count)
{
    uint64_t depth = clamp_u64(POSTED_BYTES_MAX / size, 2, POSTED_MAX);
    uint64_t posted = 0;

    if (count == 1) {
        require(direction == SEND ? gpunet_send(connection, buffer, size)
                                  : gpunet_recv(connection, buffer, size, NULL));
        return;
    }
    for (uint64_t done = 0; done < count; done += reap())
        for (; posted < min_u64(count, done + depth); posted++)
            require(direction == SEND ? gpunet_post_send(connection, buffer, size, queue, 0)
                                      : gpunet_post_recv(connection, buffer, size, queue, 0));
}

static void close_link(void)
{
    require(gpunet_close(connection));
    gpunet_queue_destroy(queue);
}

struct link link_open_gpunet(const struct link_options *options)
{
    struct gpunet_listener *listener;
    char address[64];

    snprintf(address, sizeof(address), "%s:%d", options->address, LINK_PORT);
    if (options->serves) {
        require(gpunet_listen(address, NULL, &listener));
        require(gpunet_accept(listener, GPUNET_FOREVER, &connection));
        gpunet_listener_close(listener);
    } else {
        require(gpunet_connect(address, NULL, &connection));
    }
    require(gpunet_queue_create(&queue));
    return (struct link){move, close_link};
}
