/* The client's side of a test: its sockets, and what every client reports about them. */
#ifndef PERF_CLIENT_H
#define PERF_CLIENT_H

#include "common/buffer.h"
#include "session.h"

struct client {
    const char *host;
    uint64_t port;
    enum device device;
    struct request request; /* client_connect() fills in id and index */

    struct gpunet_socket *sockets[SESSION_PARALLEL_MAX];
    uint32_t socket_count;
};

/* Returns once the server is ready. Call client_close() whatever the result. */
int client_connect(struct client *client);

/* Ends the test in good order, or with the error text if `result` is negative. Returns `result`. */
int client_close(struct client *client, int result);

/* The counters of the flow that all the sockets share. */
struct gpunet_socket_info client_info(const struct client *client);

void client_report_counters(const struct client *client);

#endif
