/* Which rank owns an id, and where this rank's ids are in its shard. It never changes once made. */
#ifndef EMBED_DIRECTORY_H
#define EMBED_DIRECTORY_H

#include <gpunet/embed.h>

#include "embed/id_index.h"
#include "embed/team.h"

enum owner_rule {
    OWNER_BY_RANGE,
    OWNER_BY_REMAINDER,
    OWNER_BY_HASH,
    OWNER_BY_LIST,
};

struct directory {
    int size;
    enum gpunet_partition partition;
    enum owner_rule rule;
    bool is_dense;
    uint64_t rows;

    int64_t *starts;     /* by range: each rank's lowest id */
    uint16_t *owners;    /* by list: for each id if dense, and otherwise for each in `all` */
    struct id_index all; /* by list, if not dense */

    uint64_t shard_rows;
    struct id_index own; /* if its `ids` is null, row i has the id first_id + i * id_stride */
    int64_t first_id;
    int64_t id_stride;
};

/* A collective. Also gives the id of this rank's first row, for `rows` that have no ids. */
int directory_make(struct directory *directory, const struct team *team,
                   const struct gpunet_rows *rows, enum gpunet_partition partition,
                   int64_t *first_brought);

/* Also after a failure. */
void directory_free(struct directory *directory);
size_t directory_bytes(const struct directory *directory);

/* -1 for an id that is known not to exist. */
int directory_owner(const struct directory *directory, int64_t id);

/* Whether an id that has an owner is sure to exist. */
static inline bool directory_is_complete(const struct directory *directory)
{
    return directory->is_dense || directory->rule == OWNER_BY_LIST;
}

/* The id's row in this rank's shard, or -1. */
static inline int64_t directory_row(const struct directory *directory, int64_t id)
{
    uint64_t row = (uint64_t)id - (uint64_t)directory->first_id;

    if (directory->own.ids)
        return id_index_find(&directory->own, id);
    if (directory->id_stride != 1) {
        if (row % (uint64_t)directory->id_stride)
            return -1;
        row /= (uint64_t)directory->id_stride;
    }
    return row < directory->shard_rows ? (int64_t)row : -1;
}

/* The same for ids[k], in a walk over all `count`. */
static inline int64_t directory_row_at(const struct directory *directory, const int64_t *ids,
                                       size_t k, size_t count)
{
    if (directory->own.ids)
        id_index_look_ahead(&directory->own, ids, k, count);
    return directory_row(directory, ids[k]);
}

static inline int64_t directory_id(const struct directory *directory, uint64_t row)
{
    if (directory->own.ids)
        return directory->own.ids[row];
    return directory->first_id + (int64_t)row * directory->id_stride;
}

/* Where part `index` of `parts` equal ones starts. */
static inline uint64_t share_start(uint64_t total, int index, int parts)
{
    return (uint64_t)((unsigned __int128)total * (unsigned)index / (unsigned)parts);
}

#endif
