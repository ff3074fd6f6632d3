/* gpunet-perf fetch: makes a sharded table, and times fetches from it on every rank. */
#include "fetch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>

#include "collective.h"
#include "commands.h"
#include "common/report.h"
#include "elements.h"

struct fetch_command {
    struct fetch_test test;
    struct gpunet_table_options options;
    const char *type_name;
    const char *partition_name;
    uint64_t clients;
    bool pins;
    bool warms;

    struct gpunet_group *group;
    int size;
    uint64_t first_brought;

    struct fetch_run warm_up;
    struct fetch_run single; /* one batch at a time */
    struct fetch_run deep;
    struct gpunet_table_info before_single;
    struct gpunet_table_info before_deep;
    struct gpunet_table_info after;
};

static int settle(struct fetch_command *command)
{
    static const char *const partitions[] = {"range", "hash"};
    const char *codec = command->options.codec;
    int is_hash = options_choose("--partition", command->partition_name, partitions,
                                 ARRAY_LENGTH(partitions));

    if (is_hash < 0)
        return is_hash;
    if (command->test.zipf > 4)
        return error_set(-EINVAL, "--zipf must be from 0 to 4");
    command->options.partition = is_hash ? GPUNET_PARTITION_HASH : GPUNET_PARTITION_RANGE;
    command->options.flags = command->pins ? GPUNET_TABLE_PINNED : 0;
    command->test.is_lossy =
        codec && codec[0] && strcasecmp(codec, "none") != 0 && strcasecmp(codec, "lossless") != 0;
    if ((command->pins || command->options.gpu_bytes) && command->test.device != DEVICE_CUDA)
        return error_set(-EINVAL, "--gpu-bytes and --pinned need --device cuda");
    return elements_parse_type(command->type_name, &command->test.type);
}

static int parse(struct fetch_command *command, int argc, char **argv)
{
    struct fetch_test *test = &command->test;
    struct gpunet_table_options *table = &command->options;
    const struct option_spec options[] = {
        {"rows", 'r', OPTION_COUNT, &test->rows, "N", "of the table (1000000)", 1,
         UINT64_C(1) << 40},
        {"width", 'w', OPTION_COUNT, &test->width, "N", "elements in a row (128)", 1, 1 << 26},
        {"datatype", 'd', OPTION_TEXT, &command->type_name, "TYPE", "f32|f16|bf16|i8 (f32)", 0, 0},
        {"batch", 'b', OPTION_COUNT, &test->batch, "N", "ids in a fetch (1024)", 1, INT32_MAX},
        {"zipf", 'z', OPTION_REAL, &test->zipf, "S", "the exponent of popularity (0: uniform)", 0,
         0},
        {"gpu-bytes", 0, OPTION_SIZE, &table->gpu_bytes, "BYTES", "a rank's GPU cache (none)", 0,
         0},
        {"host-bytes", 0, OPTION_SIZE, &table->host_bytes, "BYTES",
         "for its shard and host cache; a larger shard goes to a file (no limit)", 0, 0},
        {"cache-bytes", 0, OPTION_SIZE, &table->cache_bytes, "BYTES",
         "its host cache (what --host-bytes leaves)", 0, 0},
        {"directory", 0, OPTION_TEXT, &table->directory, "DIR", "for that file (TMPDIR, /var/tmp)",
         0, 0},
        {"pinned", 0, OPTION_FLAG, &command->pins, NULL, "let the GPU read the shard", 0, 0},
        {"warm", 0, OPTION_FLAG, &command->warms, NULL, "fill the caches by popularity first", 0,
         0},
        {"partition", 0, OPTION_TEXT, &command->partition_name, "NAME", "range|hash (range)", 0, 0},
        {"codec", 0, OPTION_TEXT, &table->codec, "CODEC", "for rows on the wire (none)", 0, 0},
        {"time", 't', OPTION_DURATION, &test->duration_ns, "SECONDS", "of each of the two runs (2)",
         1, 0},
        {"depth", 0, OPTION_COUNT, &test->depth, "N", "fetches in flight in the second run (4)", 1,
         FETCH_DEPTH_MAX},
        {"clients", 0, OPTION_COUNT, &command->clients, "N", "only the first N ranks fetch (all)",
         1, 0},
        {"remote-only", 0, OPTION_FLAG, &test->remote_only, NULL, "ask only for others' rows", 0,
         0},
    };
    const struct usage usage = {
        .description =
            "Fetches random rows of a sharded table and checks them: first one batch at a time, "
            "for "
            "the\nlatency, and then several, for the rate. Start one process for each rank, with "
            "torchrun, mpirun\nor srun, or with RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT set.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
        .device = &test->device,
    };
    int result = options_parse(&usage, argc, argv);

    return result < 0 ? result : settle(command);
}

static int agree(const struct fetch_command *command, int result)
{
    struct collective_test ranks = {
        .group = command->group, .rank = command->test.rank, .size = command->size};

    return collective_agree(&ranks, result);
}

static int make_rows(void *context, uint64_t first, size_t count, void *values)
{
    const struct fetch_command *command = context;
    const struct fetch_test *test = &command->test;

    for (size_t i = 0; i < count; i++)
        workload_make_row(test, (int64_t)(command->first_brought + first + i),
                          (uint8_t *)values + i * test->width * test->element_bytes);
    return 0;
}

static int make_table(struct fetch_command *command)
{
    struct fetch_test *test = &command->test;
    uint64_t size = (uint64_t)command->size;
    struct gpunet_rows rows = {
        .size = sizeof(rows),
        .type = test->type,
        .width = test->width,
        .read = make_rows,
        .read_context = command,
    };

    command->first_brought = test->rows * (uint64_t)test->rank / size;
    rows.count = test->rows * ((uint64_t)test->rank + 1) / size - command->first_brought;
    return checked(
        gpunet_table_create(command->group, "perf", &rows, &command->options, &test->table));
}

static struct gpunet_table_info info_of(const struct fetch_test *test)
{
    struct gpunet_table_info info = {.size = sizeof(info)};

    gpunet_table_get_info(test->table, &info);
    return info;
}

/* The host's cache passes over the shard's rows, so there are more candidates than it holds. */
static int warm(const struct fetch_command *command)
{
    const struct fetch_test *test = &command->test;
    struct gpunet_table_info info = info_of(test);
    size_t count = min_u64(test->rows, 2 * (info.gpu_bytes + info.host_bytes) / info.row_bytes);
    int64_t *ids = calloc(count + 1, sizeof(*ids));
    int result;

    if (!ids)
        return error_set(-ENOMEM, "out of memory for the ids to warm with");
    for (size_t place = 0; place < count; place++)
        ids[place] = workload_id_at(test, place);
    result = checked(gpunet_table_warm(test->table, ids, NULL, count));
    free(ids);
    return result;
}

static int run_together(struct fetch_command *command, uint64_t depth, uint64_t duration_ns,
                        struct fetch_run *run)
{
    bool is_client = (uint64_t)command->test.rank < command->clients;

    return agree(command, is_client ? fetch_run(&command->test, depth, duration_ns, run) : 0);
}

static int measure(struct fetch_command *command)
{
    struct fetch_test *test = &command->test;
    int result = agree(command, command->warms ? warm(command) : 0);

    if (result == 0)
        result = run_together(command, test->depth, test->duration_ns / 4, &command->warm_up);
    command->before_single = info_of(test);
    if (result == 0)
        result = run_together(command, 1, test->duration_ns, &command->single);
    command->before_deep = info_of(test);
    if (result == 0)
        result = run_together(command, test->depth, test->duration_ns, &command->deep);
    command->after = info_of(test);
    return result;
}

static double rows_per_second(const struct fetch_command *command, const struct fetch_run *run)
{
    return (double)(run->batches * command->test.batch) / report_seconds(run->elapsed_ns);
}

static void report_setting(const struct fetch_command *command)
{
    const struct fetch_test *test = &command->test;
    const struct gpunet_table_info *info = &command->after;
    char texts[4][REPORT_BYTES_TEXT_MAX];
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    report_set("backend", json_string(info->backend));
    report_set("ranks", json_integer(command->size));
    report_set("device", json_string(device_name(test->device)));
    report_set("rows", json_integer((json_int_t)test->rows));
    report_set("row_bytes", json_integer((json_int_t)info->row_bytes));
    report_set("batch", json_integer((json_int_t)test->batch));
    report_set("gpu_bytes", json_integer((json_int_t)info->gpu_bytes));
    report_set("host_bytes", json_integer((json_int_t)info->host_bytes));
    report_set("disk_bytes", json_integer((json_int_t)info->disk_bytes));
    report_set("disk_reader", json_string(info->disk_reader));
    report_set("peak_resident_bytes", json_integer(usage.ru_maxrss * 1024));
    report_line("%" PRIu64 " rows of %" PRIu64 " bytes on %d rank%s, back end %s, %s buffers",
                test->rows, info->row_bytes, command->size, command->size == 1 ? "" : "s",
                info->backend, device_name(test->device));
    report_line("Rank 0 holds %s on the GPU, %s in host memory and %s on disk; its peak was %s",
                report_bytes(info->gpu_bytes, texts[0]), report_bytes(info->host_bytes, texts[1]),
                report_bytes(info->disk_bytes, texts[2]),
                report_bytes((uint64_t)usage.ru_maxrss * KIB, texts[3]));
}

static void report_speed(const struct fetch_command *command)
{
    const struct histogram *latency = &command->single.latency;
    uint64_t remote_rows = command->after.rows_received - command->before_deep.rows_received;
    uint64_t remote_bytes = remote_rows * command->after.row_bytes;
    double goodput_gbps = report_gbps(remote_bytes, command->deep.elapsed_ns);
    double p50_us = (double)histogram_percentile(latency, 50) / MICROSECOND;
    double p99_us = (double)histogram_percentile(latency, 99) / MICROSECOND;

    report_set("p50_us", json_real(p50_us));
    report_set("p99_us", json_real(p99_us));
    report_set("mean_us", json_real((double)latency->sum / (double)latency->count / MICROSECOND));
    report_set("rows_per_second", json_real(rows_per_second(command, &command->deep)));
    report_set("goodput_gbps", json_real(goodput_gbps));
    report_set("bytes_received", json_integer((json_int_t)command->after.bytes_received));
    report_line("One batch of %" PRIu64 " at a time: p50 %.1f us, p99 %.1f us, %.3g rows/s",
                command->test.batch, p50_us, p99_us, rows_per_second(command, &command->single));
    report_line("%" PRIu64 " at a time: %.3g rows/s, with %.3f Gb/s of remote rows",
                command->test.depth, rows_per_second(command, &command->deep), goodput_gbps);
}

static void report_tiers(const struct fetch_command *command)
{
    const struct gpunet_table_info *from = &command->before_single;
    const struct gpunet_table_info *to = &command->after;
    double rows = (double)((command->single.batches + command->deep.batches) * command->test.batch);
    double gpu = (double)(to->rows_from_gpu - from->rows_from_gpu) / rows;
    double shard = (double)(to->rows_from_shard - from->rows_from_shard) / rows;
    double cache = (double)(to->rows_from_cache - from->rows_from_cache) / rows;
    double disk = (double)(to->rows_from_disk - from->rows_from_disk) / rows;
    double remote = (double)(to->rows_from_remote - from->rows_from_remote) / rows;

    report_set("tiers", json_pack("{sf sf sf sf sf}", "gpu", gpu, "shard", shard, "cache", cache,
                                  "disk", disk, "remote", remote));
    report_line("Rows from the GPU %.1f%%, shard %.1f%%, cache %.1f%%, disk %.1f%%, remote %.1f%%",
                100 * gpu, 100 * shard, 100 * cache, 100 * disk, 100 * remote);
}

static int report(const struct fetch_command *command)
{
    uint64_t wrong = command->warm_up.wrong + command->single.wrong + command->deep.wrong;
    int result =
        checked(gpunet_allreduce(command->group, &wrong, &wrong, 1, GPUNET_I64, GPUNET_SUM, NULL));

    if (result < 0)
        return result;
    if (command->test.rank == 0) {
        report_setting(command);
        report_speed(command);
        report_tiers(command);
        report_set("wrong", json_integer((json_int_t)wrong));
        report_line("Wrong rows: %" PRIu64, wrong);
    }
    return wrong ? error_set(-EBADMSG, "%" PRIu64 " rows were wrong", wrong) : 0;
}

static int run(struct fetch_command *command)
{
    struct fetch_test *test = &command->test;
    int result;

    test->rank = gpunet_group_rank(command->group);
    command->size = gpunet_group_size(command->group);
    if (test->rank > 0)
        report_mute();
    if (test->remote_only && (command->size < 2 || test->rows < 2))
        return error_set(-EINVAL, "--remote-only needs at least 2 ranks and 2 rows");
    result = device_open_for_rank(test->device, test->rank);
    result = agree(command, result < 0 ? result : workload_prepare(test));
    if (result == 0)
        result = make_table(command);
    if (result == 0)
        result = measure(command);
    return result < 0 ? result : report(command);
}

int command_fetch(int argc, char **argv)
{
    static struct fetch_command command = {
        .test =
            {.rows = 1000000, .width = 128, .batch = 1024, .depth = 4, .duration_ns = 2 * SECOND},
        .options.size = sizeof(command.options),
        .type_name = "f32",
        .partition_name = "range",
        .clients = UINT64_MAX,
    };
    int result = parse(&command, argc, argv);
    int closed;

    if (result == 0)
        result = checked(gpunet_group_join(NULL, &command.group));
    if (result == 0)
        result = run(&command);
    if (result < 0)
        gpunet_table_abort(command.test.table, error_text());
    closed = gpunet_table_close(command.test.table);
    result = result < 0 ? result : checked(closed);
    closed = gpunet_group_close(command.group);
    free(command.test.elements);
    return result < 0 ? result : checked(closed);
}
