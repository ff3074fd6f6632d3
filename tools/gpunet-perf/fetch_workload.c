/* The rows of the test's table, and which of them are asked for. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/report.h"
#include "elements.h"
#include "fetch.h"
#include "files/array.h"

/* Each half of a row starts at one of this many elements, so checking is a comparison of bytes. */
#define STARTS 8192

/* Elements are from -1 to 1. A lossy codec stays within this, and a wrong row soon does not. */
#define LOSSY_TOLERANCE 0.5

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
    while (b) {
        uint64_t rest = a % b;

        a = b;
        b = rest;
    }
    return a;
}

int workload_prepare(struct fetch_test *test)
{
    struct array doubles = array_of_type(GPUNET_F64);
    struct random random = {1};

    test->element_bytes = elements_bytes(test->type);
    test->elements = malloc((STARTS + test->width) * test->element_bytes);
    if (!test->elements)
        return error_set(-ENOMEM, "out of memory for a row: use a smaller --width");
    for (size_t i = 0; i < STARTS + test->width; i++) {
        double value = (double)random_below(&random, 1 << 24) / (1 << 23) - 1;

        if (test->type == GPUNET_I8)
            test->elements[i] = (uint8_t)random_next(&random);
        else
            array_convert(&doubles, (const uint8_t *)&value, 1, test->type,
                          test->elements + i * test->element_bytes, 1);
    }
    test->stride = (uint64_t)((double)test->rows * 0.618);
    while (common_divisor(test->stride, test->rows) != 1)
        test->stride++;
    test->random.state = random_mix((uint64_t)test->rank + 1);
    return 0;
}

struct half {
    size_t offset; /* in the row */
    size_t bytes;
    const uint8_t *elements;
};

static struct half half_of(const struct fetch_test *test, int64_t id, unsigned which)
{
    size_t first_bytes = test->width / 2 * test->element_bytes;
    size_t start = (random_mix((uint64_t)id) >> 32 * which) % STARTS;

    return (struct half){which * first_bytes,
                         which ? test->width * test->element_bytes - first_bytes : first_bytes,
                         test->elements + start * test->element_bytes};
}

void workload_make_row(const struct fetch_test *test, int64_t id, uint8_t *row)
{
    for (unsigned which = 0; which < 2; which++) {
        struct half half = half_of(test, id, which);

        memcpy(row + half.offset, half.elements, half.bytes);
    }
}

static bool is_close(const struct fetch_test *test, struct half half, const uint8_t *row)
{
    for (size_t i = 0; i < half.bytes / test->element_bytes; i++)
        if (!(fabs(elements_real_at(test->type, row + half.offset, i) -
                   elements_real_at(test->type, half.elements, i)) <= LOSSY_TOLERANCE))
            return false;
    return true;
}

bool workload_is_row(const struct fetch_test *test, int64_t id, const uint8_t *row)
{
    for (unsigned which = 0; which < 2; which++) {
        struct half half = half_of(test, id, which);

        if (memcmp(row + half.offset, half.elements, half.bytes) != 0 &&
            !(test->is_lossy && is_close(test, half, row)))
            return false;
    }
    return true;
}

/* Popular rows are spread over the table, and so over its owners. */
int64_t workload_id_at(const struct fetch_test *test, uint64_t place)
{
    return (int64_t)((unsigned __int128)place * test->stride % test->rows);
}

/* The integral of x^-exponent from 1, and its inverse. */
static double area_to(double x, double exponent)
{
    return exponent == 1 ? log(x) : expm1((1 - exponent) * log(x)) / (1 - exponent);
}

static double end_of_area(double area, double exponent)
{
    return exp(exponent == 1 ? area : log1p((1 - exponent) * area) / (1 - exponent));
}

/* Exactly Zipf's law, with no table: a point under the curve is kept if it is within k's share. */
static uint64_t draw_zipf_place(struct fetch_test *test, double lowest, double highest)
{
    for (;;) {
        double share = random_fraction(&test->random);
        double area = lowest + share * (highest - lowest);
        double x = end_of_area(area, test->zipf);
        double k = fmin(fmax(floor(x + 0.5), 1), (double)test->rows);

        if (x >= k || area >= area_to(k + 0.5, test->zipf) - pow(k, -test->zipf))
            return (uint64_t)k - 1;
    }
}

static bool is_own(const struct fetch_test *test, int64_t id)
{
    int32_t owner = -1;

    gpunet_table_locate(test->table, &id, 1, &owner, NULL);
    return owner == test->rank;
}

void workload_draw_batch(struct fetch_test *test, int64_t *ids)
{
    double lowest = test->zipf ? area_to(1.5, test->zipf) - 1 : 0;
    double highest = test->zipf ? area_to((double)test->rows + 0.5, test->zipf) : 0;

    for (size_t i = 0; i < test->batch; i++) {
        do {
            if (test->zipf)
                ids[i] = workload_id_at(test, draw_zipf_place(test, lowest, highest));
            else
                ids[i] =
                    (int64_t)((unsigned __int128)random_next(&test->random) * test->rows >> 64);
        } while (test->remote_only && is_own(test, ids[i]));
    }
}
