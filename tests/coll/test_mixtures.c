/*
 * Collectives drawn at random, several in flight, against results worked out here. Each rank draws
 * for itself whatever ranks need not agree on. GPUNET_TEST_SEED gives another sequence.
 */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "ranks.h"

#define BATCHES 12
#define IN_FLIGHT 4
#define BYTES_LOG2_MAX 21

enum kind {
    ALLREDUCE,
    REDUCE_SCATTER,
    ALLGATHER,
    REDUCE,
    BROADCAST,
    ALLTOALL,
    BARRIER,
    KINDS
};

struct trial {
    uint64_t seed;
    enum kind kind;
    enum gpunet_type type;
    enum gpunet_reduction reduction;
    int root;
    size_t count;
    double tolerance;
    struct gpunet_coll_options options;

    struct area input;
    struct area output;
    struct area *result; /* one of the two */
    size_t result_offset;
    size_t result_count;
    struct gpunet_request *request;
};

/* From 1 to 3, so that sums and products over five ranks are exact in every type. */
static int value(const struct trial *trial, int rank, size_t index)
{
    return 1 + (int)(random_mix(trial->seed + index * RANKS_MAX + (size_t)rank) % 3);
}

static double combine(const struct trial *trial, int size, size_t index)
{
    double result = value(trial, 0, index);

    for (int rank = 1; rank < size; rank++) {
        double next = value(trial, rank, index);

        if (trial->reduction == GPUNET_MIN || trial->reduction == GPUNET_MAX)
            result = (next < result) == (trial->reduction == GPUNET_MIN) ? next : result;
        else
            result = trial->reduction == GPUNET_PRODUCT ? result * next : result + next;
    }
    return trial->reduction == GPUNET_AVERAGE ? result / size : result;
}

static double expected(const struct trial *trial, const struct rank *self, size_t index)
{
    size_t own_block = (size_t)self->rank * trial->count;
    int block = (int)(index / trial->count);

    switch (trial->kind) {
    case REDUCE_SCATTER:
        return combine(trial, self->size, own_block + index);
    case ALLGATHER:
        return value(trial, block, index % trial->count);
    case BROADCAST:
        return value(trial, trial->root, index);
    case ALLTOALL:
        return value(trial, block, own_block + index % trial->count);
    default:
        return combine(trial, self->size, index);
    }
}

static void draw_codec(struct trial *trial, struct random *random)
{
    static const char *const codecs[] = {"lossless", "int8", "abs:1e-2", "zfp:16"};
    uint32_t codec = random_below(random, ARRAY_LENGTH(codecs));

    trial->type = GPUNET_F32;
    trial->reduction = GPUNET_SUM;
    trial->tolerance = codec ? 0.4 : 0;
    trial->options.codec = codecs[codec];
    trial->options.flags = GPUNET_COLL_FORCE_CODEC;
}

static void draw_terms(struct trial *trial, struct random *random, int size)
{
    uint32_t algorithm = random_below(random, GPUNET_ALGORITHM_TWO_SHOT + 1);
    uint32_t scale = 1U << random_below(random, BYTES_LOG2_MAX);

    *trial = (struct trial){.seed = random_next(random), .options.size = sizeof(trial->options)};
    trial->kind = random_below(random, KINDS + 2) % KINDS;
    trial->type = random_below(random, ARRAY_LENGTH(type_bytes));
    trial->reduction = random_below(random, GPUNET_MAX + 1);
    trial->root = (int)random_below(random, (uint32_t)size);
    /* Only some averages of floats are exact. */
    if (trial->reduction == GPUNET_AVERAGE && trial->type <= GPUNET_BF16 && size & (size - 1))
        trial->reduction = GPUNET_SUM;
    if (trial->kind == ALLREDUCE ||
        (trial->kind <= ALLGATHER && algorithm != GPUNET_ALGORITHM_RECURSIVE_DOUBLING))
        trial->options.algorithm = algorithm;
    if (trial->kind != BARRIER && random_below(random, 4) == 0)
        draw_codec(trial, random);
    /* Limits lie at powers of two, so half of the counts are next to one. */
    trial->count = scale / type_bytes[trial->type];
    trial->count += random_below(random, random_below(random, 2) ? 2 : (uint32_t)trial->count + 1);
}

/* Returns where the call's input is. */
static uint8_t *make_buffers(struct trial *trial, const struct rank *self, struct random *own)
{
    size_t bytes = type_bytes[trial->type];
    size_t block = trial->count * bytes;
    size_t all = block * (size_t)self->size;
    size_t input_bytes = trial->kind == REDUCE_SCATTER || trial->kind == ALLTOALL ? all : block;
    size_t output_bytes = trial->kind == ALLGATHER || trial->kind == ALLTOALL ? all : block;
    bool in_place = trial->kind == BROADCAST || random_below(own, 2);
    size_t own_block = in_place ? (size_t)self->rank * block : 0;
    size_t input_offset = trial->kind == ALLGATHER ? own_block : 0;
    struct rank placed = {.on_gpu = self->on_gpu && random_below(own, 4) > 0};
    uint8_t *elements = malloc(input_bytes + 1);

    trial->input = area_create(&placed, in_place ? max_u64(input_bytes, output_bytes) : input_bytes,
                               random_below(own, 2) * random_below(own, 16));
    trial->output = area_create(&placed, in_place ? 0 : output_bytes,
                                random_below(own, 2) * random_below(own, 16));
    trial->result = in_place ? &trial->input : &trial->output;
    trial->result_offset = trial->kind == REDUCE_SCATTER ? own_block : 0;
    trial->result_count = output_bytes / bytes;
    if (trial->kind == BARRIER || (trial->kind == REDUCE && self->rank != trial->root))
        trial->result_count = 0;
    for (size_t i = 0; i < input_bytes / bytes; i++)
        store_number(trial->type, value(trial, self->rank, i), elements + i * bytes);
    area_write(&trial->input, input_offset, elements, input_bytes);
    free(elements);
    return (uint8_t *)trial->input.data + input_offset;
}

static int start(struct trial *trial, struct gpunet_group *group, const void *input)
{
    const struct gpunet_coll_options *options = &trial->options;
    void *output = (uint8_t *)trial->result->data + trial->result_offset;
    enum gpunet_type type = trial->type;
    size_t count = trial->count;

    switch (trial->kind) {
    case ALLREDUCE:
        return gpunet_allreduce(group, input, output, count, type, trial->reduction, options);
    case REDUCE_SCATTER:
        return gpunet_reduce_scatter(group, input, output, count, type, trial->reduction, options);
    case ALLGATHER:
        return gpunet_allgather(group, input, output, count, type, options);
    case REDUCE:
        return gpunet_reduce(group, input, output, count, type, trial->reduction, trial->root,
                             options);
    case BROADCAST:
        return gpunet_broadcast(group, output, count, type, trial->root, options);
    case ALLTOALL:
        return gpunet_alltoall(group, input, output, count, type, options);
    default:
        return gpunet_barrier(group, options);
    }
}

static bool matches(const struct trial *trial, double number, const uint8_t *element)
{
    uint8_t exact[8];
    float single;

    if (trial->tolerance > 0) {
        memcpy(&single, element, sizeof(single));
        return fabs(single - number) < trial->tolerance;
    }
    store_number(trial->type, number, exact);
    return memcmp(exact, element, type_bytes[trial->type]) == 0;
}

static void finish(struct trial *trial, const struct rank *self)
{
    uint8_t *result;

    if (trial->request)
        succeed(gpunet_request_wait(trial->request, GPUNET_FOREVER));
    gpunet_request_free(trial->request);
    result = area_read(trial->result);
    for (size_t i = 0; i < trial->result_count; i++) {
        if (!matches(trial, expected(trial, self, i),
                     result + trial->result_offset + i * type_bytes[trial->type]))
            fail_msg("element %zu of %zu: kind %d, type %d, reduction %d, algorithm %u, codec %s",
                     i, trial->result_count, trial->kind, trial->type, trial->reduction,
                     trial->options.algorithm,
                     trial->options.codec ? trial->options.codec : "none");
    }
    free(result);
    area_destroy(&trial->input);
    area_destroy(&trial->output);
}

static void run_batches(struct rank *self)
{
    const char *seed = getenv("GPUNET_TEST_SEED");
    struct random shared = {random_mix(seed ? strtoull(seed, NULL, 0) : 0) + (uint64_t)self->size};
    struct random own = {random_next(&shared) + (uint64_t)self->rank};
    struct trial trials[IN_FLIGHT];

    for (int batch = 0; batch < BATCHES; batch++) {
        for (struct trial *trial = trials; trial < trials + IN_FLIGHT; trial++) {
            draw_terms(trial, &shared, self->size);
            trial->options.request = random_below(&own, 3) ? &trial->request : NULL;
            succeed(start(trial, self->group, make_buffers(trial, self, &own)));
        }
        for (int i = IN_FLIGHT; i-- > 0;)
            finish(&trials[i], self);
    }
}

static void any_sequence_of_collectives_is_right_in_any_layout(void **state UNUSED)
{
    static const char *const layouts[] = {"aa", "abc", "aaaa", "abcd", "abaab"};

    for (size_t i = 0; i < ARRAY_LENGTH(layouts); i++)
        run_on_hosts(layouts[i], run_batches);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_sequence_of_collectives_is_right_in_any_layout),
    };

    return ranks_can_run() ? run_test_group(tests, argc, argv) : EXIT_NO_GPU;
}
