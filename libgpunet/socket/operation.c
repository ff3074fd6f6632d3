#include "socket/operation.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda/staging.h"
#include "socket/pin.h"

#define KNOWN_FLAGS (GPUNET_OP_HOST | GPUNET_OP_BUFFERED | GPUNET_OP_LINES | GATE_FLAGS)
#define GATE_FLAGS (GPUNET_OP_GATE_LENGTH | GPUNET_OP_GATE_HOLD)
#define WINDOW_MIN (256 * KIB)
#define BUFFERED_BYTES_MAX (256 * KIB)

_Static_assert(GPUNET_SMALL_MESSAGE_MAX == NODE_EAGER_MAX, "the header describes the core");
_Static_assert(GPUNET_LINE_BYTES == NODE_LINE_BYTES, "the header describes the core");

static const char *find_fault(const struct gpunet_op *op)
{
    if (op->kind != GPUNET_OP_SEND && op->kind != GPUNET_OP_RECV)
        return "its kind is neither GPUNET_OP_SEND nor GPUNET_OP_RECV";
    if (op->flags & ~(uint32_t)KNOWN_FLAGS)
        return "it has unknown flags";
    if (!op->socket)
        return "its socket is null";
    if (!op->buffer && op->length)
        return "its buffer is null";
    if (!op->gate && (op->window || op->flags & GATE_FLAGS))
        return "a window or a gate flag needs a gate";
    if (op->flags & GPUNET_OP_GATE_LENGTH && op->kind != GPUNET_OP_SEND)
        return "GPUNET_OP_GATE_LENGTH is for sends";
    if (op->window && (op->window < WINDOW_MIN || op->window & (op->window - 1)))
        return "its window is not a power of two of at least 256 KiB";
    if (op->region && !region_holds(op->region, op->buffer, op->window ? op->window : op->length))
        return "its buffer is not inside its region";
    if (op->gate && operation_is_on_device(op))
        return "a gate needs a host buffer";
    if (op->flags & GPUNET_OP_LINES && (op->gate || operation_is_on_device(op)))
        return "GPUNET_OP_LINES needs a host buffer with no gate";
    return NULL;
}

int operation_check(const struct gpunet_op *op)
{
    const char *fault = find_fault(op);

    if (unlikely(fault))
        return error_set(-EINVAL, "invalid operation: %s", fault);
    if (unlikely(op->kind == GPUNET_OP_SEND && op->length > NODE_MESSAGE_MAX))
        return error_set(-EMSGSIZE, "a message of %zu bytes is over the limit of %" PRIu64,
                         op->length, NODE_MESSAGE_MAX);
    return 0;
}

bool operation_is_on_device(const struct gpunet_op *op)
{
    if (op->flags & GPUNET_OP_HOST || !op->length)
        return false;
    return op->region ? region_is_on_device(op->region) : staging_is_device_memory(op->buffer);
}

static void describe_failure(struct operation *operation)
{
    const struct transfer *transfer = &operation->transfer;
    struct gpunet_socket *socket = operation->socket;
    const char *text;
    int length;

    if (channel_get_error(socket->channel, &text) == transfer->status)
        length = asprintf(&operation->error_text, "%s", text);
    else if (transfer->status == -EMSGSIZE)
        length = asprintf(&operation->error_text,
                          "peer %s: a message of %" PRIu64 " bytes does not fit its receive of "
                          "%" PRIu64 " bytes",
                          socket->peer, transfer->length, transfer->capacity);
    else if (transfer->status == -EIO)
        length = asprintf(&operation->error_text,
                          "peer %s: the NIC could not write its message to the GPU", socket->peer);
    else
        length = asprintf(&operation->error_text, "peer %s: %s", socket->peer,
                          transfer->status == -EPIPE ? "it has closed the connection"
                                                     : "the socket was closed here");
    if (length < 0)
        operation->error_text = NULL;
    socket->operation_failed |= transfer->status != -EMSGSIZE;
    if (operation->is_send && !socket->send_error)
        socket->send_error = transfer->status;
}

void operation_end(struct operation *operation)
{
    struct transfer *transfer = &operation->transfer;

    operation->ended = true;
    operation->socket->sends_pending -= operation->is_send;
    if (unlikely(transfer->status))
        describe_failure(operation);
    /* From a receive, -EMSGSIZE invites a retry with a larger buffer, which would never end. */
    if (unlikely(transfer->status == -EMSGSIZE) && !operation->is_send &&
        transfer->length <= transfer->capacity)
        transfer->status = -ECONNRESET;
    if (operation->gate)
        gate_on_end(operation);
    else
        operation_complete(operation);
}

static void on_transfer_end(struct transfer *transfer)
{
    struct operation *operation = container_of(transfer, struct operation, transfer);
    bool is_bundled = operation->is_large_send || transfer->elsewhere ||
                      !list_is_empty(&operation->socket->bundle.unfinished[operation->is_send]);

    if (likely(!is_bundled) || !split_defers_end(operation))
        operation_end(operation);
}

void operation_init(struct operation *operation, const struct gpunet_op *op)
{
    *operation = (struct operation){
        .transfer.buffer = op->buffer,
        .transfer.capacity = op->length,
        .transfer.mask = op->window ? op->window - 1 : UINT64_MAX,
        .transfer.limit = op->gate ? 0 : UINT64_MAX,
        .transfer.in_lines = op->flags & GPUNET_OP_LINES,
        .transfer.complete = on_transfer_end,
        .socket = op->socket,
        .is_send = op->kind == GPUNET_OP_SEND,
        .flags = op->flags,
        .cookie = op->cookie,
        .gate = op->gate,
    };
    list_init(&operation->bundle_link);
}

void operation_set_pin(struct operation *operation, struct pin *pin)
{
    operation->pin = pin;
    if (pin)
        pin_apply(pin, &operation->transfer);
}

void operation_free(struct operation *operation)
{
    free(operation->error_text);
    free(operation);
}

void operation_set_error_text(const struct operation *operation)
{
    error_format("%s", operation->error_text ? operation->error_text
                                             : strerror(-operation->transfer.status));
}

/* A send that fails as it is posted may be freed at once, so only an open channel's is held. */
static void post_large_send(struct operation *operation)
{
    struct channel *channel = operation->socket->channel;
    bool is_open = channel_get_state(channel) <= CHANNEL_OPEN;

    operation->transfer.limit = 0;
    channel_send(channel, &operation->transfer);
    if (is_open && !split_offer(operation))
        channel_raise_send_limit(channel, &operation->transfer, UINT64_MAX);
}

void operation_post(struct operation *operation)
{
    struct gpunet_socket *socket = operation->socket;

    list_append(&socket->operations, &operation->socket_link);
    socket->sends_pending += operation->is_send;
    if (operation->gate)
        list_append(&socket->endpoint->gated, &operation->link);
    if (operation->is_send && !operation->gate && operation_may_split(operation))
        post_large_send(operation);
    else if (operation->is_send)
        channel_send(socket->channel, &operation->transfer);
    else
        channel_receive(socket->channel, &operation->transfer);
}

bool operation_post_copy(const struct gpunet_op *op)
{
    struct gpunet_socket *socket = op->socket;
    uint64_t bytes = sizeof(struct operation) + op->length;
    struct operation *copy;

    if (op->length > GPUNET_SMALL_MESSAGE_MAX ||
        socket->buffered_bytes + bytes > BUFFERED_BYTES_MAX ||
        channel_get_state(socket->channel) != CHANNEL_OPEN)
        return false;
    copy = malloc(bytes);
    if (!copy)
        return false;
    operation_init(copy, op);
    copy->transfer.buffer = (uint8_t *)(copy + 1);
    copy->transfer.lazy_ack = true;
    copy->copied_bytes = bytes;
    if (op->length)
        memcpy(copy + 1, op->buffer, op->length);
    socket->buffered_bytes += bytes;
    operation_post(copy);
    return true;
}

void operation_complete(struct operation *operation)
{
    struct gpunet_socket *socket = operation->socket;

    list_remove(&operation->socket_link);
    socket->buffered_bytes -= operation->copied_bytes;
    socket->completed[operation->is_send]++;
    if (list_is_empty(&socket->operations))
        waiter_raise_all(&socket->waiters);
    if (operation->pin)
        pin_release(operation->pin);
    if (operation->staging)
        staging_release(operation->staging, operation->staging_index);
    if (operation->waiter)
        waiter_raise(operation->waiter);
    else if (operation->queue)
        queue_deliver(operation);
    else
        operation_free(operation);
}
