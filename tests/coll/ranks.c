#include "ranks.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "support.h"

#define GUARD_BYTES ((size_t)256)
#define GUARD 0xa5
#define RANK_SECONDS_MAX 120

static const char *pretended_hosts;

static bool uses_gpu(int rank)
{
    const char *memory = getenv("GPUNET_TEST_MEMORY");

    return memory && (strcmp(memory, "cuda") == 0 || (strcmp(memory, "mixed") == 0 && rank % 2));
}

/* In a child, since CUDA does not survive a fork. */
bool ranks_can_run(void)
{
    int status = 0;
    pid_t child;

    if (!uses_gpu(1))
        return true;
    child = fork();
    if (child == 0)
        _exit(gpu_open() ? 0 : 1);
    return waitpid(child, &status, 0) == child && status == 0;
}

void sleep_ms(int ms)
{
    struct timespec time = clock_timespec((uint64_t)ms * MILLISECOND);

    nanosleep(&time, NULL);
}

void signal_raise(const struct rank *self, int signal)
{
    self->board->signals[signal]++;
}

void signal_await(const struct rank *self, int signal, int count)
{
    while (self->board->signals[signal] < count)
        sleep_ms(1);
}

void rank_join(struct rank *self)
{
    if (self->rank == 0) {
        succeed(gpunet_group_id_create("127.0.0.1", self->board->id));
        self->board->has_id = true;
    }
    while (!self->board->has_id)
        sleep_ms(1);
    succeed(gpunet_group_join_id(self->board->id, self->rank, self->size, NULL, &self->group));
}

static void pretend_host(int rank)
{
    const char *hosts = pretended_hosts ? pretended_hosts : getenv("GPUNET_TEST_HOSTS");

    if (hosts && (size_t)rank < strlen(hosts))
        setenv("GPUNET_HOSTID", (char[]){hosts[rank], '\0'}, 1);
}

static void be_rank(struct rank *self, bool joins, void (*body)(struct rank *self))
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(RANK_SECONDS_MAX);
    signal(SIGSEGV, SIG_DFL);
    signal(SIGBUS, SIG_DFL);
    signal(SIGFPE, SIG_DFL);
    signal(SIGILL, SIG_DFL);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    setenv("GPUNET_BACKEND", "udp", 1);
    if (self->on_gpu)
        assert_true(gpu_open());
    if (joins)
        pretend_host(self->rank);
    if (joins)
        rank_join(self);
    body(self);
    succeed(gpunet_group_close(self->group));
    exit(0);
}

/* After one failure the others could only wait for their time-outs. */
static int count_failures(pid_t *children, int count)
{
    int failures = 0;

    for (int left = count; left > 0; left--) {
        int status;
        pid_t child = wait(&status);
        bool has_failed = status != 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);

        failures += has_failed;
        for (int rank = 0; rank < count; rank++) {
            if (children[rank] == child && has_failed)
                print_error("\nrank %d of %d ended with status %#x\n", rank, count, status);
            if (children[rank] == child)
                children[rank] = 0;
            else if (children[rank] && has_failed)
                kill(children[rank], SIGKILL);
        }
    }
    return failures;
}

static void run(int count, bool joins, void (*body)(struct rank *self))
{
    struct noticeboard *board =
        mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t children[RANKS_MAX];
    int failures;

    assert_true(board != MAP_FAILED && count <= RANKS_MAX);
    fflush(NULL);
    for (int rank = 0; rank < count; rank++) {
        struct rank self = {rank, count, uses_gpu(rank), NULL, board};

        children[rank] = fork();
        assert_true(children[rank] >= 0);
        if (children[rank] == 0)
            be_rank(&self, joins, body);
    }
    failures = count_failures(children, count);
    munmap(board, sizeof(*board));
    assert_int_equal(failures, 0);
}

void run_ranks(int size, void (*body)(struct rank *self))
{
    run(size, true, body);
}

void run_on_hosts(const char *hosts, void (*body)(struct rank *self))
{
    pretended_hosts = hosts;
    run((int)strlen(hosts), true, body);
    pretended_hosts = NULL;
}

void run_processes(int count, void (*body)(struct rank *self))
{
    run(count, false, body);
}

static void copy(bool on_gpu, void *target, const void *source, size_t bytes)
{
    static cuda_stream stream;

    if (!on_gpu || bytes == 0) {
        memcpy(target, source, bytes);
        return;
    }
    if (!stream)
        stream = gpu_stream();
    assert_cuda(
        cuda_driver.copy_async(cuda_address_of(target), cuda_address_of(source), bytes, stream));
    assert_cuda(cuda_driver.stream_synchronize(stream));
}

struct area area_create(const struct rank *self, size_t bytes, size_t misalignment)
{
    size_t total = bytes + misalignment + 2 * GUARD_BYTES;
    struct area area = {.bytes = bytes, .on_gpu = self->on_gpu};
    uint8_t *guards = memset(malloc(total), GUARD, total);

    area.base = self->on_gpu ? gpu_allocate(total) : guards;
    area.data = area.base + GUARD_BYTES + misalignment;
    if (self->on_gpu) {
        copy(true, area.base, guards, total);
        free(guards);
    }
    return area;
}

void area_write(const struct area *area, size_t offset, const void *source, size_t bytes)
{
    copy(area->on_gpu, (uint8_t *)area->data + offset, source, bytes);
}

void *area_read(const struct area *area)
{
    void *bytes = malloc(area->bytes + 1);

    copy(area->on_gpu, bytes, area->data, area->bytes);
    return bytes;
}

void area_destroy(struct area *area)
{
    uint8_t guards[2 * GUARD_BYTES];

    copy(area->on_gpu, guards, (uint8_t *)area->data - GUARD_BYTES, GUARD_BYTES);
    copy(area->on_gpu, guards + GUARD_BYTES, (uint8_t *)area->data + area->bytes, GUARD_BYTES);
    for (size_t i = 0; i < sizeof(guards); i++)
        assert_int_equal(guards[i], GUARD);
    if (area->on_gpu)
        gpu_free(area->base);
    else
        free(area->base);
}

void assert_mentions(const char *words)
{
    if (!strstr(gpunet_last_error(), words))
        fail_msg("\"%s\" does not mention \"%s\"", gpunet_last_error(), words);
}

void assert_failure(int status, int expected, const char *words)
{
    if (status != expected)
        fail_msg("got %d (%s), not %d", status, status ? gpunet_last_error() : "", expected);
    assert_mentions(words);
}

void assert_same_on_all_ranks(const struct rank *self, const void *bytes, size_t length)
{
    uint64_t digests[RANKS_MAX];
    uint64_t digest = 0;

    for (size_t i = 0; i < length; i++)
        digest = digest * 1000003 + ((const uint8_t *)bytes)[i];
    succeed(gpunet_allgather(self->group, &digest, digests, 1, GPUNET_I64, NULL));
    for (int rank = 0; rank < self->size; rank++)
        assert_int_equal(digests[rank], digest);
}

struct gpunet_group_info group_info(const struct rank *self)
{
    struct gpunet_group_info info = {.size = sizeof(info)};

    succeed(gpunet_group_get_info(self->group, &info));
    return info;
}

float whole_value(int rank, size_t index)
{
    return (float)(random_mix(index * RANKS_MAX + (size_t)rank) >> 48) - 32768;
}

float whole_sum(int size, size_t index)
{
    float sum = 0;

    for (int rank = 0; rank < size; rank++)
        sum += whole_value(rank, index);
    return sum;
}

struct area whole_area(const struct rank *self, size_t count, size_t misalignment)
{
    struct area area = area_create(self, count * sizeof(float), misalignment);
    float *values = malloc(area.bytes + 1);

    for (size_t i = 0; i < count; i++)
        values[i] = whole_value(self->rank, i);
    area_write(&area, 0, values, area.bytes);
    free(values);
    return area;
}

void assert_whole_sums(const struct area *area, int size, size_t first_index)
{
    float *sums = area_read(area);
    size_t count = area->bytes / sizeof(float);

    for (size_t i = 0; i < count; i++) {
        if (sums[i] != whole_sum(size, first_index + i))
            fail_msg("element %zu of %zu is %g, not %g", i, count, sums[i],
                     whole_sum(size, first_index + i));
    }
    free(sums);
}

const size_t type_bytes[] = {4, 8, 2, 2, 1, 1, 4, 8};

void store_number(enum gpunet_type type, double number, uint8_t *element)
{
    float single = (float)number;
    int64_t whole = (int64_t)number;
    uint32_t bits;
    uint16_t half;

    memcpy(&bits, &single, sizeof(bits));
    half = (uint16_t)(type == GPUNET_BF16 ? bits >> 16 : (bits >> 13) - (112 << 10));
    const void *forms[] = {&single, &number, &half, &half, &whole, &whole, &whole, &whole};

    memcpy(element, forms[type], type_bytes[type]);
}
