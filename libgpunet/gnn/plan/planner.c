#include "gnn/plan/planner.h"

#include <errno.h>

#include "embed/memory.h"
#include "gnn/plan/choose.h"

/* Mapped memory costs nothing until it is touched. */
static size_t node_room(const struct planner *planner)
{
    return (planner->graph.store->nodes / 64 + (size_t)1) * 64 + BATCH_NODES_MAX;
}

static size_t mapped_bytes(const struct planner *planner)
{
    return node_room(planner) * sizeof(uint32_t) + 2 * node_room(planner) / 8;
}

int planner_create(struct planner *planner, const struct store *store, const struct model *model,
                   struct mesh *mesh)
{
    uint8_t *memory = NULL;
    int status;

    *planner = (struct planner){.model = model, .mesh = mesh};
    status = graph_create(&planner->graph, store, mesh->team.rank, mesh->team.size);
    if (status == 0)
        status = memory_allocate(&planner->blocks, model->layer_count, sizeof(struct block),
                                 "a batch's plan");
    for (uint32_t i = 0; i < model->layer_count && status == 0; i++)
        status = block_create(&planner->blocks[i], mesh->team.size);
    if (status == 0)
        status = memory_map(mapped_bytes(planner), "a batch's plan", &memory);
    if (status)
        return status;
    planner->row_of = (void *)memory;
    planner->is_chosen = (void *)(planner->row_of + node_room(planner));
    planner->is_seen = planner->is_chosen + node_room(planner) / 64;
    return 0;
}

void planner_free(struct planner *planner)
{
    struct words *all[] = {&planner->added,  &planner->recomputed, &planner->targets,
                           &planner->wanted, &planner->asking,     &planner->sample,
                           &planner->spare};

    for (size_t i = 0; i < ARRAY_LENGTH(all); i++)
        free(all[i]->at);
    for (uint32_t i = 0; planner->blocks && i < planner->model->layer_count; i++)
        block_free(&planner->blocks[i]);
    free(planner->blocks);
    if (planner->row_of)
        memory_unmap(planner->row_of, mapped_bytes(planner));
    graph_free(&planner->graph);
}

int planner_want(struct planner *planner, const uint32_t *nodes, size_t count)
{
    struct words *wanted = &planner->wanted;

    if (vector_room(wanted, min_u64(count, node_room(planner))))
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        wanted->at[wanted->count] = nodes[i];
        wanted->count += !bit_test(planner->is_seen, nodes[i]);
        planner->is_seen[nodes[i] / 64] |= UINT64_C(1) << nodes[i] % 64;
    }
    return 0;
}

void planner_forget(struct planner *planner)
{
    for (size_t i = 0; i < planner->wanted.count; i++)
        planner->is_seen[planner->wanted.at[i] / 64] = 0;
}

void planner_place_fresh(struct planner *planner, struct block *block, enum freshness freshness)
{
    const struct words *all = freshness == FRESH_ADDED        ? &planner->added
                              : freshness == FRESH_RECOMPUTED ? &planner->recomputed
                                                              : &planner->targets;
    struct nodes own = graph_own_share(&planner->graph, graph_nodes_in(&planner->graph, all));
    uint32_t first_row = planner_shard_rows(planner);

    block->fresh_count = nodes_count(own);
    for (uint32_t i = 0; i < block->fresh_count; i++)
        planner->row_of[nodes_at(own, i)] = first_row + i;
}

static int list_added(struct planner *planner)
{
    const struct graph *graph = &planner->graph;

    if (vector_reset(&planner->added, graph->batch->count))
        return -ENOMEM;
    for (uint32_t row = 0; row < graph->batch->count; row++)
        vector_push(&planner->added, graph->store->nodes + row);
    return 0;
}

static int list_recomputed(struct planner *planner, double percent)
{
    const struct store *store = planner->graph.store;
    struct words *nodes = &planner->recomputed;

    for (size_t i = 0; i < nodes->count; i++)
        planner->is_chosen[nodes->at[i] / 64] = 0;
    if (choose_candidates(&planner->graph, percent, nodes, &planner->spare) ||
        vector_room(nodes, planner->added.count))
        return -ENOMEM;
    for (size_t i = 0; i < nodes->count; i++)
        __builtin_prefetch(&store->offsets[nodes->at[i]]);
    for (size_t i = 0; i < nodes->count; i++) {
        struct store_list sources = store_sources(store, nodes->at[i]);

        __builtin_prefetch(sources.nodes);
        __builtin_prefetch(sources.nodes + sources.count);
    }
    for (size_t i = 0; i < planner->added.count; i++)
        vector_push(nodes, planner->added.at[i]);
    for (size_t i = 0; i < nodes->count; i++)
        planner->is_chosen[nodes->at[i] / 64] |= UINT64_C(1) << nodes->at[i] % 64;
    return 0;
}

#define PRICES 2 /* for the last layer, and for those before it */

/* What one set of targets moves, in all the layers that have it. */
struct price {
    struct nodes targets;
    uint64_t part_bytes;
    uint64_t target_bytes; /* of attention scores, to each other rank */
    uint64_t row_bytes;
};

static uint64_t count_parts(const struct graph *graph, struct nodes targets)
{
    uint64_t parts = 0;

    for (int owner = 0; owner < graph->size; owner++) {
        struct nodes own = graph_take_share(graph, &targets, owner);

        for (uint32_t i = 0; i < nodes_count(own); i++) {
            struct nodes sources = graph_sources(graph, nodes_at(own, i));

            for (int rank = 0; nodes_count(sources) > 0; rank++)
                parts += nodes_count(graph_take_share(graph, &sources, rank)) > 0 && rank != owner;
        }
    }
    return parts;
}

/* The bound takes every other rank to have a part for every target. */
static uint64_t partials_cost(const struct graph *graph, const struct price prices[PRICES],
                              bool is_bound)
{
    uint64_t cost = 0;

    for (const struct price *price = prices; price < prices + PRICES; price++) {
        uint64_t pairs = nodes_count(price->targets) * (uint64_t)(graph->size - 1);

        cost += (is_bound ? pairs : count_parts(graph, price->targets)) * price->part_bytes +
                pairs * price->target_bytes;
    }
    return cost;
}

static int want_remote_sources(struct planner *planner, uint32_t target, int owner)
{
    const struct graph *graph = &planner->graph;
    struct nodes above = graph_sources(graph, target);
    struct nodes below = owner > 0 ? graph_take_share(graph, &above, owner - 1) : (struct nodes){0};

    graph_take_share(graph, &above, owner);

    const struct store_list lists[] = {below.stored, below.added, above.stored, above.added};

    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        if (planner_want(planner, lists[i].nodes, lists[i].count))
            return -ENOMEM;
    }
    return 0;
}

/* Adds to *cost, and stops counting once that has reached `limit`. */
static int add_pull_cost(struct planner *planner, const struct price *price, uint64_t limit,
                         uint64_t *cost)
{
    struct nodes left = price->targets;
    int status = 0;

    for (int owner = 0; owner < planner->graph.size && status == 0; owner++) {
        struct nodes own = graph_take_share(&planner->graph, &left, owner);
        uint64_t before = *cost;

        planner->wanted.count = 0;
        for (uint32_t i = 0; i < nodes_count(own) && *cost < limit && status == 0; i++) {
            status = want_remote_sources(planner, nodes_at(own, i), owner);
            *cost = before + planner->wanted.count * price->row_bytes;
        }
        planner_forget(planner);
    }
    return status;
}

static int choose_strategy(struct planner *planner, uint32_t *strategy)
{
    const struct graph *graph = &planner->graph;
    struct price prices[PRICES] = {{.targets = graph_nodes_in(graph, &planner->recomputed)},
                                   {.targets = graph_nodes_in(graph, &planner->added)}};
    uint64_t pull = 0;
    int status = 0;

    for (uint32_t i = 0; i < planner->model->layer_count; i++) {
        const struct layer *layer = &planner->model->layers[i];
        struct price *price = &prices[i + 1 == planner->model->layer_count];

        price->part_bytes += layer->message_width * sizeof(float);
        price->target_bytes += layer->heads * sizeof(float);
        price->row_bytes += layer->row_width * sizeof(float) + sizeof(uint32_t);
    }

    /* Pulling usually passes the bound within its first few targets. */
    uint64_t bound = partials_cost(graph, prices, true);

    for (size_t i = 0; i < PRICES && status == 0; i++)
        status = add_pull_cost(planner, &prices[i], bound, &pull);
    *strategy = pull < bound && pull < partials_cost(graph, prices, false)
                    ? GPUNET_GNN_STRATEGY_PULL
                    : GPUNET_GNN_STRATEGY_PARTIALS;
    return status;
}

static int plan_budget(struct planner *planner, const struct method *method,
                       struct gpunet_gnn_report *report)
{
    const struct graph *graph = &planner->graph;
    uint32_t layers = planner->model->layer_count;
    int status = list_recomputed(planner, layers > 1 ? method->budget_percent : 0);

    report->recomputed = planner->recomputed.count - planner->added.count;
    report->strategy = method->strategy;
    if (status == 0 && method->strategy == GPUNET_GNN_STRATEGY_AUTO)
        status = choose_strategy(planner, &report->strategy);
    for (uint32_t i = 0; i < layers && status == 0; i++) {
        struct nodes targets =
            graph_nodes_in(graph, i + 1 < layers ? &planner->recomputed : &planner->added);
        enum freshness freshness = i == 0 ? FRESH_ADDED : FRESH_RECOMPUTED;

        status = report->strategy == GPUNET_GNN_STRATEGY_PARTIALS
                     ? plan_partials(planner, i, targets, freshness)
                     : plan_pull(planner, i, graph_own_share(graph, targets), freshness, method);
    }
    return status;
}

/* From the last layer back, each node is computed once, by its owner. */
static int plan_hops(struct planner *planner, const struct method *method)
{
    const struct graph *graph = &planner->graph;
    struct nodes targets = graph_own_share(graph, graph_nodes_in(graph, &planner->added));
    int status = 0;

    for (uint32_t i = planner->model->layer_count; i-- > 0 && status == 0;) {
        status = plan_pull(planner, i, targets, i == 0 ? FRESH_ADDED : FRESH_ALL, method);
        targets = graph_nodes_in(graph, &planner->targets);
    }
    return status;
}

int planner_plan(struct planner *planner, const struct batch *batch, const struct method *method,
                 struct gpunet_gnn_report *report)
{
    if (graph_add_batch(&planner->graph, batch) || list_added(planner))
        return -ENOMEM;
    report->mode = method->mode;
    report->strategy = GPUNET_GNN_STRATEGY_PULL;
    report->candidates = planner->graph.candidates.count;
    return method->mode == GPUNET_GNN_MODE_BUDGET ? plan_budget(planner, method, report)
                                                  : plan_hops(planner, method);
}
