/*
 * A flow joins this node to one remote node. It owns packet numbers, loss recovery, the paths and
 * the congestion window, which all of its channels share.
 *
 * A numbered packet keeps its number when it is sent again, so the receiver drops duplicates by
 * number alone, and a message is whole when its bytes add up.
 */
#ifndef CORE_FLOW_H
#define CORE_FLOW_H

#include "base/random.h"
#include "base/timers.h"
#include "core/census.h"
#include "core/delay.h"
#include "core/keyed.h"
#include "core/node.h"
#include "core/pull.h"
#include "core/sent.h"
#include "policy/policy.h"
#include "wire/wire.h"

#define FLOW_REPLIES_MAX 32

struct batch;

enum flow_state {
    FLOW_CONNECTING,
    FLOW_ESTABLISHED,
    FLOW_LEAVING, /* has no channel, and only its RESET is left to send */
};

struct flow_handshake {
    uint64_t retry_ns;
    unsigned attempts;
    bool due; /* a HELLO while connecting, a WELCOME afterwards */
    uint32_t cookie_time;
    uint64_t cookie;
};

struct flow_window {
    const struct gpunet_congestion_policy *policy;
    void *policy_state;
    bool is_pulled; /* the policy waits for the receiver's grants */
    uint64_t congestion_bytes;
    uint64_t credit_bytes;
    uint32_t credit_packets;
    uint64_t limited_ns; /* when the congestion window last held data back */
    uint64_t paced_until_ns;
    uint64_t calm_from_ns;      /* until then, packets have lately met a queue */
    uint64_t unrequested_bytes; /* sent since the last packet that asked for a prompt ack */
};

struct flow_loss {
    uint64_t horizon_ns;     /* when the newest packet that is known to have arrived was sent */
    uint64_t horizon_rtt_ns; /* and how long that took to learn */
    uint64_t spread_ns;      /* how far packets have lately been overtaken */
    uint64_t spread_aged_ns;
    uint64_t distrust_order_until_ns;
    uint64_t check_ns;
    unsigned oldest_losses; /* of the oldest unacknowledged packet, which all others wait for */
    uint64_t oldest_first_lost_ns;
    uint64_t oldest_last_lost_ns;
};

/* What has arrived, and what the peer has not been told yet. */
struct flow_arrivals {
    uint32_t cumulative;
    uint32_t highest; /* one past the highest number seen */
    uint64_t seen[2 * WIRE_SEQUENCE_SPAN / 64];
    struct wire_sample samples[WIRE_SAMPLES_MAX]; /* waited_ns holds the arrival time until sent */
    uint8_t sample_count;
    uint8_t sample_of_path[UINT8_MAX + 1]; /* the index of its latest, which may be gone */
    uint32_t unacked_packets;
    bool ack_due;
    uint64_t ack_by_ns;
    uint64_t credit_epoch;
};

struct path {
    uint64_t struck_ns;
    uint64_t probe_ns;
    uint32_t arrived_order; /* of the latest packet that is known to have arrived on it */
    uint64_t arrived_ns;    /* when it did, by our clock, less the quickest path's delay */
    bool has_arrived;
    uint8_t strikes;
    uint8_t probes;
    struct path_counts counts;
};

struct flow_paths {
    const struct gpunet_path_policy *policy;
    void *policy_state;
    struct path *all;
    bool usable[UINT8_MAX + 1];
    uint8_t menu[PACKET_PATHS_MAX];
    uint32_t menu_count;
    uint64_t probe_ns; /* the earliest of the retired paths' */
    uint64_t reorders_until_ns;
    bool probes_due;
    uint8_t heard_on; /* the peer's path of its latest packet, which we echo */
    uint8_t echoed;   /* our path that the peer last echoed */
    uint32_t ack_turn;
};

struct flow_probes {
    uint64_t heard_ns;
    uint64_t progress_ns; /* the latest numbered packet sent, new ack, or tail probe */
    bool last_was_lazy;
    unsigned tail_rounds;
    unsigned keep_alive_rounds;
    uint64_t keep_alive_ns; /* when the latest went */
    unsigned due;
    bool home_due;
    struct wire_probe replies[FLOW_REPLIES_MAX];
    unsigned reply_count;
};

enum scout_stage {
    SCOUT_SETTLED,
    SCOUT_DOUBTED,
    SCOUT_SEARCHING,
};

/* Exists once packets of the flow have missed a fast path, in either direction. */
struct flow_scouting {
    uint16_t ports[UINT8_MAX + 1]; /* by path; 0: the path's own */
    uint8_t stages[UINT8_MAX + 1];
    uint32_t unsettled; /* paths that the running search has yet to find a port for */
    uint32_t fruitless; /* scouts since the latest hit */
    uint32_t candidate;
    uint8_t turn;
    uint64_t round_ns; /* no scouts, and no new search, before this */
    uint64_t rest_ns;

    uint32_t misses; /* of the peer's packets */
    uint64_t notice_ns;
    uint64_t notice_gap_ns;
    struct wire_scout answers[FLOW_REPLIES_MAX];
    unsigned answer_count;
};

struct flow_mtu {
    uint32_t bytes;   /* the datagram size in use */
    uint32_t ceiling; /* what the two hosts and their first links allow */
    uint32_t smallest_lost;
    unsigned loss_rounds;
    uint64_t lost_ns;
    uint32_t too_large; /* the search's upper bound */
    uint32_t candidate;
    unsigned tries;
    uint64_t probe_ns;
    bool probe_due;
};

struct flow {
    struct node *node;
    enum flow_state state;
    uint64_t id;
    uint64_t remote_id;
    struct address peer;
    uint16_t local_port;
    struct list by_id;
    struct list by_peer;
    struct list ready_link;
    struct list half_open_link;
    struct admission_group *half_open_group; /* null unless it is half-open */
    struct timer timer; /* never later than any deadline below, but often earlier */

    struct list channels;
    struct list with_control; /* channels that have a control packet to send */
    struct list with_data;    /* channels that may have data to send, in turn */
    unsigned opening;         /* channels that wait for the peer to accept */
    uint64_t empty_since_ns;

    struct flow_handshake handshake;
    struct sent sent;
    struct delay delay;
    struct flow_window window;
    struct flow_pull pull;
    struct flow_loss loss;
    struct flow_arrivals arrivals;
    struct flow_paths paths;
    struct flow_probes probes;
    struct flow_mtu mtu;
    struct flow_keys keys;
    struct flow_scouting *scouting;
    struct flow_direct *direct; /* null unless the back end has direct placement */
    struct node_route *routes;  /* null: every path leads to `peer` */
    uint32_t route_count;
    struct flow_stats stats;
};

/* flow.c: life cycle, look-up and the timer */
struct flow *flow_create(struct node *node, const struct address *peer, uint16_t local_port);
void flow_establish(struct flow *flow, uint64_t remote_id, uint32_t remote_datagram_limit);
void flow_destroy(struct flow *flow);
/* Ends its channels with this cause, and destroys it. */
void flow_fail(struct flow *flow, int error, const char *format, ...) PRINTF_LIKE(3, 4);
/* Ends its channels, and destroys it once the peer has been told. */
void flow_leave(struct flow *flow);
struct flow *flow_find(struct node *node, uint64_t id);
/* With a remote id of 0, any flow to the peer that a new channel can use. */
struct flow *flow_find_peer(struct node *node, const struct address *peer, uint64_t remote_id);
struct list *flow_peer_bucket(struct node *node, const struct address *peer);
void flow_wake(struct flow *flow);
void flow_arm(struct flow *flow, uint64_t deadline_ns);
void flow_expire(struct flow *flow);
void flow_get_stats(const struct flow *flow, struct flow_stats *stats);

/* handshake.c */
/* Returns the flow that it welcomes, if any. */
struct flow *handshake_on_hello(struct node *node, const struct wire_packet *hello,
                                const struct packet_in *in);
void handshake_on_reply(struct flow *flow, const struct wire_packet *reply);
void handshake_on_reset(struct flow *flow, const struct wire_packet *reset);
void handshake_on_unreachable(struct node *node, const struct packet_in *in);
void handshake_fail_unreachable(struct flow *flow);
void handshake_refuse(struct node *node, const struct packet_in *in, uint64_t remote_id,
                      uint16_t port, enum wire_reset_cause cause);
void handshake_transmit(struct flow *flow, struct batch *batch);
void handshake_transmit_reset(struct flow *flow, struct batch *batch);
uint64_t handshake_expire(struct flow *flow);

enum run_result {
    RUN_SENT,
    RUN_NO_DATA,
    RUN_NO_ROOM,
    RUN_HELD_BACK,
};

/* tx.c. Returns whether the flow stopped only for want of room or because its turn was over. */
bool tx_transmit(struct flow *flow, struct batch *batch);
/* For direct_send.c: whether a packet may be numbered, and the next DATA packet of a channel. */
bool tx_reserve_slot(struct flow *flow);
void tx_send_data(struct flow *flow, struct batch *batch, struct channel *channel,
                  uint64_t available, uint8_t path);
/* Makes the packets of a channel that still need an ack empty, so that its buffers are free. */
void tx_void_slots(struct flow *flow, const struct channel *channel, bool control_too);

struct train {
    struct channel *channel;
    uint32_t count;
    uint32_t lazy_count;    /* the first so many need no prompt ack */
    uint32_t payload_bytes; /* of each */
    uint8_t paths[NODE_BATCH_MAX];
};

/* train.c. The first says how many packets, up to `most`, may go as a train now. */
uint32_t train_length(struct flow *flow, const struct transfer *transfer, uint64_t available,
                      uint32_t payload_bytes, uint32_t most);
/* Sends DATA packets. It sets `lazy_count` itself. */
void train_send(struct flow *flow, struct batch *batch, struct train *train);
/* Numbers packets or chunks that are in the batch, and moves the send on. */
void train_record(struct flow *flow, const struct train *train, uint8_t type);

/* rx.c */
void rx_on_packet(struct flow *flow, const struct wire_packet *packet, const struct packet_in *in);

/* arrivals.c: the receiving half of acknowledgement */
static inline size_t arrivals_word_index(uint32_t sequence)
{
    return sequence / 64 % (2 * WIRE_SEQUENCE_SPAN / 64);
}

static inline bool arrivals_is_new(const struct flow *flow, uint32_t sequence)
{
    return !serial_before(sequence, flow->arrivals.cumulative) &&
           !(flow->arrivals.seen[arrivals_word_index(sequence)] >> sequence % 64 & 1);
}

void arrivals_record(struct flow *flow, const struct wire_packet *packet,
                     const struct packet_in *in, bool is_new);
/* Has an ack sent at once, for the sake of what rides on it. */
void arrivals_owe_ack(struct flow *flow);
/* The size of the ack that is owed, or 0. */
size_t arrivals_owed_bytes(const struct flow *flow);
/* The result is valid until the node builds another. */
const struct wire_ack *arrivals_build_ack(struct flow *flow);
/* The same, with empty bitmap words added up to a size of at most 512 bytes. */
const struct wire_ack *arrivals_build_padded_ack(struct flow *flow, size_t bytes);
uint64_t arrivals_expire(struct flow *flow);

/* ack.c: the sending half */
void ack_on_ack(struct flow *flow, const struct wire_ack *ack, uint64_t arrival_ns);

/* What one ack has told so far. */
struct ack_progress {
    uint64_t arrival_ns;
    uint64_t queued_back_ns;
    uint64_t bytes;
    uint64_t marked_bytes;
    uint64_t newest_sent_ns; /* of the transmissions that the samples name */
    uint64_t newest_fabric_ns;
    uint64_t spurious_bytes; /* taken for lost, but only late */
};

/* samples.c */
void samples_take(struct flow *flow, const struct wire_ack *ack, struct ack_progress *progress);

/* policies.c. Changes to the node's policies, if the flow has others. */
int policies_adopt(struct flow *flow);

/* window.c: congestion window, receiver credit and pacing */
void window_start(struct flow *flow);
/* Starts the congestion policy alone. */
void window_restart(struct flow *flow);
void window_on_ack(struct flow *flow, const struct wire_ack *ack, uint64_t acked_bytes,
                   uint64_t marked_bytes);
void window_on_loss(struct flow *flow, uint64_t lost_bytes);
void window_on_false_loss(struct flow *flow, uint64_t bytes);
/* How many packets should take one path in a row. */
uint32_t window_run_packets(const struct flow *flow);

/* The same for the last `bytes` of a message. On a calm fabric, it is not spread if it fits. */
uint32_t window_run_packets_for(const struct flow *flow, uint64_t bytes);
/* Whether a run of this size may start now. If not, an ack or the timer will wake the flow. */
bool window_admits(struct flow *flow, uint64_t bytes);
/* How many packets of this size may follow each other now, or 0 if each has to ask. */
uint32_t window_room(const struct flow *flow, uint32_t bytes);
/* Notes a data packet, and returns whether the window needs its ack promptly. */
bool window_on_send(struct flow *flow, uint32_t bytes);
/* The same for one packet, or as many as have room. Returns how many of the first need none. */
uint32_t window_on_train(struct flow *flow, uint32_t count, uint32_t bytes);
void window_on_new_limits(struct flow *flow);
uint64_t window_expire(struct flow *flow);

/* loss.c */
void loss_advance_horizon(struct flow *flow, uint64_t sent_ns);
/* A packet has arrived that was overtaken by more than the spread. */
void loss_on_overtaken(struct flow *flow, const struct slot *slot);
void loss_on_spurious(struct flow *flow);
void loss_detect(struct flow *flow);
/* Whether one packet has been lost again and again for the peer timeout. */
bool loss_is_hopeless(const struct flow *flow);
uint64_t loss_expire(struct flow *flow);

/* paths.c */
int paths_init(struct flow *flow);
uint8_t paths_choose(struct flow *flow, uint32_t packets);
/* A path for each of `count` packets. */
void paths_choose_each(struct flow *flow, uint8_t *chosen, uint32_t count);
uint8_t paths_choose_for_ack(struct flow *flow);
uint8_t paths_choose_for_probe(struct flow *flow);
uint8_t paths_choose_any(struct flow *flow);
void paths_on_alive(struct flow *flow, uint8_t path);
void paths_on_loss(struct flow *flow, const struct slot *slot);
void paths_restore_all(struct flow *flow);
void paths_transmit_probes(struct flow *flow, struct batch *batch);
uint64_t paths_expire(struct flow *flow);

/* probe.c: tail probes and keep-alive */
void probe_on_probe(struct flow *flow, const struct wire_packet *packet);
void probe_on_reply(struct flow *flow, const struct wire_probe *reply);
void probe_on_progress(struct flow *flow);
/* `size` 0 sends the smallest. */
void probe_send(struct flow *flow, struct batch *batch, uint8_t path, uint32_t size);
void probe_transmit(struct flow *flow, struct batch *batch);
bool probe_peer_is_dead(const struct flow *flow);
/* Whether data has moved lately. The timer of such a flow runs at least every tail-probe time. */
bool probe_flow_is_busy(const struct flow *flow);
uint64_t probe_expire(struct flow *flow);

/* scout.c: source ports that reach the peer's fast path */
void scout_on_miss(struct flow *flow);
void scout_on_packet(struct flow *flow, const struct wire_packet *packet,
                     const struct packet_in *in);
/* Only for a flow that has `scouting`. */
/* Ends a search, and with `moves_ports` forgets the ports that were found. */
void scout_on_new_paths(struct flow *flow, bool moves_ports);
void scout_transmit(struct flow *flow, struct batch *batch);

/* introduction.c: for a flow that has `routes` */
void route_packet(const struct flow *flow, struct packet_out *packet);

/* mtu.c */
void mtu_on_arrival(struct flow *flow, uint32_t bytes);
void mtu_on_loss(struct flow *flow, const struct slot *slot);
void mtu_transmit_probe(struct flow *flow, struct batch *batch);
uint64_t mtu_expire(struct flow *flow);

/* census.c */
void census_on_flow_end(const struct flow *flow);

/* fragment.c */
void fragment_send(struct flow *flow, struct batch *batch, struct wire_packet *packet);
/* Returns the datagram that this fragment completes, which the caller frees, or null. */
uint8_t *fragment_collect(struct flow *flow, const struct wire_packet *fragment);
void fragment_forget(struct flow *flow);

#endif
