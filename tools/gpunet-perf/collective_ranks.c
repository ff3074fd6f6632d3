/* What the ranks of a collective command do together, beside the collective under test. */
#include <stdio.h>
#include <string.h>

#include "collective.h"
#include "common/report.h"

int collective_agree(const struct collective_test *test, int result)
{
    struct {
        int32_t result;
        char text[ERROR_TEXT_MAX];
    } failure = {.result = result};
    int32_t lowest = result < 0 ? test->rank : test->size;
    int status;

    snprintf(failure.text, sizeof(failure.text), "%s", error_text());
    status = gpunet_allreduce(test->group, &lowest, &lowest, 1, GPUNET_I32, GPUNET_MIN, NULL);
    if (status == 0 && lowest < test->size)
        status = gpunet_broadcast(test->group, &failure, sizeof(failure), GPUNET_U8, lowest, NULL);
    if (result < 0)
        return result;
    if (status < 0 || lowest == test->size)
        return checked(status);
    return error_set(failure.result, "rank %d: %s", lowest, failure.text);
}

int collective_synchronize(const struct collective_test *test)
{
    int result;

    if (test->device == DEVICE_CPU)
        return 0;
    result = device_synchronize(test->device);
    return result < 0 ? result : checked(gpunet_group_error(test->group));
}

int collective_reset_feedback(struct collective_test *test, struct buffer *feedback, uint64_t count)
{
    static const uint8_t zeros[64 * KIB];
    uint64_t bytes = count * sizeof(float);
    int result = 0;

    if (!test->options.codec || !strcasestr(test->options.codec, "+ef"))
        return 0;
    if (!feedback->data || feedback->size < bytes) {
        buffer_free(feedback);
        result = buffer_allocate(feedback, test->device, bytes);
    }
    for (uint64_t offset = 0; offset < bytes && result == 0; offset += sizeof(zeros))
        result = buffer_write(feedback, offset, zeros, min_u64(sizeof(zeros), bytes - offset));
    test->options.feedback = (float *)(void *)feedback->data;
    return result;
}

int collective_merge(const struct collective_test *test, struct outcome *outcome, uint64_t digest)
{
    struct verdict *verdict = &outcome->verdict;
    double sums[] = {verdict->wrong, verdict->squared_error, verdict->squared_exact,
                     outcome->time_us, outcome->wire_bytes};
    uint64_t first_digest = digest;
    int result = gpunet_broadcast(test->group, &first_digest, 1, GPUNET_I64, 0, NULL);

    if (test->pattern->traits & PATTERN_SAME_EVERYWHERE && digest != first_digest)
        sums[0]++;
    if (result == 0)
        result = gpunet_allreduce(test->group, sums, sums, ARRAY_LENGTH(sums), GPUNET_F64,
                                  GPUNET_SUM, NULL);
    if (result == 0)
        result = gpunet_allreduce(test->group, &verdict->largest_error, &verdict->largest_error, 1,
                                  GPUNET_F64, GPUNET_MAX, NULL);
    *verdict = (struct verdict){sums[0], sums[1], sums[2], verdict->largest_error};
    outcome->time_us = sums[3] / test->size;
    outcome->wire_bytes = sums[4] / test->size;
    return checked(result);
}
