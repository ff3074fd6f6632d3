/* Bad input, ranks that disagree, and ranks that go away. */
#include <signal.h>
#include <unistd.h>

#include "embed/protocol.h"
#include "tables.h"

enum signal {
    READY,
    DONE,
    PROCESS_ID,
};

static void unknown_ids_are_named_and_harm_nothing_body(struct rank *self)
{
    static const int64_t unknown[] = {-1, 100, INT64_MAX, INT64_MIN, INT64_C(1) << 32};
    static const char *const words[] = {"no id -1", "no id 100", "no id 9223372036854775807",
                                        "no id -9223372036854775808", "no id 4294967296"};

    for (int form = 0; form < 4; form++) {
        struct recipe recipe = {.width = 8, .rows = 100, .is_sparse = form & 1};
        int64_t *ids = all_ids(&recipe);
        struct gpunet_table *table;

        recipe.gives_owners = form & 2;
        recipe.options.gpu_bytes = recipe.options.cache_bytes = 2 * KIB;
        table = create(self, &recipe);
        for (size_t i = 0; i < ARRAY_LENGTH(unknown); i++) {
            float sums[8];

            ids[50] = unknown[i];
            assert_fetch_fails(self, table, ids, recipe.rows, -ENOENT, words[i]);
            assert_failure(gpunet_table_fetch_pooled(table, ids, recipe.rows, (int64_t[]){0}, 1,
                                                     GPUNET_SUM, sums, NULL),
                           -ENOENT, words[i]);
        }
        assert_whole_table(self, table, &recipe, 0);
        free(ids);
        succeed(gpunet_table_close(table));
    }
}
RANKS_TEST(unknown_ids_are_named_and_harm_nothing, 2)

static void bad_calls_are_refused_body(struct rank *self)
{
    struct recipe recipe = {.width = 1, .rows = 10};
    struct gpunet_table *table = create(self, &recipe);
    struct gpunet_access_options options = {.size = sizeof(options), .flags = 64};
    int64_t ids[] = {1, 2, 3};
    float rows[3];

    assert_failure(gpunet_table_fetch(NULL, ids, 3, rows, NULL), -EINVAL, "null");
    assert_failure(gpunet_table_fetch(table, NULL, 3, rows, NULL), -EINVAL, "null");
    assert_failure(gpunet_table_fetch(table, ids, 3, NULL, NULL), -EINVAL, "null");
    assert_failure(gpunet_table_fetch(table, ids, SIZE_MAX, rows, NULL), -E2BIG, "at most");
    assert_failure(gpunet_table_fetch(table, ids, 3, rows, &options), -EINVAL, "unknown flags");
    options = (struct gpunet_access_options){.size = sizeof(options), .reserved = 1};
    assert_failure(gpunet_table_fetch(table, ids, 3, rows, &options), -E2BIG, "does not have");
    assert_failure(gpunet_table_update(table, ids, 3, rows, 7, NULL), -EINVAL, "sets or adds");
    assert_failure(gpunet_table_fetch_pooled(table, ids, 3, ids, 1, GPUNET_MAX, rows, NULL),
                   -EINVAL, "sum or average");
    assert_failure(gpunet_table_fetch_pooled(table, ids, 3, ids, 2, GPUNET_SUM, rows, NULL),
                   -EINVAL, "offsets[0] is 1");
    assert_failure(
        gpunet_table_fetch_pooled(table, ids, 3, (int64_t[]){0, 2, 1}, 3, GPUNET_SUM, rows, NULL),
        -EINVAL, "offsets[2] is 1");
    assert_failure(
        gpunet_table_fetch_pooled(table, ids, 3, (int64_t[]){0, 4}, 2, GPUNET_SUM, rows, NULL),
        -EINVAL, "offsets[1] is 4");
    assert_whole_table(self, table, &recipe, 0);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(bad_calls_are_refused, 1)

static int fail_to_read(void *context UNUSED, uint64_t first UNUSED, size_t count UNUSED,
                        void *values UNUSED)
{
    return -EIO;
}

static void assert_refused(const struct rank *self, struct gpunet_rows rows,
                           struct gpunet_table_options options, int expected, const char *words)
{
    struct gpunet_table *table;

    rows.size = sizeof(rows);
    options.size = sizeof(options);
    assert_failure(gpunet_table_create(self->group, "t", &rows, &options, &table), expected, words);
}

static void one_ranks_mistake_fails_the_making_on_all_body(struct rank *self)
{
    typedef struct gpunet_rows rows;
    typedef struct gpunet_table_options options;
    unsigned last = self->rank == 2;
    int64_t id = self->rank ? 77 : 5;
    int64_t dense_id = self->rank ? 2 : 0;
    struct recipe recipe = {.width = 2, .rows = 10};
    struct gpunet_table *table;

    assert_refused(self, (rows){.width = 4 + last}, (options){0}, -EINVAL,
                   "rank 2 makes 't' of f32, width 5");
    assert_refused(self, (rows){.width = !last}, (options){0}, -EINVAL, "rank 2: the width is 0");
    assert_refused(self, (rows){.type = GPUNET_F64, .width = 1}, (options){0}, -EINVAL, "f32, f16");
    assert_refused(self, (rows){.width = 1}, (options){.codec = "zip"}, -EINVAL, "zip");
    assert_refused(self, (rows){.width = 1, .count = 1, .ids = last ? NULL : &id}, (options){0},
                   -EINVAL, "whether it gives ids");
    for (uint32_t partition = 0; partition <= GPUNET_PARTITION_GIVEN; partition++) {
        assert_refused(self, (rows){.width = 1, .count = 1, .ids = &id},
                       (options){.partition = partition}, -EEXIST, "id 77 is given to more");
        assert_refused(self, (rows){.width = 1, .count = 1, .ids = &dense_id},
                       (options){.partition = partition}, -EEXIST, "id 2 is given to more");
    }
    assert_refused(self, (rows){.width = 1, .count = 1, .owners = (int32_t[]){self->rank + 1}},
                   (options){0}, -EINVAL, "id 2 is given the owner 3");
    assert_refused(self, (rows){.width = 1, .count = 9},
                   (options){.host_bytes = last, .directory = "/nonexistent"}, -ENOENT,
                   "rank 2: cannot make the shard's file in /nonexistent");
    assert_refused(self, (rows){.width = 1, .count = 9, .read = last ? fail_to_read : NULL},
                   (options){0}, -EIO, "rank 2: `read` failed");
    if (!self->on_gpu)
        assert_refused(self, (rows){.width = 1}, (options){.gpu_bytes = last}, -ENODEV, "CUDA");
    table = create(self, &recipe);
    assert_whole_table(self, table, &recipe, 0);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(one_ranks_mistake_fails_the_making_on_all, 3)

static void leave_group(struct rank *self)
{
    gpunet_group_close(self->group);
    self->group = NULL;
}

static void a_dead_owner_fails_only_the_calls_that_need_it_body(struct rank *self)
{
    struct recipe recipe = {.width = 8, .rows = 300};
    int64_t *ids = all_ids(&recipe);
    struct gpunet_table *table;
    void *rows;

    recipe.options.gpu_bytes = recipe.options.cache_bytes = MIB;
    table = create(self, &recipe);
    assert_fetch(self, table, &recipe, ids, 200, 0);
    signal_raise(self, READY);
    signal_await(self, READY, 3);
    if (self->rank == 2)
        raise(SIGKILL);
    sleep_ms(100);
    assert_failure(try_fetch(self, table, ids, 300, &rows), -ECONNRESET, "rank 2");
    assert_fetch_fails(self, table, ids + 299, 1, -ECONNRESET, "rank 2");
    assert_fetch(self, table, &recipe, ids, 200, 0);
    signal_raise(self, READY);
    signal_await(self, READY, 5);
    set_version(self, table, &recipe, ids + 100L * self->rank, 100, 1);
    assert_failure(try_update(self, table, ids + 250, 1, rows, GPUNET_UPDATE_SET), -ECONNRESET,
                   "rank 2");
    signal_raise(self, DONE);
    signal_await(self, DONE, 2);
    assert_fetch(self, table, &recipe, ids, 200, 1);
    free(rows);
    free(ids);
    succeed(gpunet_table_close(table));
    leave_group(self);
}
RANKS_TEST(a_dead_owner_fails_only_the_calls_that_need_it, 3)

static void an_abort_reaches_the_others_with_its_reason_body(struct rank *self)
{
    struct recipe recipe = {.width = 8, .rows = 20};
    struct gpunet_table *table = create(self, &recipe);

    if (self->rank == 1) {
        gpunet_table_abort(table, "out of patience");
        assert_fetch_fails(self, table, (int64_t[]){15}, 1, -ECONNABORTED, "aborted");
    }
    meet(self);
    if (self->rank == 0) {
        assert_fetch_fails(self, table, (int64_t[]){15}, 1, -ECONNRESET, "out of patience");
        assert_fetch(self, table, &recipe, (int64_t[]){5}, 1, 0);
    }
    succeed(gpunet_table_close(table));
}
RANKS_TEST(an_abort_reaches_the_others_with_its_reason, 2)

static void a_rank_that_closes_early_goes_on_answering_body(struct rank *self)
{
    struct recipe recipe = {.width = 8, .rows = 20, .options.cache_bytes = KIB};
    struct gpunet_table *table = create(self, &recipe);
    int64_t *ids = all_ids(&recipe);

    if (self->rank == 0) {
        sleep_ms(100);
        set_version(self, table, &recipe, ids, recipe.rows, 1);
        assert_whole_table(self, table, &recipe, 1);
        signal_raise(self, DONE);
    }
    succeed(gpunet_table_close(table));
    assert_int_equal(self->board->signals[DONE], 1);
    free(ids);
}
RANKS_TEST(a_rank_that_closes_early_goes_on_answering, 2)

/* A thread that fetches in a tight loop answers meanwhile, and must be relieved when it stops. */
static void a_rank_that_stops_fetching_goes_on_answering_body(struct rank *self)
{
    struct recipe recipe = {.width = 8, .rows = 20, .options.timeout_ms = 20000};
    struct gpunet_table *table = create(self, &recipe);
    int64_t id = self->rank ? 0 : 19;
    float row[8];

    for (int round = 1; round <= 20; round++) {
        for (int left = round % 2 == self->rank ? 10 : 30; left; left--) {
            succeed(gpunet_table_fetch(table, &id, 1, row, NULL));
            assert_rows(&recipe, &id, 1, 0, row);
        }
        signal_raise(self, READY);
        signal_await(self, READY, 2 * round);
    }
    succeed(gpunet_table_close(table));
}
RANKS_TEST(a_rank_that_stops_fetching_goes_on_answering, 2)

static void the_timeout_bounds_a_stopped_owner_and_a_late_close_body(struct rank *self)
{
    struct recipe recipe = {.width = 8, .rows = 20, .options.timeout_ms = self->rank ? 0 : 200};
    struct gpunet_table *table = create(self, &recipe);

    if (self->rank == 1) {
        self->board->signals[PROCESS_ID] = getpid();
        signal_await(self, DONE, 1);
        succeed(gpunet_table_close(table));
        return;
    }
    signal_await(self, PROCESS_ID, 1);
    kill(self->board->signals[PROCESS_ID], SIGSTOP);
    sleep_ms(100);
    assert_fetch_fails(self, table, (int64_t[]){15}, 1, -ETIMEDOUT, "no answer for 200 ms");
    kill(self->board->signals[PROCESS_ID], SIGCONT);
    assert_failure(gpunet_table_close(table), -ETIMEDOUT, "not every rank had closed");
    signal_raise(self, DONE);
}
RANKS_TEST(the_timeout_bounds_a_stopped_owner_and_a_late_close, 2)

/* Sends rank 1 a request as it stands, and gives the status of the answer. */
static int ask_directly(const struct gpunet_table *table, const void *request, size_t length)
{
    struct {
        struct answer_header header;
        char text[ERROR_TEXT_MAX];
    } answer;
    size_t received;

    succeed(gpunet_send(table->peers[1].asking, request, length));
    succeed(gpunet_recv(table->peers[1].asking, &answer, sizeof(answer), &received));
    return answer.header.status;
}

static void an_owner_refuses_bad_requests_and_goes_on_body(struct rank *self)
{
    struct recipe recipe = {.width = 2, .rows = 4, .options.flags = GPUNET_TABLE_READ_ONLY};
    struct gpunet_table *table = create(self, &recipe);
    struct {
        struct request_header header;
        int64_t id;
        float row[2];
    } request = {{.kind = REQUEST_SET, .count = 1}, 3, {-5, -5}};

    meet(self);
    if (self->rank == 0) {
        assert_int_equal(ask_directly(table, &request, sizeof(request)), -EROFS);
        assert_int_equal(ask_directly(table, &request, sizeof(request) - 1), -EPROTO);
        assert_int_equal(ask_directly(table, &request, 3), -EPROTO);
        request.header = (struct request_header){.kind = 99, .count = 2};
        assert_int_equal(ask_directly(table, &request, sizeof(request)), -EPROTO);
        assert_whole_table(self, table, &recipe, 0);
    }
    succeed(gpunet_table_close(table));
}
RANKS_TEST(an_owner_refuses_bad_requests_and_goes_on, 2)

/* Rank 1 sends the answer ahead of the request, so its server's own comes too late. */
static void a_malformed_answer_ends_its_request_body(struct rank *self)
{
    struct recipe recipe = {.width = 2, .rows = 4};
    struct gpunet_table *table = create(self, &recipe);
    struct answer_header answer = {.status = -EINPROGRESS};
    struct gpunet_request *request;
    struct gpunet_access_options options = {.size = sizeof(options), .request = &request};
    int64_t id = 3;
    float row[2];

    if (self->rank == 1)
        succeed(gpunet_send(table->peers[0].answering, &answer, sizeof(answer)));
    meet(self);
    if (self->rank == 0) {
        succeed(gpunet_table_fetch(table, &id, 1, row, &options));
        assert_failure(gpunet_request_wait(request, 20000), -EPROTO, "malformed answer");
        gpunet_request_free(request);
    }
    succeed(gpunet_table_close(table));
}
RANKS_TEST(a_malformed_answer_ends_its_request, 2)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unknown_ids_are_named_and_harm_nothing),
        cmocka_unit_test(bad_calls_are_refused),
        cmocka_unit_test(one_ranks_mistake_fails_the_making_on_all),
        cmocka_unit_test(a_dead_owner_fails_only_the_calls_that_need_it),
        cmocka_unit_test(an_abort_reaches_the_others_with_its_reason),
        cmocka_unit_test(a_rank_that_closes_early_goes_on_answering),
        cmocka_unit_test(a_rank_that_stops_fetching_goes_on_answering),
        cmocka_unit_test(the_timeout_bounds_a_stopped_owner_and_a_late_close),
        cmocka_unit_test(an_owner_refuses_bad_requests_and_goes_on),
        cmocka_unit_test(a_malformed_answer_ends_its_request),
    };

    return ranks_can_run() ? run_test_group(tests, argc, argv) : EXIT_NO_GPU;
}
