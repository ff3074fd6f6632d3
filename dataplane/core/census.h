/* Copies out a node's figures. The sums include flows that have ended, so they never fall. */
#ifndef CORE_CENSUS_H
#define CORE_CENSUS_H

#include "core/node.h"

/* As acks have reported them. */
struct path_counts {
    uint64_t packets;
    uint64_t delay_ns; /* summed over the packets: one way, above the quickest path's */
    uint64_t packets_marked;
    uint64_t packets_lost;
};

struct path_census {
    struct path_counts counts;
    uint32_t flows;
    uint32_t flows_retired; /* those that have stopped using it for its losses */
};

struct flow_census {
    struct address peer;
    struct flow_stats stats;
    uint32_t channels;
    bool is_established;
};

/* Returns how many it stored. */
size_t census_list_flows(const struct node *node, struct flow_census *flows, size_t capacity);

unsigned census_count_flows_on_port(const struct node *node, uint16_t local_port);

/* Fills in the counters of packets and bytes. */
void census_sum_flows(const struct node *node, struct flow_stats *sum);

/* Of every flow if `peer` is null, or of the live ones to it. Its port 0 stands for any. */
void census_sum_paths(const struct node *node, const struct address *peer,
                      struct path_census paths[PACKET_PATHS_MAX]);

#endif
