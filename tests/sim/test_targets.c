/* The transport's performance targets, in virtual time. Goodput counts payload only. */
#include <math.h>

#include "core/channel.h"
#include "cubic.h"
#include "scenario.h"

#define LINK_BPS 500e6
#define WARM_UP_NS (50 * MILLISECOND)
#define MEASURE_NS (200 * MILLISECOND)
#define INCAST_SENDERS 8

/* The median beside eight CUBIC flows is 6.1 ms on the lab's link, and beside BBR's 5.3 ms. */
#define TCP_RTT_US 5300.0

static double microseconds(uint64_t ns)
{
    return (double)ns / MICROSECOND;
}

static double warm_goodput_bps(struct end *sender)
{
    struct stream *stream = stream_start(sender, MIB);

    sim_run_for(sender->sim, WARM_UP_NS);
    return stream_measure_bps(stream, MEASURE_NS);
}

static double retransmitted_share(const struct end *sender)
{
    struct flow_stats stats = end_stats(sender);

    return (double)stats.packets_retransmitted / (double)stats.packets_sent;
}

static double jain_index(const double *rates, size_t count)
{
    double sum = 0;
    double squares = 0;

    for (size_t i = 0; i < count; i++) {
        sum += rates[i];
        squares += rates[i] * rates[i];
    }
    return sum * sum / ((double)count * squares);
}

static void one_connection_fills_four_links(void **state)
{
    struct sim *sim = scenario_ecmp(*state);
    struct end *client = sim_open(sim, 0, 1);

    expect_at_least("share of four links", warm_goodput_bps(client) / (4 * LINK_BPS), 0.90);
    expect_at_most("retransmitted", retransmitted_share(client), 0.01);
    scenario_finish(sim);
}

static void two_way_traffic_fills_both_directions(void **state)
{
    struct sim *sim = scenario_ecmp(*state);
    struct end *client = sim_open(sim, 0, 1);
    struct stream *streams[] = {stream_start(client, MIB), stream_start(client->peer, MIB)};
    double rates[2];

    sim_run_for(sim, WARM_UP_NS);
    streams_measure_bps(streams, 2, MEASURE_NS, rates);
    expect_at_least("slower direction's share", fmin(rates[0], rates[1]) / (4 * LINK_BPS), 0.85);
    scenario_finish(sim);
}

/* A ring AllReduce of 64 MiB on two ranks is two such exchanges. Here each end has its own flow. */
static void an_allreduce_exchange_reaches_its_bus_bandwidth(void **state)
{
    struct sim *sim = scenario_ecmp(*state);
    struct end *senders[] = {sim_open(sim, 0, 1), sim_open(sim, 1, 0)};
    struct operation_options ring = {.ring_bytes = 2 * MIB};
    uint64_t start_ns = sim_now_ns(sim);
    struct operation *receives[2];

    for (size_t i = 0; i < 2; i++) {
        receives[i] = post_receive_with(senders[i]->peer, 32 * MIB, ring);
        post_send_with(senders[i], 32 * MIB, ring);
    }
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(operation_wait(receives[i], SECOND), 0);
    expect_at_least("share of four links",
                    32.0 * MIB * 8 * SECOND / (double)(sim_now_ns(sim) - start_ns) / (4 * LINK_BPS),
                    0.80);
    scenario_finish(sim);
}

static void random_loss_costs_little(void **state)
{
    struct sim *sim = scenario_ecmp(*state);
    struct stream *stream = stream_start(sim_open(sim, 0, 1), MIB);
    double lossless_bps;

    sim_run_for(sim, WARM_UP_NS);
    lossless_bps = stream_measure_bps(stream, WARM_UP_NS);
    scenario_set_faults(sim, (struct link_faults){.loss = 0.01});
    sim_run_for(sim, WARM_UP_NS);
    expect_at_least("share of lossless", stream_measure_bps(stream, MEASURE_NS) / lossless_bps,
                    0.85);
    scenario_finish(sim);
}

static void a_slow_link_does_not_hold_back_the_others(void **state)
{
    struct sim *sim = scenario_ecmp(*state);

    for (uint32_t leaf = 0; leaf < 2; leaf++)
        fabric_trunk(&sim->fabric, leaf, 1)->shape = shape_tbf(125 * MEGABIT);
    expect_at_least("share of what remains",
                    warm_goodput_bps(sim_open(sim, 0, 1)) / (3.25 * LINK_BPS), 0.85);
    scenario_finish(sim);
}

static void set_link_down(struct sim *sim, uint32_t spine, bool down)
{
    for (uint32_t leaf = 0; leaf < 2; leaf++)
        fabric_trunk(&sim->fabric, leaf, spine)->faults.down = down;
}

static void a_dead_link_is_avoided_and_used_again_when_it_returns(void **state)
{
    struct sim *sim = scenario_ecmp(*state);
    struct end *client = sim_open(sim, 0, 1);
    struct stream *stream = stream_start(client, MIB);

    sim_run_for(sim, WARM_UP_NS);
    set_link_down(sim, 2, true);
    sim_run_for(sim, 80 * MILLISECOND);
    expect_at_least("share of three links from 80 to 100 ms",
                    stream_measure_bps(stream, 20 * MILLISECOND) / (3 * LINK_BPS), 0.85);
    expect_at_least("share of three links afterwards",
                    stream_measure_bps(stream, MEASURE_NS) / (3 * LINK_BPS), 0.85);
    expect_at_least("paths retired", end_stats(client).paths_retired, 1);
    set_link_down(sim, 2, false);
    sim_await(sim, end_stats(client).paths_retired == 0, 2 * SECOND);
    sim_run_for(sim, WARM_UP_NS);
    expect_at_least("share of four links once it is back",
                    stream_measure_bps(stream, WARM_UP_NS) / (4 * LINK_BPS), 0.90);
    scenario_finish(sim);
}

static void eight_late_starters_share_a_link_with_a_short_queue(void **state)
{
    struct sim *sim = scenario_create(shape_lab(1, INCAST_SENDERS + 1), *state);
    uint32_t receiver = INCAST_SENDERS + 1;
    struct stream *streams[INCAST_SENDERS];
    double rates[INCAST_SENDERS];
    double total_bps;

    for (uint32_t i = 0; i < INCAST_SENDERS; i++) {
        streams[i] = stream_start(sim_open(sim, i, receiver), 256 * KIB);
        sim_run_for(sim, 100 * MILLISECOND);
    }
    total_bps = streams_measure_bps(streams, INCAST_SENDERS, SECOND, rates);
    expect_at_least("utilisation", total_bps / LINK_BPS, 0.90);
    expect_at_least("Jain's index", jain_index(rates, INCAST_SENDERS), 0.95);
    expect_at_most("a bystander's RTT in us",
                   microseconds(pingpong_median_ns(sim_open(sim, INCAST_SENDERS, receiver + 1), 301,
                                                   MILLISECOND)),
                   TCP_RTT_US / 10);
    scenario_finish(sim);
}

static void a_second_sender_gets_half_of_four_links(void **state)
{
    struct sim *sim = scenario_create(shape_lab(4, 2), *state);
    struct stream *streams[2];
    double rates[2];
    double total_bps;

    for (uint32_t i = 0; i < 2; i++) {
        streams[i] = stream_start(sim_open(sim, i, 2 + i), MIB);
        sim_run_for(sim, WARM_UP_NS);
    }
    total_bps = streams_measure_bps(streams, 2, MEASURE_NS, rates);
    expect_at_least("share of four links", total_bps / (4 * LINK_BPS), 0.90);
    expect_at_least("Jain's index", jain_index(rates, 2), 0.95);
    scenario_finish(sim);
}

/* The other way is filled by a protocol that keeps a long queue, through which our acks pass. */
static void a_queue_on_the_way_back_does_not_starve_a_sender(void **state)
{
    struct sim *sim = scenario_create(shape_lab(1, 2), *state);
    struct stream *stream = stream_start(sim_open(sim, 0, 2), MIB);
    struct cubic cubic;

    sim_run_for(sim, WARM_UP_NS);
    cubic_start(&cubic, &sim->fabric, 3, 1, LAB_DATAGRAM_BYTES);
    sim_run_for(sim, 2 * SECOND);
    expect_at_least("share of the link", stream_measure_bps(stream, SECOND) / LINK_BPS, 0.5);
    cubic_stop(&cubic);
    scenario_finish(sim);
}

static void share_with_cubic(const struct host_options *options, bool cubic_first)
{
    struct sim *sim = scenario_create(shape_lab(1, 2), options);
    struct stream *stream = NULL;
    struct cubic cubic;

    if (!cubic_first)
        stream = stream_start(sim_open(sim, 0, 2), MIB);
    sim_run_for(sim, WARM_UP_NS);
    cubic_start(&cubic, &sim->fabric, 1, 3, LAB_DATAGRAM_BYTES);
    sim_run_for(sim, MEASURE_NS);
    if (cubic_first)
        stream = stream_start(sim_open(sim, 0, 2), MIB);
    sim_run_for(sim, SECOND);
    cubic.delivered_bytes = 0;
    expect_at_least("our share", stream_measure_bps(stream, 3 * SECOND) / LINK_BPS, 0.25);
    expect_at_least("CUBIC's share", (double)cubic.delivered_bytes * 8 / 3 / LINK_BPS, 0.25);
    cubic_stop(&cubic);
    sim_run_for(sim, SECOND);
    expect_at_most("RTT in us once CUBIC has gone", microseconds(end_stats(sim->clients[0]).rtt_ns),
                   TCP_RTT_US / 4);
    scenario_finish(sim);
}

static void a_link_is_shared_with_cubic_that_came_first(void **state)
{
    share_with_cubic(*state, true);
}

static void a_link_is_shared_with_cubic_that_comes_later(void **state)
{
    share_with_cubic(*state, false);
}

static void buffers_of_sixteen_packets_are_enough(void **state)
{
    struct fabric_shape shape = shape_lab(4, 1);
    struct end *client;

    shape.trunk.buffer_bytes = 16 * (LAB_DATAGRAM_BYTES + LINK_OVERHEAD_BYTES);
    client = sim_open(scenario_create(shape, *state), 0, 1);
    expect_at_least("share of four links", warm_goodput_bps(client) / (4 * LINK_BPS), 0.80);
    expect_at_most("retransmitted", retransmitted_share(client), 0.03);
    scenario_finish(client->sim);
}

static void a_receiver_that_wakes_late_is_not_taken_for_congestion(void **state)
{
    struct host_options options = *(struct host_options *)*state;
    struct end *client;

    options.delay_jitter_ns = MILLISECOND;
    client = sim_open(scenario_ecmp(&options), 0, 1);
    expect_at_least("share of four links", warm_goodput_bps(client) / (4 * LINK_BPS), 0.85);
    expect_at_most("retransmitted", retransmitted_share(client), 0.01);
    scenario_finish(client->sim);
}

static double share_with_policy(struct host_options options, const char *policy)
{
    struct sim *sim;
    double goodput_bps;

    options.path_policy = policy;
    sim = scenario_ecmp(&options);
    goodput_bps = warm_goodput_bps(sim_open(sim, 0, 1));
    sim_finish(sim);
    return goodput_bps / (4 * LINK_BPS);
}

/* Round robin is held to less: the link that most ports hash to sets its pace. */
static void each_path_policy_uses_the_links_that_it_should(void **state)
{
    const struct host_options *options = *state;
    double reps = share_with_policy(*options, "reps");
    double p2c = share_with_policy(*options, "p2c");
    double spray = share_with_policy(*options, "spray");
    double single = share_with_policy(*options, "single");
    struct sim *sim = scenario_ecmp(options);

    expect_at_least("reps", reps, 0.90);
    expect_at_least("p2c", p2c, 0.90);
    expect_at_least("spray", spray, 0.60);
    expect_at_least("single", single, 0.90 / 4);
    expect_at_most("single", single, 1.0 / 4);
    scenario_finish(sim);
}

static struct sim *create_switched(const struct host_options *back_end, uint64_t rate_bps,
                                   uint32_t stations_per_leaf)
{
    struct host_options options = *back_end;

    options.datagram_bytes = 4096;
    return scenario_create(shape_switched(rate_bps, stations_per_leaf), &options);
}

/* The four trunks add up to exactly the NIC's rate, so any imbalance between them is lost. */
static void fill_fast_fabric(const struct host_options *options, uint64_t rate_bps)
{
    struct sim *sim = create_switched(options, rate_bps, 1);
    struct end *client = sim_open(sim, 0, 1);
    uint64_t rtt_ns = pingpong_median_ns(client, 3, 0);
    struct stream *stream = stream_start(client, 2 * MIB);

    sim_run_for(sim, 10 * rtt_ns);
    expect_at_least("share from the 10th to the 20th RTT",
                    stream_measure_bps(stream, 10 * rtt_ns) / (double)rate_bps, 0.80);
    expect_at_least("share afterwards",
                    stream_measure_bps(stream, 2 * MILLISECOND) / (double)rate_bps, 0.85);
    expect_at_most("retransmitted", retransmitted_share(client), 0.01);
    scenario_set_faults(sim, (struct link_faults){.loss = 0.01});
    expect_at_least("share with 1% loss",
                    stream_measure_bps(stream, 2 * MILLISECOND) / (double)rate_bps, 0.85 * 0.90);
    scenario_finish(sim);
}

static void a_100_gigabit_fabric_fills_within_a_few_round_trips(void **state)
{
    fill_fast_fabric(*state, 100 * GIGABIT);
}

static void a_400_gigabit_fabric_fills_within_a_few_round_trips(void **state)
{
    fill_fast_fabric(*state, 400 * GIGABIT);
}

static void a_100_gigabit_fabric_survives_a_slow_and_a_dead_link(void **state)
{
    struct sim *sim = create_switched(*state, 100 * GIGABIT, 1);
    struct stream *stream = stream_start(sim_open(sim, 0, 1), 2 * MIB);

    fabric_trunk(&sim->fabric, 0, 1)->shape.rate_bps /= 4;
    sim_run_for(sim, 2 * MILLISECOND);
    expect_at_least("share of what a slow link leaves",
                    stream_measure_bps(stream, 3 * MILLISECOND) / 81.25e9, 0.85);
    set_link_down(sim, 1, true);
    sim_run_for(sim, 10 * MILLISECOND);
    expect_at_least("share of what a dead link leaves",
                    stream_measure_bps(stream, 3 * MILLISECOND) / 75e9, 0.85);
    scenario_finish(sim);
}

static void an_incast_at_100_gigabits_is_fair(void **state)
{
    struct sim *sim = create_switched(*state, 100 * GIGABIT, INCAST_SENDERS);
    struct stream *streams[INCAST_SENDERS];
    double rates[INCAST_SENDERS];
    double total_bps;

    for (uint32_t i = 0; i < INCAST_SENDERS; i++) {
        streams[i] = stream_start(sim_open(sim, i, INCAST_SENDERS), 512 * KIB);
        sim_run_for(sim, 300 * MICROSECOND);
    }
    sim_run_for(sim, 4 * MILLISECOND);
    total_bps = streams_measure_bps(streams, INCAST_SENDERS, 8 * MILLISECOND, rates);
    expect_at_least("utilisation", total_bps / 100e9, 0.90);
    expect_at_least("Jain's index", jain_index(rates, INCAST_SENDERS), 0.95);
    scenario_finish(sim);
}

/* The links hold 7% of this message in their buckets, which only a prompt start can use. */
static void a_first_message_on_the_lab_fabric_takes_little_over_its_wire_time(void **state)
{
    struct sim *sim = scenario_ecmp(*state);
    uint64_t took_ns = deliver(sim_open(sim, 0, 1), 5 * MIB, SECOND);

    expect_at_least("share of four links",
                    5.0 * MIB * 8 * SECOND / (double)took_ns / (4 * LINK_BPS), 0.85);
    scenario_finish(sim);
}

static void channels_on_one_flow_share_it_fairly(void **state)
{
    struct sim *sim = scenario_ecmp(*state);
    struct stream *streams[16];
    double rates[16];
    double total_bps;

    for (size_t i = 0; i < 16; i++)
        streams[i] = stream_start(sim_open(sim, 0, 1), i % 2 ? MIB : 256 * KIB);
    assert_int_equal(node_get_stats(sim->hosts[0].node)->flows, 1);
    sim_run_for(sim, WARM_UP_NS);
    total_bps = streams_measure_bps(streams, 16, MEASURE_NS, rates);
    expect_at_least("share of four links", total_bps / (4 * LINK_BPS), 0.90);
    expect_at_least("Jain's index", jain_index(rates, 16), 0.99);
    scenario_finish(sim);
}

static void a_small_message_does_not_wait_behind_a_large_one(void **state)
{
    struct sim *sim = scenario_ecmp(*state);
    struct end *bulk = sim_open(sim, 0, 1);
    struct end *chat = sim_open(sim, 0, 1);
    struct operation_options ring = {.ring_bytes = 4 * MIB};

    post_receive_with(bulk->peer, GIB, ring);
    post_send_with(bulk, GIB, ring);
    sim_run_for(sim, WARM_UP_NS);
    expect_at_most("round trip in us", microseconds(pingpong_median_ns(chat, 51, MILLISECOND)),
                   2000);
    scenario_finish(sim);
}

static uint32_t paths_used_by(struct end *sender, uint64_t message_bytes)
{
    struct flow_paths *paths = &sender->channel->flow->paths;
    uint32_t count = sender->channel->node->config.paths;
    uint64_t before[PACKET_PATHS_MAX];
    uint32_t used = 0;

    for (uint32_t path = 0; path < count; path++)
        before[path] = paths->all[path].counts.packets;
    deliver(sender, message_bytes, SECOND);
    for (uint32_t path = 0; path < count; path++)
        used += paths->all[path].counts.packets > before[path];
    return used;
}

static void a_message_is_one_run_where_packets_meet_no_queue(void **state UNUSED)
{
    struct sim *sim = scenario_create(shape_switched(100000000000, 1), &scenario_per_run);

    expect_at_most("paths", paths_used_by(sim_open(sim, 0, 1), 32 * KIB), 1);
    scenario_finish(sim);
}

static void equal_messages_in_a_row_are_cut_into_equal_packets(void **state UNUSED)
{
    struct sim *sim = scenario_create(shape_switched(100000000000, 1), &scenario_per_run);
    struct end *client = sim_open(sim, 0, 1);
    uint64_t before = end_stats(client).packets_sent;

    for (int i = 0; i < 10; i++) {
        post_send(client, 8 * KIB);
        post_receive(client->peer, 8 * KIB);
    }
    sim_run_for(sim, MILLISECOND);
    assert_int_equal(end_stats(client).bytes_acked, 80 * KIB);
    /* The last has no other behind it, and takes two full packets and a short one. */
    assert_int_equal(end_stats(client).packets_sent - before, 9 * 4 + 3);
    scenario_finish(sim);
}

static void messages_are_spread_over_slow_links_one_at_a_time(void **state)
{
    struct sim *sim = scenario_ecmp(*state);
    struct end *client = sim_open(sim, 0, 1);
    uint64_t took_ns = sim_now_ns(sim);

    for (int i = 0; i < 1000; i++)
        deliver(client, 32 * KIB, SECOND);
    took_ns = sim_now_ns(sim) - took_ns;
    expect_at_least("share of four links",
                    1000.0 * 32 * KIB * 8 * SECOND / (double)took_ns / (4 * LINK_BPS), 0.85);
    scenario_finish(sim);
}

static void a_round_trip_takes_one_packet_each_way(void **state)
{
    struct sim *sim = scenario_ecmp(*state);
    struct end *client = sim_open(sim, 0, 1);

    /* Each way has 5 us of links and 1 us of waking. */
    expect_at_most("round trip in us", microseconds(pingpong_median_ns(client, 2000, 0)), 13);
    expect_at_most("packets", (double)(sim->hosts[0].packets_sent + sim->hosts[1].packets_sent),
                   2 * 2000 * 1.1);
    scenario_finish(sim);
}

static void an_idle_connection_rarely_wakes_its_host(void **state)
{
    struct sim *sim = scenario_ecmp(*state);
    struct end *client = sim_open(sim, 0, 1);

    deliver(client, MIB, SECOND);
    sim_run_for(sim, SECOND);
    sim->hosts[0].turns = 0;
    sim_run_for(sim, 100 * SECOND);
    expect_at_most("turns a second", (double)sim->hosts[0].turns / 100, 20);
    deliver(client, MIB, SECOND);
    scenario_finish(sim);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        on_both_back_ends(one_connection_fills_four_links),
        on_both_back_ends(two_way_traffic_fills_both_directions),
        on_both_back_ends(an_allreduce_exchange_reaches_its_bus_bandwidth),
        on_both_back_ends(random_loss_costs_little),
        on_both_back_ends(a_slow_link_does_not_hold_back_the_others),
        on_both_back_ends(a_dead_link_is_avoided_and_used_again_when_it_returns),
        on_both_back_ends(eight_late_starters_share_a_link_with_a_short_queue),
        on_both_back_ends(a_second_sender_gets_half_of_four_links),
        on_both_back_ends(a_queue_on_the_way_back_does_not_starve_a_sender),
        on_both_back_ends(a_link_is_shared_with_cubic_that_came_first),
        on_both_back_ends(a_link_is_shared_with_cubic_that_comes_later),
        on_both_back_ends(buffers_of_sixteen_packets_are_enough),
        on_both_back_ends(a_receiver_that_wakes_late_is_not_taken_for_congestion),
        on_both_back_ends(each_path_policy_uses_the_links_that_it_should),
        on_both_back_ends(a_100_gigabit_fabric_fills_within_a_few_round_trips),
        on_both_back_ends(a_400_gigabit_fabric_fills_within_a_few_round_trips),
        on_both_back_ends(a_100_gigabit_fabric_survives_a_slow_and_a_dead_link),
        on_both_back_ends(an_incast_at_100_gigabits_is_fair),
        on_both_back_ends(a_first_message_on_the_lab_fabric_takes_little_over_its_wire_time),
        on_both_back_ends(channels_on_one_flow_share_it_fairly),
        on_both_back_ends(a_small_message_does_not_wait_behind_a_large_one),
        cmocka_unit_test(a_message_is_one_run_where_packets_meet_no_queue),
        cmocka_unit_test(equal_messages_in_a_row_are_cut_into_equal_packets),
        on_both_back_ends(messages_are_spread_over_slow_links_one_at_a_time),
        on_both_back_ends(a_round_trip_takes_one_packet_each_way),
        on_both_back_ends(an_idle_connection_rarely_wakes_its_host),
    };

    return run_test_group(tests, argc, argv);
}
