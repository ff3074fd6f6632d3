/*
 * The server's side of each kind of test. Each runs on the test's own thread once all its sockets
 * have joined, and returns when the client has sent its last message and no operation is pending.
 */
#ifndef PERF_SERVE_H
#define PERF_SERVE_H

#include <stdatomic.h>

#include "common/buffer.h"
#include "session.h"

struct test {
    struct request request;
    enum device device;
    struct gpunet_socket *sockets[SESSION_PARALLEL_MAX];
    uint32_t socket_count;
    atomic_uint_least64_t bytes; /* received so far; one thread at a time writes it */
};

static inline void test_count_bytes(struct test *test, uint64_t bytes)
{
    bytes += atomic_load_explicit(&test->bytes, memory_order_relaxed);
    atomic_store_explicit(&test->bytes, bytes, memory_order_relaxed);
}

/* Discards the messages. All tests share `queue`, and one of their threads at a time polls it. */
int serve_sink(struct test *test, struct gpunet_queue *queue);

/* Stores the messages, in order, as the file `name`. */
int serve_file(struct test *test, const char *name);

/* Sends each message back. */
int serve_echo(struct test *test);

#endif
