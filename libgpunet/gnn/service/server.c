/*
 * Rank 0's clients. Each has a thread that receives and sends for it, so one that is slow or gone
 * holds up no other. Batches are never merged, since an answer would then depend on strangers.
 */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/list.h"
#include "base/thread.h"
#include "gnn/engine.h"
#include "gnn/service/protocol.h"

#define CLIENTS_MAX 1024
#define POLL_MS 100
#define STALL_MS 10000 /* within a message */
#define KEPT_BYTES_MAX (16 * MIB)

struct server {
    struct gpunet_gnn *gnn;
    struct list sessions;
    size_t session_count;
    atomic_bool is_ending;
};

struct session {
    struct list link;
    struct server *server;
    struct gpunet_socket *socket;
    pthread_t thread;
    atomic_bool has_ended;
    struct bytes request;
    struct bytes reply;
    struct query query;
};

static int greet(struct session *session)
{
    struct gpunet_gnn_info info = {.size = sizeof(info)};

    gpunet_gnn_get_info(session->server->gnn, &info);

    struct server_greeting greeting = {
        PROTOCOL_MAGIC, PROTOCOL_VERSION, info.nodes, info.width,
        info.classes,   info.layers,      info.ranks, .is_undirected = info.is_undirected,
    };

    snprintf(greeting.model, sizeof(greeting.model), "%s", info.model);
    snprintf(greeting.arithmetic, sizeof(greeting.arithmetic), "%s", info.arithmetic);
    snprintf(greeting.embeddings, sizeof(greeting.embeddings), "%s", info.embeddings);
    return gpunet_send(session->socket, &greeting, sizeof(greeting));
}

static int refuse(struct session *session, int status)
{
    struct {
        struct reply_header header;
        char text[ERROR_TEXT_MAX];
    } reply = {.header.status = status};

    snprintf(reply.text, sizeof(reply.text), "%s", error_text());
    return gpunet_send(session->socket, &reply, sizeof(reply.header) + strlen(reply.text));
}

static int compute(struct session *session)
{
    struct gpunet_gnn *gnn = session->server->gnn;
    const struct query *query = &session->query;
    struct gpunet_gnn_report report = {.size = sizeof(report)};
    size_t bytes = sizeof(struct reply_header) +
                   query->batch.count * model_classes(&gnn->model) * sizeof(float);

    if (bytes > PROTOCOL_MESSAGE_MAX)
        return error_set(-E2BIG, "the batch's logits would take over 1 GiB");
    if (vector_reset(&session->reply, bytes))
        return -ENOMEM;

    struct reply_header *header = (void *)session->reply.at;
    int status =
        gpunet_gnn_infer(gnn, &query->batch, &query->method, (float *)(header + 1), &report);

    *header = (struct reply_header){
        .mode = report.mode,
        .strategy = report.strategy,
        .candidates = report.candidates,
        .recomputed = report.recomputed,
        .edges = report.edges,
        .bytes_moved = report.bytes_moved,
        .queued_ns = report.queued_ns,
        .compute_ns = report.compute_ns,
    };
    session->reply.count = bytes;
    return status;
}

static void trim(struct bytes *message)
{
    if (message->capacity <= KEPT_BYTES_MAX)
        return;
    free(message->at);
    *message = (struct bytes){0};
}

/* Fails only if the connection cannot go on. */
static int answer(struct session *session, size_t bytes)
{
    int status;

    if (bytes > PROTOCOL_MESSAGE_MAX)
        return error_set(-EMSGSIZE, "a query takes at most 1 GiB");
    status = vector_reset(&session->request, bytes);
    if (status == 0)
        status = gpunet_recv(session->socket, session->request.at, bytes, NULL);
    if (status)
        return status;
    status = query_read(&session->query, session->request.at, bytes);
    if (status == 0)
        status = compute(session);
    status = status ? refuse(session, status)
                    : gpunet_send(session->socket, session->reply.at, session->reply.count);
    trim(&session->request);
    trim(&session->reply);
    return status;
}

/* A query that has arrived when the server ends is still answered, if only with the failure. */
static void *attend(void *context)
{
    struct session *session = context;
    bool is_last = false;
    int status;

    pthread_setname_np(pthread_self(), "gpunet-gnn");
    gpunet_socket_set_timeout(session->socket, STALL_MS);
    status = greet(session);
    while (status == 0 && !is_last) {
        size_t bytes;

        is_last = session->server->is_ending;
        status = gpunet_probe(session->socket, is_last ? 0 : POLL_MS, &bytes);
        if (status == 0)
            status = answer(session, bytes);
        else if (status == -ETIMEDOUT)
            status = gpunet_socket_error(session->socket);
    }
    if (status == 0 && engine_check(session->server->gnn))
        refuse(session, -ECONNRESET);
    if (status && status != -EPIPE)
        gpunet_abort(session->socket, error_text());
    gpunet_close(session->socket);
    session->has_ended = true;
    return NULL;
}

static void admit(struct server *server, struct gpunet_socket *socket)
{
    struct session *session =
        server->session_count < CLIENTS_MAX ? calloc(1, sizeof(*session)) : NULL;

    if (session) {
        session->server = server;
        session->socket = socket;
    }
    if (!session || thread_start(&session->thread, attend, session)) {
        gpunet_abort(socket, "the server has no room for another client");
        gpunet_close(socket);
        free(session);
        return;
    }
    list_append(&server->sessions, &session->link);
    server->session_count++;
}

static void reap(struct server *server)
{
    list_for_each(link, &server->sessions) {
        struct session *session = container_of(link, struct session, link);

        if (!session->has_ended && !server->is_ending)
            continue;
        pthread_join(session->thread, NULL);
        list_remove(link);
        server->session_count--;
        free(session->request.at);
        free(session->reply.at);
        query_free(&session->query);
        free(session);
    }
}

int gpunet_gnn_serve(struct gpunet_gnn *gnn, struct gpunet_listener *listener)
{
    struct server server = {.gnn = gnn};
    char text[ERROR_TEXT_MAX];
    int status = 0;

    if (!gnn || !listener || gnn->mesh.team.rank != 0)
        return error_set(-EINVAL, "serving needs a listener, and a model's rank 0");
    list_init(&server.sessions);
    while (status == 0 && !atomic_exchange(&gnn->is_stopping, false)) {
        struct gpunet_socket *socket;

        status = gpunet_accept(listener, POLL_MS, &socket);
        reap(&server);
        if (status == 0)
            admit(&server, socket);
        if (status == 0 || status == -ETIMEDOUT)
            status = engine_check(gnn);
    }
    snprintf(text, sizeof(text), "%s", error_text());
    server.is_ending = true;
    reap(&server);
    return status ? error_set(status, "%s", text) : 0;
}

void gpunet_gnn_stop(struct gpunet_gnn *gnn)
{
    if (gnn)
        gnn->is_stopping = true;
}
