/* Recursive halving, inline and in pieces, which `auto` takes for ranks on hosts of their own. */
#include <errno.h>
#include <string.h>

#include "base/random.h"
#include "ranks.h"

/* Halved once or twice inline, just too large for that, and with lanes that have two rounds. */
static const size_t counts[] = {2051, 12287, 12289, 1100003};

/* Sums of these depend on the order of the additions. */
static struct area uneven_area(const struct rank *self, size_t count)
{
    struct area area = area_create(self, count * sizeof(float), count % 3);
    float *values = malloc(area.bytes);

    for (size_t i = 0; i < count; i++)
        values[i] = 1 / (float)(1 + random_mix(i * RANKS_MAX + (size_t)self->rank) % 1000);
    area_write(&area, 0, values, area.bytes);
    free(values);
    return area;
}

/* In place. The caller frees the result. */
static float *average(struct rank *self, size_t count, uint32_t algorithm, const char *codec)
{
    struct gpunet_coll_options options = {sizeof(options), .algorithm = algorithm, .codec = codec};
    struct area area = uneven_area(self, count);
    float *result;

    succeed(gpunet_allreduce(self->group, area.data, area.data, count, GPUNET_F32, GPUNET_AVERAGE,
                             &options));
    result = area_read(&area);
    area_destroy(&area);
    return result;
}

static void compare_with_doubling(struct rank *self)
{
    for (size_t i = 0; i < ARRAY_LENGTH(counts); i++) {
        uint64_t before = group_info(self).bytes_sent;
        float *halved = average(self, counts[i], GPUNET_ALGORITHM_AUTO, NULL);
        struct gpunet_group_info info = group_info(self);
        float *lossless = average(self, counts[i], GPUNET_ALGORITHM_AUTO, "lossless");
        float *doubled = average(self, counts[i], GPUNET_ALGORITHM_RECURSIVE_DOUBLING, NULL);

        assert_string_equal(info.algorithm, "recursive-halving");
        assert_true(info.bytes_sent - before < 2 * counts[i] * sizeof(float));
        assert_memory_equal(halved, doubled, counts[i] * sizeof(float));
        assert_memory_equal(lossless, doubled, counts[i] * sizeof(float));
        free(halved);
        free(lossless);
        free(doubled);
    }
}

static void it_gives_the_bits_of_doubling_for_fewer_bytes(void **state UNUSED)
{
    run_on_hosts("abcd", compare_with_doubling);
    run_on_hosts("abcdefgh", compare_with_doubling);
}

static void sum_and_broadcast(struct rank *self)
{
    struct area input = whole_area(self, counts[1], 0);
    struct area sums = area_create(self, input.bytes, 1);
    struct area odd = area_create(self, 30001, 0);
    uint8_t *bytes = area_read(&input);

    succeed(gpunet_allreduce(self->group, input.data, sums.data, counts[1], GPUNET_F32, GPUNET_SUM,
                             NULL));
    assert_non_null(strstr(group_info(self).algorithm, "halving"));
    assert_whole_sums(&sums, self->size, 0);
    area_write(&odd, 0, bytes, odd.bytes);
    succeed(gpunet_broadcast(self->group, odd.data, odd.bytes, GPUNET_U8, 2, NULL));
    free(bytes);
    bytes = area_read(&odd);
    for (size_t i = 0; i < odd.bytes; i += sizeof(float)) {
        float value = whole_value(2, i / sizeof(float));

        assert_memory_equal(bytes + i, &value, min_u64(sizeof(value), odd.bytes - i));
    }
    free(bytes);
    area_destroy(&input);
    area_destroy(&sums);
    area_destroy(&odd);
}

static void inline_it_takes_any_number_of_hosts_and_of_ranks_on_them(void **state UNUSED)
{
    run_on_hosts("abcdef", sum_and_broadcast);
    run_on_hosts("aabcddd", sum_and_broadcast);
}

static void sum_over_many_hosts(struct rank *self)
{
    struct area area = whole_area(self, 2 * counts[2], 0);

    succeed(gpunet_allreduce(self->group, area.data, area.data, 2 * counts[2], GPUNET_F32,
                             GPUNET_SUM, NULL));
    assert_whole_sums(&area, self->size, 0);
    assert_non_null(strstr(group_info(self).algorithm, "ring"));
    area_destroy(&area);
}

static void beyond_that_such_groups_take_a_ring(void **state UNUSED)
{
    run_on_hosts("abcdef", sum_over_many_hosts);
    run_on_hosts("aabcddd", sum_over_many_hosts);
}

static void disagree_on_halving(struct rank *self)
{
    struct area area = whole_area(self, counts[1], 0);
    size_t count = self->rank == 3 ? 10 : counts[1];

    assert_failure(
        gpunet_allreduce(self->group, area.data, area.data, count, GPUNET_F32, GPUNET_SUM, NULL),
        -EINVAL, "disagree on the count");
    area_destroy(&area);
    sum_and_broadcast(self);
}

static void ranks_that_would_halve_differently_are_told_and_go_on(void **state UNUSED)
{
    run_on_hosts("abcd", disagree_on_halving);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_gives_the_bits_of_doubling_for_fewer_bytes),
        cmocka_unit_test(inline_it_takes_any_number_of_hosts_and_of_ranks_on_them),
        cmocka_unit_test(beyond_that_such_groups_take_a_ring),
        cmocka_unit_test(ranks_that_would_halve_differently_are_told_and_go_on),
    };

    return ranks_can_run() ? run_test_group(tests, argc, argv) : EXIT_NO_GPU;
}
