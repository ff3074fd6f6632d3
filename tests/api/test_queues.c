/* Asynchronous operations, completion queues, regions and gates. */
#include <poll.h>

#include "harness.h"

#define WINDOW_BYTES (256 * KIB)

static uint64_t load(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

static void store(uint64_t *word, uint64_t value)
{
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

static struct gpunet_gate *new_gate(void)
{
    return (struct gpunet_gate *)blank_buffer(sizeof(struct gpunet_gate));
}

static void assert_nothing_completes(struct gpunet_queue *queue)
{
    struct gpunet_completion completion;

    assert_result(gpunet_queue_wait(queue, &completion, 1, MOMENT_MS), 0);
}

static void assert_all_succeed(struct gpunet_queue *queue, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_ok(next_completion(queue).status);
}

static bool is_readable(int descriptor, int timeout_ms)
{
    return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, timeout_ms) == 1;
}

static size_t mixed_length(size_t index)
{
    return index % 10 == 3 ? 100000 + index : index * 7 % 3000;
}

static void a_batch_matches_in_order_and_completes_once_each(void **state)
{
    enum {
        COUNT = 600
    };
    struct pair *pair = *state;
    struct gpunet_op ops[COUNT];
    bool seen[COUNT] = {0};

    for (size_t i = 0; i < COUNT; i += 2) {
        size_t length = mixed_length(i / 2);

        ops[i] = make_op(GPUNET_OP_SEND, pair->client, message_buffer(length, i), length);
        ops[i + 1] = make_op(GPUNET_OP_RECV, pair->server, blank_buffer(length + 9), length + 9);
        ops[i].cookie = i;
        ops[i + 1].cookie = i + 1;
    }
    assert_ok(gpunet_submit(pair->queue, ops, COUNT));
    for (size_t i = 0; i < COUNT; i++) {
        struct gpunet_completion done = next_completion(pair->queue);

        assert_ok(done.status);
        assert_true(done.cookie < COUNT && !seen[done.cookie]);
        seen[done.cookie] = true;
        assert_int_equal(done.kind, ops[done.cookie].kind);
        assert_int_equal(done.length, mixed_length(done.cookie / 2));
        assert_true(is_message(ops[done.cookie].buffer, done.length, done.cookie / 2 * 2));
    }
    assert_nothing_completes(pair->queue);
}

static void sends_behind_a_backlog_leave_though_nobody_waits_for_them(void **state)
{
    enum {
        COUNT = 77,
        LENGTH = 24
    };
    struct pair *pair = *state;
    uint8_t *received = blank_buffer((size_t)COUNT * LENGTH);
    struct gpunet_queue *last;
    int descriptor;

    /* Both ends share a loop, which any wait for a receive would run. */
    assert_ok(gpunet_queue_create(&last));
    descriptor = gpunet_queue_fd(last);
    for (size_t i = 0; i < COUNT; i++)
        assert_ok(gpunet_post_recv(pair->server, received + i * LENGTH, LENGTH,
                                   i < COUNT - 1 ? pair->queue : last, i));
    /* After a wait the endpoint's thread stands by, so the sends pile up. */
    send_and_check(pair->server, pair->client, LENGTH);
    for (size_t i = 0; i < COUNT; i++)
        assert_ok(
            gpunet_post_send(pair->client, message_buffer(LENGTH, i), LENGTH, pair->queue, i));
    assert_true(is_readable(descriptor, PATIENCE_MS));
    assert_all_succeed(last, 1);
    assert_all_succeed(pair->queue, 2 * COUNT - 1);
    for (size_t i = 0; i < COUNT; i++)
        assert_true(is_message(received + i * LENGTH, LENGTH, i));
    gpunet_queue_destroy(last);
}

static void a_batch_with_one_bad_operation_posts_none(void **state)
{
    struct pair *pair = *state;
    struct gpunet_op good = make_op(GPUNET_OP_SEND, pair->client, blank_buffer(WINDOW_BYTES), 1);
    struct gpunet_op bad[10] = {good, good, good, good, good, good, good, good, good, good};
    size_t length;

    bad[0].size = 0;
    bad[1].kind = 3;
    bad[2].flags = 1U << 20;
    bad[3].socket = NULL;
    bad[4].buffer = NULL;
    bad[5].window = WINDOW_BYTES;
    bad[6].gate = bad[7].gate = new_gate();
    bad[6].window = WINDOW_BYTES + 1;
    bad[7].window = WINDOW_BYTES / 2;
    bad[8].flags = GPUNET_OP_GATE_HOLD;
    bad[9].flags = GPUNET_OP_LINES;
    bad[9].gate = new_gate();
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        assert_result(gpunet_submit(pair->queue, (struct gpunet_op[]){good, bad[i]}, 2), -EINVAL);
    assert_result(gpunet_submit(NULL, &good, 1), -EINVAL);
    assert_result(gpunet_submit(pair->queue, NULL, 1), -EINVAL);
    assert_ok(gpunet_submit(pair->queue, NULL, 0));
    assert_result(gpunet_probe(pair->server, MOMENT_MS, &length), -ETIMEDOUT);
    assert_nothing_completes(pair->queue);
}

static void operations_from_older_and_newer_headers_are_read_at_their_own_stride(void **state)
{
    const size_t sizes[] = {offsetof(struct gpunet_op, region), sizeof(struct gpunet_op) + 16};
    struct pair *pair = *state;

    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        struct gpunet_op ops[] = {make_op(GPUNET_OP_SEND, pair->client, message_buffer(9, i), 9),
                                  make_op(GPUNET_OP_RECV, pair->server, blank_buffer(9), 9)};
        uint8_t *array = blank_buffer(2 * sizes[i]);

        for (size_t j = 0; j < 2; j++) {
            ops[j].size = sizes[i];
            memcpy(array + j * sizes[i], &ops[j], min_u64(sizes[i], sizeof(ops[j])));
        }
        assert_ok(gpunet_submit(pair->queue, (struct gpunet_op *)array, 2));
        assert_all_succeed(pair->queue, 2);
        assert_true(is_message(ops[1].buffer, 9, i));
    }
}

static void wait_returns_zero_when_the_time_runs_out(void **state)
{
    struct gpunet_completion completion;
    uint64_t start_ns = clock_now_ns();
    struct pair *pair = *state;

    assert_result(gpunet_queue_wait(pair->queue, &completion, 1, 0), 0);
    assert_ok(gpunet_post_recv(pair->server, NULL, 0, pair->queue, 0));
    assert_nothing_completes(pair->queue);
    assert_true(elapsed_ms(start_ns) >= MOMENT_MS);
    assert_result(gpunet_queue_wait(pair->queue, NULL, 1, 0), -EINVAL);
    assert_result(gpunet_queue_wait(NULL, &completion, 1, 0), -EINVAL);
}

/* Nothing here calls into the library while the transfer runs. */
static void the_descriptor_polls_readable_while_completions_wait(void **state)
{
    uint8_t *received = blank_buffer(LARGE_BYTES);
    struct pair *pair = *state;
    int descriptor = gpunet_queue_fd(pair->queue);

    assert_int_equal(gpunet_queue_fd(pair->queue), descriptor);
    for (size_t round = 0; round < 10; round++) {
        assert_false(is_readable(descriptor, 0));
        assert_ok(gpunet_post_recv(pair->server, received, LARGE_BYTES, pair->queue, 0));
        assert_ok(gpunet_post_send(pair->client, message_buffer(LARGE_BYTES, round), LARGE_BYTES,
                                   pair->queue, 0));
        for (size_t i = 0; i < 2; i++) {
            struct gpunet_completion completion;

            assert_true(is_readable(descriptor, PATIENCE_MS));
            assert_true(is_readable(descriptor, 0));
            assert_result(gpunet_queue_wait(pair->queue, &completion, 1, 0), 1);
        }
        assert_true(is_message(received, LARGE_BYTES, round));
    }
}

static void a_broken_socket_is_reported_in_the_completion(void **state)
{
    struct pair *pair = *state;

    gpunet_abort(pair->client, "on purpose");
    assert_ok(gpunet_post_send(pair->client, "x", 1, pair->queue, 0));
    assert_true(is_readable(gpunet_queue_fd(pair->queue), PATIENCE_MS));
    assert_result(next_completion(pair->queue).status, -ECONNABORTED);
    assert_ok(gpunet_post_recv(pair->server, NULL, 0, pair->queue, 0));
    assert_true(is_readable(gpunet_queue_fd(pair->queue), PATIENCE_MS));
    close_socket(&pair->server);
    assert_result(next_completion(pair->queue).status, -ECONNRESET);
    assert_error_mentions("on purpose");
}

static void a_receive_that_is_too_small_ahead_of_others_fails_both_ends(void **state)
{
    struct pair *pair = *state;
    struct gpunet_completion completion;

    assert_ok(gpunet_post_recv(pair->server, blank_buffer(77), 77, pair->queue, 1));
    assert_ok(gpunet_post_recv(pair->server, blank_buffer(999), 999, pair->queue, 2));
    assert_ok(gpunet_send(pair->client, blank_buffer(888), 888));
    completion = next_completion(pair->queue);
    assert_int_equal(completion.cookie, 1);
    assert_result(completion.status, -EMSGSIZE);
    assert_int_equal(completion.length, 888);
    assert_error_mentions("888");
    assert_error_mentions("77");
    assert_result(next_completion(pair->queue).status, -ECONNRESET);
    assert_result(gpunet_socket_error(pair->server), -EMSGSIZE);
    assert_result(gpunet_recv(pair->client, NULL, 0, NULL), -ECONNRESET);
}

static void operations_outlive_their_queue(void **state)
{
    uint8_t *received = blank_buffer(LARGE_BYTES);
    struct pair *pair = *state;

    assert_ok(gpunet_post_send(pair->client, message_buffer(LARGE_BYTES, 1), LARGE_BYTES,
                               pair->queue, 0));
    assert_ok(gpunet_post_recv(pair->client, NULL, 0, pair->queue, 0));
    gpunet_queue_destroy(pair->queue);
    pair->queue = NULL;
    assert_ok(gpunet_recv(pair->server, received, LARGE_BYTES, NULL));
    assert_true(is_message(received, LARGE_BYTES, 1));
}

static void one_queue_serves_several_endpoints_and_outlives_them(void **state)
{
    struct gpunet_socket_options options = {.size = sizeof(options)};
    struct pair *pair = *state;
    struct pair other;

    assert_ok(gpunet_endpoint_open(NULL, &options.endpoint));
    pair_open(&other, "127.0.0.1:0", NULL, &options);
    gpunet_endpoint_close(options.endpoint);
    for (size_t i = 0; i < 200; i++) {
        assert_ok(gpunet_post_recv(i % 2 ? other.client : other.server, NULL, 0, pair->queue, 0));
        assert_ok(gpunet_post_send(i % 2 ? other.server : other.client, NULL, 0, pair->queue, 0));
        assert_all_succeed(pair->queue, 2);
    }
    assert_ok(gpunet_post_recv(other.client, NULL, 0, pair->queue, 0));
    pair_close(&other);
    assert_result(next_completion(pair->queue).status, -ECANCELED);
    assert_nothing_completes(pair->queue);
}

static void a_buffered_send_frees_its_buffer_when_it_completes(void **state)
{
    struct pair *pair = *state;
    struct gpunet_op op = make_op(GPUNET_OP_SEND, pair->client, message_buffer(5000, 1), 5000);

    op.flags = GPUNET_OP_BUFFERED | GPUNET_OP_HOST;
    assert_ok(gpunet_submit(pair->queue, &op, 1));
    assert_int_equal(next_completion(pair->queue).length, 5000);
    memset(op.buffer, 0, 5000);
    assert_ok(gpunet_recv(pair->server, op.buffer, 5000, NULL));
    assert_true(is_message(op.buffer, 5000, 1));
}

static void a_region_takes_only_buffers_inside_it(void **state)
{
    uint8_t *memory = message_buffer(2000, 1);
    struct pair *pair = *state;
    struct gpunet_op op = make_op(GPUNET_OP_SEND, pair->client, memory + 1, 1000);

    assert_result(gpunet_region_register(NULL, 1000, &op.region), -EINVAL);
    assert_ok(gpunet_region_register(memory, 1000, &op.region));
    assert_result(gpunet_submit(pair->queue, &op, 1), -EINVAL);
    op.buffer = memory;
    assert_ok(gpunet_submit(pair->queue, &op, 1));
    gpunet_region_deregister(op.region);
    assert_ok(gpunet_recv(pair->server, memory + 1000, 1000, NULL));
    assert_true(is_message(memory + 1000, 1000, 1));
    assert_all_succeed(pair->queue, 1);
}

static void host_buffers_cannot_be_ordered_on_a_stream(void **state)
{
    struct pair *pair = *state;

    assert_true(gpunet_send_on_stream(pair->client, blank_buffer(8), 8, NULL) < 0);
    assert_true(gpunet_recv_on_stream(pair->server, blank_buffer(8), 8, NULL) < 0);
    assert_error_mentions("CUDA");
    send_and_check(pair->client, pair->server, 10);
}

static struct gpunet_gate *submit_gated(struct gpunet_queue *queue, struct gpunet_op op,
                                        uint32_t flags)
{
    op.gate = new_gate();
    op.flags = flags;
    assert_ok(gpunet_submit(queue, &op, 1));
    return op.gate;
}

static void a_gated_send_reads_nothing_above_its_limit(void **state)
{
    uint8_t *message = message_buffer(LARGE_BYTES, 1);
    uint8_t *received = blank_buffer(LARGE_BYTES);
    uint8_t *sent = blank_buffer(LARGE_BYTES);
    struct pair *pair = *state;
    struct gpunet_gate *gate =
        submit_gated(pair->queue, make_op(GPUNET_OP_SEND, pair->client, sent, LARGE_BYTES), 0);

    assert_ok(gpunet_post_recv(pair->server, received, LARGE_BYTES, pair->queue, 0));
    assert_nothing_completes(pair->queue);
    memcpy(sent, message, MIB / 2);
    store(&gate->limit, MIB / 2);
    await(load(&gate->progress) > MIB / 4);
    assert_nothing_completes(pair->queue);
    memcpy(sent + MIB / 2, message + MIB / 2, LARGE_BYTES - MIB / 2);
    store(&gate->limit, LARGE_BYTES);
    assert_all_succeed(pair->queue, 2);
    assert_true(load(&gate->progress) == GPUNET_GATE_ENDED && gate->status == 0);
    assert_true(is_message(received, LARGE_BYTES, 1));
}

static void a_gated_receive_writes_nothing_above_its_limit(void **state)
{
    uint8_t *received = blank_buffer(2 * MIB);
    struct pair *pair = *state;
    struct gpunet_gate *gate =
        submit_gated(pair->queue, make_op(GPUNET_OP_RECV, pair->server, received, 2 * MIB), 0);

    assert_ok(gpunet_post_send(pair->client, message_buffer(LARGE_BYTES, 1), LARGE_BYTES,
                               pair->queue, 0));
    assert_nothing_completes(pair->queue);
    assert_true(is_blank(received, LARGE_BYTES));
    store(&gate->limit, MIB / 2);
    await(load(&gate->progress) > MIB / 4);
    assert_int_equal(load(&gate->length), LARGE_BYTES);
    assert_true(is_message(received, MIB / 4, 1));
    assert_nothing_completes(pair->queue);
    assert_true(is_blank(received + MIB / 2, MIB));
    store(&gate->limit, GPUNET_GATE_ENDED);
    await(load(&gate->progress) == GPUNET_GATE_ENDED);
    assert_true(is_message(received, LARGE_BYTES, 1));
    assert_all_succeed(pair->queue, 2);
}

static void a_gate_gives_a_send_its_size(void **state)
{
    struct pair *pair = *state;
    struct gpunet_op op = make_op(GPUNET_OP_SEND, pair->client, message_buffer(MIB, 1), MIB);
    struct gpunet_gate *gate = submit_gated(pair->queue, op, GPUNET_OP_GATE_LENGTH);
    uint8_t *received = blank_buffer(MIB);
    size_t length;

    store(&gate->length, 1234);
    store(&gate->limit, MIB);
    assert_ok(gpunet_recv(pair->server, received, MIB, &length));
    assert_int_equal(length, 1234);
    assert_true(is_message(received, length, 1));
    assert_int_equal(next_completion(pair->queue).length, 1234);

    gate = submit_gated(pair->queue, op, GPUNET_OP_GATE_LENGTH);
    store(&gate->length, MIB + 1);
    store(&gate->limit, MIB + 1);
    assert_true(next_completion(pair->queue).status < 0);
}

static void a_held_operation_completes_only_when_it_is_let_go(void **state)
{
    struct pair *pair = *state;
    struct gpunet_op op = make_op(GPUNET_OP_RECV, pair->server, blank_buffer(5), 5);
    struct gpunet_gate *gate = submit_gated(pair->queue, op, GPUNET_OP_GATE_HOLD);

    store(&gate->limit, 5);
    assert_ok(gpunet_send(pair->client, "held", 5));
    await(load(&gate->progress) == GPUNET_GATE_ENDED);
    assert_string_equal(op.buffer, "held");
    assert_nothing_completes(pair->queue);
    store(&gate->finished, 1);
    assert_all_succeed(pair->queue, 1);
}

static void a_failure_ends_a_gate_that_never_opened(void **state)
{
    struct pair *pair = *state;
    struct gpunet_op op = make_op(GPUNET_OP_RECV, pair->server, blank_buffer(MIB), MIB);
    struct gpunet_gate *gate = submit_gated(pair->queue, op, GPUNET_OP_GATE_HOLD);

    gpunet_abort(pair->client, NULL);
    await(load(&gate->progress) == GPUNET_GATE_ENDED);
    assert_int_equal(gate->status, -ECONNRESET);
    assert_int_equal(gate->length, 0);
    assert_nothing_completes(pair->queue);
    store(&gate->finished, 1);
    assert_result(next_completion(pair->queue).status, -ECONNRESET);
}

static void a_message_passes_through_rings_much_smaller_than_itself(void **state)
{
    const uint64_t length = 20 * WINDOW_BYTES + 11;
    struct pair *pair = *state;
    struct gpunet_op ops[] = {
        make_op(GPUNET_OP_SEND, pair->client, blank_buffer(WINDOW_BYTES), length),
        make_op(GPUNET_OP_RECV, pair->server, blank_buffer(WINDOW_BYTES), length),
    };
    uint64_t end_ns = clock_deadline_ns(PATIENCE_MS);
    struct gpunet_gate *gates[2];

    for (size_t i = 0; i < 2; i++) {
        ops[i].window = WINDOW_BYTES;
        gates[i] = submit_gated(pair->queue, ops[i], 0);
    }
    for (uint64_t written = 0, read = 0; read < length; sleep_ms(1)) {
        uint64_t room = min_u64(length, load(&gates[0]->progress) + WINDOW_BYTES);
        uint64_t ready = min_u64(length, load(&gates[1]->progress));

        for (; written < room; written++)
            ((uint8_t *)ops[0].buffer)[written % WINDOW_BYTES] = message_byte(written, 1);
        while (read < ready &&
               ((uint8_t *)ops[1].buffer)[read % WINDOW_BYTES] == message_byte(read, 1))
            read++;
        assert_true(read == ready && clock_now_ns() < end_ns);
        store(&gates[0]->limit, written);
        store(&gates[1]->limit, read + WINDOW_BYTES);
    }
    assert_all_succeed(pair->queue, 2);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        api_test(a_batch_matches_in_order_and_completes_once_each),
        api_test(sends_behind_a_backlog_leave_though_nobody_waits_for_them),
        api_test(a_batch_with_one_bad_operation_posts_none),
        api_test(operations_from_older_and_newer_headers_are_read_at_their_own_stride),
        api_test(wait_returns_zero_when_the_time_runs_out),
        api_test(the_descriptor_polls_readable_while_completions_wait),
        api_test(a_broken_socket_is_reported_in_the_completion),
        api_test(a_receive_that_is_too_small_ahead_of_others_fails_both_ends),
        api_test(operations_outlive_their_queue),
        api_test(one_queue_serves_several_endpoints_and_outlives_them),
        api_test(a_buffered_send_frees_its_buffer_when_it_completes),
        api_test(a_region_takes_only_buffers_inside_it),
        api_test(host_buffers_cannot_be_ordered_on_a_stream),
        api_test(a_gated_send_reads_nothing_above_its_limit),
        api_test(a_gated_receive_writes_nothing_above_its_limit),
        api_test(a_gate_gives_a_send_its_size),
        api_test(a_held_operation_completes_only_when_it_is_let_go),
        api_test(a_failure_ends_a_gate_that_never_opened),
        api_test(a_message_passes_through_rings_much_smaller_than_itself),
    };

    return run_test_group(tests, argc, argv);
}
