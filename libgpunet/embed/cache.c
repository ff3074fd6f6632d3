#include "embed/cache.h"

#include <string.h>

#include "embed/memory.h"

#define USES_MAX 3
#define SMALL_QUEUE_SHARE 20

/* Rows are handled in runs, so that their cache misses overlap and other threads get a turn. */
#define RUN 32

/* Links are a slot's number plus one, and 0 is none. */
struct slot {
    int64_t id;
    uint64_t epoch : 62;
    uint64_t uses : 2;
    uint32_t next_in_bucket;
    uint32_t next_in_queue;
};

struct queue {
    uint32_t oldest;
    uint32_t newest;
    size_t length;
};

struct cache {
    pthread_mutex_t lock;
    const struct stamps *stamps;
    size_t capacity;
    size_t row_bytes;
    uint8_t *memory;
    struct slot *slots;
    uint32_t *buckets;
    uint16_t *ghosts; /* marks of ids that left the small queue, each until another replaces it */
    uint8_t *rows;
    struct queue small;
    struct queue main;
};

#define SLOT_OVERHEAD (sizeof(struct slot) + sizeof(uint32_t) + sizeof(uint16_t))
#define ROWS_ALIGNMENT 64

size_t cache_capacity(uint64_t bytes, size_t row_bytes)
{
    return min_u64(excess_u64(bytes, ROWS_ALIGNMENT) / (row_bytes + SLOT_OVERHEAD), UINT32_MAX - 1);
}

size_t cache_bytes(size_t capacity, size_t row_bytes)
{
    return capacity ? capacity * (row_bytes + SLOT_OVERHEAD) + ROWS_ALIGNMENT : 0;
}

int cache_create(size_t capacity, size_t row_bytes, const struct stamps *stamps,
                 struct cache **cache)
{
    size_t overhead = capacity * SLOT_OVERHEAD;
    struct cache *made;
    int status = memory_allocate(&made, 1, sizeof(*made), "a cache");

    if (status == 0)
        status = memory_map(cache_bytes(capacity, row_bytes), "cached rows", &made->memory);
    if (status) {
        free(made);
        return status;
    }
    pthread_mutex_init(&made->lock, NULL);
    made->stamps = stamps;
    made->capacity = capacity;
    made->row_bytes = row_bytes;
    made->slots = (struct slot *)made->memory;
    made->buckets = (uint32_t *)(made->slots + capacity);
    made->ghosts = (uint16_t *)(made->buckets + capacity);
    made->rows = made->memory + overhead + -overhead % ROWS_ALIGNMENT;
    *cache = made;
    return 0;
}

void cache_destroy(struct cache *cache)
{
    if (!cache)
        return;
    memory_unmap(cache->memory, cache_bytes(cache->capacity, cache->row_bytes));
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static struct slot *slot_at(const struct cache *cache, uint32_t link)
{
    return &cache->slots[link - 1];
}

static uint8_t *row_at(const struct cache *cache, uint32_t link)
{
    return cache->rows + (link - 1) * cache->row_bytes;
}

/* The link that leads to the id's slot, or else the empty one at the end of its bucket. */
static uint32_t *find(const struct cache *cache, int64_t id)
{
    uint32_t *link = &cache->buckets[id_bucket(id, cache->capacity)];

    while (*link && slot_at(cache, *link)->id != id)
        link = &slot_at(cache, *link)->next_in_bucket;
    return link;
}

static void push(const struct cache *cache, struct queue *queue, uint32_t link)
{
    if (queue->length++)
        slot_at(cache, queue->newest)->next_in_queue = link;
    else
        queue->oldest = link;
    queue->newest = link;
}

static uint32_t pop(const struct cache *cache, struct queue *queue)
{
    uint32_t link = queue->oldest;

    queue->oldest = slot_at(cache, link)->next_in_queue;
    queue->length--;
    return link;
}

static uint16_t *ghost_of(const struct cache *cache, int64_t id)
{
    return &cache->ghosts[id_bucket(id, cache->capacity / 4 + 1)];
}

static uint16_t mark_of(int64_t id)
{
    return (uint16_t)stamp_scramble((uint64_t)id) | 1;
}

static uint32_t evict(struct cache *cache)
{
    for (;;) {
        bool from_small =
            cache->small.length > cache->capacity / SMALL_QUEUE_SHARE || !cache->main.length;
        uint32_t link = pop(cache, from_small ? &cache->small : &cache->main);
        struct slot *slot = slot_at(cache, link);

        if (slot->uses) {
            slot->uses--;
            push(cache, &cache->main, link);
            continue;
        }
        if (from_small)
            *ghost_of(cache, slot->id) = mark_of(slot->id);
        *find(cache, slot->id) = slot->next_in_bucket;
        return link;
    }
}

static uint32_t admit(struct cache *cache, int64_t id, bool is_hot)
{
    size_t used = cache->small.length + cache->main.length;
    bool has_returned = *ghost_of(cache, id) == mark_of(id);
    uint32_t link = used < cache->capacity ? (uint32_t)used + 1 : evict(cache);

    *slot_at(cache, link) = (struct slot){.id = id};
    *find(cache, id) = link;
    push(cache, is_hot || has_returned ? &cache->main : &cache->small, link);
    return link;
}

/* An outdated row keeps its slot and its standing for when it is offered again. */
static uint32_t use(const struct cache *cache, int64_t id, uint64_t now)
{
    uint32_t link = *find(cache, id);
    struct slot *slot;

    if (!link)
        return 0;
    slot = slot_at(cache, link);
    if (slot->uses < USES_MAX)
        slot->uses++;
    if (!stamps_allow(cache->stamps, id, slot->epoch, now))
        return 0;
    __builtin_prefetch(row_at(cache, link));
    return link;
}

PREFETCHER void prefetch_slots(const struct cache *cache, const int64_t *ids, size_t count)
{
    for (size_t k = 0; k < count; k++) {
        uint32_t link = cache->buckets[id_bucket(ids[k], cache->capacity)];

        __builtin_prefetch(&cache->slots[link - (link > 0)]);
    }
}

size_t cache_take(struct cache *cache, int64_t *ids, uint32_t *places, size_t count, uint8_t *rows)
{
    uint64_t now = stamps_epoch(cache->stamps);
    size_t missing = 0;

    for (size_t first = 0; first < count; first += RUN) {
        size_t length = min_u64(RUN, count - first);
        uint32_t links[RUN];

        pthread_mutex_lock(&cache->lock);
        prefetch_slots(cache, ids + first, length);
        for (size_t k = 0; k < length; k++)
            links[k] = use(cache, ids[first + k], now);
        for (size_t k = 0; k < length; k++) {
            if (links[k]) {
                memcpy(rows + places[first + k] * cache->row_bytes, row_at(cache, links[k]),
                       cache->row_bytes);
            } else {
                ids[missing] = ids[first + k];
                places[missing++] = places[first + k];
            }
        }
        pthread_mutex_unlock(&cache->lock);
    }
    return missing;
}

static void store(struct cache *cache, int64_t id, const uint8_t *row, uint64_t epoch, bool is_hot)
{
    uint32_t link = *find(cache, id);

    if (!link)
        link = admit(cache, id, is_hot);
    if (is_hot)
        slot_at(cache, link)->uses = USES_MAX;
    if (slot_at(cache, link)->epoch >= epoch)
        return;
    slot_at(cache, link)->epoch = epoch;
    memcpy(row_at(cache, link), row, cache->row_bytes);
}

void cache_offer(struct cache *cache, const struct picks *picks, const uint8_t *rows,
                 uint64_t epoch, bool are_hot)
{
    for (size_t first = 0; first < picks->count; first += RUN) {
        size_t end = min_u64(first + RUN, picks->count);

        pthread_mutex_lock(&cache->lock);
        prefetch_slots(cache, picks->ids + first, end - first);
        for (size_t k = first; k < end; k++)
            store(cache, picks->ids[k], rows + picks_place(picks, k) * cache->row_bytes, epoch,
                  are_hot);
        pthread_mutex_unlock(&cache->lock);
    }
}
