/* What the parts of `gpunet-perf fetch` share. Failures set the error text. */
#ifndef PERF_FETCH_H
#define PERF_FETCH_H

#include <gpunet/embed.h>

#include "base/random.h"
#include "common/buffer.h"
#include "histogram.h"

#define FETCH_DEPTH_MAX 64

struct fetch_test {
    uint64_t rows;
    uint64_t width;
    uint64_t batch;
    uint64_t depth;
    uint64_t duration_ns;
    double zipf;
    bool remote_only;
    bool is_lossy;
    enum gpunet_type type;
    enum device device;

    int rank;
    struct gpunet_table *table;
    size_t element_bytes;
    uint8_t *elements; /* what rows are cut from */
    uint64_t stride;   /* between the ids of one popularity and the next */
    struct random random;
};

/* Makes `elements` and `stride`. */
int workload_prepare(struct fetch_test *test);

/* Every row follows from its id. */
void workload_make_row(const struct fetch_test *test, int64_t id, uint8_t *row);
bool workload_is_row(const struct fetch_test *test, int64_t id, const uint8_t *row);

/* Place 0 is the most popular. */
int64_t workload_id_at(const struct fetch_test *test, uint64_t place);
void workload_draw_batch(struct fetch_test *test, int64_t *ids);

struct fetch_run {
    uint64_t elapsed_ns; /* with drawing the ids and checking the rows */
    uint64_t batches;
    uint64_t wrong;           /* rows */
    struct histogram latency; /* in nanoseconds; only with a depth of 1 */
};

/* Fetches and checks batches for this long, `depth` at a time. *run must be zeroed. */
int fetch_run(struct fetch_test *test, uint64_t depth, uint64_t duration_ns, struct fetch_run *run);

#endif
