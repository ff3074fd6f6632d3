#include "embed/peers.h"

#include <errno.h>
#include <sodium.h>
#include <stdio.h>

#include "coll/deadline.h"
#include "embed/gpu/gpu.h"
#include "embed/memory.h"
#include "embed/server.h"

/* Every rank has connected by then, so this is for one that has died since. */
#define ACCEPT_TIMEOUT_NS (10 * SECOND)

struct card {
    char address[GPUNET_ADDRESS_MAX];
    uint64_t token; /* which only the group has seen */
    uint64_t has_cache;
};

struct greeting {
    uint64_t token;
    uint32_t rank;
    uint32_t is_asking; /* the rank that greets, on this socket */
};

struct meeting {
    struct gpunet_table *table;
    struct gpunet_socket_options options;
    struct gpunet_listener *listener;
    struct card own;
    struct card *cards; /* by rank */
};

static int listen_for_peers(struct meeting *meeting)
{
    struct gpunet_group_info group = {.size = sizeof(group)};
    char address[GPUNET_ADDRESS_MAX + 16];
    int status = gpunet_group_get_info(meeting->table->team.group, &group);

    if (status)
        return status;
    meeting->options.endpoint = group.endpoint;
    /* A service that only the group learns keeps strangers, who could stay silent, away. */
    snprintf(address, sizeof(address), "%s:0/%u", group.host, randombytes_random() | 1U << 31);
    status = gpunet_listen(address, &meeting->options, &meeting->listener);
    if (status)
        return status;
    snprintf(meeting->own.address, sizeof(meeting->own.address), "%s",
             gpunet_listener_address(meeting->listener));
    randombytes_buf(&meeting->own.token, sizeof(meeting->own.token));
    return 0;
}

static int greet(struct gpunet_socket *socket, const struct greeting *greeting)
{
    int status = gpunet_socket_wait_connected(socket, GPUNET_FOREVER);

    return status ? status : gpunet_send(socket, greeting, sizeof(*greeting));
}

/*
 * The lower rank opens both sockets of a pair, so that they share one flow. In a flow of their own,
 * requests would take the queue behind this rank's answers for congestion, and be held back.
 */
static int call_peers(struct meeting *meeting)
{
    struct gpunet_table *table = meeting->table;
    const struct team *team = &table->team;
    int status = 0;

    meeting->options.flags = GPUNET_CONNECT_ASYNC;
    for (int rank = 0; rank < team->size; rank++)
        table->peers[rank].has_cache = meeting->cards[rank].has_cache;
    for (int rank = team->rank + 1; rank < team->size && status == 0; rank++) {
        char *address = meeting->cards[rank].address;

        address[GPUNET_ADDRESS_MAX - 1] = 0;
        status = gpunet_connect(address, &meeting->options, &table->peers[rank].asking);
        if (status == 0)
            status = gpunet_connect(address, &meeting->options, &table->peers[rank].answering);
    }
    for (int rank = team->rank + 1; rank < team->size && status == 0; rank++) {
        struct greeting greeting = {meeting->cards[rank].token, (uint32_t)team->rank, true};

        status = greet(table->peers[rank].asking, &greeting);
        greeting.is_asking = false;
        if (status == 0)
            status = greet(table->peers[rank].answering, &greeting);
    }
    return status;
}

static void admit(const struct meeting *meeting, struct gpunet_socket *socket, uint64_t deadline_ns)
{
    struct gpunet_table *table = meeting->table;
    struct greeting greeting;
    size_t length = 0;

    if (gpunet_probe(socket, deadline_remaining_ms(deadline_ns), &length) == 0 &&
        length == sizeof(greeting) && gpunet_recv(socket, &greeting, length, NULL) == 0 &&
        greeting.token == meeting->own.token && greeting.rank < (uint32_t)table->team.rank) {
        struct table_peer *peer = &table->peers[greeting.rank];
        struct gpunet_socket **place = greeting.is_asking ? &peer->answering : &peer->asking;

        if (!*place) {
            *place = socket;
            return;
        }
    }
    gpunet_abort(socket, "this address is for the ranks of one table");
    gpunet_close(socket);
}

static int accept_peers(const struct meeting *meeting)
{
    struct gpunet_table *table = meeting->table;
    uint64_t deadline_ns = clock_now_ns() + ACCEPT_TIMEOUT_NS;

    for (int rank = 0; rank < table->team.rank; rank++) {
        while (!table->peers[rank].asking || !table->peers[rank].answering) {
            struct gpunet_socket *socket;
            int status =
                gpunet_accept(meeting->listener, deadline_remaining_ms(deadline_ns), &socket);

            if (status)
                return error_set(status, "rank %d did not connect: %s", rank, error_text());
            admit(meeting, socket, deadline_ns);
        }
    }
    return table_server_start(table);
}

int peers_connect(struct gpunet_table *table)
{
    const struct team *team = &table->team;
    struct meeting meeting = {
        .table = table,
        .options = {.size = sizeof(meeting.options)},
        .own = {.has_cache = table->cache || gpu_cache_rows(table)},
    };
    int status = memory_allocate(&table->peers, (size_t)team->size, sizeof(struct table_peer),
                                 "a table's peers");

    if (team->size == 1)
        return status;
    status = team_agree(team, status ? status : listen_for_peers(&meeting));
    if (status == 0)
        status = team_gather(team, &meeting.own, sizeof(meeting.own), &meeting.cards);
    if (status == 0)
        status = team_agree(team, call_peers(&meeting));
    if (status == 0)
        status = team_agree(team, accept_peers(&meeting));
    gpunet_listener_close(meeting.listener);
    free(meeting.cards);
    return status;
}

const char *peers_backend(const struct gpunet_table *table)
{
    struct gpunet_socket *next = table->peers[(table->team.rank + 1) % table->team.size].asking;
    struct gpunet_socket_info info = {.size = sizeof(info)};

    return next && gpunet_socket_get_info(next, &info) == 0 ? info.backend : "none";
}

void peers_abort(struct gpunet_table *table, const char *reason)
{
    for (int rank = 0; table->peers && rank < table->team.size; rank++) {
        gpunet_abort(table->peers[rank].asking, reason);
        gpunet_abort(table->peers[rank].answering, reason);
    }
}

int peers_close(struct gpunet_table *table)
{
    bool is_in_time;

    if (!table->peers)
        return 0;
    for (int rank = 0; rank < table->team.size; rank++) {
        gpunet_close(table->peers[rank].asking);
        table->peers[rank].asking = NULL;
    }
    is_in_time = table_server_stop(table, table->timeout_ms);
    if (!is_in_time) {
        peers_abort(table, "it has closed the table");
        table_server_stop(table, GPUNET_FOREVER);
    }
    for (int rank = 0; rank < table->team.size; rank++)
        gpunet_close(table->peers[rank].answering);
    free(table->peers);
    table->peers = NULL;
    if (is_in_time)
        return 0;
    return error_set(-ETIMEDOUT, "not every rank had closed it after %d ms", table->timeout_ms);
}
