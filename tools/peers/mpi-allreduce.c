/*
 * Times MPI_Allreduce on the floats of a file, and checks the sums. It knows nothing of gpunet, so
 * it measures an MPI library alone, or with libgpunet-mpi.so preloaded. Rank 0 prints a line of
 * JSON for each size.
 */
#include <errno.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "budget.h"

#define WARM_UP_COUNT_MAX (1 << 20)
#define STRETCH_COUNT 1024

static const char usage[] = "mpi-allreduce FLOAT32_FILE BYTES[,BYTES...] ITERATIONS|SECONDSs";

/* How long to run each size for: one of the two is 0. */
struct length {
    int iterations;
    double budget_s;
};

struct samples {
    float *values;
    size_t count;
};

struct check {
    double wrong; /* elements further from the exact sum than float rounding explains */
    double error_squares;
    double exact_squares;
};

static int rank;
static int ranks;

static _Noreturn void fail(const char *subject, const char *problem)
{
    fprintf(stderr, "mpi-allreduce: %s: %s\n", subject, problem);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

static int parse_number(const char *text, long least)
{
    char *end;
    long value = strtol(text, &end, 10);

    if (end == text || *end || value < least || value > INT_MAX)
        fail(text, "expected a size of at least 4 bytes and at least 1 iteration, both below 2^31");
    return (int)value;
}

static struct length parse_length(const char *text)
{
    char *end;
    double budget_s = strtod(text, &end);

    if (strcmp(end, "s") != 0)
        return (struct length){.iterations = parse_number(text, 1)};
    if (!(budget_s > 0 && budget_s <= 600))
        fail(text, "expected more than 0 seconds, and at most 600");
    return (struct length){.budget_s = budget_s};
}

static float *allocate(size_t count)
{
    float *values = malloc(count * sizeof(float));

    if (!values)
        fail("buffers", strerror(ENOMEM));
    return values;
}

static struct samples read_samples(const char *path)
{
    FILE *file = fopen(path, "re");
    struct stat status;
    struct samples samples;

    if (!file || fstat(fileno(file), &status) < 0)
        fail(path, strerror(errno));
    if (status.st_size == 0 || status.st_size % sizeof(float))
        fail(path, "expected raw float32 values");
    samples.count = (size_t)status.st_size / sizeof(float);
    samples.values = allocate(samples.count);
    if (fread(samples.values, sizeof(float), samples.count, file) != samples.count)
        fail(path, "cannot read all of it");
    fclose(file);
    return samples;
}

/* Each rank starts at another place in the file, and wraps round. */
static float sample(const struct samples *samples, int owner, size_t index)
{
    size_t start = samples->count * (size_t)owner / (size_t)ranks;

    return samples->values[(start + index) % samples->count];
}

static void fill(const struct samples *samples, float *input, size_t count)
{
    for (size_t i = 0; i < count; i++)
        input[i] = i < samples->count ? sample(samples, rank, i) : input[i - samples->count];
}

/* Checks the elements that a stretch of the file goes into, wherever it is repeated. */
static void check_stretch(const struct samples *samples, size_t first, size_t length,
                          const float *sums, size_t count, struct check *check)
{
    double exact[STRETCH_COUNT] = {0};
    double tolerance[STRETCH_COUNT] = {0};

    for (int owner = 0; owner < ranks; owner++)
        for (size_t i = 0; i < length; i++) {
            double value = sample(samples, owner, first + i);

            exact[i] += value;
            tolerance[i] += fabs(value) * ranks * FLT_EPSILON;
        }
    for (size_t start = first; start < count; start += samples->count)
        for (size_t i = 0; i < length && start + i < count; i++) {
            double error = sums[start + i] - exact[i];

            check->wrong += !(fabs(error) <= tolerance[i]);
            check->error_squares += error * error;
            check->exact_squares += exact[i] * exact[i];
        }
}

static struct check check_sums(const struct samples *samples, const float *sums, size_t count)
{
    size_t period = count < samples->count ? count : samples->count;
    struct check check = {0};

    for (size_t first = 0; first < period; first += STRETCH_COUNT)
        check_stretch(samples, first,
                      period - first < STRETCH_COUNT ? period - first : STRETCH_COUNT, sums, count,
                      &check);
    MPI_Reduce(rank == 0 ? MPI_IN_PLACE : &check, &check, 3, MPI_DOUBLE, MPI_SUM, 0,
               MPI_COMM_WORLD);
    return check;
}

/* The mean time of one call on the slowest rank. */
static double time_allreduce_s(const float *input, float *output, int count, int iterations)
{
    double slowest_s = 0;
    double start_s;
    double mean_s;

    MPI_Barrier(MPI_COMM_WORLD);
    start_s = MPI_Wtime();
    for (int i = 0; i < iterations; i++)
        MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    mean_s = (MPI_Wtime() - start_s) / iterations;
    MPI_Reduce(&mean_s, &slowest_s, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    MPI_Bcast(&slowest_s, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return slowest_s;
}

static void measure(const struct samples *samples, int count, struct length length)
{
    int iterations = length.iterations ? length.iterations : 1;
    double bytes = (double)count * sizeof(float);
    float *input = allocate((size_t)count);
    float *output = allocate((size_t)count);
    struct check check;
    double time_s;

    fill(samples, input, (size_t)count);
    time_allreduce_s(input, output, count < WARM_UP_COUNT_MAX ? count : WARM_UP_COUNT_MAX,
                     1 + iterations / 10);
    memset(output, 0xff, (size_t)count * sizeof(float));
    time_s = time_allreduce_s(input, output, count, iterations);
    for (int batch = 0; length.budget_s > 0; batch++) {
        uint64_t next =
            budget_next(length.budget_s, batch, (uint64_t)iterations, time_s * iterations);

        if (next == 0 || next > INT_MAX)
            break;
        iterations = (int)next;
        time_s = time_allreduce_s(input, output, count, iterations);
    }
    check = check_sums(samples, output, (size_t)count);
    if (rank == 0 && !(check.exact_squares > 0 && isfinite(check.error_squares)))
        fail("the sums", "all are zero, or some are not finite");
    if (rank == 0)
        printf("{\"ranks\": %d, \"size\": %.0f, \"iterations\": %d, \"time_us\": %.3f, "
               "\"busbw_gbps\": %.6g, \"wrong\": %.0f, \"relative_error\": %.3g}\n",
               ranks, bytes, iterations, time_s * 1e6,
               bytes * 2 * (ranks - 1) / ranks * 8e-9 / time_s, check.wrong,
               sqrt(check.error_squares / check.exact_squares));
    free(output);
    free(input);
}

int main(int argc, char **argv)
{
    struct samples samples;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 4)
        fail("usage", usage);
    samples = read_samples(argv[1]);
    for (char *sizes = argv[2]; sizes;)
        measure(&samples, parse_number(strsep(&sizes, ","), sizeof(float)) / (int)sizeof(float),
                parse_length(argv[3]));
    free(samples.values);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
