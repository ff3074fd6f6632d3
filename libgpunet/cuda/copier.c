#include "cuda/copier.h"

#include <sched.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "cuda/ordered.h"

/* A copy costs 8 us plus 19 us a MiB, so smaller ones wait for more unless the message ends. */
#define COPY_MIN_BYTES (512 * KIB)
#define COPY_MAX_BYTES (2 * MIB)

/* Gates wake nobody. After spinning, each nap is an eighth of the time that nothing has moved. */
#define SPIN_NS (100 * MICROSECOND)
#define NAP_DIVISOR 8
#define NAP_MAX_NS (4 * MILLISECOND)

#define HEALTH_INTERVAL_NS (250 * MILLISECOND)

static size_t ring_bytes(const struct transfer *transfer)
{
    return transfer->window ? transfer->window : STAGE_UNLIMITED;
}

static size_t ring_offset(const struct transfer *transfer)
{
    return transfer->copied_bytes & (ring_bytes(transfer) - 1);
}

static bool has_ended(const struct transfer *transfer)
{
    return stage_load(&transfer->gate->progress) == GPUNET_GATE_ENDED;
}

static size_t copyable_bytes(const struct transfer *transfer)
{
    uint64_t progress = stage_load(&transfer->gate->progress);
    uint64_t total = transfer->length;

    if (progress == GPUNET_GATE_ENDED)
        total = transfer->is_send ? 0 : min_u64(total, stage_load(&transfer->gate->length));

    uint64_t end = min_u64(progress + (transfer->is_send ? ring_bytes(transfer) : 0), total);
    uint64_t bytes = excess_u64(end, transfer->copied_bytes);

    if (end < total && bytes < min_u64(COPY_MIN_BYTES, ring_bytes(transfer) / 4))
        return 0;
    return min_u64(min_u64(bytes, COPY_MAX_BYTES), ring_bytes(transfer) - ring_offset(transfer));
}

static int start_copy(struct transfer *transfer)
{
    cuda_stream stream = transfer->device->copy_streams[transfer->is_send];
    uint8_t *staged = transfer->staged + ring_offset(transfer);
    uint8_t *buffer = transfer->buffer + transfer->copied_bytes;

    transfer->copying_bytes = transfer->owns_ring ? copyable_bytes(transfer) : 0;
    return transfer->is_send ? cuda_enqueue_copy(stream, staged, buffer, transfer->copying_bytes)
                             : cuda_enqueue_copy(stream, buffer, staged, transfer->copying_bytes);
}

static int end_copy(struct transfer *transfer)
{
    cuda_stream stream = transfer->device->copy_streams[transfer->is_send];

    if (transfer->copying_bytes == 0)
        return 0;
    transfer->copied_bytes += transfer->copying_bytes;
    return cuda_check(cuda_driver.stream_synchronize(stream), "copy GPU memory");
}

/* Tells the gate what was copied, and returns whether the copier has no more to do. */
static bool publish(struct transfer *transfer)
{
    if (!transfer->owns_ring)
        return has_ended(transfer);

    uint64_t room = transfer->is_send ? 0 : ring_bytes(transfer);
    uint64_t limit = stage_limit(transfer->copied_bytes + room, transfer->length);

    if (limit != transfer->gate->limit)
        stage_store(&transfer->gate->limit, limit);
    if (transfer->is_send)
        return transfer->copied_bytes == transfer->length || has_ended(transfer);
    return has_ended(transfer) && transfer->copied_bytes >= stage_load(&transfer->gate->length);
}

/* Gives each transfer one copy, all at the same time. Returns whether any moved. */
static bool run_round(struct list *transfers)
{
    bool moved = false;

    list_for_each(link, transfers) {
        struct transfer *transfer = container_of(link, struct transfer, copier_link);

        if (start_copy(transfer)) {
            list_remove(link);
            transfer_fail(transfer);
        }
    }
    list_for_each(link, transfers) {
        struct transfer *transfer = container_of(link, struct transfer, copier_link);

        moved |= transfer->copying_bytes > 0;
        if (end_copy(transfer)) {
            list_remove(link);
            transfer_fail(transfer);
        } else if (publish(transfer)) {
            list_remove(link);
            transfer_finish(transfer);
            moved = true;
        }
    }
    return moved;
}

/* Sleeps until `deadline_ns` at most, and returns whether transfers arrived. */
static bool take_arrivals(struct staging_device *device, struct list *transfers,
                          uint64_t deadline_ns)
{
    struct timespec deadline = clock_timespec(deadline_ns);

    pthread_mutex_lock(&device->lock);
    if (deadline_ns && list_is_empty(&device->arrivals))
        pthread_cond_timedwait(&device->wake, &device->lock, &deadline);

    bool arrived = !list_is_empty(&device->arrivals);

    while (!list_is_empty(&device->arrivals))
        list_append(transfers, list_pop(&device->arrivals));
    pthread_mutex_unlock(&device->lock);
    return arrived;
}

static uint64_t nap_deadline_ns(const struct list *transfers, uint64_t now_ns, uint64_t idle_ns)
{
    if (idle_ns < SPIN_NS)
        return 0;
    if (list_is_empty(transfers))
        return now_ns + HEALTH_INTERVAL_NS;
    return now_ns + min_u64(idle_ns / NAP_DIVISOR, NAP_MAX_NS);
}

static void *run_copier(void *argument)
{
    struct staging_device *device = argument;
    struct cuda_scope scope;
    struct list transfers;
    uint64_t moved_ns = 0;
    uint64_t checked_ns = 0;

    prctl(PR_SET_NAME, "gpunet-copier");
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    list_init(&transfers);
    /* If this fails then so does every copy, which is how the sockets come to hear of it. */
    cuda_enter_context(device->context, &scope);
    for (;;) {
        uint64_t now_ns = clock_now_ns();
        bool arrived = take_arrivals(device, &transfers,
                                     nap_deadline_ns(&transfers, now_ns, now_ns - moved_ns));

        if (run_round(&transfers) || arrived)
            moved_ns = clock_now_ns();
        else
            sched_yield();
        if (now_ns - checked_ns >= HEALTH_INTERVAL_NS) {
            ordered_check_health(device);
            checked_ns = now_ns;
        }
    }
    return NULL;
}

int copier_start(struct staging_device *device)
{
    return thread_start_detached(run_copier, device);
}

/* The submitter makes a send's first copy, so that a small one never waits for the thread. */
static int make_first_copy(struct transfer *transfer)
{
    struct cuda_scope scope;
    int status = cuda_enter_context(transfer->device->context, &scope);

    if (status)
        return status;
    status = start_copy(transfer);
    if (!status)
        status = end_copy(transfer);
    cuda_leave(&scope);
    return status;
}

void copier_submit(struct transfer *transfer)
{
    struct staging_device *device = transfer->device;

    if (transfer->is_send && transfer->owns_ring && make_first_copy(transfer)) {
        transfer_fail(transfer);
    } else if (publish(transfer)) {
        transfer_finish(transfer);
    } else {
        pthread_mutex_lock(&device->lock);
        list_append(&device->arrivals, &transfer->copier_link);
        pthread_mutex_unlock(&device->lock);
        pthread_cond_signal(&device->wake);
    }
}
