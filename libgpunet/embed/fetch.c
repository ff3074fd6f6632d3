/* A fetch takes what the shard and the cache hold, and then asks once for each other id. */
#include <errno.h>
#include <string.h>

#include "codec/host.h"
#include "embed/access.h"
#include "embed/cache.h"
#include "embed/exchange.h"
#include "embed/shard.h"

struct repeat {
    uint32_t place;
    uint32_t original;
};

struct fetch {
    struct gpunet_table *table;
    struct workspace *workspace;
    enum fetch_purpose purpose;
    uint8_t *rows;
    uint64_t epoch;

    struct picks own; /* rows of the shard in memory */
    int64_t *ids;     /* the others, fewer after each step */
    uint32_t *places;
    size_t count;
    struct repeat *repeats;
    size_t repeat_count;
    struct route route;
    uint64_t found[TIER_COUNT];
};

static int set_own_apart(struct fetch *fetch, const int64_t *ids, size_t count)
{
    const struct gpunet_table *table = fetch->table;
    struct workspace *workspace = fetch->workspace;
    int64_t *own_rows = workspace_get(workspace, SCRATCH_OWN_ROWS, count * sizeof(int64_t));
    uint32_t *own_places = workspace_get(workspace, SCRATCH_OWN_PLACES, count * sizeof(uint32_t));
    size_t own = 0;
    size_t other = 0;

    fetch->ids = workspace_get(workspace, SCRATCH_IDS, count * sizeof(int64_t));
    fetch->places = workspace_get(workspace, SCRATCH_PLACES, count * sizeof(uint32_t));
    if (!own_rows || !own_places || !fetch->ids || !fetch->places)
        return -ENOMEM;
    /* Each id is written to both lists, since a branch on its owner could not be predicted. */
    for (uint32_t i = 0; i < count; i++) {
        int64_t row = table->disk ? -1 : directory_row_at(&table->directory, ids, i, count);

        own_rows[own] = row;
        own_places[own] = i;
        fetch->ids[other] = ids[i];
        fetch->places[other] = i;
        own += row >= 0;
        other += row < 0;
    }
    fetch->own = (struct picks){own_rows, own_places, own};
    fetch->count = other;
    fetch->found[TIER_SHARD] = own;
    return 0;
}

static int set_repeats_apart(struct fetch *fetch)
{
    size_t count = fetch->count;
    struct id_index seen = {.ids = fetch->ids, .bucket_count = 4 * count};

    if (count < 2)
        return 0;
    seen.buckets =
        workspace_get(fetch->workspace, SCRATCH_SEEN, seen.bucket_count * sizeof(uint32_t));
    fetch->repeats =
        workspace_get(fetch->workspace, SCRATCH_REPEATS, count * sizeof(struct repeat));
    if (!seen.buckets || !fetch->repeats)
        return -ENOMEM;
    memset(seen.buckets, 0, seen.bucket_count * sizeof(uint32_t));
    fetch->count = 0;
    for (size_t k = 0; k < count; k++) {
        uint32_t *bucket = id_index_probe(&seen, fetch->ids[k]);

        if (*bucket) {
            fetch->repeats[fetch->repeat_count++] =
                (struct repeat){fetch->places[k], fetch->places[*bucket - 1]};
        } else {
            fetch->ids[fetch->count] = fetch->ids[k];
            fetch->places[fetch->count] = fetch->places[k];
            *bucket = (uint32_t)++fetch->count;
        }
    }
    return 0;
}

static void offer(const struct fetch *fetch, const struct picks *picks)
{
    if (fetch->table->cache && fetch->purpose != FETCH_TO_WARM_GPU)
        cache_offer(fetch->table->cache, picks, fetch->rows, fetch->epoch,
                    fetch->purpose == FETCH_TO_WARM_HOST);
}

static int read_own(void *context)
{
    struct fetch *fetch = context;
    struct picks picks = route_picks_of(&fetch->route, fetch->table->team.rank);
    struct picks in_file = {fetch->ids, picks.places, picks.count};
    int status;

    if (!fetch->table->disk)
        return shard_read(fetch->table, &fetch->own, fetch->rows);
    status = shard_find(fetch->table, picks.ids, picks.count, fetch->ids);
    if (status == 0)
        status = shard_read(fetch->table, &in_file, fetch->rows);
    if (status == 0)
        offer(fetch, &picks);
    return status;
}

static void plan(void *context, struct piece *piece)
{
    const struct fetch *fetch = context;

    piece->answer_bytes = answer_fetch_bytes(fetch->table, piece->count);
}

static int decode(const struct fetch *fetch, const struct piece *piece, const uint8_t **answer)
{
    const struct gpunet_table *table = fetch->table;
    const uint8_t *encoded = *answer;
    uint8_t *decoded =
        workspace_get(fetch->workspace, SCRATCH_ROWS, piece->count * table->row_bytes);

    *answer = decoded;
    if (!decoded)
        return -ENOMEM;
    return codec_decode_on_host(table->codec, encoded, piece->answer_bytes, decoded,
                                piece->count * table->width);
}

static int scatter(void *context, const struct piece *piece, const uint8_t *answer)
{
    const struct fetch *fetch = context;
    struct picks picks = route_picks(&fetch->route, piece->first, piece->count);
    size_t row_bytes = fetch->table->row_bytes;
    int status = fetch->table->codec ? decode(fetch, piece, &answer)
                                     : exchange_expect(piece, piece->count * row_bytes);

    if (status)
        return status;
    for (size_t k = 0; k < picks.count; k++)
        memcpy(fetch->rows + picks.places[k] * row_bytes, answer + k * row_bytes, row_bytes);
    table_count(&fetch->table->rows_received, picks.count);
    if (!fetch->table->has_lost_peer)
        offer(fetch, &picks);
    return 0;
}

static int ask_owners(struct fetch *fetch)
{
    struct gpunet_table *table = fetch->table;
    struct picks wanted = {fetch->ids, fetch->places, fetch->count};
    int status = route_make(table, fetch->workspace, &wanted, &fetch->route);
    struct errand errand = {
        .kind = REQUEST_FETCH,
        .ids = fetch->route.ids,
        .runs = fetch->route.runs,
        .piece_ids = min_u64(answer_rows_max(table->row_bytes), request_ids_max(table, 0)),
        .context = fetch,
        .plan = plan,
        .meanwhile = read_own,
        .unpack = scatter,
    };

    return status ? status : exchange_run(table, fetch->workspace, &errand);
}

static void count_misses(struct fetch *fetch)
{
    const struct gpunet_table *table = fetch->table;

    for (size_t k = 0; table->disk && k < fetch->count; k++)
        fetch->found[TIER_DISK] += directory_row(&table->directory, fetch->ids[k]) >= 0;
    fetch->found[TIER_REMOTE] = fetch->count - fetch->found[TIER_DISK];
}

static int run(struct fetch *fetch, const int64_t *ids, size_t count)
{
    struct gpunet_table *table = fetch->table;
    int status = set_own_apart(fetch, ids, count);

    if (status)
        return status;
    if (table->cache && (fetch->purpose == FETCH_FOR_CALLER || fetch->purpose == FETCH_FOR_PEER)) {
        fetch->count =
            cache_take(table->cache, fetch->ids, fetch->places, fetch->count, fetch->rows);
        fetch->found[TIER_CACHE] = count - fetch->own.count - fetch->count;
    }
    if (fetch->count == 0)
        return shard_read(table, &fetch->own, fetch->rows);
    count_misses(fetch);
    status = set_repeats_apart(fetch);
    if (status == 0)
        status = ask_owners(fetch);
    for (size_t k = 0; k < fetch->repeat_count && status == 0; k++)
        memcpy(fetch->rows + fetch->repeats[k].place * table->row_bytes,
               fetch->rows + fetch->repeats[k].original * table->row_bytes, table->row_bytes);
    return status;
}

int fetch_rows(struct gpunet_table *table, const int64_t *ids, size_t count, uint8_t *rows,
               enum fetch_purpose purpose)
{
    struct fetch fetch = {
        .table = table, .purpose = purpose, .rows = rows, .epoch = stamps_epoch(&table->stamps)};
    int status = purpose == FETCH_FOR_PEER ? shard_find(table, ids, count, NULL) : 0;

    if (status == 0)
        status = workspace_take(table, &fetch.workspace);
    if (status)
        return status;
    status = run(&fetch, ids, count);
    workspace_return(table, fetch.workspace);
    for (size_t tier = 0; tier < TIER_COUNT && !status && purpose == FETCH_FOR_CALLER; tier++)
        table_count_rows(table, tier, fetch.found[tier]);
    return status;
}
