#include "control/server.h"

#include <errno.h>
#include <fcntl.h>
#include <gpunet/control.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "control/answer.h"
#include "control/request.h"
#include "ctrl/runtime.h"

/* Clients are served in turn, so one that stalls keeps the next waiting for this long. */
#define CLIENT_LIMIT_NS SECOND

/* How long to stand back when the process has no descriptor left for a client. */
#define SHORTAGE_NS (100 * MILLISECOND)

struct server {
    unsigned users;
    bool is_running;
    pthread_t thread;
    int directory;
    int listener;
    int stop; /* an eventfd */
    char name[RUNTIME_NAME_MAX];
};

#define NO_SERVER                                   \
    {                                               \
        .directory = -1, .listener = -1, .stop = -1 \
    }

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct server server = NO_SERVER;

static void close_descriptors(void)
{
    int *const fds[] = {&server.directory, &server.listener, &server.stop};

    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++) {
        int fd = *fds[i];

        /* In this order, a child that is forked meanwhile cannot close a number that was reused. */
        *fds[i] = -1;
        if (fd >= 0)
            close(fd);
    }
}

/* A child must not keep the parent's socket answering, nor remove it. It may start its own. */
static void forget_parents_server(void)
{
    pthread_mutex_init(&lock, NULL);
    close_descriptors();
    server = (struct server)NO_SERVER;
}

__attribute__((constructor)) static void prepare_for_fork(void)
{
    pthread_atfork(NULL, NULL, forget_parents_server);
}

/* For a process that exits with endpoints open. */
__attribute__((destructor)) static void remove_socket(void)
{
    if (pthread_mutex_trylock(&lock) != 0)
        return;
    if (server.is_running && runtime_owner(server.name) == getpid())
        unlinkat(server.directory, server.name, 0);
    pthread_mutex_unlock(&lock);
}

/* False at the deadline, or if the server is to stop. */
static bool wait_for(int fd, short events, uint64_t deadline_ns)
{
    struct pollfd fds[] = {{fd, events, 0}, {server.stop, POLLIN, 0}};
    uint64_t left_ms = excess_u64(deadline_ns, clock_now_ns()) / MILLISECOND;
    int ready;

    do
        ready = poll(fds, ARRAY_LENGTH(fds), deadline_ns == NEVER ? -1 : (int)left_ms);
    while (ready < 0 && errno == EINTR);
    return ready > 0 && left_ms > 0 && !fds[1].revents && !(fds[0].revents & POLLNVAL);
}

/* Returns the length of the first line, of what came before the end, or of what fits. */
static size_t read_line(int client, char *line, size_t capacity, uint64_t deadline_ns)
{
    size_t length = 0;

    while (length < capacity && wait_for(client, POLLIN, deadline_ns)) {
        ssize_t got = recv(client, line + length, capacity - length, 0);
        const char *end = got > 0 ? memchr(line + length, '\n', (size_t)got) : NULL;

        if (end)
            return (size_t)(end - line);
        if (got <= 0)
            break;
        length += (size_t)got;
    }
    return length;
}

static void write_all(int client, const char *bytes, size_t length, uint64_t deadline_ns)
{
    while (length > 0 && wait_for(client, POLLOUT, deadline_ns)) {
        ssize_t sent = send(client, bytes, length, MSG_NOSIGNAL);

        if (sent < 0)
            return;
        bytes += sent;
        length -= (size_t)sent;
    }
}

static bool is_trusted(int client)
{
    struct ucred peer;
    socklen_t length = sizeof(peer);

    return getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           (peer.uid == 0 || peer.uid == geteuid());
}

/* A process that was stopped must not, on waking, obey a client that was told it had failed. */
static bool has_given_up(int client)
{
    struct pollfd fd = {client, 0, 0};

    return poll(&fd, 1, 0) > 0;
}

static void serve(int client)
{
    char line[REQUEST_BYTES_MAX + 1];
    size_t length = read_line(client, line, sizeof(line), clock_now_ns() + CLIENT_LIMIT_NS);
    json_t *answer = length > 0 && !has_given_up(client) ? answer_request(line, length) : NULL;
    size_t bytes = answer ? json_dumpb(answer, NULL, 0, JSON_COMPACT) : 0;
    char *text = bytes > 0 ? malloc(bytes + 1) : NULL;

    if (text) {
        json_dumpb(answer, text, bytes, JSON_COMPACT);
        text[bytes] = '\n';
        write_all(client, text, bytes + 1, clock_now_ns() + CLIENT_LIMIT_NS);
    }
    free(text);
    json_decref(answer);
}

static void *run(void *unused UNUSED)
{
    pthread_setname_np(pthread_self(), "gpunet-control");
    while (wait_for(server.listener, POLLIN, NEVER)) {
        int client = accept4(server.listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (client < 0) {
            wait_for(-1, 0, clock_now_ns() + SHORTAGE_NS);
            continue;
        }
        if (is_trusted(client))
            serve(client);
        /* Closing is not enough if a child was forked meanwhile. */
        shutdown(client, SHUT_RDWR);
        close(client);
    }
    return NULL;
}

static int start_thread(void)
{
    server.stop = eventfd(0, EFD_CLOEXEC);
    if (server.stop < 0)
        return error_set(-errno, "cannot make an eventfd: %s", strerror(errno));
    return thread_start(&server.thread, run, NULL);
}

static int start(void)
{
    char path[SETTINGS_TEXT_MAX];
    int64_t is_wanted = 0;
    int64_t level;
    int result = gpunet_setting_get_number("control", &is_wanted);

    /* A counter may come before anything has loaded the settings. */
    if (gpunet_setting_get_number("log", &level) == 0)
        log_set_level((enum log_level)level);
    if (result < 0 || !is_wanted)
        return result;
    result = runtime_path(path);
    if (result == 0)
        result = runtime_open(path);
    if (result < 0)
        return result;
    server.directory = result;
    runtime_sweep(server.directory);
    result = runtime_listen(server.directory, server.name);
    if (result < 0)
        return result;
    server.listener = result;
    result = start_thread();
    if (result < 0)
        unlinkat(server.directory, server.name, 0);
    server.is_running = result == 0;
    return result;
}

void server_retain(void)
{
    char previous[ERROR_TEXT_MAX];

    snprintf(previous, sizeof(previous), "%s", error_text());
    pthread_mutex_lock(&lock);
    if (server.users++ == 0 && start() < 0) {
        log_write(LOG_WARN, "gpunetctl cannot reach this process: %s", error_text());
        close_descriptors();
    }
    pthread_mutex_unlock(&lock);
    error_format("%s", previous);
}

void server_release(void)
{
    pthread_mutex_lock(&lock);
    if (server.users > 0 && --server.users == 0 && server.is_running) {
        unlinkat(server.directory, server.name, 0);
        eventfd_write(server.stop, 1);
        pthread_join(server.thread, NULL);
        close_descriptors();
        server.is_running = false;
    }
    pthread_mutex_unlock(&lock);
}
