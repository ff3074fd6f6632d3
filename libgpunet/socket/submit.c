/* Asynchronous submission. Whatever can fail is done for the whole group before any is posted. */
#include <errno.h>
#include <stdlib.h>

#include "cuda/staging.h"
#include "socket/detour.h"
#include "socket/operation.h"
#include "socket/options.h"
#include "socket/pin.h"

/* A group up to this size needs no allocation for its arrays. */
#define SMALL_GROUP 8

/* Behind this many sends, a short one waits a moment for others to share its system call. */
#define BACKLOG_SENDS 32
#define SHORT_SEND_BYTES (16 * KIB)

struct group {
    struct gpunet_queue *queue;
    void *const *stream;
    size_t count;
    struct gpunet_op *ops;
    struct gpunet_op *staged;
    struct operation **operations;
    struct staging_group *staging;
    const struct detour *detour;
};

static int read_ops(struct group *group, const struct gpunet_op *given, bool *on_device)
{
    for (size_t i = 0; i < group->count; i++) {
        struct gpunet_op *op = &group->ops[i];
        int error =
            options_copy(op, sizeof(*op), (const char *)given + i * given->size, "gpunet_op");

        if (!error && op->size != given->size)
            error = error_set(-EINVAL, "the operations of one call differ in gpunet_op.size");
        if (!error)
            error = operation_check(op);
        if (error)
            return error;
        *on_device |= operation_is_on_device(op);
    }
    return 0;
}

static void free_operations(const struct group *group, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (group->operations[i])
            pin_release(group->operations[i]->pin);
        free(group->operations[i]);
    }
}

/* Host memory on a stream is staged whatever the NIC can do. */
static struct pin *pin_buffer(const struct group *group, struct gpunet_op *op)
{
    bool on_device;
    struct pin *pin;

    if (likely(!op->socket->endpoint->backend.io->direct))
        return NULL;
    on_device = operation_is_on_device(op);
    pin = on_device || !group->stream ? pin_acquire(op, on_device) : NULL;
    if (pin && on_device)
        op->flags |= STAGING_OP_DIRECT;
    return pin;
}

/* One that takes the detour gets none. */
static int allocate_operations(const struct group *group)
{
    for (size_t i = 0; i < group->count; i++) {
        bool is_taken = group->detour && group->detour->takes(group->detour->context, i);

        group->operations[i] = is_taken ? NULL : malloc(sizeof(struct operation));
        if (!is_taken && !group->operations[i]) {
            free_operations(group, i);
            return error_set(-ENOMEM, "out of memory for an operation");
        }
        if (!is_taken)
            group->operations[i]->pin = pin_buffer(group, &group->ops[i]);
    }
    return 0;
}

static void post_one(const struct group *group, size_t index)
{
    const struct gpunet_op *op = group->staging ? &group->staged[index] : &group->ops[index];
    struct operation *operation = group->operations[index];
    struct pin *pin = operation->pin;

    operation_init(operation, op);
    if (pin && (group->ops[index].flags & ~op->flags & STAGING_OP_DIRECT))
        pin_release(pin);
    else
        operation_set_pin(operation, pin);
    operation->cookie = group->ops[index].cookie;
    operation->staging = group->staging;
    operation->staging_index = index;
    /* Later work on a stream has been told nothing, and must not run on with a message unread. */
    operation->transfer.must_fit = group->stream != NULL;
    if (group->queue)
        queue_expect(group->queue, operation);
    if (op->flags & GPUNET_OP_BUFFERED && operation->is_send && !op->gate &&
        operation_post_copy(op)) {
        operation->transfer.length = op->length;
        list_init(&operation->socket_link);
        operation_complete(operation);
    } else {
        operation_post(operation);
    }
}

/* Its caller will wait for it, which runs the loop, and so will the acks of those before it. */
static bool joins_backlog(const struct gpunet_op *op)
{
    return op->kind == GPUNET_OP_SEND && op->length <= SHORT_SEND_BYTES &&
           !(op->flags & GPUNET_OP_BUFFERED) && op->socket->sends_pending > BACKLOG_SENDS;
}

static void post_all(const struct group *group)
{
    bool unattended = group->stream || !group->queue || queue_has_descriptor(group->queue);

    for (size_t i = 0; i < group->count;) {
        struct gpunet_endpoint *endpoint = group->ops[i].socket->endpoint;

        if (!group->operations[i]) {
            i++;
            continue;
        }
        engine_lock(endpoint->engine);
        for (; i < group->count && group->ops[i].socket->endpoint == endpoint; i++)
            if (group->operations[i])
                post_one(group, i);
        if (unattended)
            engine_hand_to_thread(endpoint->engine);
        if (!unattended && group->count == 1 && joins_backlog(group->ops))
            engine_unlock_lazily(endpoint->engine);
        else
            engine_unlock(endpoint->engine);
    }
}

static int submit_group(struct group *group, const struct gpunet_op *given)
{
    bool on_device = group->stream != NULL;
    int error = read_ops(group, given, &on_device);

    if (!error)
        error = allocate_operations(group);
    if (error)
        return error;
    if (on_device)
        error =
            staging_begin(group->ops, group->count, group->stream, group->staged, &group->staging);
    if (error) {
        free_operations(group, group->count);
        return error;
    }
    post_all(group);
    if (group->detour)
        group->detour->post(group->detour->context, group->staging ? group->staged : group->ops,
                            group->count, group->staging);
    /* The operations were accepted, so a failure from here on is reported in their completions. */
    if (group->staging && staging_enqueue(group->staging))
        for (size_t i = 0; i < group->count; i++)
            gpunet_abort(group->ops[i].socket, error_text());
    return 0;
}

int submit_with_detour(struct gpunet_queue *queue, const struct gpunet_op *given, size_t count,
                       void *const *stream, const struct detour *detour)
{
    struct gpunet_op ops[2 * SMALL_GROUP];
    struct operation *operations[SMALL_GROUP];
    struct group group = {queue, stream, count, ops, ops + SMALL_GROUP, operations, NULL, detour};
    int error;

    if (count == 0)
        return 0;
    if (!given)
        return error_set(-EINVAL, "the array of operations is null");
    if (count <= SMALL_GROUP)
        return submit_group(&group, given);
    group.ops = calloc(count, 2 * sizeof(*group.ops));
    group.operations = calloc(count, sizeof(struct operation *));
    if (group.ops && group.operations) {
        group.staged = group.ops + count;
        error = submit_group(&group, given);
    } else {
        error = error_set(-ENOMEM, "out of memory for %zu operations", count);
    }
    free(group.ops);
    free(group.operations);
    return error;
}

int gpunet_submit(struct gpunet_queue *queue, const struct gpunet_op *ops, size_t count)
{
    if (!queue)
        return error_set(-EINVAL, "an operation that is on no stream needs a queue");
    return submit_with_detour(queue, ops, count, NULL, NULL);
}

int gpunet_submit_on_stream(struct gpunet_queue *queue, const struct gpunet_op *ops, size_t count,
                            void *stream)
{
    return submit_with_detour(queue, ops, count, &stream, NULL);
}

int gpunet_post_send(struct gpunet_socket *socket, const void *buffer, size_t length,
                     struct gpunet_queue *queue, uint64_t cookie)
{
    struct gpunet_op op = operation_describe(GPUNET_OP_SEND, socket, buffer, length, cookie);

    return gpunet_submit(queue, &op, 1);
}

int gpunet_post_recv(struct gpunet_socket *socket, void *buffer, size_t capacity,
                     struct gpunet_queue *queue, uint64_t cookie)
{
    struct gpunet_op op = operation_describe(GPUNET_OP_RECV, socket, buffer, capacity, cookie);

    return gpunet_submit(queue, &op, 1);
}

int gpunet_send_on_stream(struct gpunet_socket *socket, const void *buffer, size_t length,
                          void *stream)
{
    struct gpunet_op op = operation_describe(GPUNET_OP_SEND, socket, buffer, length, 0);

    return gpunet_submit_on_stream(NULL, &op, 1, stream);
}

int gpunet_recv_on_stream(struct gpunet_socket *socket, void *buffer, size_t capacity, void *stream)
{
    struct gpunet_op op = operation_describe(GPUNET_OP_RECV, socket, buffer, capacity, 0);

    return gpunet_submit_on_stream(NULL, &op, 1, stream);
}
