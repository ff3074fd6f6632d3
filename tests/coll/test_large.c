/* Counts above 2^31, in little memory: most of each buffer is one block, mapped over and over. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "coll/group.h"
#include "coll/plan.h"
#include "ranks.h"

#define BLOCK_BYTES (16 * MIB)
#define REPEATED_BYTES (2 * GIB)
#define TAIL_BYTES ((size_t)100003)
#define COUNT (REPEATED_BYTES + TAIL_BYTES)

static uint8_t *map_buffer(void)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    uint8_t *buffer = mmap(NULL, COUNT, PROT_READ | PROT_WRITE, flags, -1, 0);
    int fd = memfd_create("block", MFD_CLOEXEC);

    assert_true(buffer != MAP_FAILED && fd >= 0 && ftruncate(fd, BLOCK_BYTES) == 0);
    for (size_t offset = 0; offset < REPEATED_BYTES; offset += BLOCK_BYTES) {
        assert_ptr_equal(mmap(buffer + offset, BLOCK_BYTES, PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0),
                         buffer + offset);
    }
    close(fd);
    return buffer;
}

static uint8_t byte_at(int rank, size_t index)
{
    return (uint8_t)((int)whole_value(rank, index) & 0xff);
}

static void fill(uint8_t *buffer, int rank, size_t start, size_t count)
{
    for (size_t i = start; i < start + count; i++)
        buffer[i] = byte_at(rank, i);
}

static void assert_sums(const uint8_t *buffer, size_t start, size_t count)
{
    for (size_t i = start; i < start + count; i++) {
        if (buffer[i] != (uint8_t)(byte_at(0, i) + byte_at(1, i)))
            fail_msg("byte %zu is wrong", i);
    }
}

static void reduce_over_two_billion(struct rank *self)
{
    uint8_t *input = map_buffer();
    uint8_t *output = map_buffer();
    uint64_t scratch_bytes;

    fill(input, self->rank, 0, BLOCK_BYTES);
    fill(input, self->rank, REPEATED_BYTES, TAIL_BYTES);
    succeed(gpunet_allreduce(self->group, input, output, BLOCK_BYTES, GPUNET_U8, GPUNET_SUM, NULL));
    scratch_bytes = group_info(self).scratch_bytes;
    memset(output, 0, BLOCK_BYTES);
    succeed(gpunet_allreduce(self->group, input, output, COUNT, GPUNET_U8, GPUNET_SUM, NULL));
    assert_sums(output, 0, BLOCK_BYTES);
    assert_sums(output, REPEATED_BYTES, TAIL_BYTES);
    assert_true(group_info(self).bytes_sent > COUNT);
    assert_in_range(scratch_bytes, 1, 32 * MIB);
    assert_in_range(group_info(self).scratch_bytes, scratch_bytes, 32 * MIB);
}

static void a_count_above_two_to_the_31_works_in_bounded_scratch(void **state UNUSED)
{
#ifdef __SANITIZE_THREAD__
    skip(); /* Its shadow of the buffers would take tens of GiB. */
#endif
    run_ranks(2, reduce_over_two_billion);
}

static void the_largest_group_stays_within_its_scratch(void **state UNUSED)
{
    static const char *const codecs[] = {"none", "lossless", "abs:1", "zfp:32", "int8"};
    struct layout layout = {.hosts = GROUP_SIZE_MAX, .fewest = 1, .most = 1};
    struct plan plan;

    for (size_t i = 0; i < ARRAY_LENGTH(codecs); i++) {
        struct call call = {
            .kind = CALL_ALLTOALL, .type = i < 2 ? GPUNET_F64 : GPUNET_F32, .count = GIB};

        succeed(codec_parse(codecs[i], &call.codec));
        plan_make(&plan, &call, 0, GROUP_SIZE_MAX, &layout);
        assert_in_range(plan_scratch_bytes(&plan), 1, PLAN_SCRATCH_BYTES_MAX);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_count_above_two_to_the_31_works_in_bounded_scratch),
        cmocka_unit_test(the_largest_group_stays_within_its_scratch),
    };

    return run_test_group(tests, argc, argv);
}
