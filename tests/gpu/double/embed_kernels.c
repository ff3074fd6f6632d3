/* The host versions of a table's kernels. They decide as the GPU does, one id after another. */
#include <stdlib.h>
#include <string.h>

#include "embed/gpu/cache_logic.h"
#include "fake_cuda.h"

#define VIEW(pointer, count) ((pointer) = fake_cuda_view(pointer, (count) * sizeof(*(pointer))))

static struct embed_round view_round(struct embed_round round)
{
    struct embed_view *view = &round.view;
    uint64_t slots = view->sets * view->ways;

    if (((uintptr_t)round.rows | (uintptr_t)round.staged | view->row_bytes) % round.vector_bytes ||
        round.tile_rows > EMBED_THREADS)
        abort();
    VIEW(view->rows, slots * view->row_bytes);
    VIEW(view->ids, slots);
    VIEW(view->states, slots);
    VIEW(view->locks, view->sets);
    VIEW(view->scores, slots);
    VIEW(view->shard, max_u64(view->shard_rows * view->row_bytes, 1));
    view->stamps =
        fake_cuda_view(view->stamps, sizeof(*view->stamps) + view->stripes * sizeof(uint64_t));
    VIEW(round.ids, round.count);
    VIEW(round.rows, round.count * view->row_bytes);
    VIEW(round.control, 1);
    VIEW(round.tally, 1);
    VIEW(round.sorting, 1);
    VIEW(round.miss_ids, round.count);
    VIEW(round.miss_places, round.count);
    VIEW(round.staged, round.count * view->row_bytes);
    return round;
}

static void fill_slot(const struct embed_view *view, int64_t slot, const uint8_t *row,
                      uint64_t epoch)
{
    if (slot < 0)
        return;
    memcpy(view->rows + (uint64_t)slot * view->row_bytes, row, view->row_bytes);
    embed_publish(view, slot, epoch);
}

/* Races with writers by design, as under a sequence lock: a torn copy is noticed and made again. */
__attribute__((no_sanitize("thread"))) static void
copy_optimistically(uint8_t *target, const volatile uint8_t *source, size_t bytes)
{
#ifdef __SANITIZE_THREAD__
    for (size_t i = 0; i < bytes; i++)
        target[i] = source[i];
#else
    memcpy(target, (const uint8_t *)source, bytes);
#endif
}

/* False if the row changed meanwhile. */
static bool look_up(const struct embed_round *round, uint32_t index, uint64_t epoch)
{
    const struct embed_view *view = &round->view;
    int64_t id = (round->sorting ? round->sorting->ids : round->ids)[index];
    uint32_t place = round->sorting ? round->sorting->places[index] : index;
    uint8_t *target = round->rows + place * view->row_bytes;
    struct embed_source source = embed_resolve(round, id, epoch);

    if (!source.row) {
        embed_record_miss(round, id, place);
        return true;
    }
    copy_optimistically(target, source.row, view->row_bytes);
    if (!embed_is_whole(view, id, &source, epoch, embed_begun(view) != epoch))
        return false;
    if (!source.state && view->sets)
        fill_slot(view, embed_claim(round, id, epoch), target, epoch);
    embed_add(source.state ? &round->tally->cache_hits : &round->tally->shard_hits, 1);
    return true;
}

FAKE_KERNEL(embed_lookup, struct embed_round)
{
    struct embed_round round = view_round(*arguments);
    uint64_t epoch = embed_epoch(&round.view);

    for (uint32_t region = 0; round.sorting && region < EMBED_REGIONS; region++)
        round.sorting->counts[region] = round.sorting->filled[region] = 0;
    for (uint32_t index = 0; index < round.count; index++)
        for (; !look_up(&round, index, epoch); epoch = embed_epoch(&round.view))
            fake_cuda_pause();
    embed_end_lookup(&round);
}

/* As on a GPU, the first id is not the first served, and all rows are being cached at once. */
FAKE_KERNEL(embed_scatter, struct embed_round)
{
    struct embed_round round = view_round(*arguments);
    const struct embed_view *view = &round.view;
    int64_t *slots = calloc(round.count, sizeof(*slots));

    if (!slots)
        abort();
    embed_begin_scatter(&round);
    uint64_t epoch = round.tally->staged_epoch;
    uint64_t count = round.tally->staged_rows;

    for (uint64_t index = count; index-- > 0;)
        slots[index] = view->sets && epoch ? embed_claim(&round, round.miss_ids[index], epoch) : -1;
    for (uint64_t index = 0; index < count; index++) {
        uint8_t *target = round.rows + round.miss_places[index] * view->row_bytes;

        memcpy(target, round.staged + index * view->row_bytes, view->row_bytes);
        fill_slot(view, slots[index], target, epoch);
    }
    free(slots);
}

FAKE_KERNEL(embed_count, struct embed_round)
{
    struct embed_round round = view_round(*arguments);

    for (uint32_t place = 0; place < round.count; place++)
        round.sorting->counts[embed_region(&round.view, round.ids[place])]++;
}

FAKE_KERNEL(embed_sort, struct embed_round)
{
    struct embed_round round = view_round(*arguments);
    struct embed_sorting *sorting = round.sorting;
    uint32_t starts[EMBED_REGIONS] = {0};

    for (uint32_t region = 1; region < EMBED_REGIONS; region++)
        starts[region] = starts[region - 1] + sorting->counts[region - 1];
    for (uint32_t place = 0; place < round.count; place++) {
        uint32_t region = embed_region(&round.view, round.ids[place]);
        uint32_t position = starts[region] + sorting->filled[region]++;

        sorting->ids[position] = round.ids[place];
        sorting->places[position] = place;
    }
}

FAKE_KERNEL(embed_copy, struct embed_move)
{
    memcpy(fake_cuda_view(arguments->target, arguments->bytes),
           fake_cuda_view(arguments->source, arguments->bytes), arguments->bytes);
}
