/* A member's side of the rendezvous, and what it shares with the root's. */
#include "coll/rendezvous.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "coll/deadline.h"

#define ATTEMPT_MS_MAX 2000
#define RETRY_NS_MIN (2 * MILLISECOND)
#define RETRY_NS_MAX (200 * MILLISECOND)

void rendezvous_local_host(struct gpunet_socket *socket, char host[GPUNET_ADDRESS_MAX])
{
    struct gpunet_socket_info info = {.size = sizeof(info), .local_host = ""};

    gpunet_socket_get_info(socket, &info);
    snprintf(host, GPUNET_ADDRESS_MAX, "%s", info.local_host);
}

bool rendezvous_is_loopback(const char *host)
{
    return strncmp(host, "127.", 4) == 0 || strncmp(host, "[::1]", 5) == 0;
}

int rendezvous_listen(struct rendezvous *rendezvous, const char *host)
{
    struct gpunet_group *group = rendezvous->group;

    snprintf(group->host, sizeof(group->host), "%s", rendezvous->has_interface ? "" : host);
    return mesh_listen(group, &rendezvous->listener, &rendezvous->cards[group->rank]);
}

/* Puts the root's reason in place of the socket's error, if it gave one. */
static int explain(int status, bool *is_refusal)
{
    const char *reason = strstr(error_text(), RENDEZVOUS_REFUSAL);

    *is_refusal = reason != NULL;
    if (!reason)
        return status;
    return error_set(strstr(reason, RENDEZVOUS_ABSENCE) ? -ETIMEDOUT : -EINVAL, "%s", reason);
}

static int receive_exactly(struct gpunet_socket *socket, void *buffer, size_t bytes, int timeout_ms)
{
    size_t length = 0;
    int status;

    gpunet_socket_set_timeout(socket, timeout_ms);
    status = gpunet_recv(socket, buffer, bytes, &length);
    if (status == -EMSGSIZE || (status == 0 && length != bytes))
        return error_set(-EPROTO, "what answers there is not rank 0 of a group");
    return status;
}

static int introduce(const struct rendezvous *rendezvous, struct gpunet_socket *socket,
                     struct welcome *welcome)
{
    const struct gpunet_group *group = rendezvous->group;
    int patience_ms = deadline_remaining_ms(rendezvous->deadline_ns);
    struct hello hello = {RENDEZVOUS_MAGIC, RENDEZVOUS_VERSION, (uint32_t)group->rank,
                          (uint32_t)group->size, (uint32_t)patience_ms};
    int status = gpunet_send(socket, &hello, sizeof(hello));

    /* The root keeps the earliest deadline of all, so that it can say who is missing. */
    if (status == 0)
        status =
            receive_exactly(socket, welcome, sizeof(*welcome),
                            (int)min_u64((uint64_t)patience_ms + RENDEZVOUS_STEP_MS, INT32_MAX));
    welcome->public_host[sizeof(welcome->public_host) - 1] = '\0';
    return status;
}

static int swap_cards(struct rendezvous *rendezvous, struct gpunet_socket *socket,
                      const struct welcome *welcome)
{
    const struct gpunet_group *group = rendezvous->group;
    char host[GPUNET_ADDRESS_MAX];
    int status;

    rendezvous_local_host(socket, host);
    status = rendezvous_listen(rendezvous, rendezvous_is_loopback(host) && welcome->public_host[0]
                                               ? welcome->public_host
                                               : host);
    if (status == 0)
        status = gpunet_send(socket, &rendezvous->cards[group->rank], sizeof(struct card));
    if (status == 0)
        status = receive_exactly(socket, rendezvous->cards,
                                 (size_t)group->size * sizeof(struct card), 2 * RENDEZVOUS_STEP_MS);
    return status;
}

static bool may_pass(int status)
{
    return status == -ECONNREFUSED || status == -ETIMEDOUT || status == -ECONNRESET ||
           status == -EHOSTUNREACH || status == -EPIPE;
}

/* Closing must not replace the error text. */
static void hang_up(struct gpunet_socket *socket, int status)
{
    char text[ERROR_TEXT_MAX];

    snprintf(text, sizeof(text), "%s", error_text());
    if (status < 0)
        gpunet_abort(socket, text);
    gpunet_close(socket);
    error_format("%s", text);
}

/* *is_final says that trying again will not help. */
static int attempt(struct rendezvous *rendezvous, const char *address, bool *is_final)
{
    struct gpunet_socket_options options = {
        .size = sizeof(options),
        .endpoint = rendezvous->group->endpoint,
        .connect_timeout_ms = (uint32_t)clamp_u64(
            (uint64_t)deadline_remaining_ms(rendezvous->deadline_ns), 100, ATTEMPT_MS_MAX),
    };
    struct gpunet_socket *socket;
    struct welcome welcome = {0};
    bool is_refusal;
    int status = gpunet_connect(address, &options, &socket);

    *is_final = !may_pass(status);
    if (status < 0)
        return status;
    status = introduce(rendezvous, socket, &welcome);
    *is_final = !may_pass(status);
    if (status == 0)
        status = swap_cards(rendezvous, socket, &welcome);
    hang_up(socket, status);
    if (status == 0)
        return 0;
    status = explain(status, &is_refusal);
    *is_final |= is_refusal;
    return status;
}

int rendezvous_follow(struct rendezvous *rendezvous, const char *address)
{
    const struct gpunet_group *group = rendezvous->group;

    for (uint64_t retry_ns = RETRY_NS_MIN;; retry_ns = min_u64(2 * retry_ns, RETRY_NS_MAX)) {
        bool is_final;
        int status = attempt(rendezvous, address, &is_final);

        if (status == 0)
            return 0;
        if (is_final)
            return error_set(status, "rank %d, joining at %s: %s", group->rank, address,
                             error_text());
        if (clock_now_ns() >= rendezvous->deadline_ns)
            return error_set(-ETIMEDOUT,
                             "rank %d: rank 0 did not answer within %.1f s (GPUNET_JOIN_TIMEOUT): "
                             "check that it runs, that its UDP port is open, and that no other "
                             "process is rank %d (%s)",
                             group->rank, group->join_timeout_ms / 1000.0, group->rank,
                             error_text());
        clock_sleep_ns(retry_ns);
    }
}
