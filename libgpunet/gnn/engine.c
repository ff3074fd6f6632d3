/* Opening and closing a model on the ranks. */
#include "gnn/engine.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/fork.h"
#include "embed/memory.h"
#include "socket/options.h"

#define KNOWN_FLAGS (GPUNET_GNN_CUDA | GPUNET_GNN_NO_EMBEDDINGS)
#define DEFAULT_BUDGET_PERCENT 10

int engine_fail(struct gpunet_gnn *gnn, int status)
{
    if (!gnn->failure) {
        snprintf(gnn->failure_text, sizeof(gnn->failure_text), "%s", error_text());
        gnn->failure = status;
        gpunet_group_abort(gnn->mesh.team.group, gnn->failure_text);
    }
    return error_set(status, "%s", gnn->failure_text);
}

int engine_check(struct gpunet_gnn *gnn)
{
    int status = gnn->failure;

    if (status)
        return error_set(status, "%s", gnn->failure_text);
    return gnn->mesh.team.size > 1 ? gpunet_group_error(gnn->mesh.team.group) : 0;
}

static int read_files(struct gpunet_gnn *gnn, const char *store, const char *model)
{
    struct model_choices choices;
    int status = model_parse_choices(gnn->options.aggregation, gnn->options.activation, &choices);

    if (status == 0)
        status = model_load(&gnn->model, model, choices);
    if (status == 0)
        status = store_open(&gnn->store, store);
    if (status == 0 && gnn->store.width != gnn->model.layers[0].input_width)
        return error_set(-EINVAL,
                         "the feature width is wrong: %s takes %" PRIu32 ", and %s has %" PRIu32,
                         model, gnn->model.layers[0].input_width, store, gnn->store.width);
    return status;
}

static int take_default_method(struct gpunet_gnn *gnn)
{
    bool has_embeddings = !(gnn->options.flags & GPUNET_GNN_NO_EMBEDDINGS);

    gnn->default_method.mode = has_embeddings ? GPUNET_GNN_MODE_BUDGET : GPUNET_GNN_MODE_EXACT;
    gnn->default_method.budget_percent = DEFAULT_BUDGET_PERCENT;
    return method_take(&gnn->default_method, gnn->options.method, gnn->model.layer_count);
}

static int prepare(struct gpunet_gnn *gnn, struct gpunet_group *group, const char *store,
                   const char *model)
{
    int status = mesh_create(&gnn->mesh, group);

    if (status == 0 && (!store || !model))
        return error_set(-EINVAL, "the store's or the model's name is a null pointer");
    if (status == 0 && gnn->options.flags & ~KNOWN_FLAGS)
        return error_set(-EINVAL, "gpunet_gnn_options has unknown flags");
    if (status == 0)
        status = read_files(gnn, store, model);
    if (status == 0)
        status = take_default_method(gnn);
    if (status == 0)
        status = planner_create(&gnn->planner, &gnn->store, &gnn->model, &gnn->mesh);
    if (status == 0)
        status =
            memory_allocate(&gnn->stages, gnn->model.layer_count, sizeof(struct stage), "a model");
    if (status == 0)
        status = memory_allocate(&gnn->tallies, (size_t)gnn->mesh.team.size, sizeof(struct tally),
                                 "a model");
    if (status)
        return status;
    return gnn->options.flags & GPUNET_GNN_CUDA ? processor_create_gpu(&gnn->processor)
                                                : processor_create_cpu(&gnn->processor);
}

static int compare_ranks(const struct gpunet_gnn *gnn)
{
    static const char *const subjects[] = {"graph", "model, aggregation or activation",
                                           "choice of whether to use embeddings"};
    const uint64_t own[] = {gnn->store.fingerprint, gnn->model.fingerprint,
                            gnn->options.flags & GPUNET_GNN_NO_EMBEDDINGS};
    uint64_t *all;
    int status = team_gather(&gnn->mesh.team, own, sizeof(own), &all);

    for (size_t i = 0; status == 0 && i < ARRAY_LENGTH(own) * (size_t)gnn->mesh.team.size; i++) {
        if (all[i] != all[i % ARRAY_LENGTH(own)])
            status = error_set(-EINVAL, "rank %zu has another %s than rank 0",
                               i / ARRAY_LENGTH(own), subjects[i % ARRAY_LENGTH(own)]);
    }
    free(all);
    return status;
}

static int show_weights(struct gpunet_gnn *gnn)
{
    int status = 0;

    for (uint32_t i = 0; i < gnn->model.layer_count && status == 0; i++) {
        const struct layer *layer = &gnn->model.layers[i];
        struct stage *stage = &gnn->stages[i];

        status = processor_show(gnn->processor, &stage->copies[1], layer->matrix,
                                layer->matrix_count, &stage->matrix);
        if (status == 0)
            status = processor_show(gnn->processor, &stage->copies[2], layer->bias,
                                    layer->output_width, &stage->bias);
    }
    return status;
}

static int start(struct gpunet_gnn *gnn, const char *store)
{
    int entry = processor_enter(gnn->processor);
    int status = team_agree(&gnn->mesh.team, entry ? entry : show_weights(gnn));

    if (status == 0)
        status = tables_open(gnn, store);
    if (entry == 0)
        processor_leave(gnn->processor);
    return status;
}

static void release_slabs(struct gpunet_gnn *gnn)
{
    if (!gnn->processor || processor_enter(gnn->processor))
        return;
    for (uint32_t i = 0; i < gnn->model.layer_count; i++) {
        for (size_t k = 0; k < ARRAY_LENGTH(gnn->stages[i].copies); k++)
            processor_release(gnn->processor, &gnn->stages[i].copies[k]);
    }
    for (int use = 0; use < SLAB_USES; use++)
        processor_release(gnn->processor, &gnn->slabs[use]);
    processor_leave(gnn->processor);
}

/* After a failure the other ranks may never close their tables, so nobody waits for them. */
static void close_tables(struct gpunet_gnn *gnn, bool is_orderly)
{
    for (uint32_t i = 0; gnn->stages && i < gnn->model.layer_count; i++) {
        struct stage *stage = &gnn->stages[i];

        if (!is_orderly)
            gpunet_table_abort(stage->table, gnn->failure ? gnn->failure_text : NULL);
        gpunet_table_close(stage->table);
        memory_unmap(stage->borrowed, stage->borrowed_bytes);
    }
}

/* Keeps the error text. */
static int destroy(struct gpunet_gnn *gnn, int status)
{
    char text[ERROR_TEXT_MAX];

    snprintf(text, sizeof(text), "%s", error_text());
    close_tables(gnn, status == 0);
    release_slabs(gnn);
    processor_destroy(gnn->processor);
    planner_free(&gnn->planner);
    mesh_free(&gnn->mesh);
    batch_free(&gnn->batch);
    model_free(&gnn->model);
    store_close(&gnn->store);
    free(gnn->stages);
    free(gnn->tallies);
    free(gnn->features.at);
    free(gnn->logits.at);
    pthread_cond_destroy(&gnn->turn_ended);
    pthread_mutex_destroy(&gnn->lock);
    free(gnn);
    return status ? error_set(status, "%s", text) : 0;
}

int gpunet_gnn_open(struct gpunet_group *group, const char *store, const char *model,
                    const struct gpunet_gnn_options *options, struct gpunet_gnn **gnn)
{
    const struct team team = team_of(group);
    struct gpunet_gnn *made = NULL;
    int status = gnn ? memory_allocate(&made, 1, sizeof(*made), "a model")
                     : error_set(-EINVAL, "the place for the handle is a null pointer");

    if (!made)
        return team_agree(&team, status);
    *gnn = NULL;
    made->generation = fork_generation();
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->turn_ended, NULL);
    status = OPTIONS_COPY_RESERVED(&made->options, options, "gpunet_gnn_options");
    if (status == 0)
        status = prepare(made, group, store, model);
    status = team_agree(&team, status);
    if (status == 0)
        status = compare_ranks(made);
    if (status == 0)
        status = start(made, store);
    if (status)
        return destroy(made, status);
    made->is_open = true;
    *gnn = made;
    return 0;
}

int gpunet_gnn_get_info(struct gpunet_gnn *gnn, struct gpunet_gnn_info *info)
{
    if (!gnn || !info || info->size < sizeof(info->size))
        return error_set(-EINVAL, "a model is needed, and an info struct with its `size` set");

    const struct gpunet_gnn_info all = {
        .size = info->size,
        .nodes = gnn->store.nodes,
        .width = gnn->store.width,
        .classes = model_classes(&gnn->model),
        .layers = gnn->model.layer_count,
        .ranks = (uint32_t)gnn->mesh.team.size,
        .is_undirected = gnn->store.undirected,
        .model = gnn->model.description,
        .arithmetic = gnn->processor->arithmetic,
        .embeddings = gnn->embeddings,
    };

    memcpy(info, &all, min_u64(info->size, sizeof(all)));
    return 0;
}

int gpunet_gnn_close(struct gpunet_gnn *gnn)
{
    if (!gnn || fork_is_inherited(gnn->generation))
        return 0;

    /* Once rank 0 has left, its closed sockets are no failure. */
    int status = gnn->is_open ? engine_check(gnn) : 0;

    if (status == 0 && gnn->is_open)
        status = gnn->mesh.team.rank == 0 ? engine_dismiss(gnn) : gpunet_gnn_follow(gnn);
    return destroy(gnn, status);
}
