/* Operations on CUDA streams, and buffers in mixed kinds of memory. */
#include "cuda/context.h"
#include "support.h"
#include "tables.h"

static struct gpunet_access_options on(cuda_stream stream)
{
    return (struct gpunet_access_options){
        .size = sizeof(struct gpunet_access_options),
        .flags = GPUNET_ACCESS_ON_STREAM,
        .stream = stream,
    };
}

static void *pinned(size_t bytes)
{
    void *memory;

    assert_cuda(cuda_driver.host_allocate(&memory, bytes, CUDA_HOST_PORTABLE));
    return memset(memory, 0, bytes);
}

static void assert_area(const struct recipe *recipe, const int64_t *ids, size_t count, int version,
                        struct area *area)
{
    void *rows = area_read(area);

    assert_rows(recipe, ids, count, version, rows);
    free(rows);
    area_destroy(area);
}

/* The ids are produced on the stream, which stays parked until everything has been submitted. */
static void a_stream_orders_fetches_and_updates_body(struct rank *self)
{
    enum {
        COUNT = 100
    };
    struct recipe recipe = {.width = 33, .rows = 2 * COUNT, .options.gpu_bytes = MIB};
    struct gpunet_table *table = create(self, &recipe);
    struct gpunet_access_options ordered = on(gpu_stream());
    uint64_t *gate = pinned(sizeof(*gate));
    int64_t *ids = pinned(COUNT * sizeof(*ids));
    struct area device_ids = area_create(self, COUNT * sizeof(*ids), 0);
    struct area before = area_create(self, COUNT * recipe_row_bytes(&recipe), 0);
    struct area after = area_create(self, before.bytes, 0);
    struct area changed;
    void *rows;

    for (int i = 0; i < COUNT; i++)
        ids[i] = 2 * i + self->rank;
    rows = rows_of(&recipe, ids, COUNT, 4);
    changed = area_of(self, rows, before.bytes);
    succeed(cuda_enqueue_wait(ordered.stream, gate, 1));
    succeed(cuda_enqueue_copy(ordered.stream, device_ids.data, ids, device_ids.bytes));
    succeed(gpunet_table_fetch(table, device_ids.data, COUNT, before.data, &ordered));
    succeed(gpunet_table_update(table, device_ids.data, COUNT, changed.data, GPUNET_UPDATE_SET,
                                &ordered));
    succeed(gpunet_table_fetch(table, device_ids.data, COUNT, after.data, &ordered));
    assert_int_equal(info_of(table).rows_received, 0);
    __atomic_store_n(gate, 1, __ATOMIC_RELEASE);
    /* Freeing waits for every stream, and meanwhile no thread can make a CUDA call. */
    gpu_free(gpu_allocate(1));
    assert_cuda(cuda_driver.stream_synchronize(ordered.stream));
    succeed(gpunet_table_take_error(table));
    assert_area(&recipe, ids, COUNT, 0, &before);
    assert_area(&recipe, ids, COUNT, 4, &after);
    area_destroy(&changed);
    area_destroy(&device_ids);
    free(rows);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(a_stream_orders_fetches_and_updates, 2)

/* Any CUDA call, here or at the owner, could wait behind a cudaFree that waits for the stream. */
static void a_parked_stream_gets_compressed_rows_without_cuda_calls_body(struct rank *self)
{
    struct recipe recipe = {.width = 32, .rows = 10, .options.codec = "lossless"};
    struct gpunet_access_options ordered = on(gpu_stream());
    uint64_t *gate = pinned(sizeof(*gate));
    size_t (*count_queries)(void);
    struct gpunet_table *table;
    struct area output;
    size_t queries;
    int64_t *ids;

    if (!gpu_is_double())
        return;
    gpu_lookup("fake_cuda_pointer_queries", &count_queries);
    table = create(self, &recipe);
    assert_whole_table(self, table, &recipe, 0); /* loading the kernels waits for every stream */
    ids = all_ids(&recipe);
    output = area_create(self, recipe.rows * recipe_row_bytes(&recipe), 0);
    succeed(cuda_enqueue_wait(ordered.stream, gate, 1));
    succeed(gpunet_table_fetch(table, ids, recipe.rows, output.data, &ordered));
    queries = count_queries();
    signal_raise(self, 0);
    signal_await(self, 0, 2);
    __atomic_store_n(gate, 1, __ATOMIC_RELEASE);
    assert_cuda(cuda_driver.stream_synchronize(ordered.stream));
    signal_raise(self, 0);
    signal_await(self, 0, 4);
    assert_int_equal(count_queries(), queries);
    assert_area(&recipe, ids, recipe.rows, 0, &output);
    free(ids);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(a_parked_stream_gets_compressed_rows_without_cuda_calls, 2)

static void check_unknown_id_on_stream(const struct rank *self, struct recipe recipe)
{
    struct gpunet_table *table = create(self, &recipe);
    struct gpunet_access_options ordered = on(gpu_stream());
    struct area spoilt = area_create(self, 2 * recipe_row_bytes(&recipe), 0);
    struct area good = area_create(self, spoilt.bytes, 0);
    int64_t ids[] = {3, -1};

    succeed(gpunet_table_fetch(table, ids, 2, spoilt.data, &ordered));
    ids[1] = 9; /* the call has copied them */
    succeed(gpunet_table_fetch(table, ids, 2, good.data, &ordered));
    assert_cuda(cuda_driver.stream_synchronize(ordered.stream));
    assert_failure(gpunet_table_take_error(table), -ENOENT, "table 't': there is no id -1");
    succeed(gpunet_table_take_error(table));
    assert_area(&recipe, ids, 2, 0, &good);
    area_destroy(&spoilt);
    assert_fetch_fails(self, table, (int64_t[]){10}, 1, -ENOENT, "no id 10: ids are 0 to 9");
    succeed(gpunet_table_close(table));
}

/* With a pinned shard that has every row, only the kernel sees the ids. */
static void an_unknown_id_releases_the_stream_body(struct rank *self)
{
    check_unknown_id_on_stream(self, (struct recipe){.width = 4, .rows = 10});
    check_unknown_id_on_stream(self,
                               (struct recipe){.width = 4, .rows = 10, .options.gpu_bytes = MIB});
}
RANKS_TEST(an_unknown_id_releases_the_stream, 1)

static void more_fetches_than_a_stream_holds_share_their_staging_body(struct rank *self)
{
    struct recipe recipe = {.width = 16384, .rows = 4};
    struct gpunet_table *table = create(self, &recipe);
    struct gpunet_access_options ordered = on(gpu_stream());
    struct area output = area_create(self, 4 * recipe_row_bytes(&recipe), 0);
    int64_t *ids = all_ids(&recipe);

    for (int i = 0; i < 400; i++)
        succeed(gpunet_table_fetch(table, ids, 4, output.data, &ordered));
    assert_cuda(cuda_driver.stream_synchronize(ordered.stream));
    assert_in_range(gpu_pinned_bytes(), 1, 16 * MIB);
    assert_area(&recipe, ids, 4, 0, &output);
    free(ids);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(more_fetches_than_a_stream_holds_share_their_staging, 1)

static void a_batch_larger_than_the_staging_takes_several_rounds_body(struct rank *self)
{
    enum {
        COUNT = 1100
    };
    struct recipe recipe = {.type = GPUNET_I8, .width = 65536, .rows = 3, .is_sparse = true};
    struct gpunet_table *table = create(self, &recipe);
    int64_t *all = all_ids(&recipe);
    uint8_t *expected = rows_of(&recipe, all, 3, 0);
    int64_t ids[COUNT];
    uint8_t *rows;

    for (size_t i = 0; i < COUNT; i++)
        ids[i] = all[i % 3];
    succeed(try_fetch(self, table, ids, COUNT, (void **)&rows));
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(memcmp(rows + i * 65536, expected + i % 3 * 65536, 65536), 0);
    free(rows);
    free(expected);
    free(all);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(a_batch_larger_than_the_staging_takes_several_rounds, 1)

static void buffers_may_be_in_any_memory_body(struct rank *self)
{
    struct recipe recipe = {.width = 5, .rows = 40, .options.gpu_bytes = MIB};
    struct gpunet_table *table = create(self, &recipe);
    struct gpunet_access_options ordered = on(gpu_stream());
    int64_t *ids = all_ids(&recipe);
    struct area device_ids = area_of(self, ids, 40 * sizeof(*ids));
    float *on_pinned = pinned(sizeof(float[40 * 5]));
    float on_host[40 * 5];

    succeed(gpunet_table_fetch(table, device_ids.data, 40, on_host, NULL));
    assert_rows(&recipe, ids, 40, 0, on_host);
    succeed(gpunet_table_fetch(table, ids, 40, on_pinned, &ordered));
    assert_cuda(cuda_driver.stream_synchronize(ordered.stream));
    assert_rows(&recipe, ids, 40, 0, on_pinned);
    succeed(gpunet_table_fetch_pooled(table, device_ids.data, 40, ids, 40, GPUNET_SUM,
                                      memset(on_pinned, 0, sizeof(on_host)), &ordered));
    assert_cuda(cuda_driver.stream_synchronize(ordered.stream));
    assert_rows(&recipe, ids, 40, 0, on_pinned);
    assert_failure(gpunet_table_fetch(table, ids, 40, on_host, &ordered), -EINVAL,
                   "ordinary host memory");
    area_destroy(&device_ids);
    if (gpu_count() > 1) {
        struct area elsewhere;

        gpu_select(1);
        elsewhere = (struct area){.data = gpu_allocate(sizeof(on_host))};
        succeed(gpunet_table_fetch(table, ids, 40, elsewhere.data, NULL));
        ordered = on(gpu_stream());
        succeed(cuda_enqueue_copy(ordered.stream, on_host, elsewhere.data, sizeof(on_host)));
        assert_cuda(cuda_driver.stream_synchronize(ordered.stream));
        assert_rows(&recipe, ids, 40, 0, on_host);
    }
    free(ids);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(buffers_may_be_in_any_memory, 2)

static void streams_share_the_gpus_cache_body(struct rank *self)
{
    enum {
        STREAMS = 4,
        CALLS = 60,
        COUNT = 64
    };
    struct recipe recipe = {.width = 1024, .rows = 64, .options.gpu_bytes = 80 * KIB};
    struct gpunet_table *table = create(self, &recipe);
    int64_t *ids = random_ids(&recipe, (size_t)CALLS * COUNT, 1);
    struct gpunet_access_options ordered[STREAMS];
    struct area outputs[CALLS];

    for (size_t i = 0; i < STREAMS; i++)
        ordered[i] = on(gpu_stream());
    for (size_t i = 0; i < CALLS; i++)
        outputs[i] = area_create(self, COUNT * recipe_row_bytes(&recipe), 0);
    for (size_t i = 0; i < CALLS; i++)
        succeed(gpunet_table_fetch(table, ids + i * COUNT, COUNT, outputs[i].data,
                                   &ordered[i % STREAMS]));
    for (size_t i = 0; i < STREAMS; i++)
        assert_cuda(cuda_driver.stream_synchronize(ordered[i].stream));
    assert_true(info_of(table).rows_from_gpu > 0);
    for (size_t i = 0; i < CALLS; i++)
        assert_area(&recipe, ids + i * COUNT, COUNT, 0, &outputs[i]);
    free(ids);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(streams_share_the_gpus_cache, 1)

static void graph_capture_is_refused_body(struct rank *self)
{
    struct recipe recipe = {.width = 4, .rows = 10};
    struct gpunet_table *table = create(self, &recipe);
    struct gpunet_access_options ordered = on(gpu_stream());
    struct area output = area_create(self, recipe_row_bytes(&recipe), 0);
    cuda_result (*begin_capture)(cuda_stream, unsigned);
    cuda_result (*end_capture)(cuda_stream, void **);
    void *graph;

    gpu_lookup("cuStreamBeginCapture_v2", &begin_capture);
    gpu_lookup("cuStreamEndCapture", &end_capture);
    assert_cuda(begin_capture(ordered.stream, 0));
    assert_failure(gpunet_table_fetch(table, (int64_t[]){1}, 1, output.data, &ordered), -ENOTSUP,
                   "CUDA graph");
    assert_cuda(end_capture(ordered.stream, &graph));
    area_destroy(&output);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(graph_capture_is_refused, 1)

/* Only the test double can lose a context on demand. */
static void a_lost_gpu_fails_its_calls_and_the_host_goes_on_body(struct rank *self)
{
    struct recipe recipe = {.width = 4, .rows = 10, .options.gpu_bytes = MIB};
    struct gpunet_access_options ordered = on(gpu_stream());
    uint64_t *gate = pinned(sizeof(*gate));
    struct gpunet_request *request;
    struct gpunet_table *table;
    void (*fail_device)(int);

    if (!gpu_is_double())
        return;
    table = create(self, &recipe);
    gpu_lookup("fake_cuda_fail_device", &fail_device);
    ordered.request = &request;
    succeed(cuda_enqueue_wait(ordered.stream, gate, 1));
    succeed(gpunet_table_fetch(table, (int64_t[]){1}, 1, gpu_allocate(16), &ordered));
    fail_device(0);
    assert_failure(gpunet_request_wait(request, GPUNET_FOREVER), -EIO, "on the GPU");
    gpunet_request_free(request);
    assert_whole_table(&(struct rank){0}, table, &recipe, 0);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(a_lost_gpu_fails_its_calls_and_the_host_goes_on, 1)

#define FAR_WIDTH 64
#define FAR_ROWS (513 * MIB / FAR_WIDTH)

static int read_numbered(void *context UNUSED, uint64_t first, size_t count, void *values)
{
    memset(values, 0, count * FAR_WIDTH);
    for (uint64_t id = first; id < first + count; id++)
        memcpy((uint8_t *)values + (id - first) * FAR_WIDTH, &id, sizeof(id));
    return 0;
}

static void assert_numbered(struct rank *self, struct gpunet_table *table, const int64_t *ids,
                            size_t count)
{
    int64_t *rows;

    succeed(try_fetch(self, table, ids, count, (void **)&rows));
    for (size_t i = 0; i < count; i++)
        assert_int_equal(rows[i * FAR_WIDTH / sizeof(*rows)], ids[i]);
    free(rows);
}

/* Such a batch is read in the order of the shard, in several parts. */
static void a_large_batch_from_a_large_shard_keeps_its_order_body(struct rank *self)
{
    enum {
        COUNT = 300000
    };
    struct gpunet_rows rows = {sizeof(rows), GPUNET_I8, .width = FAR_WIDTH, .count = FAR_ROWS};
    struct gpunet_table_options options = {.size = sizeof(options), .gpu_bytes = MIB};
    int64_t *ids = random_ids(&(struct recipe){.rows = FAR_ROWS}, COUNT, 1);
    struct gpunet_table *table;

    rows.read = read_numbered;
    succeed(gpunet_table_create(NULL, "t", &rows, &options, &table));
    ids[0] = FAR_ROWS - 1;
    assert_numbered(self, table, ids, COUNT);
    assert_int_equal(info_of(table).rows_from_shard + info_of(table).rows_from_gpu, COUNT);
    ids[5] = -1;
    assert_fetch_fails(self, table, ids, COUNT, -ENOENT, "no id -1");
    for (size_t i = 0; i < COUNT; i++)
        ids[i] = 77;
    assert_numbered(self, table, ids, COUNT / 10);
    free(ids);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(a_large_batch_from_a_large_shard_keeps_its_order, 1)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_orders_fetches_and_updates),
        cmocka_unit_test(a_parked_stream_gets_compressed_rows_without_cuda_calls),
        cmocka_unit_test(an_unknown_id_releases_the_stream),
        cmocka_unit_test(more_fetches_than_a_stream_holds_share_their_staging),
        cmocka_unit_test(a_batch_larger_than_the_staging_takes_several_rounds),
        cmocka_unit_test(buffers_may_be_in_any_memory),
        cmocka_unit_test(streams_share_the_gpus_cache),
        cmocka_unit_test(graph_capture_is_refused),
        cmocka_unit_test(a_lost_gpu_fails_its_calls_and_the_host_goes_on),
        cmocka_unit_test(a_large_batch_from_a_large_shard_keeps_its_order),
    };

    return ranks_can_run() ? run_test_group(tests, argc, argv) : EXIT_NO_GPU;
}
