/*
 * The arguments of a table's kernels. C and CUDA both read this.
 *
 * embed_lookup copies the rows that the GPU can reach, and lists the others for the host.
 * embed_scatter puts those in their places once the host has staged them. Both fill the GPU's
 * cache. embed_count and embed_sort may come first, to put the ids in the order of the shard.
 * embed_copy moves bytes between a caller's buffer and pinned memory.
 */
#ifndef EMBED_GPU_KERNELS_H
#define EMBED_GPU_KERNELS_H

#include "embed/stamp_words.h"

#define EMBED_THREADS 256
#define EMBED_REGIONS EMBED_THREADS
#define EMBED_SORTED_MAX (1 << 18)

/* What the GPU can reach of a table. */
struct embed_view {
    uint64_t row_bytes;
    uint64_t id_limit; /* the number of rows if the table is dense, and else 0 */

    /* The cache, in GPU memory: see cache_logic.h. It has no sets if there is none. */
    uint64_t sets;
    uint32_t ways;
    uint8_t *rows;
    int64_t *ids;
    uint64_t *states;
    uint32_t *locks;
    uint8_t *scores;

    /* In pinned memory. The shard has no rows here unless they follow from their ids. */
    const uint8_t *shard;
    uint64_t shard_rows;
    int64_t first_id;
    uint64_t id_stride;
    struct stamp_words *stamps; /* null if rows never change */
    uint32_t stripes;
};

/* One operation's, in pinned memory. Its rounds count from 1. */
struct embed_control {
    /* The GPU's. */
    uint64_t ready; /* the latest round that needs the host */
    uint64_t miss_count;
    uint64_t finished;
    uint64_t cache_hits;
    uint64_t shard_hits;
    uint64_t has_unknown_id;
    int64_t unknown_id;
    uint64_t padding[9];
    /* The host's, except that the GPU itself ends a round that did not need it. */
    uint64_t done;
    uint64_t is_staged;   /* 0 if the host has failed */
    uint64_t cache_epoch; /* of the staged rows; 0 if they must not be cached */
    uint64_t more_padding[13];
};

/* One stream's, in GPU memory. */
struct embed_tally {
    /* Zero between operations. */
    uint64_t misses;
    uint64_t cache_hits;
    uint64_t shard_hits;
    uint64_t blocks_ended;
    uint64_t looks;
    /* The stamps, as one block of a lookup has read them for the others. */
    uint64_t epoch;
    uint64_t begun;
    /* From a lookup to its scatter, and from one block of that to the others. */
    uint64_t last_misses;
    uint64_t scatter_looks;
    uint64_t staged_rows;
    uint64_t staged_epoch;
};

/* One stream's, in GPU memory: a round's ids, by the region of the shard that holds their rows. */
struct embed_sorting {
    uint32_t counts[EMBED_REGIONS]; /* zero between rounds, like `filled` */
    uint32_t filled[EMBED_REGIONS];
    int64_t ids[EMBED_SORTED_MAX];
    uint32_t places[EMBED_SORTED_MAX];
};

/* For all kernels but embed_copy. */
struct embed_round {
    struct embed_view view;
    const int64_t *ids;
    uint8_t *rows;
    uint32_t count;
    uint32_t tile_rows;    /* that a block takes at a time; at most EMBED_THREADS */
    uint32_t vector_bytes; /* divides every row's address and size */
    uint32_t is_warming;
    uint32_t is_last;
    uint64_t number;
    struct embed_control *control;
    struct embed_tally *tally;
    struct embed_sorting *sorting; /* null if the ids are taken as they come */

    /* In pinned memory. Null if the view holds every row, and then lookup is the only step. */
    int64_t *miss_ids;
    uint32_t *miss_places;
    uint8_t *staged;
};

struct embed_move {
    uint8_t *target;
    const uint8_t *source;
    uint64_t bytes;
};

#endif
