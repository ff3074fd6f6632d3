#include "embed/gpu/tier.h"

#include <string.h>

#include "embed/gpu/cache_logic.h"
#include "embed/gpu/gpu.h"
#include "embed/memory.h"

/* An id, a state and a score, and a lock as if each slot had its own. */
#define SLOT_OVERHEAD (sizeof(int64_t) + sizeof(uint64_t) + 1 + sizeof(uint32_t))
#define TAGS_ALIGNMENT 128

/* Over more host memory than this, a GPU's random reads wait for address translation. */
#define TRANSLATED_BYTES (512 * MIB)

static void choose_shape(const struct gpunet_table *table, uint64_t bytes, struct embed_view *cache)
{
    const struct directory *directory = &table->directory;
    uint64_t slots = excess_u64(bytes, TAGS_ALIGNMENT) / (table->row_bytes + SLOT_OVERHEAD);

    if (directory->is_dense && slots >= directory->rows) {
        cache->ways = 1;
        cache->sets = directory->rows;
        return;
    }
    /* Hashed ids need slack for all to fit. */
    slots = min_u64(slots, 3 * directory->rows + EMBED_WAYS);
    cache->ways = (uint32_t)clamp_u64(slots, 1, EMBED_WAYS);
    cache->sets = slots / cache->ways;
}

static int allocate_cache(const struct gpunet_table *table, struct table_gpu *gpu)
{
    struct embed_view *cache = &gpu->cache;
    uint64_t slots = cache->sets * cache->ways;
    uint64_t rows_bytes = slots * table->row_bytes + -(slots * table->row_bytes) % TAGS_ALIGNMENT;
    uint64_t tags_bytes =
        slots * (SLOT_OVERHEAD - sizeof(uint32_t)) + cache->sets * sizeof(uint32_t);
    cuda_stream stream = table_device_stream(gpu->device);
    cuda_address memory;
    int status = cuda_check(cuda_driver.memory_allocate(&memory, rows_bytes + tags_bytes),
                            "allocate the cache that gpu_bytes allows");

    if (status)
        return status;
    gpu->bytes = rows_bytes + tags_bytes;
    cache->rows = (uint8_t *)(uintptr_t)memory;
    cache->ids = (int64_t *)(cache->rows + rows_bytes);
    cache->states = (uint64_t *)(cache->ids + slots);
    cache->locks = (uint32_t *)(cache->states + slots);
    cache->scores = (uint8_t *)(cache->locks + cache->sets);
    status = cuda_check(cuda_driver.fill_async(memory + rows_bytes, 0, tags_bytes, stream),
                        "clear the GPU's cache");
    return status ? status
                  : cuda_check(cuda_driver.stream_synchronize(stream), "clear the GPU's cache");
}

int gpu_tier_open(struct gpunet_table *table, uint64_t bytes)
{
    struct table_device *device;
    struct cuda_scope scope;
    int status = cuda_enter(NULL, NULL, &scope);

    if (status)
        return error_set(status, "a GPU cache or a pinned shard needs a current CUDA context: %s",
                         error_text());
    status = table_device_get(&scope, &device);
    if (status == 0)
        status = memory_allocate(&table->gpu, 1, sizeof(*table->gpu), "a GPU's cache");
    if (status == 0) {
        table->gpu->device = device;
        choose_shape(table, bytes, &table->gpu->cache);
    }
    if (status == 0 && table->gpu->cache.sets)
        status = allocate_cache(table, table->gpu);
    cuda_leave(&scope);
    return status;
}

void gpu_tier_close(struct gpunet_table *table)
{
    struct table_gpu *gpu = table->gpu;
    struct cuda_scope scope;

    if (gpu && gpu->cache.rows && cuda_enter_context(gpu->device->context, &scope) == 0) {
        cuda_driver.memory_free(cuda_address_of(gpu->cache.rows));
        cuda_leave(&scope);
    }
    free(gpu);
}

uint64_t gpu_cache_rows(const struct gpunet_table *table)
{
    return table->gpu ? table->gpu->cache.sets * table->gpu->cache.ways : 0;
}

uint64_t gpu_cache_bytes(const struct gpunet_table *table)
{
    return table->gpu ? table->gpu->bytes : 0;
}

int gpu_pin(const struct gpunet_table *table, size_t bytes, uint8_t **memory)
{
    struct cuda_scope scope;
    void *pinned;
    int status = cuda_enter_context(table->gpu->device->context, &scope);

    if (status)
        return status;
    status = cuda_check(cuda_driver.host_allocate(&pinned, max_u64(bytes, 1),
                                                  CUDA_HOST_PORTABLE | CUDA_HOST_DEVICE_MAP),
                        "pin the shard, which a host budget would put in a file");
    cuda_leave(&scope);
    if (status == 0)
        *memory = memset(pinned, 0, bytes);
    return status;
}

void gpu_unpin(const struct gpunet_table *table, void *memory)
{
    struct cuda_scope scope;

    if (memory && cuda_enter_context(table->gpu->device->context, &scope) == 0) {
        cuda_driver.host_free(memory);
        cuda_leave(&scope);
    }
}

struct embed_view tier_view(const struct gpunet_table *table, const struct table_device *device)
{
    const struct directory *directory = &table->directory;
    bool is_own_gpu = table->gpu && table->gpu->device == device;
    struct embed_view view = is_own_gpu ? table->gpu->cache : (struct embed_view){0};

    view.row_bytes = table->row_bytes;
    view.id_limit = directory->is_dense ? directory->rows : 0;
    if (!is_own_gpu)
        return view;
    view.stamps = table->stamps.words;
    view.stripes = table->stamps.stripes;
    if (table->shard && !(table->flags & GPUNET_TABLE_BORROW) && !directory->own.ids) {
        view.shard = table->shard;
        view.shard_rows = directory->shard_rows;
        view.first_id = directory->first_id;
        view.id_stride = (uint64_t)directory->id_stride;
    }
    return view;
}

bool tier_wants_sorting(const struct embed_view *view)
{
    bool caches_all = view->id_limit && view->sets == view->id_limit;

    return !caches_all && view->shard_rows * view->row_bytes > TRANSLATED_BYTES;
}
