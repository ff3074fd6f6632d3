/* How much a flow may have in flight: the lesser of congestion window and receiver credit. */
#include "core/state.h"

#define INITIAL_CREDIT_PACKETS 32

/* Below this many packets a window is too coarse to set the rate, and the flow is paced too. */
#define PACED_PACKETS 4

/* A window holds at least this many runs, or too few paths would be busy at once. */
#define RUNS_PER_WINDOW 16

/* A small window holds fewer, since a system call for every packet or two costs a whole core. */
#define SHORT_RUNS_PER_WINDOW 8
#define SHORT_RUN_PACKETS 6

/* Less delay than this may be the sender's own system calls, which spreading a message adds to. */
#define CALM_DELAY_NS (120 * MICROSECOND)
#define CALM_AFTER_NS (30 * MILLISECOND)
#define CALM_SAMPLES 3

/* The most that a policy's smallest window may delay one packet. */
#define ROUND_TRIPS_PER_PACKET_MAX 64
#define PACING_GAP_MAX_NS (100 * MILLISECOND)

static uint64_t ceiling_bytes(const struct flow *flow)
{
    uint64_t chosen = flow->node->tuning.window_max_bytes;

    return min_u64(chosen ? chosen : UINT64_MAX, (uint64_t)WIRE_SEQUENCE_SPAN * flow->mtu.bytes);
}

static void set_window(struct flow *flow, uint64_t bytes)
{
    bytes = max_u64(bytes, flow->node->tuning.window_min_bytes);
    flow->window.congestion_bytes =
        max_u64(min_u64(bytes, ceiling_bytes(flow)), flow->mtu.bytes / ROUND_TRIPS_PER_PACKET_MAX);
}

/* At the ceiling it is not the policy's window that limits, and that would grow for ever. */
static bool is_window_limited(const struct flow *flow)
{
    const struct flow_window *window = &flow->window;

    return window->limited_ns && window->congestion_bytes < ceiling_bytes(flow) &&
           (!list_is_empty(&flow->with_data) ||
            flow->node->now_ns - window->limited_ns <= flow->delay.rtt_ns);
}

static uint64_t usable_bytes(const struct flow *flow)
{
    return min_u64(flow->window.congestion_bytes, flow->window.credit_bytes);
}

static uint64_t fabric_delay_ns(const struct flow *flow)
{
    /* With few packets in a round trip, a long median would be several round trips old. */
    uint64_t samples = flow->window.congestion_bytes / (2 * (uint64_t)flow->mtu.bytes) | 1;

    return delay_median_ns(&flow->delay, (unsigned)min_u64(samples, DELAY_RECENT));
}

static struct gpunet_congestion_signal make_signal(const struct flow *flow, uint64_t bytes)
{
    const struct node *node = flow->node;

    return (struct gpunet_congestion_signal){
        .now_ns = node->now_ns,
        .wall_ns = node->now_ns + node->config.wall_offset_ns,
        .delay_ns = fabric_delay_ns(flow),
        .lowest_delay_ns = flow->delay.lowest_recent_ns,
        .host_delay_ns = flow->delay.host_ns,
        .base_rtt_ns = flow->delay.base_rtt_ns,
        .rtt_ns = flow->delay.rtt_ns,
        .target_delay_ns = node->config.target_delay_ns,
        .bytes = bytes,
        .packet_bytes = flow->mtu.bytes,
        .sends_runs = node->config.run_bytes != 0,
        .reorders = node->now_ns < flow->paths.reorders_until_ns,
        .window_limited = is_window_limited(flow),
    };
}

void window_restart(struct flow *flow)
{
    set_window(flow, flow->window.policy->start(flow->window.policy_state, flow->mtu.bytes));
    flow->window.is_pulled = flow->window.policy->unscheduled_packets != 0;
    flow->window.paced_until_ns = 0;
    flow_wake(flow);
}

void window_on_new_limits(struct flow *flow)
{
    set_window(flow, flow->window.congestion_bytes);
    flow->window.paced_until_ns = 0;
    flow_wake(flow);
}

void window_start(struct flow *flow)
{
    window_restart(flow);
    flow->window.credit_packets = INITIAL_CREDIT_PACKETS;
    flow->window.credit_bytes = (uint64_t)INITIAL_CREDIT_PACKETS * flow->mtu.bytes;
}

static bool has_met_queue(const struct flow *flow)
{
    return delay_median_ns(&flow->delay, CALM_SAMPLES) > flow->delay.base_rtt_ns + CALM_DELAY_NS;
}

void window_on_ack(struct flow *flow, const struct wire_ack *ack, uint64_t acked_bytes,
                   uint64_t marked_bytes)
{
    struct gpunet_congestion_signal signal;

    flow->window.credit_bytes = ack->credit_bytes;
    flow->window.credit_packets = ack->credit_packets;
    if (!acked_bytes || !flow->delay.recent_count)
        return;
    signal = make_signal(flow, acked_bytes);
    signal.marked_bytes = min_u64(marked_bytes, acked_bytes);
    flow->delay.lowest_recent_ns = NEVER;
    if (signal.sends_runs && (marked_bytes || has_met_queue(flow)))
        flow->window.calm_from_ns = signal.now_ns + CALM_AFTER_NS;
    set_window(flow, flow->window.policy->on_ack(flow->window.policy_state, &signal));
    if (flow->window.congestion_bytes > flow->sent.in_flight_bytes + acked_bytes +
                                            flow->window.congestion_bytes / 2 + flow->mtu.bytes)
        flow->window.limited_ns = 0;
}

void window_on_loss(struct flow *flow, uint64_t lost_bytes)
{
    struct gpunet_congestion_signal signal = make_signal(flow, lost_bytes);

    flow->window.calm_from_ns = signal.now_ns + CALM_AFTER_NS;
    set_window(flow, flow->window.policy->on_loss(flow->window.policy_state, &signal));
}

void window_on_false_loss(struct flow *flow, uint64_t bytes)
{
    const struct gpunet_congestion_policy *policy = flow->window.policy;
    struct gpunet_congestion_signal signal = make_signal(flow, bytes);

    if (policy->on_false_loss)
        set_window(flow, policy->on_false_loss(flow->window.policy_state, &signal));
}

uint32_t window_run_packets(const struct flow *flow)
{
    uint32_t run_bytes = flow->node->config.run_bytes;
    uint64_t window_packets;
    uint64_t packets;

    if (!run_bytes)
        return 1;
    window_packets = usable_bytes(flow) / flow->mtu.bytes;
    packets = max_u64(window_packets / RUNS_PER_WINDOW,
                      min_u64(window_packets / SHORT_RUNS_PER_WINDOW, SHORT_RUN_PACKETS));
    return (uint32_t)clamp_u64(min_u64(packets, run_bytes / flow->mtu.bytes), 1, NODE_BATCH_MAX);
}

uint32_t window_run_packets_for(const struct flow *flow, uint64_t bytes)
{
    uint32_t run_bytes = flow->node->config.run_bytes;
    uint32_t usual = window_run_packets(flow);
    uint64_t room;

    if (!run_bytes || flow->node->now_ns < flow->window.calm_from_ns)
        return usual;
    room = window_room(flow, flow->mtu.bytes);
    if (bytes > room * (flow->mtu.bytes - WIRE_DATA_HEADER_BYTES))
        return usual;
    return (uint32_t)max_u64(usual,
                             min_u64(min_u64(room, run_bytes / flow->mtu.bytes), NODE_BATCH_MAX));
}

static bool is_paced(const struct flow *flow)
{
    return flow->window.congestion_bytes < (uint64_t)PACED_PACKETS * flow->mtu.bytes;
}

bool window_admits(struct flow *flow, uint64_t bytes)
{
    struct flow_window *window = &flow->window;
    const struct sent *sent = &flow->sent;
    uint64_t now_ns = flow->node->now_ns;
    /* The last packet may overshoot, and so one packet can always go. */
    uint64_t needed = sent->in_flight_bytes + excess_u64(bytes, flow->mtu.bytes);

    if (unlikely(now_ns < window->paced_until_ns)) {
        /* A window that grew behind the rate cap would burst when that is lifted. */
        if (!flow->node->tuning.rate_bps || is_paced(flow))
            window->limited_ns = now_ns;
        flow_arm(flow, window->paced_until_ns);
        return false;
    }
    if (unlikely(window->is_pulled) && !pull_admits(flow))
        return false;
    if (!sent->in_flight_packets)
        return true;
    if (needed >= window->congestion_bytes) {
        window->limited_ns = now_ns;
        return false;
    }
    return needed < window->credit_bytes && sent->in_flight_packets < window->credit_packets;
}

/* Varied by up to a half either way, or senders lock into a phase that favours some of them. */
static uint64_t pacing_gap_ns(struct flow *flow, uint32_t bytes)
{
    uint64_t gap_ns =
        min_u64(fabric_delay_ns(flow) * bytes / flow->window.congestion_bytes, PACING_GAP_MAX_NS);

    return gap_ns / 2 + random_below(&flow->node->random, (uint32_t)gap_ns);
}

bool window_on_send(struct flow *flow, uint32_t bytes)
{
    struct flow_window *window = &flow->window;
    uint64_t usable = usable_bytes(flow);

    if (unlikely(is_paced(flow)))
        window->paced_until_ns = flow->node->now_ns + pacing_gap_ns(flow, bytes);
    if (unlikely(flow->node->tuning.rate_bps))
        window->paced_until_ns =
            max_u64(window->paced_until_ns, tuning_charge_rate(flow->node, bytes));
    if (unlikely(window->is_pulled))
        pull_on_send(flow, bytes);
    window->unrequested_bytes += bytes;
    if (window->unrequested_bytes < usable / 4 &&
        flow->sent.in_flight_bytes + bytes < usable - usable / 4 &&
        flow->sent.in_flight_packets < window->credit_packets / 2)
        return false;
    window->unrequested_bytes = 0;
    return true;
}

uint32_t window_room(const struct flow *flow, uint32_t bytes)
{
    const struct sent *sent = &flow->sent;
    uint64_t free_bytes = excess_u64(usable_bytes(flow), sent->in_flight_bytes);

    if (unlikely(is_paced(flow) || flow->node->tuning.rate_bps || flow->window.is_pulled))
        return 0;
    return (uint32_t)min_u64((free_bytes + bytes - 1) / bytes,
                             excess_u64(flow->window.credit_packets, sent->in_flight_packets));
}

uint32_t window_on_train(struct flow *flow, uint32_t count, uint32_t bytes)
{
    const struct sent *sent = &flow->sent;
    uint64_t usable = usable_bytes(flow);
    uint64_t at_ease =
        min_u64(excess_u64(usable - usable / 4, sent->in_flight_bytes + 1) / bytes,
                excess_u64(flow->window.credit_packets / 2, sent->in_flight_packets));
    bool prompt = window_on_send(flow, count * bytes);

    if (at_ease >= count)
        return count - prompt;
    flow->window.unrequested_bytes = 0;
    return (uint32_t)at_ease;
}

uint64_t window_expire(struct flow *flow)
{
    if (flow->node->now_ns < flow->window.paced_until_ns)
        return flow->window.paced_until_ns;
    if (flow->window.paced_until_ns) {
        flow->window.paced_until_ns = 0;
        flow_wake(flow);
    }
    return NEVER;
}
