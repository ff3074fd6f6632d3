/* gpunet-perf allreduce and the other collectives: their options, and joining the group. */
#include "collective.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "common/options.h"
#include "common/report.h"
#include "tensor_file.h"

#define DEFAULT_BYTES (32 * MIB)
#define BYTES_MAX (1024 * GIB)
#define UNSET UINT64_MAX

/* The options that are settled only after parsing. */
struct words {
    const char *type;
    const char *algorithm;
    const char *data_name;
    uint64_t gpus;
    bool force_codec;
};

static int settle_words(struct collective_test *test, const struct words *words)
{
    static const char *const reductions[] = {"sum", "avg", "prod", "min", "max"};
    static const char *const algorithms[] = {"auto", "ring", "recursive-doubling", "two-shot"};
    int reduction =
        options_choose("--op", test->reduction_name, reductions, ARRAY_LENGTH(reductions));
    int algorithm = reduction < 0 ? reduction
                                  : options_choose("--algo", words->algorithm, algorithms,
                                                   ARRAY_LENGTH(algorithms));

    if (algorithm < 0)
        return algorithm;
    test->samples.reduction = (enum gpunet_reduction)reduction;
    test->options.algorithm = (uint32_t)algorithm;
    test->options.flags = (test->device == DEVICE_CPU ? GPUNET_COLL_HOST : GPUNET_COLL_ON_STREAM) |
                          (words->force_codec ? GPUNET_COLL_FORCE_CODEC : 0);
    return elements_parse_type(words->type, &test->samples.type);
}

static void settle_codec(struct collective_test *test)
{
    const char *codec = test->options.codec;

    if (!codec || !*codec || strcasecmp(codec, "none") == 0) {
        test->options.codec = NULL;
        return;
    }
    test->samples.is_lossy = strcasecmp(codec, "lossless") != 0;
    if (strncasecmp(codec, "abs:", 4) == 0)
        test->samples.error_bound = strtod(codec + 4, NULL);
}

static int settle_sizes(struct collective_test *test)
{
    if (test->minimum_bytes == UNSET)
        test->minimum_bytes = min_u64(DEFAULT_BYTES, test->maximum_bytes);
    if (test->maximum_bytes == UNSET)
        test->maximum_bytes = max_u64(DEFAULT_BYTES, test->minimum_bytes);
    if (test->minimum_bytes > test->maximum_bytes)
        return error_set(-EINVAL, "--minbytes (-b) is larger than --maxbytes (-e)");
    /* As in nccl-tests, a factor of 1 stands for fixed steps. */
    if (test->factor == 1 && test->step_bytes == 0)
        test->step_bytes = MIB;
    if (test->output_name && !test->input_name)
        return error_set(-EINVAL, "--output needs --input: random data is not worth storing");
    return 0;
}

static int parse(struct collective_test *test, struct words *words, int argc, char **argv)
{
    const struct option_spec options[] = {
        {"minbytes", 'b', OPTION_SIZE, &test->minimum_bytes, "MIN", "the first size (32M)", 0,
         BYTES_MAX},
        {"maxbytes", 'e', OPTION_SIZE, &test->maximum_bytes, "MAX", "the last size (32M)", 0,
         BYTES_MAX},
        {"stepfactor", 'f', OPTION_COUNT, &test->factor, "FACTOR", "from one size to the next (2)",
         1, 1 << 20},
        {"stepbytes", 'i', OPTION_SIZE, &test->step_bytes, "BYTES", "a fixed step instead", 1,
         BYTES_MAX},
        {"iters", 'n', OPTION_COUNT, &test->iterations, "ITERS", "timed calls of each size (20)", 1,
         0},
        {"warmup_iters", 'w', OPTION_COUNT, &test->warmup_iterations, "N", "calls before those (1)",
         0, 0},
        {"check", 'c', OPTION_COUNT, &test->check, "0|1", "check the results (1)", 0, 1},
        {"datatype", 'd', OPTION_TEXT, &words->type, "TYPE", "f32|f64|f16|bf16|i8|u8|i32|i64 (f32)",
         0, 0},
        {"op", 'o', OPTION_TEXT, &test->reduction_name, "OP", "sum|avg|prod|min|max (sum)", 0, 0},
        {"root", 'r', OPTION_COUNT, &test->root, "RANK", "of broadcast and reduce (0)", 0,
         INT32_MAX},
        {"ngpus", 'g', OPTION_COUNT, &words->gpus, "1", "GPUs of a process: start a rank for each",
         1, 1},
        {"algo", 0, OPTION_TEXT, &words->algorithm, "NAME",
         "auto|ring|recursive-doubling|two-shot (auto)", 0, 0},
        {"codec", 0, OPTION_TEXT, &test->options.codec, "CODEC",
         "such as int8, zfp:8, abs:1e-3 or lossless (none)", 0, 0},
        {"force-codec", 0, OPTION_FLAG, &words->force_codec, NULL, "compress small messages too", 0,
         0},
        {"data", 0, OPTION_TEXT, &words->data_name, "FILE",
         ".npy, safetensors or raw float32 to fill the buffers (random)", 0, 0},
        {"out-of-place", 0, OPTION_FLAG, &test->out_of_place_only, NULL,
         "leave out the runs in place", 0, 0},
        {"input", 0, OPTION_TEXT, &test->input_name, "FILE",
         "reduce the ranks' raw files once; {rank} stands for the rank", 0, 0},
        {"output", 0, OPTION_TEXT, &test->output_name, "FILE", "where a rank stores that result", 0,
         0},
    };
    const struct usage usage = {
        .description = "Times and checks a collective. Start one process for each rank, with "
                       "torchrun, mpirun or srun,\nor with RANK, WORLD_SIZE, MASTER_ADDR and "
                       "MASTER_PORT set.",
        .options = options,
        .option_count = ARRAY_LENGTH(options) - (strcmp(argv[0], "allreduce") == 0 ? 0 : 2),
        .device = &test->device,
    };
    int result = options_parse(&usage, argc, argv);

    settle_codec(test);
    if (result == 0)
        result = settle_words(test, words);
    return result < 0 ? result : settle_sizes(test);
}

static int convert_data(struct samples *samples, const struct tensor_file *file)
{
    samples->value_count = file->bytes / elements_bytes(file->type);
    samples->values = malloc(samples->value_count * sizeof(float));
    if (!samples->values)
        return error_set(-ENOMEM, "%s does not fit in memory", file->name);
    for (size_t i = 0; i < samples->value_count; i++) {
        samples->values[i] = (float)elements_real_at(file->type, file->data, i);
        if (!isfinite(samples->values[i]))
            return error_set(-EINVAL,
                             "value %zu of %s is not finite, so no error could be measured", i,
                             file->name);
    }
    return 0;
}

static int load_data(struct samples *samples, const char *name)
{
    struct tensor_file file;
    int result = tensor_file_read(&file, name, NULL);

    if (result == 0)
        result = convert_data(samples, &file);
    free(file.data);
    return result;
}

static int run(struct collective_test *test, const struct words *words)
{
    int result;

    test->rank = gpunet_group_rank(test->group);
    test->size = gpunet_group_size(test->group);
    test->samples.ranks = test->size;
    if (test->rank > 0)
        report_mute();
    result = device_open_for_rank(test->device, test->rank);
    if (result == 0 && words->data_name)
        result = load_data(&test->samples, words->data_name);
    result = collective_agree(test, result);
    if (result < 0)
        return result;
    return test->input_name ? collective_sum_files(test) : collective_sweep(test);
}

int command_collective(int argc, char **argv)
{
    struct words words = {.type = "f32", .algorithm = "auto"};
    struct collective_test test = {
        .pattern = pattern_find(argv[0]),
        .minimum_bytes = UNSET,
        .maximum_bytes = UNSET,
        .factor = 2,
        .iterations = 20,
        .warmup_iterations = 1,
        .check = 1,
        .reduction_name = "sum",
        .options.size = sizeof(test.options),
    };
    int result = parse(&test, &words, argc, argv);
    int closed;

    if (result == 0)
        result = checked(gpunet_group_join(NULL, &test.group));
    if (result == 0)
        result = run(&test, &words);
    closed = gpunet_group_close(test.group);
    free(test.samples.values);
    return result < 0 ? result : checked(closed);
}
