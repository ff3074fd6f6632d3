/* Finds an id's position in an array that does not change. It takes 8 bytes an id, beside that. */
#ifndef EMBED_ID_INDEX_H
#define EMBED_ID_INDEX_H

#include "embed/picks.h"

#define ID_INDEX_AHEAD ((size_t)12)
#define ID_INDEX_PROBES_AHEAD 3 /* few ids lie further from their first bucket */

struct id_index {
    int64_t *ids; /* the index owns it */
    size_t count;
    uint32_t *buckets; /* a position plus one, or 0 */
    size_t bucket_count;
};

/* With `ids` and `count` set. Fails with -EEXIST, naming an id that is there twice. */
int id_index_build(struct id_index *index);
void id_index_free(struct id_index *index);
size_t id_index_bytes(const struct id_index *index);

/* The bucket that holds the id, or else the empty one where it would go. */
static inline uint32_t *id_index_probe(const struct id_index *index, int64_t id)
{
    size_t at = id_bucket(id, index->bucket_count);

    while (index->buckets[at] && index->ids[index->buckets[at] - 1] != id)
        at = at + 1 < index->bucket_count ? at + 1 : 0;
    return &index->buckets[at];
}

/* For a walk that is at ids[k]: asks early for a later id's bucket, and then for the ids there.
 */
PREFETCHER void id_index_look_ahead(const struct id_index *index, const int64_t *ids, size_t k,
                                    size_t count)
{
    size_t at;

    if (k + 2 * ID_INDEX_AHEAD >= count)
        return;
    __builtin_prefetch(
        &index->buckets[id_bucket(ids[k + 2 * ID_INDEX_AHEAD], index->bucket_count)]);
    at = id_bucket(ids[k + ID_INDEX_AHEAD], index->bucket_count);
    for (size_t end = min_u64(at + ID_INDEX_PROBES_AHEAD, index->bucket_count); at < end; at++)
        __builtin_prefetch(&index->ids[index->buckets[at] - (index->buckets[at] > 0)]);
}

/* -1 if it is not there. */
static inline int64_t id_index_find(const struct id_index *index, int64_t id)
{
    return (int64_t)*id_index_probe(index, id) - 1;
}

/* Sets the error text, and returns -EEXIST. */
int id_refuse_repeat(int64_t id);

#endif
