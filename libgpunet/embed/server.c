#include "embed/server.h"

#include <errno.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/thread.h"
#include "embed/answer.h"
#include "embed/protocol.h"

/* A peer's requests that can be in hand at once, which bounds the memory that it can tie up. */
#define SLOTS 4

/* Request n uses slot n % SLOTS. */
struct slot {
    struct scratch request;
    struct scratch answer;
    size_t request_bytes;
    bool has_request;
    bool is_sending;
};

struct client {
    struct slot slots[SLOTS];
    size_t answered;
    bool is_gone;
};

struct server {
    struct gpunet_table *table;
    struct client *clients; /* by rank */
    struct scratch spare;
    size_t in_flight;
    pthread_t thread;
};

/* What a lost rank has changed and not announced is unknown, so no copy can be trusted. */
static void lose(struct server *server, int rank, int status)
{
    struct gpunet_table *table = server->table;

    if (server->clients[rank].is_gone)
        return;
    server->clients[rank].is_gone = true;
    if (status == -EPIPE)
        return;
    gpunet_abort(table->peers[rank].answering, "the owner could not go on answering");
    if (table->flags & GPUNET_TABLE_READ_ONLY)
        return;
    table->has_lost_peer = true;
    stamps_outdate(&table->stamps, NULL, 0);
}

/* Posts the slot's next receive, after its answer if `answer_bytes` is not 0. */
static void post(struct server *server, int rank, size_t index, size_t answer_bytes)
{
    struct slot *slot = &server->clients[rank].slots[index];
    struct gpunet_op ops[2] = {{
        .size = sizeof(ops[0]),
        .kind = GPUNET_OP_RECV,
        .flags = GPUNET_OP_HOST,
        .socket = server->table->peers[rank].answering,
        .buffer = slot->request.data,
        .length = request_capacity(server->table),
        .cookie = DESK_SERVER_COOKIE | ((uint64_t)rank * SLOTS + index),
    }};
    size_t count = answer_bytes ? 2 : 1;
    int status;

    ops[1] = ops[0];
    ops[1].kind = GPUNET_OP_SEND;
    ops[1].buffer = slot->answer.data;
    ops[1].length = answer_bytes;
    ops[1].flags = send_flags(answer_bytes);
    slot->has_request = false;
    slot->is_sending = answer_bytes != 0;
    status = gpunet_submit(server->table->desk.queue, ops, count);
    if (status)
        lose(server, rank, status);
    else
        server->in_flight += count;
}

static void answer_in_order(struct server *server, int rank)
{
    struct client *client = &server->clients[rank];

    while (!client->is_gone) {
        size_t index = client->answered % SLOTS;
        struct slot *slot = &client->slots[index];

        if (!slot->has_request || slot->is_sending)
            return;
        client->answered++;
        post(server, rank, index,
             answer_peer(server->table, slot->request.data, slot->request_bytes, &slot->answer,
                         &server->spare));
    }
}

static void handle(void *context, const struct gpunet_completion *done)
{
    struct server *server = context;
    int rank = (int)((done->cookie & ~DESK_SERVER_COOKIE) / SLOTS);
    struct slot *slot = &server->clients[rank].slots[done->cookie % SLOTS];

    server->in_flight--;
    if (done->status) {
        lose(server, rank, done->status);
    } else if (done->kind == GPUNET_OP_SEND) {
        slot->is_sending = false;
    } else {
        slot->has_request = true;
        slot->request_bytes = done->length;
    }
    answer_in_order(server, rank);
}

static void *serve(void *context)
{
    struct server *server = context;
    const struct team *team = &server->table->team;

    prctl(PR_SET_NAME, "gpunet-table");
    for (int rank = 0; rank < team->size; rank++)
        for (size_t index = 0; index < SLOTS && rank != team->rank; index++)
            post(server, rank, index, 0);
    desk_attend(&server->table->desk, &server->in_flight);
    return NULL;
}

static void free_server(struct server *server)
{
    for (int rank = 0; server->clients && rank < server->table->team.size; rank++) {
        for (size_t index = 0; index < SLOTS; index++) {
            scratch_free(&server->clients[rank].slots[index].request);
            scratch_free(&server->clients[rank].slots[index].answer);
        }
    }
    scratch_free(&server->spare);
    free(server->clients);
    free(server);
}

static int make_slots(struct server *server)
{
    const struct team *team = &server->table->team;
    int status = memory_allocate(&server->clients, (size_t)team->size, sizeof(struct client),
                                 "the peers' requests");

    for (int rank = 0; rank < team->size && status == 0; rank++) {
        for (size_t index = 0; index < SLOTS && rank != team->rank && status == 0; index++) {
            struct slot *slot = &server->clients[rank].slots[index];

            status = scratch_reserve(&slot->request, request_capacity(server->table));
            if (status == 0)
                status = scratch_reserve(&slot->answer, answer_capacity(0));
        }
    }
    return status;
}

int table_server_start(struct gpunet_table *table)
{
    struct server *server;
    int status = memory_allocate(&server, 1, sizeof(*server), "a table's server");

    if (status)
        return status;
    server->table = table;
    status = make_slots(server);
    desk_reserve(&table->desk, handle, server);
    if (status == 0)
        status = thread_start(&server->thread, serve, server);
    if (status)
        free_server(server);
    else
        table->server = server;
    return status;
}

bool table_server_stop(struct gpunet_table *table, int timeout_ms)
{
    struct timespec deadline =
        clock_timespec(clock_read_ns(CLOCK_REALTIME) + (uint64_t)timeout_ms * MILLISECOND);

    if (!table->server)
        return true;
    if (timeout_ms < 0)
        pthread_join(table->server->thread, NULL);
    else if (pthread_timedjoin_np(table->server->thread, NULL, &deadline))
        return false;
    free_server(table->server);
    table->server = NULL;
    return true;
}
