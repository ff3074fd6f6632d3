/* gpunet-perf codec: the ratio, error and speed of each codec on the user's own data. */
#include <errno.h>
#include <gpunet/codec.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "commands.h"
#include "common/buffer.h"
#include "common/options.h"
#include "common/report.h"
#include "tensor_file.h"

#define CODECS_MAX 64
#define SAMPLES_MAX 1000
#define COMPARE_BYTES (64 * KIB)

/* A GPU's runs are timed in batches, which hides the launch and the wait. */
#define GPU_BATCH 10

struct survey {
    const char *path;
    const char *codec_names;
    const char *type_name;
    enum device device;
    uint64_t timed_bytes;
    uint64_t samples;

    struct tensor_file file;
    size_t element_bytes;
    struct gpunet_codec *codecs[CODECS_MAX];
    size_t codec_count;

    struct buffer values; /* the file's, repeated */
    struct buffer encoded;
    struct buffer decoded;
    struct buffer length; /* where a GPU reports the encoded size */
    double copy_rate;
};

struct run {
    struct survey *survey;
    struct gpunet_codec *codec;
    size_t count;
    uint64_t encoded_bytes;
};

struct errors {
    double relative_l2;
    double largest;
};

static int copy(struct run *run)
{
    return buffer_copy(&run->survey->decoded, &run->survey->values, run->survey->timed_bytes);
}

static int encode(struct run *run)
{
    const struct survey *survey = run->survey;
    const struct buffer *encoded = &survey->encoded;

    if (survey->device == DEVICE_CPU)
        return checked(gpunet_codec_encode(run->codec, survey->values.data, run->count,
                                           encoded->data, encoded->size,
                                           (size_t *)survey->length.data));
    return checked(gpunet_codec_encode_on_stream(run->codec, survey->values.data, run->count,
                                                 encoded->data, encoded->size,
                                                 (uint64_t *)survey->length.data, NULL));
}

static int decode(struct run *run)
{
    const struct survey *survey = run->survey;
    const struct buffer *encoded = &survey->encoded;

    if (survey->device == DEVICE_CPU)
        return checked(gpunet_codec_decode(run->codec, encoded->data, encoded->size,
                                           survey->decoded.data, run->count));
    return checked(gpunet_codec_decode_on_stream(run->codec, encoded->data, encoded->size,
                                                 survey->decoded.data, run->count, NULL));
}

static int repeat(struct run *run, int (*work)(struct run *), unsigned times)
{
    int result = 0;

    for (unsigned i = 0; result == 0 && i < times; i++)
        result = work(run);
    return result < 0 ? result : device_synchronize(run->survey->device);
}

static int by_value(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* The median, in GB/s of raw values, after one run that warms up. */
static int measure_rate(struct run *run, int (*work)(struct run *), double *rate)
{
    const struct survey *survey = run->survey;
    unsigned batch = survey->device == DEVICE_CUDA ? GPU_BATCH : 1;
    uint64_t times_ns[SAMPLES_MAX];
    int result = repeat(run, work, 1);

    for (size_t i = 0; result == 0 && i < survey->samples; i++) {
        uint64_t start_ns = clock_now_ns();

        result = repeat(run, work, batch);
        times_ns[i] = max_u64(clock_now_ns() - start_ns, 1);
    }
    if (result < 0)
        return result;
    qsort(times_ns, survey->samples, sizeof(*times_ns), by_value);

    uint64_t median_ns = times_ns[survey->samples / 2];

    *rate = (double)(batch * survey->timed_bytes) / (double)median_ns;
    return 0;
}

/* Inf and NaN count as exact where they are kept, and as an infinite error where they are not. */
static int measure_errors(const struct survey *survey, struct errors *errors)
{
    const struct tensor_file *file = &survey->file;
    uint8_t piece[COMPARE_BYTES];
    double error_squares = 0;
    double squares = 0;

    for (size_t offset = 0; offset < file->bytes; offset += sizeof(piece)) {
        size_t bytes = min_u64(file->bytes - offset, sizeof(piece));
        int result = buffer_read(&survey->decoded, offset, piece, bytes);

        if (result < 0)
            return result;
        for (size_t i = 0; i < bytes / survey->element_bytes; i++) {
            double exact = elements_real_at(file->type, file->data + offset, i);
            double found = elements_real_at(file->type, piece, i);
            bool kept = found == exact || (isnan(found) && isnan(exact));
            double error = kept ? 0 : fmin(fabs(found - exact), INFINITY);

            squares += isfinite(exact) ? exact * exact : 0;
            error_squares += error * error;
            errors->largest = fmax(errors->largest, error);
        }
    }
    errors->relative_l2 = error_squares > 0 ? sqrt(error_squares / squares) : 0;
    return 0;
}

static int round_trip(struct run *run, size_t bytes)
{
    run->count = bytes / run->survey->element_bytes;

    int result = repeat(run, encode, 1);

    if (result == 0)
        result = buffer_read(&run->survey->length, 0, &run->encoded_bytes, sizeof(uint64_t));
    return result < 0 ? result : repeat(run, decode, 1);
}

/* The floor is the time in which a copy moves as many bytes as the codec reads and writes. */
static double floor_share(const struct run *run, double rate)
{
    const struct survey *survey = run->survey;
    double moved = 1 + (double)run->encoded_bytes / (double)survey->timed_bytes;

    return rate * moved / (2 * survey->copy_rate);
}

static void report_codec(const struct run *run, double ratio, const struct errors *errors,
                         double encode_rate, double decode_rate)
{
    json_t *row = json_object();
    const struct {
        const char *key;
        double value;
    } fields[] = {
        {"ratio", ratio},
        {"relative_error", errors->relative_l2},
        {"max_error", errors->largest},
        {"encode_gb_per_s", encode_rate},
        {"encode_floor_share", floor_share(run, encode_rate)},
        {"decode_gb_per_s", decode_rate},
        {"decode_floor_share", floor_share(run, decode_rate)},
    };

    report_line("%-12s %8.2f %12.2e %10.2e %12.2f %5.0f%% %12.2f %5.0f%%",
                gpunet_codec_name(run->codec), ratio, errors->relative_l2, errors->largest,
                encode_rate, 100 * floor_share(run, encode_rate), decode_rate,
                100 * floor_share(run, decode_rate));
    json_object_set_new(row, "codec", json_string(gpunet_codec_name(run->codec)));
    for (size_t i = 0; i < ARRAY_LENGTH(fields); i++)
        json_object_set_new(row, fields[i].key,
                            isfinite(fields[i].value) ? json_real(fields[i].value) : json_null());
    report_append("results", row);
}

static int measure_codec(struct survey *survey, struct gpunet_codec *codec)
{
    struct run run = {.survey = survey, .codec = codec};
    struct errors errors = {0};
    double encode_rate = 0;
    double decode_rate = 0;
    int result = round_trip(&run, survey->file.bytes);
    double ratio = (double)survey->file.bytes / (double)max_u64(run.encoded_bytes, 1);

    if (result == 0)
        result = measure_errors(survey, &errors);
    if (result == 0)
        result = round_trip(&run, survey->timed_bytes);
    if (result == 0)
        result = measure_rate(&run, encode, &encode_rate);
    if (result == 0)
        result = measure_rate(&run, decode, &decode_rate);
    if (result == 0)
        report_codec(&run, ratio, &errors, encode_rate, decode_rate);
    return result;
}

static void report_setting(const struct survey *survey)
{
    const struct tensor_file *file = &survey->file;
    size_t count = file->bytes / survey->element_bytes;
    char size[REPORT_BYTES_TEXT_MAX];

    report_line("%s: %zu %s values (%s)", file->name, count, elements_type_name(file->type),
                file->format);
    if (file->tensors_skipped)
        report_line("Tensors of other types left out: %zu of %zu (see --datatype)",
                    file->tensors_skipped, file->tensors + file->tensors_skipped);
    report_line("Speeds are for %s on %s, where a plain copy runs at %.2f GB/s\n",
                report_bytes(survey->timed_bytes, size),
                survey->device == DEVICE_CPU ? "one core" : "the GPU", survey->copy_rate);
    report_line("%-12s %8s %12s %10s %12s %6s %12s %6s", "codec", "ratio", "relative L2",
                "max error", "encode GB/s", "floor", "decode GB/s", "floor");
    report_set("file", report_string(file->name));
    report_set("format", json_string(file->format));
    report_set("type", json_string(elements_type_name(file->type)));
    report_set("count", json_integer((json_int_t)count));
    report_set("tensors", json_integer((json_int_t)file->tensors));
    report_set("tensors_skipped", json_integer((json_int_t)file->tensors_skipped));
    report_set("device", json_string(device_name(survey->device)));
    report_set("timed_bytes", json_integer((json_int_t)survey->timed_bytes));
    report_set("copy_gb_per_s", json_real(survey->copy_rate));
}

static int measure(struct survey *survey)
{
    int result = measure_rate(&(struct run){.survey = survey}, copy, &survey->copy_rate);

    if (result == 0)
        report_setting(survey);
    for (size_t i = 0; result == 0 && i < survey->codec_count; i++)
        result = measure_codec(survey, survey->codecs[i]);
    return result;
}

static int add_codec(struct survey *survey, const char *name)
{
    if (survey->codec_count == CODECS_MAX)
        return error_set(-EINVAL, "--codec takes at most %d names", CODECS_MAX);

    int result =
        checked(gpunet_codec_create(name, survey->file.type, &survey->codecs[survey->codec_count]));

    survey->codec_count += result == 0;
    return result;
}

/* The power of ten nearest to a thousandth of the values' root mean square. */
static double typical_bound(const struct survey *survey)
{
    size_t count = survey->file.bytes / survey->element_bytes;
    double squares = 0;

    for (size_t i = 0; i < count; i++) {
        double value = elements_real_at(survey->file.type, survey->file.data, i);

        squares += isfinite(value) ? value * value : 0;
    }
    return pow(10, (squares > 0 ? round(log10(squares / (double)count) / 2) : 0) - 3);
}

/* Those that do not take the file's type are left out. */
static int add_usual_codecs(struct survey *survey)
{
    char bounded[32];
    const char *const names[] = {"lossless", "bf16",   "fp16",  "int8", "int6",
                                 "int4",     "zfp:16", "zfp:8", bounded};

    snprintf(bounded, sizeof(bounded), "abs:%g", typical_bound(survey));
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        int result = add_codec(survey, names[i]);

        if (result < 0 && result != -EINVAL)
            return result;
    }
    return 0;
}

static int add_named_codecs(struct survey *survey)
{
    char *names = strdup(survey->codec_names);
    char *rest = NULL;
    int result = 0;

    if (!names)
        return error_set(-ENOMEM, "out of memory");
    for (char *name = strtok_r(names, ", ", &rest); name && result == 0;
         name = strtok_r(NULL, ", ", &rest))
        result = add_codec(survey, name);
    free(names);
    if (result == 0 && survey->codec_count == 0)
        return error_set(-EINVAL, "--codec names no codec: try --codec int8,zfp:16");
    return result;
}

static int fill_values(struct survey *survey)
{
    const struct tensor_file *file = &survey->file;
    struct buffer *values = &survey->values;
    int result = buffer_write(values, 0, file->data, file->bytes);

    for (size_t filled = file->bytes; result == 0 && filled < values->size; filled *= 2) {
        struct buffer rest = {values->data + filled, values->size - filled, values->device};

        result = buffer_copy(&rest, values, min_u64(filled, rest.size));
    }
    return result;
}

static int allocate(struct survey *survey)
{
    size_t bytes = max_u64(survey->timed_bytes, survey->file.bytes);
    size_t bound = 0;
    int result = device_open(survey->device, 0);

    for (size_t i = 0; i < survey->codec_count; i++)
        bound =
            max_u64(bound, gpunet_codec_bound(survey->codecs[i], bytes / survey->element_bytes));
    if (result == 0)
        result = buffer_allocate(&survey->values, survey->device, bytes);
    if (result == 0)
        result = buffer_allocate(&survey->decoded, survey->device, bytes);
    if (result == 0)
        result = buffer_allocate(&survey->encoded, survey->device, bound);
    if (result == 0)
        result = buffer_allocate(&survey->length, survey->device, sizeof(uint64_t));
    return result < 0 ? result : fill_values(survey);
}

static int prepare(struct survey *survey)
{
    int result = tensor_file_read(&survey->file, survey->path, survey->type_name);

    if (result < 0)
        return result;
    survey->element_bytes = elements_bytes(survey->file.type);
    if (!survey->timed_bytes)
        survey->timed_bytes = survey->device == DEVICE_CUDA ? 256 * MIB : 64 * MIB;
    survey->timed_bytes -= survey->timed_bytes % survey->element_bytes;
    result = survey->codec_names ? add_named_codecs(survey) : add_usual_codecs(survey);
    return result < 0 ? result : allocate(survey);
}

static int parse(struct survey *survey, int argc, char **argv)
{
    const struct option_spec options[] = {
        {"codec", 'c', OPTION_TEXT, &survey->codec_names, "LIST",
         "codecs, with commas between (all that take the type)", 0, 0},
        {"datatype", 'd', OPTION_TEXT, &survey->type_name, "TYPE",
         "f32, f64, f16 or bf16 (the file's own; f32 if it is raw)", 0, 0},
        {"size", 'l', OPTION_SIZE, &survey->timed_bytes, "BYTES",
         "to time, the file cut or repeated (64M; 256M on cuda)", sizeof(double), 1024 * GIB},
        {"iters", 'n', OPTION_COUNT, &survey->samples, "N", "timings to take the median of (5)", 1,
         SAMPLES_MAX},
    };
    const struct usage usage = {
        .description =
            "Tables the ratio, error and speed of codecs on the values in FILE, which is "
            ".npy,\nsafetensors or raw; - is standard input.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
        .operand_name = "FILE",
        .operand = &survey->path,
        .device = &survey->device,
    };

    survey->samples = 5;
    return options_parse(&usage, argc, argv);
}

int command_codec(int argc, char **argv)
{
    static struct survey survey;
    int result = parse(&survey, argc, argv);

    if (result == 0)
        result = prepare(&survey);
    if (result == 0)
        result = measure(&survey);
    for (size_t i = 0; i < survey.codec_count; i++)
        gpunet_codec_destroy(survey.codecs[i]);
    buffer_free(&survey.values);
    buffer_free(&survey.encoded);
    buffer_free(&survey.decoded);
    buffer_free(&survey.length);
    free(survey.file.data);
    return result;
}
