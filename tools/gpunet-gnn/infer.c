/* gpunet-gnn infer */
#include <errno.h>

#include "answers.h"
#include "base/clock.h"
#include "commands.h"
#include "common/report.h"
#include "launch.h"
#include "requests.h"

struct inference {
    struct launch launch;
    struct method_arguments method;
    const char *nodes;
    const char *out;
    struct replay replay;
    struct request request;
    struct reals logits;
    uint64_t start_ns;
};

static int prepare(struct launch *launch)
{
    struct inference *run = container_of(launch, struct inference, launch);
    struct replay *replay = &run->replay;
    int result = answers_check_output(run->out);

    if (result == 0)
        result = replay_open(replay, launch->store, run->nodes);
    if (result == 0)
        result = replay_request(replay, replay->nodes.at, replay->nodes.count, &run->request);
    run->start_ns = clock_now_ns();
    return result;
}

/* A node that the file repeats is answered once, and gets each of its rows. */
static int write_logits(struct inference *run)
{
    struct replay *replay = &run->replay;
    struct words *rows = &replay->listed;

    for (uint32_t row = 0; row < replay->nodes.count; row++)
        replay->row_of[replay->nodes.at[row] - replay->store.nodes] = row;
    for (size_t i = 0; i < rows->count; i++)
        rows->at[i] = replay->row_of[rows->at[i] - replay->store.nodes];
    return answers_write(run->out, run->logits.at, run->launch.info.classes, rows->at, rows->count);
}

static int work(struct launch *launch)
{
    struct inference *run = container_of(launch, struct inference, launch);
    struct gpunet_gnn_report report = {.size = sizeof(report)};
    const struct gpunet_gnn_batch *batch = &run->request.batch;
    int result = vector_reset(&run->logits, batch->count * launch->info.classes);

    report_set("open_seconds", json_real(report_seconds(clock_now_ns() - run->start_ns)));
    if (result == 0)
        result = checked(gpunet_gnn_infer(launch->gnn, batch, NULL, run->logits.at, &report));
    if (result == 0)
        result = write_logits(run);
    if (result == 0)
        answers_describe(&report, batch->count, report.compute_ns);
    return result;
}

int command_infer(int argc, char **argv)
{
    struct inference run = {.launch = {.prepare = prepare, .work = work}};
    const struct option_spec options[] = {
        MODEL_OPTIONS(&run.launch),
        METHOD_OPTIONS(&run.method),
        {"nodes", 0, OPTION_TEXT, &run.nodes, "IDS_FILE", .help = "held-out nodes to answer (all)"},
        {"out", 'o', OPTION_TEXT, &run.out, "LOGITS.npy", .help = "a row for each of them"},
    };
    const struct usage usage = {
        .description =
            "Answers held-out nodes of a store as one batch, alone or under a launcher.\n"
            "Embeddings that the store lacks are computed, and saved there.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
        .operand_name = "DIR",
        .operand = &run.launch.store,
        .device = &run.launch.device,
    };
    int result = options_parse(&usage, argc, argv);

    if (result == 0 && !run.out)
        result = error_set(-EINVAL, "--out LOGITS.npy is missing: see `gpunet-gnn infer --help`");
    if (result == 0)
        result = method_parse(&run.method);
    run.launch.method = &run.method.method;
    run.launch.skips_embeddings = run.method.method.mode > GPUNET_GNN_MODE_BUDGET;
    if (result == 0)
        result = launch_run(&run.launch);
    request_free(&run.request);
    replay_close(&run.replay);
    free(run.logits.at);
    return result;
}
