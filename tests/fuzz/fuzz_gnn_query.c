/* Any bytes as a client's query, which goes as far as the plan of a rank that is alone. */
#include "fuzz.h"
#include "gnn/plan/planner.h"
#include "gnn/service/protocol.h"

#define NODES 6
#define WIDTH 2

/* Five stored nodes and a held-out one, whose lists are empty. */
static const int64_t numbers[NODES] = {0, 1, 2, 3, 50, 7};
static const uint64_t offsets[] = {0, 3, 5, 7, 8, 8, 8, 8};
static const uint32_t neighbours[] = {1, 2, 3, 0, 2, 0, 1, 0};

static void check_rewriting(const struct query *query, const uint8_t *message, size_t bytes)
{
    size_t reserved_at = offsetof(struct query_header, reserved);
    size_t rest = sizeof(struct query_header);
    struct bytes again = {0};

    if (query_write(&again, &query->batch, &query->method) == 0)
        fuzz_require(again.count == bytes && memcmp(again.at, message, reserved_at) == 0 &&
                     memcmp(again.at + rest, message + rest, bytes - rest) == 0);
    free(again.at);
}

static void check_plan(const struct planner *planner, const struct batch *batch)
{
    for (uint32_t i = 0; i < planner->model->layer_count; i++) {
        const struct block *block = &planner->blocks[i];

        fuzz_require(lists_count(&block->edges) == block->selves.count);
        fuzz_require(block->selves.count ==
                     (i + 1 < planner->model->layer_count ? block[1].fresh_count : batch->count));
        for (size_t k = 0; k < block->edges.rows.count; k++)
            fuzz_require(block->edges.rows.at[k] < NODES - 1 + block->fresh_count);
    }
}

static void plan(const struct store *store, const struct query *query)
{
    struct layer layers[] = {{.kind = LAYER_GCN, .aggregation = AGGREGATION_SUM},
                             {.kind = LAYER_SAGE}};
    const struct model model = {layers, ARRAY_LENGTH(layers), .fingerprint = 0};
    struct method method = {GPUNET_GNN_MODE_BUDGET, .budget_percent = 50};
    struct gpunet_gnn_report report = {0};
    struct batch batch = {0};
    struct planner planner;
    struct mesh mesh;

    if (method_take(&method, &query->method, model.layer_count) == 0 &&
        batch_take(&batch, store, &query->batch) == 0) {
        fuzz_require(mesh_create(&mesh, NULL) == 0);
        fuzz_require(planner_create(&planner, store, &model, &mesh) == 0);
        fuzz_require(planner_plan(&planner, &batch, &method, &report) == 0);
        fuzz_require(report.recomputed <= report.candidates && report.candidates < NODES);
        check_plan(&planner, &batch);
        planner_free(&planner);
        mesh_free(&mesh);
    }
    batch_free(&batch);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = {data, size, false};
    struct store store = {
        .nodes = NODES - 1,
        .held_out = 1,
        .width = WIDTH,
        .undirected = fuzz_choose(&input, 2),
        .ids = {.count = NODES, .numbers = numbers},
        .offsets = offsets,
        .neighbours = neighbours,
    };
    uint8_t *message = fuzz_copy(input.at, input.left);
    struct query query = {0};
    uint32_t twins[2];

    fuzz_require(ids_index(&store.ids, twins) == 0);
    if (query_read(&query, message, input.left) == 0) {
        check_rewriting(&query, message, input.left);
        plan(&store, &query);
    }
    query_free(&query);
    ids_free_index(&store.ids);
    free(message);
    return 0;
}
