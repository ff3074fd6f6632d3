#include "coll/device.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "coll/group.h"
#include "coll/ipc.h"
#include "coll/turn.h"
#include "cuda/context.h"

#define SPIN_NS (500 * MICROSECOND)
#define NAP_NS_MIN (10 * MICROSECOND)
#define NAP_NS_MAX (200 * MICROSECOND)

/* How long a failed collective waits for a stream that is held up by other work. */
#define GRACE_NS (2 * SECOND)

/* In pinned memory, on separate cache lines. */
struct counters {
    uint64_t released;
    uint64_t padding[15];
    uint64_t done;
};

/* Freeing GPU memory waits for every stream, so a closed group leaves its devices to the next. */
struct device {
    struct device *next;
    struct cuda_context *context;
    cuda_stream stream; /* for collectives that are on none of the caller's */
    struct counters *counters;
    uint64_t enqueued;
    cuda_address workspace;
    bool is_workspace_zeroed;
    struct ipc_arena *arena;
    /* Growing keeps the smaller blocks, which collectives in the queue may still use. */
    struct pinned_block *scratch[PINNED_SIZE_CLASSES];
    size_t scratch_count;
    atomic_uint death; /* the context's cuda_result, once it has died */
};

struct enqueuer {
    struct device *device;
    cuda_stream stream;
    const struct plan *plan;
};

static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;
static struct device *spares;

static uint64_t read_done(const struct device *device)
{
    return __atomic_load_n(&device->counters->done, __ATOMIC_ACQUIRE);
}

static int create_device(struct cuda_context *context, struct device **device)
{
    struct device *made = calloc(1, sizeof(*made));
    struct pinned_block *block = NULL;
    int status = made ? pinned_acquire(&context->pinned, sizeof(struct counters), &block)
                      : error_set(-ENOMEM, "out of memory");

    if (status == 0)
        status = cuda_check(cuda_driver.stream_create(&made->stream, CUDA_STREAM_NON_BLOCKING),
                            "create a stream");
    if (status != 0) {
        pinned_release(block);
        free(made);
        return status;
    }
    made->context = context;
    made->counters = (struct counters *)(void *)block->data;
    *made->counters = (struct counters){0};
    *device = made;
    return 0;
}

static struct device *take_spare(const struct cuda_context *context)
{
    struct device **link = &spares;
    struct device *device;

    pthread_mutex_lock(&spares_lock);
    while (*link && ((*link)->context != context || read_done(*link) != (*link)->enqueued))
        link = &(*link)->next;
    device = *link;
    if (device)
        *link = device->next;
    pthread_mutex_unlock(&spares_lock);
    return device;
}

static int find_device(struct gpunet_group *group, struct cuda_context *context,
                       struct device **device)
{
    int status = 0;

    for (*device = group->devices; *device; *device = (*device)->next) {
        if ((*device)->context == context)
            return 0;
    }
    *device = take_spare(context);
    if (!*device)
        status = create_device(context, device);
    if (status != 0)
        return status;
    (*device)->next = group->devices;
    group->devices = *device;
    return 0;
}

void device_close_all(struct device *devices)
{
    pthread_mutex_lock(&spares_lock);
    while (devices) {
        struct device *device = devices;

        devices = device->next;
        device->next = spares;
        spares = device;
    }
    pthread_mutex_unlock(&spares_lock);
}

static int lend_memory(struct device *device, struct plan *plan)
{
    uint64_t bytes = plan->algorithm ? plan_scratch_bytes(plan) : 2 * PLAN_INLINE_BYTES_MAX;
    size_t count = device->scratch_count;
    int status = 0;

    if (count == 0 || device->scratch[count - 1]->capacity < bytes) {
        status = pinned_acquire(&device->context->pinned, bytes, &device->scratch[count]);
        if (status < 0)
            return status;
        device->scratch_count++;
    }
    if (codec_is_variable(&plan->codec) && !device->workspace)
        status = cuda_check(cuda_driver.memory_allocate(&device->workspace, CODEC_WORKSPACE_BYTES),
                            "allocate the codec's workspace");
    plan->scratch = device->scratch[device->scratch_count - 1]->data;
    plan->workspace = (void *)(uintptr_t)device->workspace;
    return status;
}

/* A kernel that strays would kill the whole context. */
static int check_reach(const struct plan *plan)
{
    const struct call *call = &plan->call;
    void *address;
    int status = 0;

    if (call->input_count > 0)
        status =
            cuda_buffer_address(call->input, call->input_count * plan->element_bytes, &address);
    if (status == 0 && call->output_count > 0)
        status =
            cuda_buffer_address(call->output, call->output_count * plan->element_bytes, &address);
    if (status == 0 && call->feedback)
        status = cuda_buffer_address(call->feedback, call->input_count * sizeof(float), &address);
    return status;
}

int device_reserve(struct gpunet_group *group, struct plan *plan, void *const *stream,
                   struct device_share *share)
{
    const struct call *call = &plan->call;
    bool needs_kernels =
        plan->algorithm && plan->size > 1 && (call_reduces(call) || plan->codec.kind != CODEC_NONE);
    struct cuda_scope scope;
    struct device *device;
    int status = cuda_enter(call->input_count ? call->input : call->output, stream, &scope);

    if (status < 0)
        return status;
    status = needs_kernels ? cuda_require_kernels(scope.context) : 0;
    if (status == 0)
        status = check_reach(plan);
    if (status == 0)
        status = find_device(group, scope.context, &device);
    if (status == 0)
        status = lend_memory(device, plan);
    if (status == 0)
        ipc_reserve(group->ipc, scope.context, &device->arena, plan);
    if (status == 0)
        *share = (struct device_share){device, device->enqueued, plan->algorithm ? plan->turns : 1};
    cuda_leave(&scope);
    return status;
}

/*
 * Even a plain copy is a kernel if it can be. One that waits in a copy engine's queue keeps that
 * queue, and there are so few that several parked streams would stop every copy of the context.
 */
static int enqueue_step(void *context, const struct codec_step *step)
{
    const struct enqueuer *enqueuer = context;
    const void *source = step->local ? step->local : step->inputs[0];
    size_t bytes = step->count * codec_type_bytes(step->type);
    int status = 0;

    if (enqueuer->plan->arena)
        return ipc_enqueue_step(enqueuer->plan, step, enqueuer->stream);
    if (enqueuer->device->context->kernels_status == 0)
        return codec_enqueue(enqueuer->device->context, step, enqueuer->stream);
    if (step->encoded)
        status = cuda_enqueue_copy(enqueuer->stream, step->encoded, source, bytes);
    if (status == 0 && step->result)
        status = cuda_enqueue_copy(enqueuer->stream, step->result, source, bytes);
    return status;
}

static int enqueue_copy(struct enqueuer *enqueuer, const struct plan *plan, void *target,
                        const void *source, uint64_t count)
{
    struct codec_step step = {
        .type = plan->call.type, .count = count, .local = source, .result = target};

    return count > 0 ? enqueue_step(enqueuer, &step) : 0;
}

static int enqueue_turns(struct enqueuer *enqueuer, const struct plan *plan, uint64_t base)
{
    static const struct turn_visitor computer = {.compute = enqueue_step};
    struct counters *counters = enqueuer->device->counters;
    int status = 0;

    for (uint64_t turn = 0; turn < plan->turns && status == 0; turn++) {
        if (!turn_has_steps(plan, turn))
            continue;
        status = cuda_enqueue_wait(enqueuer->stream, &counters->released, base + turn + 1);
        if (status == 0 && plan->arena)
            status = ipc_enqueue_arrivals(plan, turn, enqueuer->stream);
        if (status == 0)
            status = turn_visit(plan, turn, &computer, enqueuer);
        if (status == 0 && plan->arena)
            status = ipc_enqueue_departures(plan, turn, enqueuer->stream);
        if (status == 0)
            status = cuda_enqueue_write(enqueuer->stream, &counters->done, base + turn + 1);
    }
    return status;
}

static int enqueue_inline_input(struct enqueuer *enqueuer, const struct plan *plan, uint64_t base)
{
    int status = enqueue_copy(enqueuer, plan, plan->scratch + DEVICE_INLINE_INPUT, plan->call.input,
                              plan->call.input_count);

    if (status < 0)
        return status;
    return cuda_enqueue_write(enqueuer->stream, &enqueuer->device->counters->done, base + 1);
}

/* The group's previous collective may be on another stream, and has the scratch memory. */
static int enqueue_start(const struct enqueuer *enqueuer, uint64_t base)
{
    struct device *device = enqueuer->device;
    int status = read_done(device) < base
                     ? cuda_enqueue_wait(enqueuer->stream, &device->counters->done, base)
                     : 0;

    if (status < 0 || !device->workspace || device->is_workspace_zeroed)
        return status;
    device->is_workspace_zeroed = true;
    return cuda_check(
        cuda_driver.fill_async(device->workspace, 0, CODEC_WORKSPACE_BYTES, enqueuer->stream),
        "clear the codec's workspace");
}

static int enqueue_end(struct enqueuer *enqueuer, const struct plan *plan, uint64_t end)
{
    struct counters *counters = enqueuer->device->counters;
    int status = cuda_enqueue_wait(enqueuer->stream, &counters->released, end);

    if (status == 0 && !plan->algorithm)
        status = enqueue_copy(enqueuer, plan, plan->call.output,
                              plan->scratch + DEVICE_INLINE_OUTPUT, plan->call.output_count);
    return status < 0 ? status : cuda_enqueue_write(enqueuer->stream, &counters->done, end);
}

int device_enqueue(const struct device_share *share, const struct plan *plan, void *const *stream)
{
    struct device *device = share->device;
    struct enqueuer enqueuer = {device, stream ? *stream : device->stream, plan};
    struct cuda_scope scope;
    int status = cuda_enter_context(device->context, &scope);

    device->enqueued = share->base + share->turns + 1;
    if (status < 0)
        return status;
    status = enqueue_start(&enqueuer, share->base);
    if (status == 0)
        status = plan->algorithm ? enqueue_turns(&enqueuer, plan, share->base)
                                 : enqueue_inline_input(&enqueuer, plan, share->base);
    if (status == 0)
        status = enqueue_end(&enqueuer, plan, device->enqueued);
    cuda_leave(&scope);
    return status;
}

void device_patrol(void *device)
{
    struct device *patrolled = device;
    cuda_result result = cuda_stream_failure(patrolled->context, patrolled->stream);

    if (result != CUDA_OK)
        patrolled->death = result;
}

void device_await_all(struct gpunet_group *group)
{
    for (struct device *device = group->devices; device; device = device->next) {
        while (!group->failure && !device->death && read_done(device) < device->enqueued) {
            device_patrol(device);
            clock_sleep_ns(MILLISECOND);
        }
    }
}

void device_release_turns(const struct device_share *share, uint64_t turns)
{
    __atomic_store_n(&share->device->counters->released, share->base + turns, __ATOMIC_RELEASE);
}

uint64_t device_turns_done(const struct device_share *share)
{
    return excess_u64(read_done(share->device), share->base);
}

int device_pause(struct gpunet_group *group, const struct device_share *share,
                 struct device_patience *patience)
{
    uint64_t now_ns = clock_now_ns();

    if (share->device->death)
        return group_fail(group, error_set(-EIO, "the GPU of rank %d has failed with CUDA error %u",
                                           group->rank, share->device->death));
    if (patience->since_ns == 0)
        patience->since_ns = now_ns;
    if (now_ns - patience->since_ns < SPIN_NS)
        sched_yield();
    else
        clock_sleep_ns(clamp_u64((now_ns - patience->since_ns) / 64, NAP_NS_MIN, NAP_NS_MAX));
    return group_failure(group);
}

int device_await_turns(struct gpunet_group *group, const struct device_share *share, uint64_t turns)
{
    struct device_patience patience = {0};
    int status = 0;

    while (status == 0 && device_turns_done(share) < turns)
        status = device_pause(group, share, &patience);
    return status;
}

int device_finish(struct gpunet_group *group, const struct device_share *share)
{
    int status;

    device_release_turns(share, share->turns + 1);
    status = device_await_turns(group, share, share->turns + 1);
    if (status < 0 && group->grace_deadline_ns == 0)
        group->grace_deadline_ns = clock_now_ns() + GRACE_NS;
    while (device_turns_done(share) <= share->turns && !share->device->death &&
           clock_now_ns() < group->grace_deadline_ns)
        clock_sleep_ns(NAP_NS_MAX);
    return status;
}
