/* The dpdk back end on a device of the test's own, which does what no virtual driver can. */
#include <errno.h>
#include <poll.h>

#include "../check.h"
#include "io/dpdk/dpdk.h"
#include "io/udp.h"
#include "io/xdp_frame.h"

#define QUEUES 2
#define RING 4096
#define MTU 1500
#define PEER_PORT 7000

struct ring {
    struct dpdk_frame frames[RING];
    uint32_t first, end;
};

static struct dpdk_device {
    struct ring arrived[QUEUES], sent[QUEUES];
    uint32_t send_room;
    int frames_out;
    bool has_rules;
    int rules;
    uint32_t queue_of[UINT16_MAX + 1];
} nic;

static struct host us = {.mac = {2, 0, 0, 0, 0, 1}, .address_count = 1};
static struct host peer = {.mac = {2, 0, 0, 0, 0, 2}, .address_count = 1};
static struct dpdk_port *port;
static struct io *ends[2];
static struct packet_in received[IO_RECEIVE_MAX];
static uint64_t now_ns;
static bool is_reported[UINT16_MAX + 1];

static bool allocate(struct dpdk_device *device UNUSED, uint32_t queue UNUSED,
                     struct dpdk_frame *frames, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++, nic.frames_out++) {
        uint8_t *bytes = malloc(MTU + DPDK_LINK_HEADER_BYTES);

        frames[i] = (struct dpdk_frame){.buffer = bytes, .bytes = bytes};
    }
    return true;
}

static void release(const struct dpdk_frame *frames, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++, nic.frames_out--)
        free(frames[i].buffer);
}

static uint32_t take(struct dpdk_device *device UNUSED, uint32_t queue, struct dpdk_frame *frames)
{
    struct ring *ring = &nic.arrived[queue];
    uint32_t count = 0;

    while (count < DPDK_BURST && ring->first < ring->end)
        frames[count++] = ring->frames[ring->first++];
    return count;
}

static uint32_t put(struct dpdk_device *device UNUSED, uint32_t queue,
                    const struct dpdk_frame *frames, uint32_t count)
{
    uint32_t taken = 0;

    for (; taken < count && nic.send_room; nic.send_room--)
        nic.sent[queue].frames[nic.sent[queue].end++] = frames[taken++];
    return taken;
}

static int no_descriptor(struct dpdk_device *device UNUSED, uint32_t queue UNUSED)
{
    return -1;
}

static struct dpdk_rule *steer(struct dpdk_device *device UNUSED, bool ipv4 UNUSED, uint16_t number,
                               uint32_t queue)
{
    if (!nic.has_rules)
        return NULL;
    nic.rules++;
    nic.queue_of[number] = queue;
    return (struct dpdk_rule *)&nic.queue_of[number];
}

static void unsteer(struct dpdk_device *device UNUSED, struct dpdk_rule *rule)
{
    nic.rules--;
    *(uint32_t *)rule = 0;
}

static int on_link(void *context UNUSED, const struct address *to, struct io_route *route)
{
    *route = (struct io_route){
        .source = us.addresses[0], .next_hop = *to, .interface_index = -1, .mtu = MTU};
    return 0;
}

static void note_binding(void *context UNUSED, const struct address *local, bool is_taken)
{
    assert_true(address_same_host(local, &us.addresses[0]));
    is_reported[local->port] = is_taken;
}

static void open_ends(bool has_rules)
{
    static const struct dpdk_driver driver = {
        .receive = take,
        .allocate = allocate,
        .send = put,
        .release = release,
        .prepare_wait = no_descriptor,
        .steer = steer,
        .unsteer = unsteer,
    };
    struct dpdk_port_config config = {
        .driver = &driver, .device = &nic, .answers = true, .on_binding = note_binding};

    memset(&nic, 0, sizeof(nic));
    nic.has_rules = has_rules;
    us.addresses[0] = address_from_ipv4((uint8_t[]){192, 0, 2, 1}, 0);
    peer.addresses[0] = address_from_ipv4((uint8_t[]){192, 0, 2, 2}, PEER_PORT);
    config.host = us;
    config.info = (struct dpdk_device_info){.mtu = MTU, .queues = QUEUES, .backlog_frames = RING};
    assert_int_equal(dpdk_port_create(&config, &port), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(ends); i++) {
        struct dpdk_config end = {port, NULL, 1, {on_link, NULL}, -1, true, -1};
        struct dpdk_placement placement;

        assert_int_equal(udp_open(&(struct udp_config){.paths = 1}, &end.slow), 0);
        assert_int_equal(dpdk_open(&end, &ends[i], &placement), 0);
        assert_int_equal(placement.queue, i);
        assert_int_equal(placement.has_flow_rules, has_rules);
    }
    nic.send_room = RING;
    now_ns = SECOND;
}

/* Every test ends by showing that no frame and no rule is left. */
static int close_ends(void **state UNUSED)
{
    for (size_t i = 0; i < ARRAY_LENGTH(ends); i++)
        if (ends[i])
            ends[i]->operations->close(ends[i]);
    dpdk_port_destroy(port);
    for (size_t queue = 0; queue < QUEUES; queue++)
        release(nic.sent[queue].frames, nic.sent[queue].end);
    return nic.frames_out != 0 || nic.rules != 0;
}

static struct dpdk_frame *arrival(uint32_t queue)
{
    struct dpdk_frame *frame = &nic.arrived[queue].frames[nic.arrived[queue].end++];

    allocate(&nic, queue, frame, 1);
    return frame;
}

static struct packet_out numbered(const uint32_t *number, struct address to)
{
    return (struct packet_out){.header = (const void *)number, .header_length = 4, .to = to};
}

static void arrive(uint32_t queue, const struct io *end, uint32_t number)
{
    struct packet_out packet = numbered(&number, (struct address){.port = end->home_port});
    struct dpdk_frame *frame = arrival(queue);
    struct frame_template template;

    frame_prepare(&template, peer.mac, us.mac, peer.addresses, us.addresses);
    frame->length = frame_write(frame->bytes, &template, PEER_PORT, &packet);
}

static size_t receive(struct io *end)
{
    return end->operations->receive(end, received, now_ns);
}

static void send_numbers(struct io *end, struct address to, uint32_t first, uint32_t count)
{
    struct packet_out packets[IO_SEND_MAX];
    uint32_t numbers[IO_SEND_MAX];

    for (uint32_t i = 0; i < count; i++) {
        numbers[i] = first + i;
        packets[i] = numbered(&numbers[i], to);
    }
    end->operations->send(end, packets, count, now_ns);
}

static void peer_announces(void)
{
    struct dpdk_frame *frame = arrival(0);

    frame->length = host_announce(&peer, peer.addresses, frame->bytes);
    assert_int_equal(receive(ends[0]), 0);
    assert_int_equal(receive(ends[0]), 0);
}

/* After the request for the neighbour, which is the first frame. */
static void assert_sent_in_order(uint32_t count)
{
    assert_int_equal(nic.sent[0].end, 1 + count);
    for (uint32_t i = 0; i < count; i++) {
        const struct dpdk_frame *frame = &nic.sent[0].frames[1 + i];
        struct packet_in packet;

        assert_true(frame_parse(frame->bytes, frame->length, &packet));
        assert_memory_equal(frame->bytes, peer.mac, sizeof(peer.mac));
        assert_memory_equal(packet.data, &i, sizeof(i));
    }
}

static void rules_follow_each_port_to_its_queue(void **state UNUSED)
{
    struct address local = us.addresses[0];

    open_ends(true);
    assert_int_equal(nic.queue_of[ends[1]->home_port], 1);
    assert_int_equal(ends[1]->operations->add_port(ends[1], &local), 0);
    assert_int_equal(nic.queue_of[local.port], 1);
    assert_int_equal(ends[0]->operations->add_port(ends[0], &local), -EADDRINUSE);
    ends[1]->operations->remove_port(ends[1], local.port);
    assert_int_equal(nic.rules, 4);
}

static void a_hand_over_keeps_order_and_wakes_the_sleeper(void **state UNUSED)
{
    struct pollfd fds[IO_WAIT_FDS_MAX];
    int count;

    open_ends(false);
    count = ends[1]->operations->prepare_wait(ends[1], fds);
    dpdk_seat_set_timer(port->seats[2], 100 * SECOND);
    for (uint32_t i = 0; i < DPDK_BURST + 10; i++)
        arrive(0, ends[1], i);
    assert_int_equal(receive(ends[0]), 0);
    assert_int_equal(poll(fds, (nfds_t)count, 10000), 1);
    assert_int_equal(ends[1]->operations->prepare_wait(ends[1], fds), -EAGAIN);
    /* The rest is still on the queue that it inherits. */
    ends[0]->operations->close(ends[0]);
    ends[0] = NULL;
    assert_int_equal(receive(ends[1]), DPDK_BURST + 10);
    for (uint32_t i = 0; i < DPDK_BURST + 10; i++)
        assert_memory_equal(received[i].data, &i, sizeof(i));
}

static void a_full_inbox_does_not_block_the_queue(void **state UNUSED)
{
    size_t got = 0;

    open_ends(false);
    for (uint32_t i = 0; i < DPDK_INBOX_PACKETS + 500; i++)
        arrive(0, ends[1], i);
    arrive(0, ends[0], 0);
    while (nic.arrived[0].first < nic.arrived[0].end)
        got += receive(ends[0]);
    assert_int_equal(got, 1);
    assert_int_equal(nic.frames_out, DPDK_INBOX_PACKETS + 1);
}

static void packets_wait_for_their_neighbour(void **state UNUSED)
{
    open_ends(false);
    send_numbers(ends[0], peer.addresses[0], 0, 5);
    assert_sent_in_order(0);
    peer_announces();
    assert_sent_in_order(5);

    peer.mac[5]++;
    peer_announces();
    send_numbers(ends[0], peer.addresses[0], 5, 1);
    assert_memory_equal(nic.sent[0].frames[6].bytes, peer.mac, sizeof(peer.mac));
}

static void a_partial_burst_is_resumed_in_order(void **state UNUSED)
{
    open_ends(false);
    send_numbers(ends[0], peer.addresses[0], 0, 1);
    peer_announces();
    nic.send_room = 3;
    send_numbers(ends[0], peer.addresses[0], 1, 40);
    assert_int_equal(ends[0]->operations->send_room(ends[0]), IO_SEND_MAX - 37);
    send_numbers(ends[0], peer.addresses[0], 41, 9);
    for (int turn = 0; turn < 7; turn++) {
        now_ns += 10 * MILLISECOND;
        nic.send_room = 7;
        receive(ends[0]);
    }
    assert_sent_in_order(50);
    assert_int_equal(ends[0]->send_drops, 0);
}

static void a_stalled_device_and_a_silent_neighbour_cost_only_packets(void **state UNUSED)
{
    open_ends(false);
    send_numbers(ends[0], peer.addresses[0], 0, 1);
    peer_announces();
    nic.send_room = 0;
    send_numbers(ends[0], peer.addresses[0], 1, 10);
    send_numbers(ends[0], address_from_ipv4((uint8_t[]){192, 0, 2, 3}, 1), 0, 4);
    now_ns += SECOND;
    receive(ends[0]);
    assert_int_equal(ends[0]->send_drops, 14);
    assert_int_equal(ends[0]->operations->send_room(ends[0]), IO_SEND_MAX);
}

static void endpoints_of_one_port_reach_each_other(void **state UNUSED)
{
    struct address other;

    open_ends(false);
    other = us.addresses[0];
    other.port = ends[1]->home_port;
    send_numbers(ends[0], other, 0, 3);
    assert_int_equal(nic.sent[0].end, 0);
    assert_int_equal(receive(ends[1]), 3);
    assert_true(address_same_host(&received[2].from, &other));
}

static void a_port_is_reported_for_as_long_as_a_seat_has_it(void **state UNUSED)
{
    struct address added = {0};
    uint16_t home_port;

    open_ends(false);
    home_port = ends[0]->home_port;
    assert_int_equal(ends[0]->operations->add_port(ends[0], &added), 0);
    assert_true(is_reported[added.port]);
    ends[0]->operations->remove_port(ends[0], added.port);
    assert_false(is_reported[added.port]);
    assert_true(is_reported[home_port]);
    ends[0]->operations->close(ends[0]);
    ends[0] = NULL;
    assert_false(is_reported[home_port]);
    assert_true(is_reported[ends[1]->home_port]);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(rules_follow_each_port_to_its_queue, close_ends),
        cmocka_unit_test_teardown(a_hand_over_keeps_order_and_wakes_the_sleeper, close_ends),
        cmocka_unit_test_teardown(a_full_inbox_does_not_block_the_queue, close_ends),
        cmocka_unit_test_teardown(packets_wait_for_their_neighbour, close_ends),
        cmocka_unit_test_teardown(a_partial_burst_is_resumed_in_order, close_ends),
        cmocka_unit_test_teardown(a_stalled_device_and_a_silent_neighbour_cost_only_packets,
                                  close_ends),
        cmocka_unit_test_teardown(endpoints_of_one_port_reach_each_other, close_ends),
        cmocka_unit_test_teardown(a_port_is_reported_for_as_long_as_a_seat_has_it, close_ends),
    };

    return run_test_group(tests, argc, argv);
}
