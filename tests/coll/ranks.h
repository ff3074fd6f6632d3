/*
 * Runs the ranks of a test as processes on loopback. A failed assertion in a rank ends that rank,
 * and fails the test. GPUNET_TEST_MEMORY says where buffers are: "host", "cuda", or "mixed", which
 * puts those of the odd ranks on the GPU. GPUNET_TEST_HOSTS has a letter for each rank, which names
 * the host that it pretends to be on. Without it all are on one.
 */
#ifndef TESTS_COLL_RANKS_H
#define TESTS_COLL_RANKS_H

#include <gpunet/coll.h>
#include <stdatomic.h>

#include "base/util.h"
#include "check.h"

#define RANKS_MAX 8
#define EXIT_NO_GPU 77

#define succeed(call)                                       \
    do {                                                    \
        if ((call) != 0)                                    \
            fail_msg("%s: %s", #call, gpunet_last_error()); \
    } while (0)

/* In memory that all of a test's ranks share. */
struct noticeboard {
    char id[GPUNET_GROUP_ID_MAX];
    atomic_int has_id;
    atomic_int signals[RANKS_MAX];
};

struct rank {
    int rank;
    int size;
    bool on_gpu;
    struct gpunet_group *group; /* closed after the body, unless it is set to null */
    struct noticeboard *board;
};

/* Each rank has joined the group. One that is killed with SIGKILL counts as a success. */
void run_ranks(int size, void (*body)(struct rank *self));

/* The same with a rank for each letter of `hosts`, whatever GPUNET_TEST_HOSTS says. */
void run_on_hosts(const char *hosts, void (*body)(struct rank *self));

/* The same with no group. */
void run_processes(int count, void (*body)(struct rank *self));

/* For a process of run_processes(). */
void rank_join(struct rank *self);

/* False if the tests need a GPU and there is none. */
bool ranks_can_run(void);

/* Ways for ranks to wait for each other that do not involve gpunet. */
void signal_raise(const struct rank *self, int signal);
void signal_await(const struct rank *self, int signal, int count);
void sleep_ms(int ms);

/* A buffer where the rank keeps its own, `misalignment` bytes off. It has guard bytes around it. */
struct area {
    void *data;
    size_t bytes;
    uint8_t *base;
    bool on_gpu;
};

struct area area_create(const struct rank *self, size_t bytes, size_t misalignment);
void area_write(const struct area *area, size_t offset, const void *source, size_t bytes);

/* A copy in host memory, to be freed. */
void *area_read(const struct area *area);

/* Checks the guard bytes. */
void area_destroy(struct area *area);

void assert_failure(int status, int expected, const char *words);
void assert_mentions(const char *words);
void assert_same_on_all_ranks(const struct rank *self, const void *bytes, size_t length);
struct gpunet_group_info group_info(const struct rank *self);

/* Small whole numbers, whose sums are exact in any order. */
float whole_value(int rank, size_t index);
float whole_sum(int size, size_t index);
struct area whole_area(const struct rank *self, size_t count, size_t misalignment);
void assert_whole_sums(const struct area *area, int size, size_t first_index);

extern const size_t type_bytes[GPUNET_I64 + 1];

/* Takes numbers from 1 to 255 that the type holds exactly. An integer type rounds down. */
void store_number(enum gpunet_type type, double number, uint8_t *element);

#endif
