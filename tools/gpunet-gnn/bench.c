/*
 * gpunet-gnn bench. Arrivals follow a schedule that does not wait for answers, and a latency counts
 * from the scheduled arrival, so time spent queueing anywhere is part of it.
 */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/random.h"
#include "commands.h"
#include "common/report.h"
#include "launch.h"
#include "progress.h"
#include "requests.h"

#define CLIENTS_MAX 256
#define REQUESTS_MAX 256 /* distinct ones, which take turns */
#define WARM_UP_NS (200 * MILLISECOND)
#define DEFAULT_LOAD 0.5

struct caller {
    struct benchmark *benchmark;
    struct gpunet_gnn_client *client; /* null without a server */
    struct reals logits;
    pthread_t thread;
};

struct benchmark {
    struct launch launch;
    struct method_arguments method;
    const char *server;
    const char *nodes;
    uint64_t batch;
    uint64_t clients;
    uint64_t time_ns;
    double rate;
    bool back_to_back;

    struct request requests[REQUESTS_MAX];
    size_t request_count;
    struct caller callers[CLIENTS_MAX];

    pthread_mutex_t lock; /* over the rest */
    struct random random;
    uint64_t start_ns;
    uint64_t arrival_ns; /* the next */
    size_t started;
    struct longs latencies;
    struct gpunet_gnn_report sums;
    size_t pulled;
    int result;
    char error[ERROR_TEXT_MAX];
};

static int prepare(struct launch *launch)
{
    struct benchmark *benchmark = container_of(launch, struct benchmark, launch);
    struct replay replay;
    int result = replay_open(&replay, launch->store, benchmark->nodes);

    if (result == 0 && benchmark->batch > replay.nodes.count)
        result = error_set(-EINVAL, "--batch %" PRIu64 " is more than the %zu nodes to replay",
                           benchmark->batch, replay.nodes.count);
    benchmark->request_count = min_u64(replay.nodes.count / benchmark->batch, REQUESTS_MAX);
    for (size_t i = 0; i < benchmark->request_count && result == 0; i++)
        result = replay_request(&replay, replay.nodes.at + i * benchmark->batch, benchmark->batch,
                                &benchmark->requests[i]);
    replay_close(&replay);
    return result;
}

static int call(struct caller *caller, size_t number, struct gpunet_gnn_report *report)
{
    const struct benchmark *benchmark = caller->benchmark;
    const struct request *request = &benchmark->requests[number % benchmark->request_count];
    struct gpunet_gnn_method method = benchmark->method.method;

    method.seed += number;
    *report = (struct gpunet_gnn_report){.size = sizeof(*report)};
    return checked(caller->client
                       ? gpunet_gnn_client_query(caller->client, &request->batch, &method,
                                                 GPUNET_FOREVER, caller->logits.at, report)
                       : gpunet_gnn_infer(benchmark->launch.gnn, &request->batch, &method,
                                          caller->logits.at, report));
}

/* Gives the next request's arrival, or NEVER once the run is over. There is at least one. */
static uint64_t take_arrival(struct benchmark *benchmark)
{
    uint64_t arrival_ns = benchmark->back_to_back ? clock_now_ns() : benchmark->arrival_ns;
    uint64_t elapsed_ns = arrival_ns - benchmark->start_ns;
    double uniform = random_fraction(&benchmark->random);

    if (benchmark->result < 0 || (elapsed_ns >= benchmark->time_ns && benchmark->started > 0))
        return NEVER;
    progress_show(elapsed_ns, benchmark->time_ns);
    if (!benchmark->back_to_back)
        benchmark->arrival_ns += (uint64_t)fmin(-log1p(-uniform) / benchmark->rate * (double)SECOND,
                                                (double)benchmark->time_ns);
    return arrival_ns;
}

static void record(struct benchmark *benchmark, int result, const struct gpunet_gnn_report *report,
                   uint64_t latency_ns)
{
    if (result == 0)
        result = vector_room(&benchmark->latencies, 1);
    if (result < 0) {
        benchmark->result = result;
        snprintf(benchmark->error, sizeof(benchmark->error), "%s", error_text());
        return;
    }
    vector_push(&benchmark->latencies, latency_ns);
    benchmark->sums.bytes_moved += report->bytes_moved;
    benchmark->sums.edges += report->edges;
    benchmark->sums.compute_ns += report->compute_ns;
    benchmark->pulled += report->strategy == GPUNET_GNN_STRATEGY_PULL;
}

static void *run_caller(void *context)
{
    struct caller *caller = context;
    struct benchmark *benchmark = caller->benchmark;

    prctl(PR_SET_TIMERSLACK, 1);
    pthread_mutex_lock(&benchmark->lock);
    for (uint64_t arrival_ns; (arrival_ns = take_arrival(benchmark)) != NEVER;) {
        const struct timespec arrival = clock_timespec(arrival_ns);
        size_t number = ++benchmark->started;
        struct gpunet_gnn_report report;

        pthread_mutex_unlock(&benchmark->lock);
        while (clock_now_ns() < arrival_ns)
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &arrival, NULL);

        int result = call(caller, number, &report);
        uint64_t latency_ns = clock_now_ns() - arrival_ns;

        pthread_mutex_lock(&benchmark->lock);
        record(benchmark, result, &report, latency_ns);
    }
    pthread_mutex_unlock(&benchmark->lock);
    return NULL;
}

static int warm_up(struct benchmark *benchmark)
{
    struct gpunet_gnn_report report;
    uint64_t start_ns = clock_now_ns();
    size_t count = 0;
    int result = 0;

    while (result == 0 && (count == 0 || clock_now_ns() - start_ns < WARM_UP_NS))
        result = call(&benchmark->callers[0], count++, &report);
    if (benchmark->rate == 0)
        benchmark->rate = DEFAULT_LOAD * (double)count / report_seconds(clock_now_ns() - start_ns);
    return result;
}

static int by_value(const void *first, const void *second)
{
    uint64_t a = *(const uint64_t *)first;
    uint64_t b = *(const uint64_t *)second;

    return (a > b) - (a < b);
}

static double percentile_ms(const struct longs *sorted, size_t percent)
{
    size_t place = (sorted->count * percent + 99) / 100 - 1;

    return (double)sorted->at[place] / (double)MILLISECOND;
}

static void report_results(struct benchmark *benchmark, uint64_t elapsed_ns)
{
    struct longs *latencies = &benchmark->latencies;
    double per_second = (double)latencies->count / report_seconds(elapsed_ns);
    double compute_ms = 1e3 * report_seconds(benchmark->sums.compute_ns) / (double)latencies->count;
    uint64_t bytes = benchmark->sums.bytes_moved / latencies->count;
    uint64_t edges = benchmark->sums.edges / latencies->count;
    char text[REPORT_BYTES_TEXT_MAX];

    qsort(latencies->at, latencies->count, sizeof(*latencies->at), by_value);
    report_line("%zu requests of %" PRIu64 " nodes, %.1f a second, %s", latencies->count,
                benchmark->batch, per_second,
                benchmark->back_to_back ? "back to back" : "with Poisson arrivals");
    report_line("  latency: p50 %.3f ms, p99 %.3f ms; the ranks take %.3f ms on average",
                percentile_ms(latencies, 50), percentile_ms(latencies, 99), compute_ms);
    report_line("  each: %" PRIu64 " edges, %s moved between the ranks; %zu pulled rows", edges,
                report_bytes(bytes, text), benchmark->pulled);
    report_set("requests", json_integer((json_int_t)latencies->count));
    report_set("batch", json_integer((json_int_t)benchmark->batch));
    report_set("offered_per_second", benchmark->back_to_back ? NULL : json_real(benchmark->rate));
    report_set("requests_per_second", json_real(per_second));
    report_set("p50_ms", json_real(percentile_ms(latencies, 50)));
    report_set("p99_ms", json_real(percentile_ms(latencies, 99)));
    report_set("compute_ms", json_real(compute_ms));
    report_set("bytes_moved", json_integer((json_int_t)bytes));
    report_set("edges", json_integer((json_int_t)edges));
    report_set("pulled", json_integer((json_int_t)benchmark->pulled));
}

static int work(struct launch *launch)
{
    struct benchmark *benchmark = container_of(launch, struct benchmark, launch);
    size_t threads = 1;
    int result = 0;

    for (size_t i = 0; i < benchmark->clients && result == 0; i++) {
        benchmark->callers[i].benchmark = benchmark;
        result =
            vector_reset(&benchmark->callers[i].logits, benchmark->batch * launch->info.classes);
    }
    if (result == 0)
        result = warm_up(benchmark);
    if (result < 0)
        return result;
    progress_begin("measuring");
    benchmark->random.state = benchmark->method.seed;
    benchmark->arrival_ns = benchmark->start_ns = clock_now_ns();
    while (threads < benchmark->clients &&
           pthread_create(&benchmark->callers[threads].thread, NULL, run_caller,
                          &benchmark->callers[threads]) == 0)
        threads++;
    run_caller(&benchmark->callers[0]);
    for (size_t i = 1; i < threads; i++)
        pthread_join(benchmark->callers[i].thread, NULL);
    progress_end();
    if (threads < benchmark->clients)
        return error_set(-EAGAIN, "cannot start a thread for each client");
    if (benchmark->result < 0)
        return error_set(benchmark->result, "%s", benchmark->error);
    report_results(benchmark, clock_now_ns() - benchmark->start_ns);
    return 0;
}

static int run_against_server(struct benchmark *benchmark)
{
    struct launch *launch = &benchmark->launch;
    int result = prepare(launch);

    for (size_t i = 0; i < benchmark->clients && result == 0; i++)
        result = checked(
            gpunet_gnn_client_connect(benchmark->server, NULL, &benchmark->callers[i].client));
    if (result < 0)
        return result;
    launch->info.size = sizeof(launch->info);
    gpunet_gnn_client_get_info(benchmark->callers[0].client, &launch->info);
    describe_model(&launch->info);
    return work(launch);
}

static int parse(struct benchmark *benchmark, int argc, char **argv)
{
    const struct option_spec options[] = {
        MODEL_OPTIONS(&benchmark->launch),
        {"server", 0, OPTION_TEXT, &benchmark->server, "HOST:PORT",
         .help = "ask this server, in place of running --model"},
        METHOD_OPTIONS(&benchmark->method),
        {"batch", 0, OPTION_COUNT, &benchmark->batch, "COUNT", "nodes in a request (64)", 1, 0},
        {"rate", 0, OPTION_REAL, &benchmark->rate, "PER_SECOND",
         .help = "of arrivals (half of what the warm-up reached)"},
        {"back-to-back", 0, OPTION_FLAG, &benchmark->back_to_back,
         .help = "each client asks again when it has its answer"},
        {"clients", 0, OPTION_COUNT, &benchmark->clients, "COUNT", "asking side by side (1)", 1,
         CLIENTS_MAX},
        {"time", 't', OPTION_DURATION, &benchmark->time_ns, "SECONDS", .help = "of arrivals (5)"},
        {"nodes", 0, OPTION_TEXT, &benchmark->nodes, "IDS_FILE",
         .help = "held-out nodes to replay (all)"},
    };
    const struct usage usage = {
        .description =
            "Replays a store's held-out nodes with Poisson arrivals, and measures latency\n"
            "and the bytes that the ranks move.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
        .operand_name = "DIR",
        .operand = &benchmark->launch.store,
        .device = &benchmark->launch.device,
    };
    int result = options_parse(&usage, argc, argv);

    if (result == 0 && !benchmark->server == !benchmark->launch.model)
        return error_set(-EINVAL, "give either --model FILE or --server HOST:PORT");
    if (result == 0 && benchmark->back_to_back && benchmark->rate > 0)
        return error_set(-EINVAL, "--rate and --back-to-back exclude each other");
    return result < 0 ? result : method_parse(&benchmark->method);
}

int command_bench(int argc, char **argv)
{
    struct benchmark benchmark = {
        .launch = {.prepare = prepare, .work = work},
        .batch = 64,
        .clients = 1,
        .time_ns = 5 * SECOND,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    int result = parse(&benchmark, argc, argv);

    benchmark.launch.skips_embeddings = benchmark.method.method.mode > GPUNET_GNN_MODE_BUDGET;
    if (result == 0)
        result = benchmark.server ? run_against_server(&benchmark) : launch_run(&benchmark.launch);
    for (size_t i = 0; i < CLIENTS_MAX; i++) {
        gpunet_gnn_client_close(benchmark.callers[i].client);
        free(benchmark.callers[i].logits.at);
    }
    for (size_t i = 0; i < benchmark.request_count; i++)
        request_free(&benchmark.requests[i]);
    free(benchmark.latencies.at);
    return result;
}
