/*
 * A flow's turn to send: probes, control packets, retransmissions, then one run of new data from
 * each channel in turn. An ack that is owed rides on the first packet that has room for it.
 */
#include "core/direct.h"

/* After this many packets the next flow gets its turn. */
#define TURN_PACKETS 16

/* A larger ack goes by itself. */
#define RIDING_ACK_MAX 256

/* A message that keeps its turn gives it up this often. */
#define LINES_TURN_BYTES MIB

/* For a longer message, the further packets would cost more than a system call. */
#define EVEN_CUT_PACKETS_MAX 6

#define OUT_OF_MEMORY_RETRY_NS (10 * MILLISECOND)

bool tx_reserve_slot(struct flow *flow)
{
    if (likely(sent_reserve(&flow->sent, &flow->node->sent_pool)))
        return true;
    if (flow->sent.oldest == flow->sent.next) {
        flow->window.paced_until_ns = flow->node->now_ns + OUT_OF_MEMORY_RETRY_NS;
        flow_arm(flow, flow->window.paced_until_ns);
    }
    return false;
}

static size_t riding_ack_bytes(const struct flow *flow)
{
    size_t bytes = arrivals_owed_bytes(flow);

    return bytes <= RIDING_ACK_MAX ? bytes : 0;
}

static void describe_slot(const struct slot *slot, struct wire_packet *packet)
{
    const struct transfer *transfer = slot->transfer;

    packet->type = slot->type;
    packet->attempt = slot->attempt;
    packet->path = slot->path;
    packet->sequence = slot->sequence;
    if (likely(slot->type == WIRE_DATA)) {
        packet->channel = slot->channel->remote_id;
        packet->data.message = transfer->message;
        packet->data.offset = slot->offset;
        packet->data.length = transfer->capacity;
        packet->payload = slot->length ? transfer->buffer + (slot->offset & transfer->mask) : NULL;
        packet->payload_length = slot->length;
    } else if (slot->channel) {
        control_fill(slot->channel, packet);
    } else {
        packet->channel = (uint32_t)slot->offset;
    }
}

static void send_slot(struct flow *flow, struct batch *batch, struct slot *slot, size_t ack_bytes,
                      bool lazy_ack)
{
    struct wire_packet packet = {.lazy_ack = lazy_ack};

    describe_slot(slot, &packet);
    if (unlikely(flow->direct))
        direct_amend(flow, batch, slot, &packet);
    if (unlikely(WIRE_DATA_HEADER_BYTES + packet.payload_length > flow->mtu.bytes)) {
        fragment_send(flow, batch, &packet);
        slot->datagram_bytes = PACKET_DATAGRAM_MIN;
    } else {
        const struct packet_out *out = &batch->packets[batch->count];

        if (ack_bytes)
            packet.ack = arrivals_build_padded_ack(flow, ack_bytes);
        batch_add_to_flow(batch, &packet, flow);
        slot->datagram_bytes = (uint16_t)(out->header_length + out->payload_length);
    }
    slot->sent_ns = flow->node->now_ns;
    sent_mark_in_flight(&flow->sent, slot);
    flow->probes.last_was_lazy = lazy_ack;
    flow->stats.packets_sent++;
}

/* Control packets are few and small, and the window does not hold them back. */
static void send_control(struct flow *flow, struct batch *batch)
{
    while (!list_is_empty(&flow->with_control) && batch_room(batch) && tx_reserve_slot(flow)) {
        struct channel *channel =
            container_of(flow->with_control.next, struct channel, control_link);
        uint8_t type = control_take(channel);
        struct slot *slot;

        if (!type) {
            list_remove(&channel->control_link);
            continue;
        }
        slot = sent_push(&flow->sent);
        slot->type = type;
        slot->channel = channel;
        slot->path = paths_choose(flow, 1);
        send_slot(flow, batch, slot, riding_ack_bytes(flow), type != WIRE_CLOSE);
    }
}

/* Returns whether it stopped for want of room. */
static bool resend_lost(struct flow *flow, struct batch *batch)
{
    while (!list_is_empty(&flow->sent.lost)) {
        struct slot *slot = container_of(flow->sent.lost.next, struct slot, link);
        uint32_t bytes = WIRE_DATA_HEADER_BYTES + slot->length;

        if (unlikely(slot->type == SLOT_CHUNK)) {
            if (!batch_room(batch) || !direct_resend(flow, batch, slot))
                return !batch_room(batch);
            continue;
        }
        if (batch_room(batch) < (bytes > flow->mtu.bytes ? NODE_BATCH_MIN : 1))
            return true;
        if (slot->type == WIRE_DATA) {
            if (!window_admits(flow, bytes))
                return false;
            window_on_send(flow, bytes);
        }
        slot->attempt = (slot->attempt + 1) & WIRE_ATTEMPT_MASK;
        slot->path = paths_choose(flow, 1);
        send_slot(flow, batch, slot, 0, false);
        flow->stats.packets_retransmitted++;
    }
    return false;
}

static uint32_t full_payload_bytes(const struct flow *flow)
{
    return (flow->mtu.bytes - WIRE_DATA_HEADER_BYTES) / WIRE_ALIGNMENT * WIRE_ALIGNMENT;
}

/*
 * A short packet ends a back end's burst. So where messages of a few packets follow each other,
 * they are cut into equal parts, if there are such. Otherwise this gives `room`.
 */
static uint32_t even_cut(const struct channel *channel, uint32_t room)
{
    const struct transfer *transfer = channel->outbound.sending;
    const struct list *next = transfer->link.next;
    uint64_t cut = transfer->capacity;

    if (next == &channel->outbound.sends ||
        container_of(next, struct transfer, link)->capacity != cut || cut <= room ||
        cut > EVEN_CUT_PACKETS_MAX * (uint64_t)room)
        return room;
    while (cut > room && cut % (2 * NODE_LINE_BYTES) == 0)
        cut /= 2;
    return (uint32_t)min_u64(cut, room);
}

/* The cut is for good: a retransmission repeats it, and fragments are joined before placement. */
static uint32_t payload_room(const struct flow *flow, const struct channel *channel,
                             size_t ack_bytes)
{
    uint32_t room = full_payload_bytes(flow) - (uint32_t)ack_bytes;

    if (flow->node->config.run_bytes)
        room = even_cut(channel, room);
    return channel->outbound.sending->in_lines ? room - room % NODE_LINE_BYTES : room;
}

void tx_send_data(struct flow *flow, struct batch *batch, struct channel *channel,
                  uint64_t available, uint8_t path)
{
    struct transfer *transfer = channel->outbound.sending;
    size_t ack_bytes = riding_ack_bytes(flow);
    struct slot *slot = sent_push(&flow->sent);
    bool prompt;

    /* Padded to whole lines, an ack leaves its packet the size of the run's others, as GSO needs.
     */
    if (transfer->in_lines && available >= full_payload_bytes(flow))
        ack_bytes = (ack_bytes + NODE_LINE_BYTES - 1) / NODE_LINE_BYTES * NODE_LINE_BYTES;
    slot->type = WIRE_DATA;
    slot->channel = channel;
    slot->transfer = transfer;
    slot->offset = transfer->moved;
    slot->length = (uint16_t)min_u64(available, payload_room(flow, channel, ack_bytes));
    slot->path = path;
    prompt = window_on_send(flow, WIRE_DATA_HEADER_BYTES + slot->length) ||
             (slot->length == available && !transfer->lazy_ack);
    wire_prefetch(transfer->buffer + ((slot->offset + slot->length) & transfer->mask),
                  min_u64(available - slot->length, slot->length));
    send_slot(flow, batch, slot, ack_bytes, !prompt);
    outbound_on_sent(channel, slot->length);
}

static bool plan_train(struct flow *flow, struct channel *channel, uint64_t available, size_t most,
                       struct train *train)
{
    const struct transfer *transfer = channel->outbound.sending;

    train->channel = channel;
    train->payload_bytes = payload_room(flow, channel, 0);
    train->count = train_length(flow, transfer, available, train->payload_bytes, (uint32_t)most);
    return train->count;
}

/* Sends up to `most` packets on one path, and returns how many. */
static uint32_t send_on_path(struct flow *flow, struct batch *batch, struct channel *channel,
                             uint64_t available, uint32_t most, uint8_t path)
{
    struct train train;

    if (most == 1 ||
        !plan_train(flow, channel, available, min_u64(most, batch_room(batch)), &train)) {
        tx_send_data(flow, batch, channel, available, path);
        return 1;
    }
    memset(train.paths, path, sizeof(train.paths));
    train_send(flow, batch, &train);
    return train.count;
}

/* Many runs of one packet at once, for a channel that no other is waiting behind. */
static bool spray(struct flow *flow, struct batch *batch, struct channel *channel,
                  uint64_t available, size_t turn_end)
{
    size_t end =
        list_is_empty(&flow->node->ready) ? batch->capacity : min_u64(batch->capacity, turn_end);
    struct train train;

    if (flow->with_data.next != flow->with_data.previous ||
        !plan_train(flow, channel, available, end - batch->count, &train))
        return false;
    paths_choose_each(flow, train.paths, train.count);
    train_send(flow, batch, &train);
    return true;
}

/* As many small messages as have the bytes of `packets` share a run, and so a system call. */
static uint32_t stretch_run(const struct flow *flow, const struct batch *batch,
                            const struct channel *channel, uint32_t packets)
{
    uint64_t bytes = (uint64_t)packets * flow->mtu.bytes;
    uint64_t most = min_u64(batch_room(batch),
                            excess_u64(flow->window.credit_packets, flow->sent.in_flight_packets));
    const struct list *link = &channel->outbound.sending->link;
    uint32_t count = 0;

    if (!flow->node->config.run_bytes || !window_room(flow, flow->mtu.bytes))
        return packets;
    for (; link != &channel->outbound.sends && count < most; link = link->next, count++) {
        uint64_t needed =
            WIRE_DATA_HEADER_BYTES + container_of(link, struct transfer, link)->capacity;

        if (needed > min_u64(bytes, flow->mtu.bytes))
            break;
        bytes -= needed;
    }
    return (uint32_t)max_u64(packets, count);
}

static enum run_result send_run(struct flow *flow, struct batch *batch, struct channel *channel,
                                size_t turn_end)
{
    uint64_t available;
    uint32_t packets;
    uint8_t path;

    if (!outbound_next(channel, &available))
        return RUN_NO_DATA;
    packets = window_run_packets_for(flow, available);
    if (!window_admits(flow, min_u64(available, (uint64_t)packets * full_payload_bytes(flow))) ||
        !tx_reserve_slot(flow))
        return RUN_HELD_BACK;
    if (packets == 1 && spray(flow, batch, channel, available, turn_end))
        return RUN_SENT;
    /* A run that is split over two batches costs the back end two sends. */
    if (batch_room(batch) < packets && batch->count > 0)
        return RUN_NO_ROOM;
    packets = stretch_run(flow, batch, channel, packets);
    path = paths_choose(flow, packets);
    do
        packets -= send_on_path(flow, batch, channel, available, packets, path);
    while (packets && batch_room(batch) && outbound_next(channel, &available) &&
           tx_reserve_slot(flow));
    return RUN_SENT;
}

static bool is_large_in_lines(const struct transfer *transfer)
{
    return transfer && transfer->in_lines && transfer->capacity > NODE_EAGER_MAX;
}

/*
 * NCCL's connections each wait for a message before they send the next. Interleaved, the messages
 * all end together, and the link then idles while the GPU works. So large messages in lines go one
 * after the other, unless a channel has anything else to send.
 */
static bool keeps_turn(const struct flow *flow, const struct channel *channel, uint64_t run_start)
{
    const struct transfer *transfer = channel->outbound.sending;

    if (likely(!is_large_in_lines(transfer)) || !transfer->moved ||
        transfer->moved / LINES_TURN_BYTES != run_start / LINES_TURN_BYTES)
        return false;
    list_for_each(link, &flow->with_data) {
        const struct transfer *other =
            container_of(link, struct channel, data_link)->outbound.sending;

        if (other && !is_large_in_lines(other))
            return false;
    }
    return true;
}

/* Returns whether there may be more to send at once. */
static bool send_new_data(struct flow *flow, struct batch *batch)
{
    size_t turn_end = batch->count + TURN_PACKETS;

    while (!list_is_empty(&flow->with_data)) {
        struct list *link = flow->with_data.next;
        struct channel *channel = container_of(link, struct channel, data_link);
        uint64_t run_start = channel->outbound.sending ? channel->outbound.sending->moved : 0;
        enum run_result result;

        if (batch->count >= turn_end || !batch_room(batch))
            return true;
        result = unlikely(flow->direct) ? direct_send_run(flow, batch, channel)
                                        : send_run(flow, batch, channel, turn_end);
        if (result == RUN_NO_ROOM || result == RUN_HELD_BACK)
            return result == RUN_NO_ROOM;
        if (result == RUN_SENT && keeps_turn(flow, channel, run_start))
            continue;
        list_remove(link);
        if (result == RUN_SENT)
            list_append(&flow->with_data, link);
    }
    return false;
}

static void send_bare_ack(struct flow *flow, struct batch *batch)
{
    struct wire_packet packet = {.type = WIRE_ACK};

    if (!flow->arrivals.ack_due || !batch_room(batch))
        return;
    packet.path = paths_choose_for_ack(flow);
    packet.ack = arrivals_build_ack(flow);
    batch_add_to_flow(batch, &packet, flow);
}

bool tx_transmit(struct flow *flow, struct batch *batch)
{
    uint32_t first_order = flow->sent.next_order;
    bool more;

    if (unlikely(flow->handshake.due))
        handshake_transmit(flow, batch);
    if (unlikely(flow->state != FLOW_ESTABLISHED))
        return false;
    if (unlikely(flow->window.is_pulled))
        pull_ask(flow);
    probe_transmit(flow, batch);
    if (!riding_ack_bytes(flow))
        send_bare_ack(flow, batch);
    send_control(flow, batch);
    more = resend_lost(flow, batch);
    if (list_is_empty(&flow->sent.lost))
        more = send_new_data(flow, batch);
    send_bare_ack(flow, batch);
    if (flow->sent.next_order != first_order)
        probe_on_progress(flow);
    return more || !batch_room(batch);
}

void tx_void_slots(struct flow *flow, const struct channel *channel, bool control_too)
{
    for (uint32_t sequence = flow->sent.oldest; sequence != flow->sent.next; sequence++) {
        struct slot *slot = sent_slot(&flow->sent, sequence);

        if (slot->channel == channel && (control_too || slot->transfer)) {
            slot->type = WIRE_VOID;
            slot->offset = channel->remote_id;
            slot->channel = NULL;
            slot->transfer = NULL;
            slot->length = 0;
        }
    }
}
