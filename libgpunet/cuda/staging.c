#include "cuda/staging.h"

#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "cuda/copier.h"
#include "cuda/ordered.h"
#include "cuda/rings.h"

/* Held from joining rings until the operations are posted, so that the two orders agree. */
static pthread_mutex_t posting_lock = PTHREAD_MUTEX_INITIALIZER;

bool staging_is_device_memory(const void *buffer)
{
    enum cuda_memory_kind kind = cuda_memory_describe(buffer).kind;

    return kind == CUDA_KIND_DEVICE || kind == CUDA_KIND_MANAGED;
}

int staging_prepare(const void *buffer)
{
    struct cuda_scope scope;
    struct staging_device *device;
    struct pinned_block *ring = NULL;
    int status = cuda_enter(buffer, NULL, &scope);

    if (status)
        return status;
    status = staging_device_get(&scope, &device);
    if (!status)
        status = pinned_acquire(&scope.context->pinned, RING_MAX_BYTES, &ring);
    pinned_release(ring);
    cuda_leave(&scope);
    return status;
}

static void destroy_group(struct staging_group *group)
{
    if (group->device)
        ordered_end(group);
    free(group);
}

static void drop_reference(struct staging_group *group)
{
    if (atomic_fetch_sub(&group->references, 1) == 1)
        destroy_group(group);
}

static int describe_transfer(struct transfer *transfer, const struct gpunet_op *op,
                             struct staging_device *device)
{
    void *address;

    if (op->gate || op->window)
        return error_set(-EINVAL, "a gate is for host buffers that are on no stream: leave it out");

    int status = cuda_buffer_address(op->buffer, op->length, &address);

    transfer->device = device;
    transfer->socket = op->socket;
    transfer->buffer = address ? address : op->buffer;
    transfer->length = op->length;
    transfer->is_send = op->kind == GPUNET_OP_SEND;
    transfer->is_direct = op->flags & STAGING_OP_DIRECT;
    return status;
}

static const void *first_buffer(const struct gpunet_op *ops, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ops[i].buffer)
            return ops[i].buffer;
    return NULL;
}

static int begin_on_stream(struct staging_group *group, const struct gpunet_op *ops,
                           void *const *stream)
{
    struct cuda_scope scope;
    int status = cuda_enter(first_buffer(ops, group->count), stream, &scope);

    if (status)
        return status;
    group->stream = *stream;
    status = staging_device_get(&scope, &group->device);
    for (size_t i = 0; i < group->count && !status; i++)
        status = describe_transfer(&group->transfers[i], &ops[i], group->device);
    if (!status)
        status = ordered_begin(group);
    cuda_leave(&scope);
    return status;
}

static int describe_unordered(struct transfer *transfer, const struct gpunet_op *op)
{
    struct cuda_scope scope;
    struct staging_device *device;
    int status = cuda_enter(op->buffer, NULL, &scope);

    if (status)
        return status;
    transfer->gate = &transfer->own_gate;
    status = staging_device_get(&scope, &device);
    if (!status)
        status = describe_transfer(transfer, op, device);
    cuda_leave(&scope);
    return status;
}

static int join_ring(struct transfer *transfer)
{
    struct cuda_scope scope;
    int status = cuda_enter_context(transfer->device->context, &scope);

    if (status)
        return status;
    status = ring_join(transfer);
    cuda_leave(&scope);
    return status;
}

static void leave_rings(struct staging_group *group)
{
    for (size_t i = 0; i < group->count; i++)
        ring_leave(&group->transfers[i]);
    pthread_mutex_unlock(&posting_lock);
}

static int begin_unordered(struct staging_group *group, const struct gpunet_op *ops)
{
    int status = 0;

    for (size_t i = 0; i < group->count && !status; i++)
        if (!(ops[i].flags & (GPUNET_OP_HOST | STAGING_OP_DIRECT)) &&
            staging_is_device_memory(ops[i].buffer))
            status = describe_unordered(&group->transfers[i], &ops[i]);
    if (status)
        return status;
    pthread_mutex_lock(&posting_lock);
    for (size_t i = 0; i < group->count && !status; i++)
        if (group->transfers[i].gate)
            status = join_ring(&group->transfers[i]);
    if (status)
        leave_rings(group);
    return status;
}

static struct gpunet_op stage_op(struct gpunet_op op, const struct transfer *transfer)
{
    if (!transfer->gate)
        return op;
    op.flags = GPUNET_OP_HOST | GPUNET_OP_GATE_HOLD | (transfer->is_direct ? STAGING_OP_DIRECT : 0);
    op.buffer = transfer->staged;
    op.region = NULL;
    op.gate = transfer->gate;
    op.window = transfer->window;
    return op;
}

int staging_begin(const struct gpunet_op *ops, size_t count, void *const *stream,
                  struct gpunet_op *staged, struct staging_group **group)
{
    struct staging_group *made = calloc(1, sizeof(*made) + count * sizeof(made->transfers[0]));

    if (!made)
        return error_set(-ENOMEM, "out of memory for GPU staging");
    made->references = count + 1;
    made->count = count;
    list_init(&made->link);

    int status = stream ? begin_on_stream(made, ops, stream) : begin_unordered(made, ops);

    if (status) {
        destroy_group(made);
        return status;
    }
    for (size_t i = 0; i < count; i++)
        staged[i] = stage_op(ops[i], &made->transfers[i]);
    *group = made;
    return 0;
}

int staging_enqueue(struct staging_group *group)
{
    int status = 0;

    if (group->device) {
        status = ordered_enqueue(group);
    } else {
        pthread_mutex_unlock(&posting_lock);
        for (size_t i = 0; i < group->count; i++)
            if (group->transfers[i].gate)
                copier_submit(&group->transfers[i]);
    }
    drop_reference(group);
    return status;
}

void staging_release(struct staging_group *group, size_t index)
{
    ring_leave(&group->transfers[index]);
    drop_reference(group);
}
