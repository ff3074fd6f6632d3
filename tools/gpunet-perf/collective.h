/* What the collective commands share: one rank's settings, and how each collective is called. */
#ifndef PERF_COLLECTIVE_H
#define PERF_COLLECTIVE_H

#include <gpunet/coll.h>

#include "common/buffer.h"
#include "samples.h"

struct collective_test;

/* Where an element of the output comes from. */
struct origin {
    int rank; /* ORIGIN_ALL_RANKS for a reduction */
    uint64_t index;
};

#define ORIGIN_ALL_RANKS (-1)

enum pattern_traits {
    PATTERN_REDUCES = 1,
    PATTERN_HAS_ROOT = 2,
    PATTERN_WIDE_INPUT = 4, /* the input has a block of `count` for every rank */
    PATTERN_WIDE_OUTPUT = 8,
    PATTERN_SAME_EVERYWHERE = 16,
    PATTERN_NEVER_IN_PLACE = 32,
    PATTERN_ONLY_IN_PLACE = 64,
};

struct pattern {
    const char *name;
    unsigned traits;
    int (*call)(const struct collective_test *test, const void *input, void *output, size_t count);
    struct origin (*origin)(const struct collective_test *test, uint64_t count, uint64_t index);
    double (*bus_factor)(double ranks); /* as nccl-tests defines it */
};

struct collective_test {
    const struct pattern *pattern;
    enum device device;
    uint64_t minimum_bytes;
    uint64_t maximum_bytes;
    uint64_t step_bytes;
    uint64_t factor;
    uint64_t iterations;
    uint64_t warmup_iterations;
    uint64_t check;
    uint64_t root;
    bool out_of_place_only;
    const char *reduction_name;
    const char *input_name;
    const char *output_name;

    struct samples samples;
    struct gpunet_coll_options options;
    struct gpunet_group *group;
    int rank;
    int size;
};

/* One way of running one size, over all ranks. */
struct outcome {
    double time_us;
    double wire_bytes; /* that a rank sends in one call, on average */
    const char *algorithm;
    struct verdict verdict;
};

/* Null if there is no such collective. */
const struct pattern *pattern_find(const char *name);

/* These set the error text. */
int collective_sweep(struct collective_test *test);
int collective_sum_files(struct collective_test *test);

/* Makes a rank's failure everybody's: returns `result`, or else that of the lowest failed rank. */
int collective_agree(const struct collective_test *test, int result);

/* Waits for calls that were ordered on the stream, and gives their failure. */
int collective_synchronize(const struct collective_test *test);

/* Gives the test's options a zeroed residual of `count` floats, if its codec needs one. */
int collective_reset_feedback(struct collective_test *test, struct buffer *feedback,
                              uint64_t count);

/* Turns a rank's outcome into the group's. `digest` stands for its output, if all should be equal.
 */
int collective_merge(const struct collective_test *test, struct outcome *outcome, uint64_t digest);

/* What has crossed the network, or in a group on one host, all that was sent. */
uint64_t collective_wire_bytes(const struct gpunet_group_info *info);

void collective_print_head(const struct collective_test *test);

/* `second` is the run in place that followed, or null. Returns the bus bandwidth in GB/s. */
double collective_print_row(const struct collective_test *test, uint64_t bytes, uint64_t count,
                            const struct outcome *first, const struct outcome *second);

#endif
