/* Every collective gives the exact result, whatever the algorithm, count, type and placement. */
#include <errno.h>
#include <math.h>
#include <string.h>

#include "ranks.h"

/* Empty, fewer than the ranks, inline, just too large for that, and more rounds than lanes. */
static const size_t counts[] = {0, 1, 3, 1001, 12289, 200003};

/* In-place and unaligned buffers alternate with the others. */
static void check_allreduce(struct rank *self, size_t count, uint32_t algorithm, bool in_place)
{
    struct gpunet_coll_options options = {.size = sizeof(options), .algorithm = algorithm};
    struct area input = whole_area(self, count, count % 3);
    struct area output = area_create(self, input.bytes, algorithm);
    struct area *result = in_place ? &input : &output;

    succeed(gpunet_allreduce(self->group, input.data, result->data, count, GPUNET_F32, GPUNET_SUM,
                             &options));
    assert_whole_sums(result, self->size, 0);
    area_destroy(&input);
    area_destroy(&output);
}

static void allreduce_every_way(struct rank *self)
{
    for (uint32_t algorithm = 0; algorithm <= GPUNET_ALGORITHM_TWO_SHOT; algorithm++) {
        for (size_t i = 0; i < ARRAY_LENGTH(counts); i++)
            check_allreduce(self, counts[i], algorithm, (i + algorithm) % 2);
        if (algorithm != GPUNET_ALGORITHM_AUTO && self->size <= 3)
            check_allreduce(self, 700001, algorithm, algorithm % 2 == 0);
    }
}

static void allreduce_is_exact_for_any_rank_count_and_algorithm(void **state UNUSED)
{
    static const int sizes[] = {1, 2, 3, 4, 7};

    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++)
        run_ranks(sizes[i], allreduce_every_way);
}

/* Three ranks hold n, n + 1 and n + 2, in an order that changes along the vector. */
static void check_reduction(struct rank *self, enum gpunet_type type,
                            enum gpunet_reduction reduction, size_t count, uint32_t algorithm)
{
    struct gpunet_coll_options options = {.size = sizeof(options), .algorithm = algorithm};
    size_t bytes = type_bytes[type];
    struct area area = area_create(self, count * bytes, 0);
    uint8_t *elements = malloc(area.bytes);
    uint8_t *result;

    for (size_t i = 0; i < count; i++)
        store_number(type, (double)(1 + i % 4 + (i + (size_t)self->rank) % 3),
                     elements + i * bytes);
    area_write(&area, 0, elements, area.bytes);
    succeed(gpunet_allreduce(self->group, area.data, area.data, count, type, reduction, &options));
    for (size_t i = 0; i < count; i++) {
        int64_t n = (int64_t)(1 + i % 4);
        int64_t expected[] = {3 * n + 3, n + 1, n * (n + 1) * (n + 2), n, n + 2};

        store_number(type, (double)expected[reduction], elements + i * bytes);
    }
    result = area_read(&area);
    assert_memory_equal(result, elements, area.bytes);
    free(result);
    free(elements);
    area_destroy(&area);
}

static void reduce_every_type(struct rank *self)
{
    for (enum gpunet_type type = GPUNET_F32; type <= GPUNET_I64; type++) {
        for (enum gpunet_reduction reduction = GPUNET_SUM; reduction <= GPUNET_MAX; reduction++) {
            check_reduction(self, type, reduction, 77, GPUNET_ALGORITHM_AUTO);
            check_reduction(self, type, reduction, 50001, 1 + (type + reduction) % 3);
        }
    }
}

static void every_type_takes_every_reduction(void **state UNUSED)
{
    run_ranks(3, reduce_every_type);
}

static struct area part_of(const struct area *area, size_t block, size_t count)
{
    struct area part = *area;

    part.data = (float *)area->data + block * count;
    part.bytes = count * sizeof(float);
    return part;
}

static void assert_values_of(const struct area *area, int rank, size_t first_index)
{
    float *values = area_read(area);

    for (size_t i = 0; i < area->bytes / sizeof(float); i++) {
        if (values[i] != whole_value(rank, first_index + i))
            fail_msg("element %zu is %g, and not rank %d's", i, values[i], rank);
    }
    free(values);
}

static void check_reduce_scatter(struct rank *self, size_t count, bool in_place,
                                 const struct gpunet_coll_options *options)
{
    struct area input = whole_area(self, count * (size_t)self->size, 0);
    struct area output = area_create(self, count * sizeof(float), 1);
    struct area result = in_place ? part_of(&input, (size_t)self->rank, count) : output;

    succeed(gpunet_reduce_scatter(self->group, input.data, result.data, count, GPUNET_F32,
                                  GPUNET_SUM, options));
    assert_whole_sums(&result, self->size, (size_t)self->rank * count);
    area_destroy(&input);
    area_destroy(&output);
}

static void check_allgather(struct rank *self, size_t count, bool in_place,
                            const struct gpunet_coll_options *options)
{
    struct area input = whole_area(self, count, 2);
    struct area output = area_create(self, input.bytes * (size_t)self->size, 0);
    struct area own = part_of(&output, (size_t)self->rank, count);
    float *values = area_read(&input);

    if (in_place)
        area_write(&own, 0, values, own.bytes);
    succeed(gpunet_allgather(self->group, in_place ? own.data : input.data, output.data, count,
                             GPUNET_F32, options));
    for (int rank = 0; rank < self->size; rank++) {
        struct area block = part_of(&output, (size_t)rank, count);

        assert_values_of(&block, rank, 0);
    }
    free(values);
    area_destroy(&input);
    area_destroy(&output);
}

static void check_rooted(struct rank *self, size_t count, bool in_place, int root)
{
    struct area input = whole_area(self, count, 0);
    struct area output = area_create(self, input.bytes, 3);
    struct area *result = in_place ? &input : &output;

    succeed(gpunet_reduce(self->group, input.data, self->rank == root ? result->data : NULL, count,
                          GPUNET_F32, GPUNET_SUM, root, NULL));
    if (self->rank != root)
        assert_values_of(&input, self->rank, 0);
    else
        assert_whole_sums(result, self->size, 0);
    succeed(gpunet_broadcast(self->group, result->data, count, GPUNET_F32, root, NULL));
    assert_whole_sums(result, self->size, 0);
    area_destroy(&input);
    area_destroy(&output);
}

static void check_alltoall(struct rank *self, size_t count, bool in_place)
{
    struct area input = whole_area(self, count * (size_t)self->size, 0);
    struct area output = area_create(self, input.bytes, 0);
    struct area *result = in_place ? &input : &output;

    succeed(gpunet_alltoall(self->group, input.data, result->data, count, GPUNET_F32, NULL));
    for (int rank = 0; rank < self->size; rank++) {
        struct area block = part_of(result, (size_t)rank, count);

        assert_values_of(&block, rank, (size_t)self->rank * count);
    }
    area_destroy(&input);
    area_destroy(&output);
}

static void run_the_others(struct rank *self)
{
    static const uint32_t algorithms[] = {GPUNET_ALGORITHM_AUTO, GPUNET_ALGORITHM_RING,
                                          GPUNET_ALGORITHM_TWO_SHOT};

    for (size_t i = 0; i < ARRAY_LENGTH(counts); i++) {
        for (size_t j = 0; j < ARRAY_LENGTH(algorithms); j++) {
            struct gpunet_coll_options options = {sizeof(options), .algorithm = algorithms[j]};

            check_reduce_scatter(self, counts[i], (i + j) % 2, &options);
            check_allgather(self, counts[i], (i + j) % 2, &options);
        }
        for (int in_place = 0; in_place < 2; in_place++) {
            check_rooted(self, 3 * counts[i], in_place, ((int)i + in_place) % self->size);
            check_alltoall(self, counts[i], in_place);
        }
    }
}

static void the_other_collectives_are_exact(void **state UNUSED)
{
    run_ranks(1, run_the_others);
    run_ranks(2, run_the_others);
    run_ranks(3, run_the_others);
}

/* Rank 2 sends nothing, and one block takes more rounds than there are lanes. */
static size_t unequal_count(int sender, int receiver)
{
    return sender == 2                    ? 0
           : sender == 0 && receiver == 3 ? 1500001
                                          : (size_t)(sender + 700 * receiver);
}

static void exchange_unequal_blocks(struct rank *self)
{
    size_t sent[RANKS_MAX] = {0};
    size_t received[RANKS_MAX] = {0};
    size_t offsets[RANKS_MAX] = {0};
    size_t sent_total = 0;
    size_t extent = 0;
    struct area input;
    struct area output;

    for (int peer = self->size - 1; peer >= 0; peer--) {
        sent_total += sent[peer] = unequal_count(self->rank, peer);
        offsets[peer] = extent + 5;
        extent += 5 + (received[peer] = unequal_count(peer, self->rank));
    }
    input = whole_area(self, sent_total, 0);
    output = area_create(self, extent * sizeof(float), 0);
    succeed(gpunet_alltoallv(self->group, input.data, sent, NULL, output.data, received, offsets,
                             GPUNET_F32, NULL));
    for (int peer = 0; peer < self->size; peer++) {
        struct area block = part_of(&output, offsets[peer], 1);
        size_t first_index = 0;

        for (int earlier = 0; earlier < self->rank; earlier++)
            first_index += unequal_count(peer, earlier);
        block.bytes = received[peer] * sizeof(float);
        assert_values_of(&block, peer, first_index);
    }
    area_destroy(&input);
    area_destroy(&output);
}

static void alltoall_takes_unequal_counts_and_offsets(void **state UNUSED)
{
    run_ranks(4, exchange_unequal_blocks);
}

static void transfer_round_the_ring(struct rank *self)
{
    int previous = (self->rank + self->size - 1) % self->size;
    struct area input = whole_area(self, 300001, 0);
    struct area output = area_create(self, input.bytes, 0);
    struct area first = part_of(&output, 0, 25);
    struct gpunet_transfer transfers[] = {
        {GPUNET_OP_SEND, (self->rank + 1) % self->size, input.data, input.bytes},
        {GPUNET_OP_RECV, previous, output.data, output.bytes},
    };
    struct gpunet_request *request = NULL;
    struct gpunet_coll_options later = {.size = sizeof(later), .request = &request};

    succeed(gpunet_group_transfer(self->group, transfers, 2, NULL));
    assert_values_of(&output, previous, 0);
    if (self->rank == 0)
        succeed(gpunet_group_recv(self->group, first.data, first.bytes, 1, &later));
    succeed(gpunet_barrier(self->group, NULL));
    if (self->rank == 1)
        succeed(gpunet_group_send(self->group, input.data, first.bytes, 0, NULL));
    if (self->rank == 0) {
        succeed(gpunet_request_wait(request, GPUNET_FOREVER));
        assert_values_of(&first, 1, 0);
    }
    gpunet_request_free(request);
    area_destroy(&input);
    area_destroy(&output);
}

static void transfers_run_side_by_side_and_pass_collectives(void **state UNUSED)
{
    run_ranks(3, transfer_round_the_ring);
}

/* Rank 0 makes no call until rank 1 has all results, which needs rank 0's work. */
static void reduce_without_polling(struct rank *self)
{
    struct gpunet_request *requests[4];
    struct area areas[ARRAY_LENGTH(requests)];

    for (size_t i = 0; i < ARRAY_LENGTH(requests); i++)
        areas[i] = whole_area(self, i % 2 ? 10 : 400001, 0);
    for (size_t i = 0; i < ARRAY_LENGTH(requests); i++) {
        struct gpunet_coll_options options = {.size = sizeof(options), .request = &requests[i]};

        if (self->rank == 1)
            signal_await(self, 0, 1);
        succeed(gpunet_allreduce(self->group, areas[i].data, areas[i].data,
                                 areas[i].bytes / sizeof(float), GPUNET_F32, GPUNET_SUM, &options));
    }
    if (self->rank == 0) {
        assert_int_equal(gpunet_request_wait(requests[0], 5), -EINPROGRESS);
        signal_raise(self, 0);
        signal_await(self, 1, ARRAY_LENGTH(requests));
    }
    for (size_t i = ARRAY_LENGTH(requests); i-- > 0;) {
        succeed(gpunet_request_wait(requests[i], GPUNET_FOREVER));
        signal_raise(self, 1);
        assert_whole_sums(&areas[i], self->size, 0);
        gpunet_request_free(requests[i]);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(requests); i++)
        area_destroy(&areas[i]);
}

static void asynchronous_calls_progress_unpolled(void **state UNUSED)
{
    run_ranks(2, reduce_without_polling);
}

static void close_with_work_queued(struct rank *self)
{
    struct gpunet_request *request;
    struct gpunet_coll_options options = {.size = sizeof(options), .request = &request};
    struct area area = whole_area(self, 100000, 0);

    succeed(gpunet_allreduce(self->group, area.data, area.data, 100000, GPUNET_F32, GPUNET_SUM,
                             &options));
    succeed(gpunet_group_close(self->group));
    self->group = NULL;
    succeed(gpunet_request_wait(request, 0));
    assert_whole_sums(&area, self->size, 0);
    gpunet_request_free(request);
    area_destroy(&area);
}

static void closing_finishes_what_was_started(void **state UNUSED)
{
    run_ranks(2, close_with_work_queued);
}

static void arrive_one_by_one(struct rank *self)
{
    sleep_ms(10 * self->rank);
    signal_raise(self, 0);
    succeed(gpunet_barrier(self->group, NULL));
    assert_int_equal(self->board->signals[0], self->size);
}

static void a_barrier_waits_for_the_last_rank(void **state UNUSED)
{
    run_ranks(3, arrive_one_by_one);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(allreduce_is_exact_for_any_rank_count_and_algorithm),
        cmocka_unit_test(every_type_takes_every_reduction),
        cmocka_unit_test(the_other_collectives_are_exact),
        cmocka_unit_test(alltoall_takes_unequal_counts_and_offsets),
        cmocka_unit_test(transfers_run_side_by_side_and_pass_collectives),
        cmocka_unit_test(asynchronous_calls_progress_unpolled),
        cmocka_unit_test(closing_finishes_what_was_started),
        cmocka_unit_test(a_barrier_waits_for_the_last_rank),
    };

    return ranks_can_run() ? run_test_group(tests, argc, argv) : EXIT_NO_GPU;
}
