/* Orders of events that random schedules are unlikely to find. */
#include <stdlib.h>
#include <string.h>

#include "core/channel.h"
#include "core/state.h"
#include "scenario.h"
#include "wire/wire.h"

#define PROMPTLY (50 * MILLISECOND)

/* The channels of a node that get the full credit for small messages. */
#define CHANNELS_WITH_FULL_CREDIT 1024

static void deliver_all_but_accepts(void *context, struct frame *frame)
{
    const struct station *station = context;
    struct wire_packet packet;
    struct wire_ack ack;

    if (wire_decode(frame->data, frame->length, &packet, &ack) == 0 && packet.type == WIRE_ACCEPT)
        free(frame);
    else
        station->deliver(station->context, frame);
}

/* Its messages would be numbered from the start again, and be dropped or mixed with the old. */
static void a_channel_that_has_heard_one_process_does_not_move_to_the_next(void **state UNUSED)
{
    struct sim *sim = scenario_ecmp(NULL);
    struct station unfiltered = sim->fabric.stations[0];
    struct end *client = sim_connect(sim, 0, 1, 10 * SECOND);
    struct operation *receive = post_receive(client, 100);

    sim->fabric.stations[0].deliver = deliver_all_but_accepts;
    sim->fabric.stations[0].context = &unfiltered;
    sim_await(sim, client->peer->accepted, PROMPTLY);
    post_send(client->peer, 100);
    assert_int_equal(operation_wait(receive, PROMPTLY), 0);
    sim_kill(sim, 1, false);
    host_start(&sim->hosts[1], &scenario_per_packet);
    sim->fabric.stations[0].deliver = unfiltered.deliver;
    sim->fabric.stations[0].context = unfiltered.context;
    assert_int_equal(operation_wait(post_receive(client, 100), 5 * SECOND), -ECONNRESET);
    scenario_finish(sim);
}

/* A sender that was granted a part of its message does not ask for the rest. */
static void a_small_receive_that_was_granted_in_part_is_granted_the_rest(void **state UNUSED)
{
    struct sim *sim = scenario_ecmp(NULL);
    struct operation *receive;
    struct end *client;

    for (size_t i = 0; i < CHANNELS_WITH_FULL_CREDIT; i++)
        sim_connect(sim, 0, 1, 10 * SECOND);
    client = sim_open(sim, 0, 1);
    post_receive(client->peer, MIB);
    receive =
        post_receive_with(client->peer, NODE_EAGER_MAX, (struct operation_options){.gated = true});
    operation_raise(receive, 1000);
    sim_run_for(sim, PROMPTLY);
    operation_raise(receive, UINT64_MAX);
    post_send(client, MIB);
    post_send(client, NODE_EAGER_MAX);
    assert_int_equal(operation_wait(receive, SECOND), 0);
    scenario_finish(sim);
}

/* Keeps what would change a channel at one station, for a test to let through in its own order. */
struct trap {
    struct station station;
    struct frame *frames[1024];
    size_t count;
};

static void trap_frame(void *context, struct frame *frame)
{
    struct trap *trap = context;
    uint8_t type = wire_type_of(frame->data);

    if (!wire_is_numbered(type) && type != WIRE_FRAGMENT) {
        trap->station.deliver(trap->station.context, frame);
        return;
    }
    assert_true(trap->count < ARRAY_LENGTH(trap->frames));
    trap->frames[trap->count++] = frame;
}

static struct frame **find_trapped(struct trap *trap, uint8_t type, uint32_t sequence)
{
    for (size_t i = 0; i < trap->count; i++) {
        const struct frame *frame = trap->frames[i];
        struct wire_packet packet;
        struct wire_ack ack;

        if (frame && wire_decode(frame->data, frame->length, &packet, &ack) == 0 &&
            packet.type == type && packet.sequence == sequence)
            return &trap->frames[i];
    }
    return NULL;
}

static void let_through(struct sim *sim, struct trap *trap, uint8_t type, uint32_t sequence)
{
    struct frame **frame;

    sim_await(sim, (frame = find_trapped(trap, type, sequence)), SECOND);
    trap->station.deliver(trap->station.context, *frame);
    *frame = NULL;
    sim_run_for(sim, 100 * MICROSECOND);
}

/* With the VOID, every number up to the third packet's has arrived, but not every byte. */
static void progress_stops_at_a_hole_that_an_abort_has_left(void **state UNUSED)
{
    struct sim *sim = scenario_ecmp(NULL);
    struct end *client = sim_open(sim, 0, 1);
    struct operation *receive = post_receive(client->peer, NODE_EAGER_MAX);
    struct trap trap = {.station = sim->fabric.stations[1]};
    uint64_t hole;
    uint32_t first;

    sim_run_for(sim, PROMPTLY);
    sim->fabric.stations[1].deliver = trap_frame;
    sim->fabric.stations[1].context = &trap;
    first = client->channel->flow->sent.next;
    post_send(client, UINT64_C(6) * HOST_DATAGRAM_BYTES);
    let_through(sim, &trap, WIRE_DATA, first);
    hole = receive->transfer.progress;
    let_through(sim, &trap, WIRE_DATA, first + 2);
    end_abort(client, "");
    let_through(sim, &trap, WIRE_VOID, first + 1);
    let_through(sim, &trap, WIRE_DATA, first + 3);
    assert_true(hole > 0 && receive->transfer.moved > 2 * hole);
    assert_int_equal(receive->transfer.progress, hole);

    sim->fabric.stations[1].deliver = trap.station.deliver;
    sim->fabric.stations[1].context = trap.station.context;
    for (size_t i = 0; i < trap.count; i++)
        free(trap.frames[i]);
    assert_int_equal(operation_wait(receive, SECOND), -ECONNRESET);
    scenario_finish(sim);
}

/* A DATA packet in the three fragments that it is sent again in, as its receiver decodes them. */
struct cut_packet {
    struct flow flow;
    uint8_t payload[2000];
    uint8_t headers[2 * WIRE_HEADER_MAX];
    uint8_t datagrams[3][PACKET_DATAGRAM_MIN];
    struct wire_packet fragments[3];
};

static void cut(struct cut_packet *cut, struct node *node, uint64_t flow_id, uint32_t sequence,
                size_t length, uint8_t filling)
{
    struct packet_out out[NODE_BATCH_MIN];
    struct batch batch = {out, 0, ARRAY_LENGTH(out), cut->headers};
    struct wire_packet packet = {.type = WIRE_DATA,
                                 .sequence = sequence,
                                 .data.length = length,
                                 .payload = memset(cut->payload, filling, length),
                                 .payload_length = length};

    cut->flow = (struct flow){.node = node, .id = flow_id};
    fragment_send(&cut->flow, &batch, &packet);
    assert_int_equal(batch.count, ARRAY_LENGTH(cut->fragments));
    for (size_t i = 0; i < batch.count; i++) {
        memcpy(mempcpy(cut->datagrams[i], out[i].header, out[i].header_length), out[i].payload,
               out[i].payload_length);
        assert_int_equal(wire_decode(cut->datagrams[i],
                                     (size_t)out[i].header_length + out[i].payload_length,
                                     &cut->fragments[i], NULL),
                         0);
    }
}

/* The first packet lacks its last fragment, which is the one that the second begins with. */
static void assert_kept_apart(struct cut_packet *first, struct cut_packet *second)
{
    struct wire_packet packet;
    uint8_t *datagram;

    assert_null(fragment_collect(&first->flow, &first->fragments[0]));
    assert_null(fragment_collect(&first->flow, &first->fragments[1]));
    assert_null(fragment_collect(&second->flow, &second->fragments[2]));
    assert_null(fragment_collect(&second->flow, &second->fragments[0]));
    datagram = fragment_collect(&second->flow, &second->fragments[1]);
    assert_non_null(datagram);
    assert_int_equal(wire_decode(datagram, second->fragments[0].fragment.total, &packet, NULL), 0);
    assert_memory_equal(packet.payload, second->payload, packet.payload_length);
    free(datagram);
    fragment_forget(&first->flow);
}

/* All flows join fragments in a few shared places, so some of these pairs meet in one. */
static void fragments_of_different_packets_are_never_joined(void **state UNUSED)
{
    static struct cut_packet first;
    static struct cut_packet second;
    struct sim *sim = scenario_ecmp(NULL);
    struct node *node = sim->hosts[1].node;

    cut(&first, node, 1, 0, sizeof(first.payload), 'a');
    for (uint32_t distance = 1; distance < WIRE_SEQUENCE_SPAN; distance++) {
        cut(&second, node, 1, distance, sizeof(first.payload), 'b');
        assert_kept_apart(&first, &second);
        cut(&second, node, 1 + distance, 0, sizeof(first.payload), 'b');
        assert_kept_apart(&first, &second);
    }
    cut(&second, node, 1, 0, sizeof(first.payload) - WIRE_ALIGNMENT, 'b');
    assert_kept_apart(&first, &second);
    scenario_finish(sim);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_channel_that_has_heard_one_process_does_not_move_to_the_next),
        cmocka_unit_test(a_small_receive_that_was_granted_in_part_is_granted_the_rest),
        cmocka_unit_test(progress_stops_at_a_hole_that_an_abort_has_left),
        cmocka_unit_test(fragments_of_different_packets_are_never_joined),
    };

    return run_test_group(tests, argc, argv);
}
