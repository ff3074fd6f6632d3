/* Some of a batch's ids, and how ids are spread over buckets. */
#ifndef EMBED_PICKS_H
#define EMBED_PICKS_H

#include "base/random.h"
#include "base/util.h"

/* GCC takes a function that only prefetches for one with no effect, and drops its calls. */
#define PREFETCHER static inline __attribute__((always_inline))

/* ids[k] goes with row places[k] of the caller's buffer, or with row k if `places` is null. */
struct picks {
    const int64_t *ids;
    const uint32_t *places;
    size_t count;
};

static inline size_t picks_place(const struct picks *picks, size_t k)
{
    return picks->places ? picks->places[k] : k;
}

/* From the hash's upper bits, since the ids of one shard agree in its remainder. */
static inline uint64_t id_bucket(int64_t id, uint64_t buckets)
{
    return (uint64_t)(((unsigned __int128)random_mix((uint64_t)id) * buckets) >> 64);
}

#endif
