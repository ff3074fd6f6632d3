#include "gnn/plan/batch.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "socket/options.h"

int batch_check_shape(const struct gpunet_gnn_batch *given)
{
    if (given->count > BATCH_NODES_MAX || given->edge_count > BATCH_EDGES_MAX ||
        given->name_count > BATCH_EDGES_MAX || given->width > STORE_WIDTH_MAX)
        return error_set(-E2BIG, "a batch has at most %d nodes, %d features each, and %d edges",
                         BATCH_NODES_MAX, STORE_WIDTH_MAX, BATCH_EDGES_MAX);
    if ((given->count && given->width && !given->features) ||
        (given->edge_count && !given->edges) || (given->name_count && !given->names))
        return error_set(-EINVAL, "the batch's features, edges or names are a null pointer");
    for (uint64_t i = 0; i < given->name_count; i++) {
        if (!given->names[i])
            return error_set(-EINVAL, "the batch's name %" PRIu64 " is a null pointer", i);
    }
    return 0;
}

static int check_features(const struct store *store, const struct gpunet_gnn_batch *given)
{
    if (given->count > 0 && given->width != store->width)
        return error_set(-EINVAL,
                         "the feature width is wrong: the batch has %" PRIu64
                         ", and the model takes %" PRIu32,
                         given->width, store->width);
    for (uint64_t i = 0; i < given->count * given->width; i++) {
        if (unlikely(!isfinite(given->features[i])))
            return error_set(-EINVAL, "feature %" PRIu64 " of the batch's row %" PRIu64 " is %g",
                             i % given->width, i / given->width, (double)given->features[i]);
    }
    return 0;
}

static int find_stored(const struct store *store, const struct gpunet_gnn_batch *given,
                       const struct gpunet_gnn_edge *edge, uint32_t *node)
{
    const char *name = NULL;
    char shown[IDS_SHOWN_MAX];

    if (given->name_count && (uint64_t)edge->other >= given->name_count)
        return error_set(-EINVAL, "an edge has name %" PRId64 ", and the batch has %" PRIu64,
                         edge->other, given->name_count);
    if (given->name_count)
        name = given->names[edge->other];
    *node = name ? ids_find_text(&store->ids, name, strlen(name))
                 : ids_find_number(&store->ids, edge->other);
    if (likely(*node < store->nodes))
        return 0;
    if (*node != IDS_NONE)
        return error_set(-ENOENT,
                         "unknown neighbour %s of the batch's row %" PRIu32
                         ": that node is held out of the stored graph",
                         ids_show(&store->ids, *node, shown), edge->node);
    if (name)
        return error_set(-ENOENT, "unknown neighbour \"%.80s\" of the batch's row %" PRIu32, name,
                         edge->node);
    return error_set(-ENOENT, "unknown neighbour %" PRId64 " of the batch's row %" PRIu32,
                     edge->other, edge->node);
}

static int find_other(const struct store *store, const struct gpunet_gnn_batch *given,
                      uint64_t index, uint32_t *node)
{
    const struct gpunet_gnn_edge *edge = &given->edges[index];
    bool is_new = edge->kind == GPUNET_GNN_FROM_NEW;

    if (edge->kind > GPUNET_GNN_FROM_NEW)
        return error_set(-EINVAL, "edge %" PRIu64 " has the unknown kind %" PRIu32, index,
                         edge->kind);
    if (edge->node >= given->count || (is_new && (uint64_t)edge->other >= given->count))
        return error_set(-EINVAL, "edge %" PRIu64 " names row %" PRId64 " of a batch of %" PRIu64,
                         index, edge->node >= given->count ? edge->node : edge->other,
                         given->count);
    *node = store->nodes + (uint32_t)edge->other;
    return is_new ? 0 : find_stored(store, given, edge, node);
}

/* Counts the lists' entries, or else stores them from each list's end backwards. */
static void place_edges(struct batch *batch, const struct store *store,
                        const struct gpunet_gnn_batch *given, bool counts)
{
    uint32_t *words = batch->lists.at;

    for (uint64_t i = given->edge_count; i-- > 0;) {
        const struct gpunet_gnn_edge *edge = &given->edges[i];
        uint32_t other = batch->others.at[i];
        uint32_t node = store->nodes + edge->node;
        bool is_target = edge->kind == GPUNET_GNN_TO_STORED && !store->undirected;
        const uint32_t lists[] = {edge->node + (is_target ? batch->count : 0),
                                  other - store->nodes};
        const uint32_t values[] = {other, node};
        int ways = other == node ? 0 : 1 + (store->undirected && other >= store->nodes);

        for (int way = 0; way < ways; way++) {
            if (counts)
                words[lists[way]]++;
            else
                words[--words[lists[way]]] = values[way];
        }
    }
}

static void tidy_lists(struct batch *batch)
{
    uint32_t *words = batch->lists.at;
    uint32_t end = words[0];

    for (uint32_t list = 0; list < 2 * batch->count; list++) {
        uint32_t *values = words + words[list];
        size_t count = sort_distinct(values, words[list + 1] - words[list], batch->spare.at);

        memmove(words + end, values, count * sizeof(*values));
        words[list] = end;
        end += (uint32_t)count;
    }
    words[2 * batch->count] = end;
    batch->lists.count = end;
}

int batch_take(struct batch *batch, const struct store *store, const struct gpunet_gnn_batch *given)
{
    size_t offsets = 2 * given->count + 1;
    int status = batch_check_shape(given);

    if (status == 0)
        status = check_features(store, given);
    if (status == 0 && (vector_reset(&batch->lists, offsets + 2 * given->edge_count) ||
                        vector_reset(&batch->others, given->edge_count) ||
                        vector_reset(&batch->spare, given->edge_count)))
        status = -ENOMEM;
    for (uint64_t i = 0; i < given->edge_count && status == 0; i++)
        status = find_other(store, given, i, &batch->others.at[i]);
    if (status)
        return status;
    batch->count = (uint32_t)given->count;
    memset(batch->lists.at, 0, offsets * sizeof(uint32_t));
    place_edges(batch, store, given, true);
    batch->lists.at[0] += (uint32_t)offsets;
    for (size_t i = 1; i < offsets; i++)
        batch->lists.at[i] += batch->lists.at[i - 1];
    place_edges(batch, store, given, false);
    tidy_lists(batch);
    return 0;
}

void batch_free(struct batch *batch)
{
    free(batch->lists.at);
    free(batch->others.at);
    free(batch->spare.at);
}

static int take_fanouts(struct method *method, const struct gpunet_gnn_method *given,
                        uint32_t layers)
{
    if (given->fanout_count != layers || !given->fanouts)
        return error_set(-EINVAL,
                         "sampling needs a fan-out for each of the model's %" PRIu32
                         " layers, and has %" PRIu64,
                         layers, given->fanouts ? given->fanout_count : 0);
    for (uint32_t i = 0; i < layers; i++) {
        if (given->fanouts[i] == 0)
            return error_set(-EINVAL, "a fan-out must be at least 1");
        method->fanouts[i] = given->fanouts[i];
    }
    return 0;
}

int method_take(struct method *method, const struct gpunet_gnn_method *given, uint32_t layers)
{
    struct gpunet_gnn_method known;
    int status = options_copy(&known, sizeof(known), given, "gpunet_gnn_method");

    if (status)
        return status;
    if (known.mode > GPUNET_GNN_MODE_SAMPLE || known.strategy > GPUNET_GNN_STRATEGY_PARTIALS)
        return error_set(-EINVAL,
                         "the method's mode %" PRIu32 " or strategy %" PRIu32 " is unknown",
                         known.mode, known.strategy);
    if (!(known.budget_percent >= 0 && known.budget_percent <= 100))
        return error_set(-EINVAL, "the budget of %g%% is not from 0 to 100", known.budget_percent);
    if (known.mode == GPUNET_GNN_MODE_DEFAULT &&
        (known.budget_percent > 0 || known.fanout_count > 0))
        return error_set(-EINVAL, "the method has a budget or fan-outs, but its mode is not set");
    if (known.mode != GPUNET_GNN_MODE_DEFAULT)
        *method =
            (struct method){known.mode, known.strategy, known.budget_percent, .seed = known.seed};
    else if (known.strategy != GPUNET_GNN_STRATEGY_AUTO)
        method->strategy = known.strategy;
    if (method->mode != GPUNET_GNN_MODE_BUDGET && method->strategy == GPUNET_GNN_STRATEGY_PARTIALS)
        return error_set(-EINVAL, "partial results need a budget: the exact computation and "
                                  "sampling pull rows");
    return known.mode == GPUNET_GNN_MODE_SAMPLE ? take_fanouts(method, &known, layers) : 0;
}
