#include "launch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/buffer.h"
#include "common/report.h"
#include "progress.h"

int parse_percent(const char *option, const char *text, double *percent)
{
    char *end;

    *percent = strtod(text, &end);
    if (end == text || (*end && strcmp(end, "%") != 0) || !(*percent >= 0 && *percent <= 100))
        return error_set(-EINVAL, "--%s \"%s\" is not valid: expected a percentage from 0 to 100",
                         option, text);
    return 0;
}

int parse_counts(const char *option, const char *text, uint32_t *counts, int most)
{
    const char *at = text;

    for (int found = 0; found < most;) {
        char *end;
        long long count = strtoll(at, &end, 10);

        if (count < 1 || count > INT32_MAX || (*end && *end != ','))
            break;
        counts[found++] = (uint32_t)count;
        if (!*end)
            return found;
        at = end + 1;
    }
    return error_set(-EINVAL, "--%s \"%s\" is not valid: expected numbers from 1, such as 5,10,15",
                     option, text);
}

static int parse_strategy(const char *text, uint32_t *strategy)
{
    static const char *const words[] = {"auto", "pull", "partials"};
    int index = options_choose("--strategy", text, words, ARRAY_LENGTH(words));

    *strategy = (uint32_t)index;
    return index < 0 ? index : 0;
}

int method_parse(struct method_arguments *given)
{
    struct gpunet_gnn_method *method = &given->method;

    *method = (struct gpunet_gnn_method){.size = sizeof(*method), .seed = given->seed};
    if (given->budget && given->fanout)
        return error_set(-EINVAL, "--budget and --fanout exclude each other");
    if (given->fanout) {
        int count = parse_counts("fanout", given->fanout, given->fanouts, GPUNET_GNN_LAYERS_MAX);

        if (count < 0)
            return count;
        method->mode = GPUNET_GNN_MODE_SAMPLE;
        method->fanouts = given->fanouts;
        method->fanout_count = (uint64_t)count;
    } else if (given->budget && strcmp(given->budget, "exact") == 0) {
        method->mode = GPUNET_GNN_MODE_EXACT;
    } else if (given->budget) {
        method->mode = GPUNET_GNN_MODE_BUDGET;
        if (parse_percent("budget", given->budget, &method->budget_percent) < 0)
            return error_set(-EINVAL, "%s, or exact", error_text());
    }
    return parse_strategy(given->strategy, &method->strategy);
}

void describe_model(const struct gpunet_gnn_info *info)
{
    report_line("%s on %" PRIu64 " stored nodes, %" PRIu32 " rank%s, with %s", info->model,
                info->nodes, info->ranks, info->ranks == 1 ? "" : "s", info->arithmetic);
    if (strcmp(info->embeddings, "none") != 0)
        report_line("embeddings: %s", info->embeddings);
    report_set("model", report_string(info->model));
    report_set("ranks", json_integer(info->ranks));
    report_set("arithmetic", report_string(info->arithmetic));
    report_set("embeddings", report_string(info->embeddings));
}

static void show_progress(void *context UNUSED, const char *step, uint64_t done, uint64_t total)
{
    progress_begin(step);
    progress_show(done, total);
}

static int open_model(struct launch *launch, struct gpunet_group *group)
{
    const struct gpunet_gnn_options options = {
        .size = sizeof(options),
        .flags = (launch->device == DEVICE_CUDA ? GPUNET_GNN_CUDA : 0) |
                 (launch->skips_embeddings ? GPUNET_GNN_NO_EMBEDDINGS : 0),
        .aggregation = launch->aggregation,
        .activation = launch->activation,
        .method = launch->method,
        .on_progress = gpunet_group_rank(group) == 0 ? show_progress : NULL,
    };
    int result =
        checked(gpunet_gnn_open(group, launch->store, launch->model, &options, &launch->gnn));

    progress_end();
    launch->info.size = sizeof(launch->info);
    return result < 0 ? result : checked(gpunet_gnn_get_info(launch->gnn, &launch->info));
}

static int run_rank(struct launch *launch, struct gpunet_group *group)
{
    int rank = gpunet_group_rank(group);
    int result = device_open_for_rank(launch->device, rank);

    if (rank > 0)
        report_mute();
    if (result == 0 && rank == 0)
        result = launch->prepare(launch);
    if (result < 0) {
        gpunet_group_abort(group, error_text());
        return result;
    }
    result = open_model(launch, group);
    if (result < 0)
        return result;
    describe_model(&launch->info);
    result = rank == 0 ? launch->work(launch) : checked(gpunet_gnn_follow(launch->gnn));

    int closed = gpunet_gnn_close(launch->gnn);

    return result < 0 ? result : checked(closed);
}

int launch_run(struct launch *launch)
{
    struct gpunet_group *group;

    if (!launch->model)
        return error_set(-EINVAL, "--model FILE is missing");
    /* The library uses one thread of it; this keeps the others from being started. */
    setenv("OPENBLAS_NUM_THREADS", "1", 0);

    int result = checked(gpunet_group_join(NULL, &group));

    if (result < 0)
        return result;
    result = run_rank(launch, group);

    int closed = gpunet_group_close(group);

    return result < 0 ? result : checked(closed);
}
