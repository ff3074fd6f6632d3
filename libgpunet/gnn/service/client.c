#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "coll/deadline.h"
#include "embed/memory.h"
#include "gnn/service/protocol.h"
#include "socket/options.h"

#define GREETING_MS 10000

struct gpunet_gnn_client {
    pthread_mutex_t lock;
    struct gpunet_socket *socket;
    struct server_greeting server;
    struct bytes message;
    int failure; /* final */
    char failure_text[ERROR_TEXT_MAX];
};

static int await_greeting(struct gpunet_gnn_client *client, const char *address,
                          const struct gpunet_socket_options *options)
{
    struct server_greeting *server = &client->server;
    struct gpunet_socket_options known;
    size_t bytes = 0;
    int status = OPTIONS_COPY_RESERVED(&known, options, "gpunet_socket_options");
    int timeout_ms = known.connect_timeout_ms ? (int)known.connect_timeout_ms : GREETING_MS;

    if (status == 0)
        status = gpunet_probe(client->socket, timeout_ms, &bytes);
    if (status == -ETIMEDOUT)
        return error_set(status, "%s sends no greeting: it is no GNN server, or is not ready",
                         address);
    if (status == 0 && bytes <= sizeof(*server))
        status = gpunet_recv(client->socket, server, sizeof(*server), NULL);
    if (status)
        return status;
    if (server->magic == PROTOCOL_MAGIC && server->version != PROTOCOL_VERSION)
        return error_set(-EPROTONOSUPPORT, "%s speaks version %" PRIu32 ", and this client %d",
                         address, server->version, PROTOCOL_VERSION);
    if (server->magic != PROTOCOL_MAGIC || bytes != sizeof(*server))
        return error_set(-EPROTO, "%s is no GNN server", address);
    server->model[sizeof(server->model) - 1] = 0;
    server->arithmetic[sizeof(server->arithmetic) - 1] = 0;
    server->embeddings[sizeof(server->embeddings) - 1] = 0;
    return 0;
}

int gpunet_gnn_client_connect(const char *address, const struct gpunet_socket_options *options,
                              struct gpunet_gnn_client **client)
{
    struct gpunet_gnn_client *made;
    char text[ERROR_TEXT_MAX];
    int status;

    if (!client)
        return error_set(-EINVAL, "the place for the client is a null pointer");
    *client = NULL;
    if (memory_allocate(&made, 1, sizeof(*made), "a client"))
        return -ENOMEM;
    pthread_mutex_init(&made->lock, NULL);
    status = gpunet_connect(address, options, &made->socket);
    if (status == 0)
        status = await_greeting(made, address, options);
    if (status == 0) {
        *client = made;
        return 0;
    }
    snprintf(text, sizeof(text), "%s", error_text());
    gpunet_gnn_client_close(made);
    return error_set(status, "%s", text);
}

int gpunet_gnn_client_get_info(struct gpunet_gnn_client *client, struct gpunet_gnn_info *info)
{
    if (!client || !info || info->size < sizeof(info->size))
        return error_set(-EINVAL, "a client is needed, and an info struct with its `size` set");

    const struct server_greeting *server = &client->server;
    const struct gpunet_gnn_info all = {
        .size = info->size,
        .nodes = server->nodes,
        .width = server->width,
        .classes = server->classes,
        .layers = server->layers,
        .ranks = server->ranks,
        .is_undirected = server->is_undirected,
        .model = server->model,
        .arithmetic = server->arithmetic,
        .embeddings = server->embeddings,
    };

    memcpy(info, &all, min_u64(info->size, sizeof(all)));
    return 0;
}

/* Replaces the message with its reply. A server that has failed leaves one before it closes. */
static int exchange(struct gpunet_gnn_client *client, int timeout_ms, size_t logit_bytes)
{
    const struct reply_header *header;
    uint64_t deadline_ns = clock_deadline_ns(timeout_ms);
    size_t bytes = 0;
    int status;

    gpunet_socket_set_timeout(client->socket, timeout_ms);
    status = gpunet_send(client->socket, client->message.at, client->message.count);
    if (status == 0 || status == -EPIPE)
        status = gpunet_probe(client->socket, deadline_remaining_ms(deadline_ns), &bytes);
    if (status == -ETIMEDOUT && gpunet_socket_error(client->socket) == 0)
        return error_set(status, "the server did not answer within %d ms", timeout_ms);
    if (status == -EPIPE)
        return error_set(status, "the server has stopped");
    if (status)
        return status;
    if (bytes < sizeof(*header) || bytes > sizeof(*header) + max_u64(logit_bytes, ERROR_TEXT_MAX))
        return error_set(-EPROTO, "the server's reply is malformed");
    status = vector_reset(&client->message, bytes);
    if (status == 0)
        status = gpunet_recv(client->socket, client->message.at, bytes, &client->message.count);
    header = (const void *)client->message.at;
    if (status == 0 &&
        (header->status > 0 || (header->status == 0 && bytes != sizeof(*header) + logit_bytes)))
        return error_set(-EPROTO, "the server's reply is malformed");
    return status;
}

static int read_reply(const struct bytes *reply, float *logits, struct gpunet_gnn_report *report)
{
    const struct reply_header *header = (const void *)reply->at;
    size_t bytes = reply->count - sizeof(*header);
    const struct gpunet_gnn_report all = {
        report ? report->size : 0, header->mode,       header->strategy,
        header->candidates,        header->recomputed, header->edges,
        header->bytes_moved,       header->queued_ns,  header->compute_ns,
    };

    if (header->status)
        return error_set(header->status, "%.*s", (int)min_u64(bytes, ERROR_TEXT_MAX),
                         (const char *)(header + 1));
    if (bytes > 0)
        memcpy(logits, header + 1, bytes);
    if (report)
        memcpy(report, &all, min_u64(all.size, sizeof(all)));
    return 0;
}

static int ask(struct gpunet_gnn_client *client, const struct gpunet_gnn_batch *batch,
               const struct gpunet_gnn_method *method, int timeout_ms)
{
    int status = client->failure ? error_set(client->failure, "%s", client->failure_text)
                                 : query_write(&client->message, batch, method);

    if (status)
        return status;
    status = exchange(client, timeout_ms, batch->count * client->server.classes * sizeof(float));
    if (status == 0)
        return 0;
    client->failure = status;
    snprintf(client->failure_text, sizeof(client->failure_text), "%s", error_text());
    gpunet_abort(client->socket, client->failure_text);
    return error_set(status, "%s", client->failure_text);
}

int gpunet_gnn_client_query(struct gpunet_gnn_client *client, const struct gpunet_gnn_batch *batch,
                            const struct gpunet_gnn_method *method, int timeout_ms, float *logits,
                            struct gpunet_gnn_report *report)
{
    struct gpunet_gnn_batch known;
    int status = options_copy(&known, sizeof(known), batch, "gpunet_gnn_batch");

    if (status)
        return status;
    if (!client || !batch || (known.count > 0 && !logits) ||
        (report && report->size < sizeof(report->size)))
        return error_set(-EINVAL, "a query needs a client, a batch, room for the logits, and a "
                                  "report's `size` set");
    pthread_mutex_lock(&client->lock);
    status = ask(client, &known, method, timeout_ms);
    if (status == 0)
        status = read_reply(&client->message, logits, report);
    pthread_mutex_unlock(&client->lock);
    return status;
}

void gpunet_gnn_client_close(struct gpunet_gnn_client *client)
{
    if (!client)
        return;
    if (client->socket)
        gpunet_close(client->socket);
    pthread_mutex_destroy(&client->lock);
    free(client->message.at);
    free(client);
}
