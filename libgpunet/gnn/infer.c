/* A batch's way through the ranks: rank 0 hands it out, all run the layers, and rank 0 collects. */
#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "embed/directory.h"
#include "gnn/layer.h"
#include "socket/options.h"

/* What rank 0 sends first. The batch's lists follow, and the features of the rank's own part. */
struct order {
    uint64_t count; /* 0: there will be no more */
    uint64_t list_words;
    struct method method;
};

struct part {
    size_t first;
    size_t count;
};

static struct part part_of(const struct gpunet_gnn *gnn, int rank)
{
    size_t first = share_start(gnn->batch.count, rank, gnn->mesh.team.size);

    return (struct part){first,
                         share_start(gnn->batch.count, rank + 1, gnn->mesh.team.size) - first};
}

static uint64_t bytes_so_far(const struct gpunet_gnn *gnn)
{
    uint64_t bytes = gnn->mesh.bytes_received;

    for (uint32_t i = 0; i < gnn->model.layer_count && gnn->stages[i].table; i++) {
        struct gpunet_table_info info = {.size = sizeof(info)};

        gpunet_table_get_info(gnn->stages[i].table, &info);
        bytes += info.bytes_sent + info.bytes_received;
    }
    return bytes;
}

static int run_layers(struct gpunet_gnn *gnn, const float *features, float *logits)
{
    struct slab *rows = &gnn->slabs[SLAB_ROWS];
    uint32_t layers = gnn->model.layer_count;
    size_t count = part_of(gnn, gnn->mesh.team.rank).count;
    size_t logit_count = count * model_classes(&gnn->model);
    int status = layer_reserve_rows(gnn, 0);

    if (status == 0)
        status = layer_take_features(gnn, features, count, rows->data);
    for (uint32_t i = 0; i < layers && status == 0; i++) {
        status = layer_aggregate(gnn, i);
        if (status == 0)
            status = i + 1 < layers ? layer_reserve_rows(gnn, i + 1)
                                    : processor_reserve(gnn->processor, rows, logit_count);
        if (status == 0)
            status = layer_finish(gnn, i, rows->data);
    }
    if (status)
        return status;
    processor_copy(gnn->processor, logits, rows->data, logit_count);
    return processor_wait(gnn->processor);
}

static int do_own_part(struct gpunet_gnn *gnn, const struct method *method, const float *features,
                       float *logits, struct gpunet_gnn_report *report)
{
    int status = planner_plan(&gnn->planner, &gnn->batch, method, report);

    if (status == 0)
        status = processor_enter(gnn->processor);
    if (status)
        return status;
    status = run_layers(gnn, features, logits);
    processor_leave(gnn->processor);
    for (uint32_t i = 0; i < gnn->model.layer_count; i++)
        report->edges += gnn->planner.blocks[i].edges.rows.count;
    return status;
}

static int hand_out(struct gpunet_gnn *gnn, const struct method *method, const float *features)
{
    const struct words *lists = &gnn->batch.lists;
    const struct order order = {gnn->batch.count, lists->count, *method};
    size_t width = gnn->store.width;

    for (int rank = 1; rank < gnn->mesh.team.size; rank++) {
        struct part part = part_of(gnn, rank);

        mesh_send(&gnn->mesh, rank, &order, sizeof(order));
        mesh_send(&gnn->mesh, rank, lists->at, lists->count * sizeof(*lists->at));
        mesh_send(&gnn->mesh, rank, features + part.first * width,
                  part.count * width * sizeof(float));
    }
    return mesh_run(&gnn->mesh, false);
}

static int collect(struct gpunet_gnn *gnn, float *logits, struct gpunet_gnn_report *report)
{
    size_t classes = model_classes(&gnn->model);
    int status;

    for (int rank = 1; rank < gnn->mesh.team.size; rank++) {
        struct part part = part_of(gnn, rank);

        mesh_receive(&gnn->mesh, rank, logits + part.first * classes,
                     part.count * classes * sizeof(float));
        mesh_receive(&gnn->mesh, rank, &gnn->tallies[rank], sizeof(struct tally));
    }
    status = mesh_run(&gnn->mesh, false);
    for (int rank = 1; rank < gnn->mesh.team.size; rank++) {
        report->bytes_moved += gnn->tallies[rank].bytes;
        report->edges += gnn->tallies[rank].edges;
    }
    return status;
}

static int lead(struct gpunet_gnn *gnn, const struct gpunet_gnn_batch *batch,
                const struct method *method, float *logits, struct gpunet_gnn_report *report)
{
    uint64_t bytes_before = bytes_so_far(gnn);
    int status = engine_check(gnn);

    report->mode = method->mode;
    report->strategy = GPUNET_GNN_STRATEGY_PULL;
    if (status == 0)
        status = batch_take(&gnn->batch, &gnn->store, batch);
    if (status || batch->count == 0)
        return status;
    status = hand_out(gnn, method, batch->features);
    if (status == 0)
        status = do_own_part(gnn, method, batch->features, logits, report);
    if (status == 0)
        status = collect(gnn, logits, report);
    report->bytes_moved += bytes_so_far(gnn) - bytes_before;
    return status ? engine_fail(gnn, status) : 0;
}

static void await_turn(struct gpunet_gnn *gnn)
{
    pthread_mutex_lock(&gnn->lock);
    for (uint64_t ticket = gnn->next_ticket++; ticket != gnn->now_serving;)
        pthread_cond_wait(&gnn->turn_ended, &gnn->lock);
    pthread_mutex_unlock(&gnn->lock);
}

static void end_turn(struct gpunet_gnn *gnn)
{
    pthread_mutex_lock(&gnn->lock);
    gnn->now_serving++;
    pthread_cond_broadcast(&gnn->turn_ended);
    pthread_mutex_unlock(&gnn->lock);
}

static int check_call(const struct gpunet_gnn *gnn, const struct gpunet_gnn_batch *batch,
                      const struct method *method, const float *logits,
                      const struct gpunet_gnn_report *report)
{
    if (gnn->mesh.team.rank != 0)
        return error_set(-EINVAL, "only rank 0 takes batches: the others call gpunet_gnn_follow()");
    if ((batch->count > 0 && !logits) || (report && report->size < sizeof(report->size)))
        return error_set(-EINVAL, "room for the logits is needed, and a report's `size` set");
    if (method->mode == GPUNET_GNN_MODE_BUDGET && gnn->options.flags & GPUNET_GNN_NO_EMBEDDINGS)
        return error_set(-EINVAL, "a budget needs embeddings, and the model was opened without");
    return 0;
}

int gpunet_gnn_infer(struct gpunet_gnn *gnn, const struct gpunet_gnn_batch *batch,
                     const struct gpunet_gnn_method *method, float *logits,
                     struct gpunet_gnn_report *report)
{
    if (!gnn || !batch)
        return error_set(-EINVAL, "the model or the batch is a null pointer");

    struct gpunet_gnn_report all = {.size = report ? report->size : 0};
    struct method taken = gnn->default_method;
    struct gpunet_gnn_batch known;
    uint64_t arrived_ns = clock_now_ns();
    int status = options_copy(&known, sizeof(known), batch, "gpunet_gnn_batch");

    if (status == 0)
        status = method_take(&taken, method, gnn->model.layer_count);
    if (status == 0)
        status = check_call(gnn, &known, &taken, logits, report);
    if (status)
        return status;
    await_turn(gnn);
    all.queued_ns = clock_now_ns() - arrived_ns;
    status = lead(gnn, &known, &taken, logits, &all);
    all.compute_ns = clock_now_ns() - arrived_ns - all.queued_ns;
    end_turn(gnn);
    if (report)
        memcpy(report, &all, min_u64(all.size, sizeof(all)));
    return status;
}

int engine_dismiss(struct gpunet_gnn *gnn)
{
    static const struct order no_more;

    for (int rank = 1; rank < gnn->mesh.team.size; rank++)
        mesh_send(&gnn->mesh, rank, &no_more, sizeof(no_more));
    gnn->is_open = false;
    return mesh_run(&gnn->mesh, false);
}

static int obey(struct gpunet_gnn *gnn, const struct order *order, uint64_t bytes_before)
{
    struct gpunet_gnn_report report = {0};
    struct words *lists = &gnn->batch.lists;

    gnn->batch.count = (uint32_t)order->count;

    size_t count = part_of(gnn, gnn->mesh.team.rank).count;
    size_t logit_count = count * model_classes(&gnn->model);

    if (vector_reset(lists, order->list_words) ||
        vector_reset(&gnn->features, count * gnn->store.width) ||
        vector_reset(&gnn->logits, logit_count))
        return -ENOMEM;
    lists->count = order->list_words;
    mesh_receive(&gnn->mesh, 0, lists->at, lists->count * sizeof(*lists->at));
    mesh_receive(&gnn->mesh, 0, gnn->features.at, count * gnn->store.width * sizeof(float));

    int status = mesh_run(&gnn->mesh, false);

    if (status == 0)
        status = do_own_part(gnn, &order->method, gnn->features.at, gnn->logits.at, &report);
    if (status)
        return status;
    gnn->tallies[0] = (struct tally){bytes_so_far(gnn) - bytes_before, report.edges};
    mesh_send(&gnn->mesh, 0, gnn->logits.at, logit_count * sizeof(float));
    mesh_send(&gnn->mesh, 0, gnn->tallies, sizeof(struct tally));
    return mesh_run(&gnn->mesh, false);
}

int gpunet_gnn_follow(struct gpunet_gnn *gnn)
{
    if (!gnn || gnn->mesh.team.rank == 0)
        return error_set(-EINVAL, "only a model's ranks other than 0 follow");
    while (gnn->is_open) {
        uint64_t bytes_before = bytes_so_far(gnn);
        struct order order = {0};
        int status;

        mesh_receive(&gnn->mesh, 0, &order, sizeof(order));
        status = mesh_run(&gnn->mesh, false);
        if (status == 0 && order.count > 0)
            status = obey(gnn, &order, bytes_before);
        if (status)
            return engine_fail(gnn, status);
        gnn->is_open = order.count > 0;
    }
    return 0;
}
