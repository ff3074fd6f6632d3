/* gpunet-gnn tune */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "answers.h"
#include "commands.h"
#include "common/report.h"
#include "launch.h"
#include "progress.h"
#include "requests.h"

#define BUDGETS_MAX 64
#define LOSS_SLACK 1e-9

/* Sums over the replayed nodes or batches. */
struct trial {
    struct gpunet_gnn_method method;
    double right;
    double agreeing;
    double error;
    double milliseconds;
    double bytes;
};

struct tuning {
    struct launch launch;
    struct method_arguments method;
    const char *nodes;
    const char *budgets;
    uint64_t batch;
    double loss;

    struct replay replay;
    struct reals exact;
    struct reals logits;
    struct trial trials[1 + BUDGETS_MAX]; /* the exact one, and then rising budgets */
    size_t trial_count;
    double labelled;
    double batches;
};

static int by_budget(const void *first, const void *second)
{
    double a = ((const struct trial *)first)->method.budget_percent;
    double b = ((const struct trial *)second)->method.budget_percent;

    return (a > b) - (a < b);
}

static int list_trials(struct tuning *tuning)
{
    struct gpunet_gnn_method method = tuning->method.method;

    tuning->trials[tuning->trial_count++].method =
        (struct gpunet_gnn_method){.size = sizeof(method), .mode = GPUNET_GNN_MODE_EXACT};
    method.mode = GPUNET_GNN_MODE_BUDGET;
    for (const char *at = tuning->budgets; at;) {
        size_t length = strcspn(at, ",");
        char word[32];

        snprintf(word, sizeof(word), "%.*s", (int)length, at);
        if (tuning->trial_count > BUDGETS_MAX)
            return error_set(-EINVAL, "--budgets has more than %d", BUDGETS_MAX);
        if (parse_percent("budgets", word, &method.budget_percent) < 0)
            return -EINVAL;
        tuning->trials[tuning->trial_count++].method = method;
        at = at[length] ? at + length + 1 : NULL;
    }
    qsort(tuning->trials + 1, tuning->trial_count - 1, sizeof(struct trial), by_budget);
    return 0;
}

static int prepare(struct launch *launch)
{
    struct tuning *tuning = container_of(launch, struct tuning, launch);
    int result = replay_open(&tuning->replay, launch->store, tuning->nodes);

    if (result == 0 && tuning->replay.nodes.count == 0)
        return error_set(-EINVAL, "%s names no node", tuning->nodes);
    return result;
}

static int32_t label_of(const struct store *store, uint32_t node)
{
    return store->labels ? store->labels[node] : STORE_NO_LABEL;
}

static double relative_error(const float *logits, const float *exact, uint32_t classes)
{
    double difference = 0;
    double length = 0;

    for (uint32_t i = 0; i < classes; i++) {
        difference += ((double)logits[i] - exact[i]) * ((double)logits[i] - exact[i]);
        length += (double)exact[i] * exact[i];
    }
    return length > 0 ? sqrt(difference / length) : difference > 0;
}

static int run_trial(struct tuning *tuning, struct trial *trial, const uint32_t *nodes,
                     const struct gpunet_gnn_batch *batch)
{
    uint32_t classes = tuning->launch.info.classes;
    float *logits = trial == tuning->trials ? tuning->exact.at : tuning->logits.at;
    struct gpunet_gnn_report report = {.size = sizeof(report)};
    int result = 0;

    /* The first batch also pays for its memory, so it is run twice. */
    for (int run = tuning->batches > 0; run < 2 && result == 0; run++)
        result =
            checked(gpunet_gnn_infer(tuning->launch.gnn, batch, &trial->method, logits, &report));
    for (size_t row = 0; row < batch->count && result == 0; row++) {
        const float *exact = tuning->exact.at + row * classes;
        uint32_t best = answers_class(logits + row * classes, classes);

        trial->right += (int32_t)best == label_of(&tuning->replay.store, nodes[row]);
        trial->agreeing += best == answers_class(exact, classes);
        trial->error += relative_error(logits + row * classes, exact, classes);
    }
    trial->milliseconds += (double)report.compute_ns / (double)MILLISECOND;
    trial->bytes += (double)report.bytes_moved;
    return result;
}

static int run_batch(struct tuning *tuning, size_t first, size_t count)
{
    const struct words *nodes = &tuning->replay.nodes;
    struct request request = {0};
    int result = replay_request(&tuning->replay, nodes->at + first, count, &request);

    for (size_t i = 0; i < tuning->trial_count && result == 0; i++) {
        progress_show(first * tuning->trial_count + count * i, nodes->count * tuning->trial_count);
        result = run_trial(tuning, &tuning->trials[i], nodes->at + first, &request.batch);
    }
    for (size_t i = first; i < first + count; i++)
        tuning->labelled += label_of(&tuning->replay.store, nodes->at[i]) != STORE_NO_LABEL;
    tuning->batches++;
    request_free(&request);
    return result;
}

static void report_trial(const struct tuning *tuning, const struct trial *trial)
{
    double nodes = (double)tuning->replay.nodes.count;
    double accuracy = tuning->labelled > 0 ? 100 * trial->right / tuning->labelled : NAN;
    double milliseconds = trial->milliseconds / tuning->batches;
    uint64_t bytes = (uint64_t)(trial->bytes / tuning->batches);
    bool is_exact = trial == tuning->trials;
    char texts[3][REPORT_BYTES_TEXT_MAX] = {"exact", "-"};

    if (!is_exact)
        snprintf(texts[0], sizeof(texts[0]), "%g%%", trial->method.budget_percent);
    if (tuning->labelled > 0)
        snprintf(texts[1], sizeof(texts[1]), "%.2f%%", accuracy);
    report_line("%7s %9s %9.2f%% %11.2f%% %10.2f ms %11s", texts[0], texts[1],
                100 * trial->agreeing / nodes, 100 * trial->error / nodes, milliseconds,
                report_bytes(bytes, texts[2]));
    report_append("budgets", json_pack("{s:o, s:o?, s:f, s:o?, s:f, s:I}", "budget",
                                       is_exact ? json_string("exact")
                                                : json_real(trial->method.budget_percent),
                                       "accuracy_percent", json_real(accuracy), "agreement_percent",
                                       100 * trial->agreeing / nodes, "error_percent",
                                       json_real(100 * trial->error / nodes), "milliseconds",
                                       milliseconds, "bytes_moved", (json_int_t)bytes));
}

/* Without labels, every answer that differs from the exact one counts as lost. */
static double loss_of(const struct tuning *tuning, const struct trial *trial)
{
    if (tuning->labelled > 0)
        return 100 * (tuning->trials[0].right - trial->right) / tuning->labelled;
    return 100 - 100 * trial->agreeing / (double)tuning->replay.nodes.count;
}

static void recommend(const struct tuning *tuning)
{
    const char *measure = tuning->labelled > 0 ? "accuracy" : "agreement";

    for (const struct trial *trial = tuning->trials + 1;
         trial < tuning->trials + tuning->trial_count; trial++) {
        if (loss_of(tuning, trial) > tuning->loss + LOSS_SLACK)
            continue;
        report_line("Use --budget %g: the smallest that loses at most %g points of %s.",
                    trial->method.budget_percent, tuning->loss, measure);
        report_set("recommended", json_real(trial->method.budget_percent));
        return;
    }
    report_line("Use --budget exact: each of these loses over %g points of %s.", tuning->loss,
                measure);
    report_set("recommended", json_string("exact"));
}

static int work(struct launch *launch)
{
    struct tuning *tuning = container_of(launch, struct tuning, launch);
    size_t nodes = tuning->replay.nodes.count;
    size_t batch = min_u64(tuning->batch, nodes);
    int result = vector_reset(&tuning->exact, batch * launch->info.classes);

    if (result == 0)
        result = vector_reset(&tuning->logits, batch * launch->info.classes);
    progress_begin("replaying");
    for (size_t first = 0; first < nodes && result == 0; first += batch)
        result = run_batch(tuning, first, min_u64(batch, nodes - first));
    progress_end();
    if (result < 0)
        return result;
    report_line("%zu held-out nodes in batches of %zu", nodes, batch);
    report_line("%7s %9s %10s %12s %13s %11s", "budget", "accuracy", "agreement", "logit error",
                "latency", "moved");
    for (size_t i = 0; i < tuning->trial_count; i++)
        report_trial(tuning, &tuning->trials[i]);
    recommend(tuning);
    return 0;
}

int command_tune(int argc, char **argv)
{
    struct tuning tuning = {.launch = {.prepare = prepare, .work = work},
                            .budgets = "0,1,2,5,10,20,50,100",
                            .batch = 1024,
                            .loss = 1};
    const struct option_spec options[] = {
        MODEL_OPTIONS(&tuning.launch),
        {"loss", 0, OPTION_REAL, &tuning.loss, "POINTS",
         .help = "of accuracy, or with no labels of agreement, to accept (1)"},
        {"batch", 0, OPTION_COUNT, &tuning.batch, "COUNT", "nodes in a request (1024)", 1, 0},
        {"budgets", 0, OPTION_TEXT, &tuning.budgets, "P,P,...",
         .help = "to try (0,1,2,5,10,20,50,100)"},
        {"nodes", 0, OPTION_TEXT, &tuning.nodes, "IDS_FILE",
         .help = "held-out nodes to replay (all)"},
        STRATEGY_OPTION(&tuning.method),
    };
    const struct usage usage = {
        .description = "Replays a store's held-out nodes exactly and at several budgets, and\n"
                       "recommends the smallest budget that is good enough.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
        .operand_name = "DIR",
        .operand = &tuning.launch.store,
        .device = &tuning.launch.device,
    };
    int result = options_parse(&usage, argc, argv);

    if (result == 0)
        result = method_parse(&tuning.method);
    if (result == 0)
        result = list_trials(&tuning);
    if (result == 0)
        result = launch_run(&tuning.launch);
    replay_close(&tuning.replay);
    free(tuning.exact.at);
    free(tuning.logits.at);
    return result;
}
