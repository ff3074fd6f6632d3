/* The GPU that a pinned table is tied to, and its cache there. */
#ifndef EMBED_GPU_TIER_H
#define EMBED_GPU_TIER_H

#include "embed/gpu/device.h"
#include "embed/gpu/kernels.h"
#include "embed/table.h"

struct table_gpu {
    struct table_device *device;
    struct embed_view cache; /* only its cache's fields are set */
    uint64_t bytes;
};

/* On any other GPU than the table's own, the view is empty and every row comes through the host. */
struct embed_view tier_view(const struct gpunet_table *table, const struct table_device *device);

/* Whether a large batch is read faster in the order of the shard. */
bool tier_wants_sorting(const struct embed_view *view);

#endif
