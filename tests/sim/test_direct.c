/* Direct placement: what goes in chunks, and that no chunk lands in memory that was handed back. */
#include <stdlib.h>

#include "nic.h"
#include "pattern.h"
#include "scenario.h"
#include "wire/wire.h"

static const struct host_options direct_host = {.nic = &nic_with_direct_placement};

static struct sim *create(struct nic_controls controls)
{
    nic_controls = controls;
    return scenario_create(shape_switched(100 * GIGABIT, 1), &direct_host);
}

static uint64_t placed_bytes(const struct end *receiver)
{
    return end_stats(receiver).bytes_placed_directly;
}

static void large_messages_go_in_chunks_and_small_ones_in_packets(void **state UNUSED)
{
    struct sim *sim = create((struct nic_controls){0});
    struct end *client = sim_open(sim, 0, 1);

    deliver(client, NODE_EAGER_MAX, SECOND);
    assert_int_equal(nic_controls.chunks, 0);
    deliver(client, 40 * MIB + 5, SECOND);
    assert_int_equal(placed_bytes(client->peer), 40 * MIB + 5);
    assert_int_equal(nic_controls.chunks, 40 * MIB / (32 * KIB) + 1);
    scenario_finish(sim);
}

static void a_burst_of_chunks_draws_one_ack(void **state UNUSED)
{
    struct sim *sim = create((struct nic_controls){0});

    sim->hosts[1].options.delay_ns = 10 * MICROSECOND;
    deliver(sim_open(sim, 0, 1), 16 * MIB, SECOND);
    expect_at_most("acks per chunk",
                   (double)sim->hosts[1].packets_sent / (double)nic_controls.chunks, 0.4);
    scenario_finish(sim);
}

static void chunks_fill_every_link(void **state UNUSED)
{
    struct fabric_shape shape = shape_switched(400 * GIGABIT, 1);
    struct stream *stream;
    struct sim *sim;

    nic_controls = (struct nic_controls){0};
    shape.spines = 4;
    shape.trunk.rate_bps = 100 * GIGABIT;
    sim = scenario_create(shape, &direct_host);
    stream = stream_start(sim_open(sim, 0, 1), 8 * MIB);
    sim_run_for(sim, 4 * MILLISECOND);
    expect_at_least("share of four links", stream_measure_bps(stream, 4 * MILLISECOND) / 400e9,
                    0.85);
    scenario_finish(sim);
}

static void every_congestion_control_moves_chunks(void **state UNUSED)
{
    static const char *const policies[] = {"swift", "timely", "eqds"};

    for (size_t i = 0; i < ARRAY_LENGTH(policies); i++) {
        struct host_options host = {.nic = direct_host.nic, .congestion_policy = policies[i]};
        struct sim *sim;
        struct end *client;

        nic_controls = (struct nic_controls){0};
        sim = scenario_create(shape_switched(100 * GIGABIT, 1), &host);
        client = sim_open(sim, 0, 1);
        expect_at_least(policies[i], 8.0 * 32 * MIB / (double)deliver(client, 32 * MIB, SECOND),
                        50);
        assert_int_equal(placed_bytes(client->peer), 32 * MIB);
        scenario_finish(sim);
    }
}

static struct station receiver;
static struct frame *held;

static void hold_a_chunk(void *context UNUSED, struct frame *frame)
{
    if (frame->flags & PACKET_CHUNK && !held)
        held = frame;
    else
        receiver.deliver(receiver.context, frame);
}

static void hold_a_copy(void *context UNUSED, struct frame *frame)
{
    if (frame->flags & PACKET_CHUNK && !held)
        held = frame_copy(frame);
    receiver.deliver(receiver.context, frame);
}

/* Returns whether the held chunk changed the buffer of a receive that had ended. */
static bool late_chunk_lands(bool keeps_keys, void (*hold)(void *, struct frame *), bool aborts)
{
    struct sim *sim = create((struct nic_controls){.keeps_keys = keeps_keys});
    struct end *client = sim_open(sim, 0, 1);
    struct operation *receive = post_receive(client->peer, MIB);
    struct span buffer = {receive->transfer.buffer, UINT64_MAX, 0, MIB};
    bool changed;

    held = NULL;
    receiver = sim->fabric.stations[1];
    sim->fabric.stations[1].deliver = hold;
    post_send(client, MIB);
    sim_await(sim, held, SECOND);
    if (aborts)
        end_abort(client->peer, "enough");
    assert_int_equal(operation_wait(receive, SECOND), aborts ? -ECONNABORTED : 0);
    assert_true(poison_is_intact(buffer));
    receiver.deliver(receiver.context, held);
    assert_true(nic_controls.late_chunks > 0);
    changed = !poison_is_intact(buffer);
    nic_controls.keeps_keys = false;
    sim_run_for(sim, 10 * MILLISECOND);
    poison_write(buffer);
    scenario_finish(sim);
    return changed;
}

static void an_original_that_arrives_after_its_retransmission_is_refused(void **state UNUSED)
{
    assert_false(late_chunk_lands(false, hold_a_chunk, false));
    assert_true(late_chunk_lands(true, hold_a_chunk, false));
}

static void a_duplicate_that_the_receiver_had_no_sign_of_is_refused(void **state UNUSED)
{
    assert_false(late_chunk_lands(false, hold_a_copy, false));
    assert_true(late_chunk_lands(true, hold_a_copy, false));
}

static void a_chunk_for_an_aborted_receive_is_refused(void **state UNUSED)
{
    assert_false(late_chunk_lands(false, hold_a_chunk, true));
    assert_true(late_chunk_lands(true, hold_a_chunk, true));
}

static void hold_a_chunk_and_drop_closes(void *context, struct frame *frame)
{
    if (!(frame->flags & PACKET_CHUNK) && wire_type_of(frame->data) == WIRE_CLOSE)
        free(frame);
    else
        hold_a_chunk(context, frame);
}

/* Once a VOID has taken its number, the bits in its label would name a packet still to be sent. */
static void a_chunk_that_an_abort_gave_up_passes_for_no_later_packet(void **state UNUSED)
{
    struct sim *sim = create((struct nic_controls){0});
    struct end *client = sim_open(sim, 0, 1);
    struct end *other = sim_open(sim, 0, 1);
    struct operation *receive = post_receive(client->peer, MIB);

    held = NULL;
    receiver = sim->fabric.stations[1];
    sim->fabric.stations[1].deliver = hold_a_chunk_and_drop_closes;
    post_send(client, MIB);
    sim_await(sim, held, SECOND);
    end_abort(client, "enough");
    sim_run_for(sim, 5 * MILLISECOND);
    receiver.deliver(receiver.context, held);
    sim_run_for(sim, MILLISECOND);
    assert_false(receive->done);
    sim->fabric.stations[1].deliver = receiver.deliver;
    assert_int_equal(operation_wait(receive, SECOND), -ECONNRESET);
    for (size_t i = 0; i < WIRE_SEQUENCE_SPAN; i++)
        deliver(other, 1, SECOND);
    scenario_finish(sim);
}

static void rings_are_reused_under_loss_delay_and_duplication(void **state UNUSED)
{
    struct sim *sim = create((struct nic_controls){.chunk_bytes = 5000});
    struct end *client = sim_open(sim, 0, 1);
    struct operation *receive = post_receive_with(
        client->peer, 20 * MIB, (struct operation_options){.ring_bytes = 256 * KIB});

    scenario_set_faults(
        sim, (struct link_faults){.loss = 0.03, .duplication = 0.2, .jitter_ns = MILLISECOND});
    post_send_with(client, 16 * MIB + 1, (struct operation_options){.ring_bytes = MIB});
    assert_int_equal(operation_wait(receive, 100 * SECOND), 0);
    assert_int_equal(placed_bytes(client->peer), 16 * MIB + 1);
    assert_true(nic_controls.late_chunks > 0);
    scenario_finish(sim);
}

static void a_gated_send_shows_all_its_progress_to_the_receiver(void **state UNUSED)
{
    struct sim *sim = create((struct nic_controls){0});
    struct end *client = sim_open(sim, 0, 1);
    struct operation *receive = post_receive(client->peer, MIB);
    struct operation *send = post_send_with(client, MIB, (struct operation_options){.gated = true});

    for (uint64_t limit = 1; limit < MIB; limit = 3 * limit + 1) {
        operation_raise(send, limit);
        sim_await(sim, receive->transfer.progress == limit && send->transfer.progress == limit,
                  SECOND);
    }
    operation_raise(send, MIB);
    assert_int_equal(operation_wait(receive, SECOND), 0);
    assert_int_equal(placed_bytes(client->peer), MIB);
    scenario_finish(sim);
}

static void scarce_locked_memory_narrows_the_window_and_none_means_packets(void **state UNUSED)
{
    struct sim *sim = create((struct nic_controls){.exposable_max = 4 * MIB});
    struct end *client = sim_open(sim, 0, 1);

    deliver(client, 20 * MIB, SECOND);
    assert_int_equal(placed_bytes(client->peer), 20 * MIB);
    nic_controls.exposable_max = 1;
    deliver(client, 20 * MIB, SECOND);
    assert_int_equal(placed_bytes(client->peer), 20 * MIB);
    scenario_finish(sim);
}

static void receives_in_lines_get_packets(void **state UNUSED)
{
    struct sim *sim = create((struct nic_controls){0});
    struct end *client = sim_open(sim, 0, 1);
    struct operation *receive =
        post_receive_with(client->peer, MIB, (struct operation_options){.in_lines = true});

    post_send(client, MIB);
    assert_int_equal(operation_wait(receive, SECOND), 0);
    assert_int_equal(nic_controls.chunks, 0);
    scenario_finish(sim);
}

static void an_aborted_send_stops_the_nic_only_if_it_reads_the_buffer(void **state UNUSED)
{
    for (int registered = 0; registered < 2; registered++) {
        struct sim *sim = create((struct nic_controls){0});
        struct end *client = sim_open(sim, 0, 1);

        post_receive(client->peer, 8 * MIB);
        post_send_with(client, 8 * MIB,
                       (struct operation_options){.memory = registered ? nic_memory : NULL});
        sim_await(sim, nic_controls.chunks > 10, SECOND);
        end_abort(client, "enough");
        assert_int_equal(nic_controls.halts, registered);
        scenario_finish(sim);
    }
}

static void chunks_for_a_closing_receiver_hold_up_no_other_channel(void **state UNUSED)
{
    struct sim *sim = create((struct nic_controls){0});
    struct end *client = sim_open(sim, 0, 1);
    struct end *other = sim_open(sim, 0, 1);

    post_send(client->peer, MIB);
    post_receive(client->peer, 8 * MIB);
    post_send(client, 8 * MIB);
    sim_await(sim, nic_controls.chunks > 10, SECOND);
    end_close(client->peer);
    deliver(other, MIB, 100 * MILLISECOND);
    assert_true(nic_controls.late_chunks > 0);
    scenario_finish(sim);
}

static void paths_that_lose_chunks_are_renewed(void **state UNUSED)
{
    struct sim *sim = create((struct nic_controls){0});
    struct end *client = sim_open(sim, 0, 1);

    deliver(client, 4 * MIB, SECOND);
    assert_int_equal(nic_controls.renewals, 0);
    scenario_set_faults(sim, (struct link_faults){.loss = 0.4});
    deliver(client, 16 * MIB, 100 * SECOND);
    assert_true(nic_controls.renewals > 0);
    scenario_finish(sim);
}

static void a_flow_whose_queues_never_work_fails_and_says_so(void **state UNUSED)
{
    struct sim *sim = create((struct nic_controls){.is_blocked = true});
    struct end *client = sim_open(sim, 0, 1);

    post_receive(client->peer, MIB);
    assert_int_equal(operation_wait(post_send(client, MIB), 11 * SECOND), -ETIMEDOUT);
    assert_true(end_error_mentions(client, "no queue pair"));
    scenario_finish(sim);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_messages_go_in_chunks_and_small_ones_in_packets),
        cmocka_unit_test(a_burst_of_chunks_draws_one_ack),
        cmocka_unit_test(chunks_fill_every_link),
        cmocka_unit_test(every_congestion_control_moves_chunks),
        cmocka_unit_test(an_original_that_arrives_after_its_retransmission_is_refused),
        cmocka_unit_test(a_duplicate_that_the_receiver_had_no_sign_of_is_refused),
        cmocka_unit_test(a_chunk_for_an_aborted_receive_is_refused),
        cmocka_unit_test(a_chunk_that_an_abort_gave_up_passes_for_no_later_packet),
        cmocka_unit_test(rings_are_reused_under_loss_delay_and_duplication),
        cmocka_unit_test(a_gated_send_shows_all_its_progress_to_the_receiver),
        cmocka_unit_test(scarce_locked_memory_narrows_the_window_and_none_means_packets),
        cmocka_unit_test(receives_in_lines_get_packets),
        cmocka_unit_test(an_aborted_send_stops_the_nic_only_if_it_reads_the_buffer),
        cmocka_unit_test(chunks_for_a_closing_receiver_hold_up_no_other_channel),
        cmocka_unit_test(paths_that_lose_chunks_are_renewed),
        cmocka_unit_test(a_flow_whose_queues_never_work_fails_and_says_so),
    };

    return run_test_group(tests, argc, argv);
}
