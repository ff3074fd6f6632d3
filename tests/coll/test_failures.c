/* Bad arguments, ranks that disagree, and ranks that die, leave or keep the others waiting. */
#include <errno.h>
#include <signal.h>
#include <string.h>

#include "ranks.h"

#define LARGE ((size_t)200000)

static int sum_in_place(struct rank *self, const struct area *area, size_t count,
                        const struct gpunet_coll_options *options)
{
    return gpunet_allreduce(self->group, area->data, area->data, count, GPUNET_F32, GPUNET_SUM,
                            options);
}

static void assert_group_works(struct rank *self)
{
    struct area area = whole_area(self, LARGE, 0);

    succeed(sum_in_place(self, &area, LARGE, NULL));
    assert_whole_sums(&area, self->size, 0);
    area_destroy(&area);
}

/* The odd rank is the last, which recursive doubling treats apart from the others. */
static void disagree(struct rank *self)
{
    bool is_odd = self->rank == 4;
    struct gpunet_coll_options codec = {sizeof(codec), .codec = is_odd ? "zfp:8" : "lossless"};
    struct gpunet_coll_options algorithm = {sizeof(algorithm), .algorithm = is_odd ? 2 : 1};
    struct area area = whole_area(self, LARGE, 0);
    struct gpunet_group *group = self->group;
    void *data = area.data;

    assert_failure(sum_in_place(self, &area, is_odd ? 11 : 10, NULL), -EINVAL,
                   "the count (rank 0 has 10, rank 4 has 11)");
    assert_failure(sum_in_place(self, &area, is_odd ? 0 : LARGE, NULL), -EINVAL, "rank 4 has 0");
    assert_failure(sum_in_place(self, &area, self->rank == 1 ? LARGE : 1, NULL), -EINVAL,
                   "rank 1 has 200000");
    assert_failure(sum_in_place(self, &area, LARGE, &codec), -EINVAL,
                   "the codec (rank 0 has lossless, rank 4 has zfp:8)");
    assert_failure(sum_in_place(self, &area, LARGE, &algorithm), -EINVAL,
                   "the algorithm (rank 0 has ring, rank 4 has recursive-doubling)");
    assert_failure(gpunet_allreduce(group, data, data, 9, is_odd ? GPUNET_I32 : GPUNET_F32,
                                    is_odd ? GPUNET_MAX : GPUNET_SUM, NULL),
                   -EINVAL, "the type (rank 0 has f32, rank 4 has i32) and the operation");
    assert_failure(gpunet_broadcast(group, data, LARGE, GPUNET_F32, is_odd, NULL), -EINVAL,
                   "the root");
    assert_failure(is_odd ? gpunet_barrier(group, NULL) : sum_in_place(self, &area, LARGE, NULL),
                   -EINVAL, "the collective (rank 0 has allreduce, rank 4 has barrier)");
    area_destroy(&area);
    assert_group_works(self);
}

static void every_rank_hears_what_they_disagree_on_and_the_group_goes_on(void **state UNUSED)
{
    run_ranks(5, disagree);
}

static void disagree_on_one_block(struct rank *self)
{
    size_t sent[] = {4, 4, self->rank == 1 ? 7 : 4};
    size_t expected[] = {4, 4, 4};
    struct area input = whole_area(self, 20, 0);
    struct area output = whole_area(self, 12, 0);

    assert_failure(gpunet_alltoallv(self->group, input.data, sent, NULL, output.data, expected,
                                    NULL, GPUNET_F32, NULL),
                   -EINVAL, "rank 1 sends 3 more than rank 2 expects");
    area_destroy(&input);
    area_destroy(&output);
    assert_group_works(self);
}

static void alltoallv_names_the_pair_whose_counts_differ(void **state UNUSED)
{
    run_ranks(3, disagree_on_one_block);
}

static void ask_the_impossible_together(struct rank *self, const struct area *area)
{
    struct gpunet_coll_options options = {.size = sizeof(options), .codec = "int7"};
    void *data = area->data;

    assert_failure(sum_in_place(self, area, 8, &options), -EINVAL, "unknown codec \"int7\"");
    options = (struct gpunet_coll_options){.size = sizeof(options), .algorithm = 1};
    assert_failure(gpunet_broadcast(self->group, data, 8, GPUNET_F32, 0, &options), -EINVAL,
                   "no ring algorithm");
    assert_failure(gpunet_allreduce(self->group, data, data, 8, 99, GPUNET_SUM, NULL), -EINVAL,
                   "not a type");
    assert_failure(gpunet_broadcast(self->group, data, 8, GPUNET_F32, 3, NULL), -EINVAL, "root 3");
}

static void ask_the_impossible(struct rank *self)
{
    bool is_odd = self->rank == 1;
    struct gpunet_request *request = NULL;
    struct gpunet_coll_options options = {.size = sizeof(options), .codec = "int8"};
    struct area area = whole_area(self, LARGE, 0);
    void *data = area.data;

    assert_failure(gpunet_allreduce(self->group, data, data, LARGE,
                                    is_odd ? GPUNET_I32 : GPUNET_F32, GPUNET_SUM, &options),
                   -EINVAL, "the type (rank 0 has f32, rank 1 has i32)");
    assert_mentions(is_odd ? "codec int8 takes" : "allreduce");
    assert_failure(gpunet_allreduce(self->group, data, data, 8, is_odd ? 256 : 0, GPUNET_SUM, NULL),
                   -EINVAL, "rank 1 has unknown");
    options.codec = is_odd ? "int7" : NULL;
    options.request = is_odd ? &request : NULL;
    assert_failure(sum_in_place(self, &area, 8, &options), -EINVAL,
                   is_odd ? "int7" : "the codec (rank 0 has none, rank 1 has unknown)");
    assert_null(request);
    ask_the_impossible_together(self, &area);
    area_destroy(&area);
    assert_group_works(self);
}

static void impossible_terms_on_one_rank_are_a_disagreement_on_all(void **state UNUSED)
{
    run_ranks(3, ask_the_impossible);
}

static void pass_bad_buffers(struct rank *self)
{
    struct gpunet_coll_options options = {.size = sizeof(options), .codec = "int8+ef"};
    struct area area = whole_area(self, 100, 0);
    struct gpunet_group *group = self->group;
    float *data = area.data;

    if (self->rank == 1) {
        assert_failure(sum_in_place(self, &area, 8, &options), -EINVAL, "feedback");
        options.size = 0;
        assert_failure(sum_in_place(self, &area, 8, &options), -EINVAL, "size");
        assert_failure(gpunet_allreduce(group, NULL, data, 8, GPUNET_F32, GPUNET_SUM, NULL),
                       -EINVAL, "null pointer");
        assert_failure(gpunet_allreduce(group, data, data + 1, 8, GPUNET_F32, GPUNET_SUM, NULL),
                       -EINVAL, "overlap");
        assert_failure(gpunet_allgather(group, data, data, SIZE_MAX / 2 + 2, GPUNET_U8, NULL),
                       -EINVAL, "larger than any buffer");
        assert_failure(gpunet_group_send(group, data, 8, 1, NULL), -EINVAL, "not a peer");
        options = (struct gpunet_coll_options){.size = sizeof(options), .flags = 0x100};
        assert_failure(sum_in_place(self, &area, 8, &options), -EINVAL, "unknown flags 0x100");
        assert_failure(gpunet_group_send(group, data, 8, 0, &options), -EINVAL,
                       "unknown flags 0x100");
    }
    area_destroy(&area);
    assert_group_works(self);
}

static void a_call_with_bad_buffers_is_refused_and_does_not_count(void **state UNUSED)
{
    run_ranks(2, pass_bad_buffers);
}

static void close_failed_group(struct rank *self)
{
    assert_true(gpunet_group_close(self->group) < 0);
    self->group = NULL;
}

static void regroup_without(struct rank *self, int dead_rank)
{
    self->rank -= self->rank > dead_rank;
    self->size--;
    if (self->rank == 0) {
        succeed(gpunet_group_id_create("127.0.0.1", self->board->id));
        signal_raise(self, 1);
    }
    signal_await(self, 1, 1);
    succeed(gpunet_group_join_id(self->board->id, self->rank, self->size, NULL, &self->group));
}

/* In the ring, rank 0 is no neighbour of rank 2. */
static void lose_a_rank(struct rank *self)
{
    struct gpunet_request *request = NULL;
    struct gpunet_coll_options options = {sizeof(options), .algorithm = GPUNET_ALGORITHM_RING};
    struct area area = whole_area(self, 10 * LARGE, 0);
    int status;

    succeed(sum_in_place(self, &area, 10 * LARGE, &options));
    if (self->rank == 2) {
        options.request = &request;
        succeed(sum_in_place(self, &area, 10 * LARGE, &options));
        gpunet_request_wait(request, 2);
        raise(SIGKILL);
    }
    do {
        status = sum_in_place(self, &area, 10 * LARGE, &options);
    } while (status == 0);
    assert_mentions("rank 2 is lost");
    assert_failure(gpunet_barrier(self->group, NULL), status, "rank 2 is lost");
    close_failed_group(self);
    area_destroy(&area);
    regroup_without(self, 2);
    assert_group_works(self);
}

static void all_hear_of_a_dead_rank_and_the_survivors_regroup(void **state UNUSED)
{
    setenv("GPUNET_TIMEOUT", "3s", 1);
    run_ranks(4, lose_a_rank);
    run_on_hosts("ababa", lose_a_rank);
    unsetenv("GPUNET_TIMEOUT");
}

static void abort_under_a_wait(struct rank *self)
{
    struct gpunet_request *request;
    struct gpunet_coll_options options = {.size = sizeof(options), .request = &request};
    struct area area = whole_area(self, LARGE, 0);

    if (self->rank != 2)
        succeed(sum_in_place(self, &area, LARGE, &options));
    signal_raise(self, 0);
    signal_await(self, 0, self->size);
    if (self->rank == 1)
        gpunet_group_abort(self->group, "the loss is NaN");
    if (self->rank != 2) {
        assert_failure(gpunet_request_wait(request, GPUNET_FOREVER),
                       self->rank == 1 ? -ECONNABORTED : -ECONNRESET,
                       "rank 1 aborted: the loss is NaN");
        gpunet_request_free(request);
    }
    while (gpunet_group_error(self->group) == 0)
        sleep_ms(1);
    assert_mentions("rank 1 aborted: the loss is NaN");
    close_failed_group(self);
    area_destroy(&area);
}

static void an_abort_ends_waits_and_gives_every_rank_the_reason(void **state UNUSED)
{
    run_ranks(3, abort_under_a_wait);
}

static void keep_waiting(struct rank *self)
{
    gpunet_group_set_timeout(self->group, 50);
    if (self->rank == 0) {
        assert_failure(gpunet_barrier(self->group, NULL), -ETIMEDOUT, "rank 1 has kept rank 0");
        signal_raise(self, 0);
    }
    signal_await(self, 0, 1);
    while (gpunet_group_error(self->group) == 0)
        sleep_ms(1);
    assert_mentions("rank 1 has kept rank 0");
    close_failed_group(self);
}

static void a_timeout_names_the_rank_that_never_called(void **state UNUSED)
{
    run_ranks(2, keep_waiting);
}

/* Rank 3 never calls. Rank 2 waits for it, but only after the others have begun to wait for 2. */
static void wait_in_a_row(struct rank *self)
{
    gpunet_group_set_timeout(self->group, 100);
    signal_raise(self, 0);
    signal_await(self, 0, self->size);
    sleep_ms(self->rank == 0 ? 0 : 30);
    if (self->rank != 3)
        assert_true(gpunet_barrier(self->group, NULL) < 0);
    while (gpunet_group_error(self->group) == 0)
        sleep_ms(1);
    assert_mentions("rank 3 has kept");
    close_failed_group(self);
}

static void a_timeout_does_not_blame_a_rank_that_is_itself_waiting(void **state UNUSED)
{
    run_on_hosts("abcde", wait_in_a_row);
    run_on_hosts("aabb", wait_in_a_row);
}

static void leave_early(struct rank *self)
{
    if (self->rank == 1)
        return;
    assert_failure(gpunet_barrier(self->group, NULL), -EPIPE, "rank 1 has closed the group");
    close_failed_group(self);
}

static void a_rank_that_has_left_is_named(void **state UNUSED)
{
    run_ranks(2, leave_early);
}

static void receive_another_size(struct rank *self)
{
    struct area area = whole_area(self, 100, 0);

    if (self->rank == 0)
        gpunet_group_send(self->group, area.data, 40, 1, NULL);
    else
        assert_failure(gpunet_group_recv(self->group, area.data, 44, 0, NULL), -EMSGSIZE,
                       "rank 0 sent 40 bytes, and rank 1 expects 44");
    assert_true(gpunet_barrier(self->group, NULL) < 0);
    assert_mentions("expects 44");
    close_failed_group(self);
    area_destroy(&area);
}

static void a_transfer_of_another_size_gives_both_sizes(void **state UNUSED)
{
    run_ranks(2, receive_another_size);
}

/* Neither send can end, since neither is taken. */
static void swap_into_too_little(struct rank *self)
{
    struct gpunet_request *request = NULL;
    struct gpunet_coll_options options = {.size = sizeof(options), .request = &request};
    struct area input = whole_area(self, 2 * LARGE, 0);
    struct area output = whole_area(self, LARGE, 0);
    struct gpunet_transfer transfers[] = {
        {GPUNET_OP_SEND, 1 - self->rank, input.data, input.bytes},
        {GPUNET_OP_RECV, 1 - self->rank, output.data, output.bytes},
    };

    succeed(gpunet_group_transfer(self->group, transfers, 2, &options));
    signal_raise(self, 0);
    signal_await(self, 0, 2);
    assert_true(gpunet_request_wait(request, GPUNET_FOREVER) < 0);
    assert_mentions("sent 1600000 bytes");
    close_failed_group(self);
    assert_true(gpunet_request_wait(request, 0) < 0);
    gpunet_request_free(request);
    area_destroy(&input);
    area_destroy(&output);
}

static void a_swap_into_buffers_that_are_too_small_fails_at_both_ends(void **state UNUSED)
{
    run_ranks(2, swap_into_too_little);
}

static void close_under_a_receive(struct rank *self)
{
    struct gpunet_request *request = NULL;
    struct gpunet_coll_options options = {.size = sizeof(options), .request = &request};
    float value;

    succeed(gpunet_group_recv(self->group, &value, sizeof(value), 1 - self->rank, &options));
    succeed(gpunet_group_close(self->group));
    self->group = NULL;
    assert_true(gpunet_request_wait(request, GPUNET_FOREVER) < 0);
    gpunet_request_free(request);
}

static void a_request_outlives_its_group(void **state UNUSED)
{
    run_ranks(2, close_under_a_receive);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rank_hears_what_they_disagree_on_and_the_group_goes_on),
        cmocka_unit_test(alltoallv_names_the_pair_whose_counts_differ),
        cmocka_unit_test(impossible_terms_on_one_rank_are_a_disagreement_on_all),
        cmocka_unit_test(a_call_with_bad_buffers_is_refused_and_does_not_count),
        cmocka_unit_test(all_hear_of_a_dead_rank_and_the_survivors_regroup),
        cmocka_unit_test(an_abort_ends_waits_and_gives_every_rank_the_reason),
        cmocka_unit_test(a_timeout_names_the_rank_that_never_called),
        cmocka_unit_test(a_timeout_does_not_blame_a_rank_that_is_itself_waiting),
        cmocka_unit_test(a_rank_that_has_left_is_named),
        cmocka_unit_test(a_transfer_of_another_size_gives_both_sizes),
        cmocka_unit_test(a_swap_into_buffers_that_are_too_small_fails_at_both_ends),
        cmocka_unit_test(a_request_outlives_its_group),
    };

    return ranks_can_run() ? run_test_group(tests, argc, argv) : EXIT_NO_GPU;
}
