/*
 * Which ranks of a group share a host. Every rank works out the same layout from the host ids,
 * whether or not shared memory came about. Hosts are numbered by their lowest ranks, and a rank's
 * `place` on its host follows its number.
 */
#ifndef COLL_LAYOUT_H
#define COLL_LAYOUT_H

#include "base/util.h"

struct gpunet_group;

struct layout {
    int hosts;
    int fewest; /* ranks on any host */
    int most;
    int host; /* of this rank */
    int place;
    int *ranks;  /* host by host */
    int *starts; /* where each host's begin in `ranks`, and one more for the end */
};

/* One step adds up a host's values, so a host with more ranks than it takes counts as several. */
int layout_make(struct layout *layout, const struct gpunet_group *group);
void layout_free(struct layout *layout);

/* Whether there is both something to combine within a host, and another host to send it to. */
static inline bool layout_has_tiers(const struct layout *layout)
{
    return layout->hosts > 1 && layout->most > 1;
}

static inline int layout_ranks_on(const struct layout *layout, int host)
{
    return layout->starts[host + 1] - layout->starts[host];
}

/* Places count round and round. */
static inline int layout_rank_at(const struct layout *layout, int host, uint64_t place)
{
    return layout->ranks[layout->starts[host] + (int)(place % layout_ranks_on(layout, host))];
}

#endif
