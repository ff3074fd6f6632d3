/* Pulling: a target's owner gets each distinct source's row once, and aggregates alone. */
#include <errno.h>

#include "base/random.h"
#include "gnn/plan/choose.h"
#include "gnn/plan/planner.h"

#define PREFETCH_TARGETS 8

static int list_sources(struct planner *planner, uint32_t index, struct nodes targets,
                        const struct method *method)
{
    const struct graph *graph = &planner->graph;
    struct block *block = &planner->blocks[index];
    uint32_t most = method->mode == GPUNET_GNN_MODE_SAMPLE ? method->fanouts[index] : UINT32_MAX;
    uint64_t seed = random_mix(random_mix(method->seed) + index);
    int status =
        lists_reset(&block->edges) ? -ENOMEM : vector_reset(&block->selves, nodes_count(targets));

    for (uint32_t i = 0; i < nodes_count(targets) && status == 0; i++) {
        uint32_t target = nodes_at(targets, i);
        struct gathering all = {target, graph_sources(graph, target), .with_self = true};

        if (i + PREFETCH_TARGETS < targets.stored.count)
            __builtin_prefetch(
                store_sources(graph->store, targets.stored.nodes[i + PREFETCH_TARGETS]).nodes);
        if (nodes_count(all.sources) > most) {
            status = choose_sample(all.sources, most, random_mix(seed + target), &planner->sample);
            all.sources = graph_nodes_in(graph, &planner->sample);
        }
        all.of = nodes_count(all.sources);
        vector_push(&block->selves, target);
        if (status == 0)
            status = lists_add(&block->edges, graph, &planner->model->layers[index], &all);
    }
    return status;
}

static int list_wanted(struct planner *planner, const struct block *block)
{
    int status;

    planner->wanted.count = 0;
    status = planner_want(planner, block->selves.at, block->selves.count);
    if (status == 0)
        status = planner_want(planner, block->edges.rows.at, block->edges.rows.count);
    planner_forget(planner);
    return status ? status : words_sort_distinct(&planner->wanted, &planner->spare);
}

/* Parts the wanted nodes into fresh ones to ask for, stored ones to fetch, and our shard's. */
static int sort_wanted(struct planner *planner, struct block *block, enum freshness freshness)
{
    const struct graph *graph = &planner->graph;
    struct nodes left = graph_nodes_in(graph, &planner->wanted);

    if (vector_reset(&planner->asking, planner->wanted.count) ||
        vector_reset(&block->fetched, planner->wanted.count))
        return -ENOMEM;
    for (int rank = 0; rank < graph->size; rank++) {
        struct nodes theirs = graph_take_share(graph, &left, rank);
        size_t first = planner->asking.count;

        for (uint32_t i = 0; i < nodes_count(theirs); i++) {
            uint32_t node = nodes_at(theirs, i);

            if (rank == graph->rank)
                planner->row_of[node] = node - graph->stored_starts[rank];
            else if (planner_is_fresh(planner, freshness, node))
                vector_push(&planner->asking, node);
            else
                vector_push(&block->fetched, node);
        }
        block->shares[rank] = (struct share){first, planner->asking.count - first, 0, 0};
    }
    return 0;
}

/* Afterwards the shares are those of the answers. */
static int ask_owners(struct planner *planner, struct block *block)
{
    struct mesh *mesh = planner->mesh;
    size_t total = 0;
    int status;

    for (int rank = 0; rank < mesh->team.size; rank++) {
        if (rank == mesh->team.rank)
            continue;
        mesh_receive(mesh, rank, &block->shares[rank].received, sizeof(size_t));
        mesh_send(mesh, rank, &block->shares[rank].sent, sizeof(size_t));
    }
    status = mesh_run(mesh, false);
    for (int rank = 0; rank < mesh->team.size; rank++) {
        block->shares[rank].received_at = total;
        total += block->shares[rank].received;
    }
    if (status == 0)
        status = vector_reset(&block->asked, total);
    if (status)
        return status;
    block->asked.count = total;
    status = mesh_exchange(mesh, block->shares, planner->asking.at, block->asked.at,
                           sizeof(uint32_t), false);
    for (int rank = 0; rank < mesh->team.size; rank++) {
        struct share asks = block->shares[rank];

        block->shares[rank] =
            (struct share){asks.received_at, asks.received, asks.sent_at, asks.sent};
    }
    return status;
}

static int list_earlier_targets(struct planner *planner, const struct block *block)
{
    const struct graph *graph = &planner->graph;
    struct nodes own = graph_own_share(graph, graph_nodes_in(graph, &planner->wanted));
    struct words *targets = &planner->targets;

    if (vector_reset(targets, nodes_count(own) + block->asked.count))
        return -ENOMEM;
    for (uint32_t i = 0; i < nodes_count(own); i++)
        vector_push(targets, nodes_at(own, i));
    for (size_t i = 0; i < block->asked.count; i++)
        vector_push(targets, block->asked.at[i]);
    return words_sort_distinct(targets, &planner->spare);
}

static void turn_into_rows(const struct planner *planner, struct words *nodes)
{
    for (size_t i = 0; i < nodes->count; i++)
        nodes->at[i] = planner->row_of[nodes->at[i]];
}

static void place_pulled(struct planner *planner, struct block *block)
{
    uint32_t row = planner_shard_rows(planner) + (uint32_t)block->fresh_count;

    for (size_t i = 0; i < planner->asking.count; i++)
        planner->row_of[planner->asking.at[i]] = row++;
    for (size_t i = 0; i < block->fetched.count; i++)
        planner->row_of[block->fetched.at[i]] = row++;
    block->pulled_count = planner->asking.count + block->fetched.count;
}

int plan_pull(struct planner *planner, uint32_t index, struct nodes targets,
              enum freshness freshness, const struct method *method)
{
    struct block *block = &planner->blocks[index];
    int status = list_sources(planner, index, targets, method);

    block->merges = false;
    if (status == 0)
        status = list_wanted(planner, block);
    if (status == 0)
        status = sort_wanted(planner, block, freshness);
    if (status == 0)
        status = ask_owners(planner, block);
    if (status == 0 && freshness == FRESH_ALL)
        status = list_earlier_targets(planner, block);
    if (status)
        return status;
    planner_place_fresh(planner, block, freshness);
    place_pulled(planner, block);
    turn_into_rows(planner, &block->edges.rows);
    turn_into_rows(planner, &block->selves);
    turn_into_rows(planner, &block->asked);
    return 0;
}
