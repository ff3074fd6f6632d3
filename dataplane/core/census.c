#include "core/state.h"

static void add_stats(struct flow_stats *sum, const struct flow_stats *stats)
{
    sum->packets_sent += stats->packets_sent;
    sum->packets_retransmitted += stats->packets_retransmitted;
    sum->packets_received += stats->packets_received;
    sum->packets_slow_path += stats->packets_slow_path;
    sum->bytes_acked += stats->bytes_acked;
    sum->bytes_received += stats->bytes_received;
    sum->bytes_placed_directly += stats->bytes_placed_directly;
}

static void add_counts(struct path_counts *sum, const struct path_counts *counts)
{
    sum->packets += counts->packets;
    sum->delay_ns += counts->delay_ns;
    sum->packets_marked += counts->packets_marked;
    sum->packets_lost += counts->packets_lost;
}

void census_on_flow_end(const struct flow *flow)
{
    struct node *node = flow->node;

    add_stats(&node->ended_stats, &flow->stats);
    for (uint32_t path = 0; path < node->config.paths; path++)
        add_counts(&node->ended_paths[path], &flow->paths.all[path].counts);
}

static void describe_flow(const struct flow *flow, struct flow_census *census)
{
    *census = (struct flow_census){
        .peer = flow->peer,
        .is_established = flow->state == FLOW_ESTABLISHED,
    };
    flow_get_stats(flow, &census->stats);
    for (const struct list *link = flow->channels.next; link != &flow->channels; link = link->next)
        census->channels++;
}

size_t census_list_flows(const struct node *node, struct flow_census *flows, size_t capacity)
{
    size_t count = 0;

    for (size_t i = 0; i < NODE_BUCKETS; i++)
        list_for_each(link, &node->flows_by_id[i])
            if (count < capacity)
                describe_flow(container_of(link, struct flow, by_id), &flows[count++]);
    return count;
}

unsigned census_count_flows_on_port(const struct node *node, uint16_t local_port)
{
    unsigned count = 0;

    for (size_t i = 0; i < NODE_BUCKETS; i++)
        list_for_each(link, &node->flows_by_id[i])
            count += container_of(link, struct flow, by_id)->local_port == local_port;
    return count;
}

void census_sum_flows(const struct node *node, struct flow_stats *sum)
{
    *sum = node->ended_stats;
    for (size_t i = 0; i < NODE_BUCKETS; i++)
        list_for_each(link, &node->flows_by_id[i])
            add_stats(sum, &container_of(link, struct flow, by_id)->stats);
}

static void add_paths(const struct flow *flow, struct path_census *paths)
{
    for (uint32_t path = 0; path < flow->node->config.paths; path++) {
        add_counts(&paths[path].counts, &flow->paths.all[path].counts);
        paths[path].flows++;
        paths[path].flows_retired += flow->node->open_paths.has[path] && !flow->paths.usable[path];
    }
}

void census_sum_paths(const struct node *node, const struct address *peer,
                      struct path_census paths[PACKET_PATHS_MAX])
{
    memset(paths, 0, PACKET_PATHS_MAX * sizeof(*paths));
    for (uint32_t path = 0; !peer && path < node->config.paths; path++)
        paths[path].counts = node->ended_paths[path];
    for (size_t i = 0; i < NODE_BUCKETS; i++) {
        list_for_each(link, &node->flows_by_id[i]) {
            const struct flow *flow = container_of(link, struct flow, by_id);

            if (!peer || (address_same_host(peer, &flow->peer) &&
                          (!peer->port || peer->port == flow->peer.port)))
                add_paths(flow, paths);
        }
    }
}
