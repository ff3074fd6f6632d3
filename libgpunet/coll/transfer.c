/* Transfers between two ranks. With sockets and links of their own, they pass collectives. */
#include "coll/transfer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "coll/call.h"
#include "coll/courier.h"
#include "coll/deadline.h"
#include "coll/request.h"
#include "socket/detour.h"
#include "socket/options.h"

#define COMPLETIONS_MAX 16

struct batch {
    struct list unheard_link;
    struct gpunet_request *request;
    pthread_mutex_t reaping;
    struct gpunet_queue *queue;
    struct gpunet_group *group;    /* it may be closed first */
    struct gpunet_request *errand; /* the part that the courier carries, if any */
    size_t pending;                /* on sockets */
    int status;
    char error[ERROR_TEXT_MAX];
    struct gpunet_transfer transfers[];
};

static int judge(const struct batch *batch, const struct gpunet_completion *completion)
{
    const struct gpunet_transfer *transfer = &batch->transfers[completion->cookie];

    if (transfer->kind == GPUNET_OP_RECV && completion->length != transfer->length &&
        (completion->status == 0 || completion->status == -EMSGSIZE))
        return error_set(-EMSGSIZE, "rank %d sent %zu bytes, and rank %d expects %zu",
                         transfer->peer, completion->length, batch->group->rank, transfer->length);
    return completion->status < 0
               ? group_blame(batch->group->rank, transfer->peer, completion->status)
               : 0;
}

/* The failure is the group's at once: a message that was not taken would leave its sender, and
 * so perhaps the rest of this batch, waiting for ever. */
static void note_status(struct batch *batch, int status)
{
    if (status == 0 || batch->status)
        return;
    batch->status = group_fail(batch->group, status);
    snprintf(batch->error, sizeof(batch->error), "%s", error_text());
}

static void reap_sockets(struct batch *batch, uint64_t deadline_ns)
{
    struct gpunet_completion completions[COMPLETIONS_MAX];
    int count = 1;

    while (batch->pending > 0 && count > 0) {
        count = gpunet_queue_wait(batch->queue, completions, COMPLETIONS_MAX,
                                  deadline_remaining_ms(deadline_ns));
        for (int i = 0; i < count; i++, batch->pending--)
            note_status(batch, judge(batch, &completions[i]));
    }
}

/* Returns whether everything has ended. */
static bool reap_batch(struct batch *batch, uint64_t deadline_ns)
{
    int status = 0;

    reap_sockets(batch, deadline_ns);
    if (batch->errand)
        status = gpunet_request_wait(batch->errand, deadline_remaining_ms(deadline_ns));
    if (status == -EINPROGRESS)
        return false;
    note_status(batch, status);
    return batch->pending == 0;
}

/* Threads that wait for one request take it in turns, so that each keeps its own deadline. */
static void reap(struct gpunet_request *request, uint64_t deadline_ns)
{
    struct batch *batch = request->context;
    bool has_ended;

    do {
        pthread_mutex_lock(&batch->reaping);
        has_ended = reap_batch(batch, min_u64(deadline_ns, clock_now_ns() + 10 * MILLISECOND));
        if (has_ended)
            request_end(request, batch->status ? error_set(batch->status, "%s", batch->error) : 0);
        pthread_mutex_unlock(&batch->reaping);
    } while (!has_ended && clock_now_ns() < deadline_ns);
}

static void release(void *context)
{
    struct batch *batch = context;

    if (batch->queue)
        gpunet_queue_destroy(batch->queue);
    gpunet_request_free(batch->errand);
    pthread_mutex_destroy(&batch->reaping);
    group_release(batch->group);
    free(batch);
}

static int make_request(struct gpunet_group *group, const struct gpunet_transfer *transfers,
                        size_t count, struct gpunet_request **request)
{
    struct batch *batch = calloc(1, sizeof(*batch) + count * sizeof(*transfers));
    int status = batch ? request_create(request) : error_set(-ENOMEM, "out of memory");

    if (status < 0) {
        free(batch);
        return status;
    }
    pthread_mutex_init(&batch->reaping, NULL);
    batch->request = *request;
    batch->group = group_share(group);
    for (size_t i = 0; i < count; i++) {
        batch->transfers[i] = transfers[i];
        batch->pending += !courier_reaches(group->courier, transfers[i].peer);
    }
    (*request)->context = batch;
    (*request)->reap = reap;
    (*request)->release = release;
    return batch->pending > 0 ? gpunet_queue_create(&batch->queue) : 0;
}

static int post(struct gpunet_group *group, const struct gpunet_transfer *transfers, size_t count,
                const struct gpunet_coll_options *options, struct batch *batch)
{
    void *const *stream = options->flags & GPUNET_COLL_ON_STREAM ? &options->stream : NULL;
    struct gpunet_op *ops = calloc(count, sizeof(*ops));
    int status;

    if (!ops)
        return error_set(-ENOMEM, "out of memory");
    for (size_t i = 0; i < count; i++) {
        ops[i] = (struct gpunet_op){
            .size = sizeof(*ops),
            .kind = transfers[i].kind,
            .flags = options->flags & GPUNET_COLL_HOST ? GPUNET_OP_HOST : 0,
            .socket = group->peers[transfers[i].peer].sockets[CHANNEL_TRANSFERS],
            .buffer = transfers[i].buffer,
            .length = transfers[i].length,
            .cookie = i,
        };
    }
    status = batch->pending < count ? courier_submit(group->courier, transfers, ops, count, stream,
                                                     batch->queue, &batch->errand)
                                    : submit_with_detour(batch->queue, ops, count, stream, NULL);
    if (status == 0 && batch->errand && (stream || options->request))
        courier_drive(group->courier, batch->errand, 0);
    free(ops);
    return status;
}

static int check(struct gpunet_group *group, const struct gpunet_transfer *transfers, size_t count,
                 const struct gpunet_coll_options *options)
{
    struct codec_spec codec;

    if (!group || (!transfers && count > 0))
        return error_set(-EINVAL, "the group or the array of transfers is a null pointer");
    if (call_check_flags(options->flags) < 0)
        return -EINVAL;
    if (codec_parse(options->codec, &codec) < 0 || codec.kind != CODEC_NONE)
        return error_set(-EINVAL, "transfers between two ranks take no codec");
    for (size_t i = 0; i < count; i++) {
        int peer = transfers[i].peer;

        if (peer < 0 || peer >= group->size || peer == group->rank)
            return error_set(-EINVAL, "%d is not a peer of rank %d in a group of %d", peer,
                             group->rank, group->size);
    }
    transfers_collect(group);
    return group_failure(group);
}

static int await(struct gpunet_group *group, struct gpunet_request *request)
{
    const struct batch *batch = request->context;
    int timeout_ms = group->timeout_ms;
    uint64_t deadline_ns = clock_deadline_ns(timeout_ms);
    int status;

    /* With sockets to wait for too, this thread is needed to run their engine. */
    if (batch->errand)
        courier_drive(group->courier, batch->errand, batch->pending > 0 ? 0 : deadline_ns);
    status = gpunet_request_wait(request, deadline_remaining_ms(deadline_ns));
    if (status == -EINPROGRESS) {
        status = group_fail(group, error_set(-ETIMEDOUT,
                                             "a transfer of rank %d with rank %d took over %d ms",
                                             group->rank, batch->transfers[0].peer, timeout_ms));
        gpunet_request_wait(request, GPUNET_FOREVER);
    }
    return status < 0 ? group_failure(group) : 0;
}

static void keep_unheard(struct gpunet_group *group, struct gpunet_request *request)
{
    struct batch *batch = request_share(request)->context;

    pthread_mutex_lock(&group->unheard_lock);
    list_append(&group->unheard, &batch->unheard_link);
    pthread_mutex_unlock(&group->unheard_lock);
}

void transfers_collect(struct gpunet_group *group)
{
    pthread_mutex_lock(&group->unheard_lock);
    list_for_each(link, &group->unheard) {
        struct batch *batch = container_of(link, struct batch, unheard_link);

        if (gpunet_request_wait(batch->request, 0) == -EINPROGRESS)
            break;
        list_remove(link);
        gpunet_request_free(batch->request);
    }
    pthread_mutex_unlock(&group->unheard_lock);
}

void transfers_forget(struct gpunet_group *group)
{
    list_for_each(link, &group->unheard)
        gpunet_request_free(container_of(link, struct batch, unheard_link)->request);
}

int gpunet_group_transfer(struct gpunet_group *group, const struct gpunet_transfer *transfers,
                          size_t count, const struct gpunet_coll_options *options)
{
    struct gpunet_coll_options known;
    struct gpunet_request *request = NULL;
    int status = options_copy(&known, sizeof(known), options, "gpunet_coll_options");

    if (status == 0)
        status = check(group, transfers, count, &known);
    if (status == 0)
        status = make_request(group, transfers, count, &request);
    if (status == 0 && count > 0)
        status = post(group, transfers, count, &known, request->context);
    if (known.request)
        *known.request = status == 0 ? request_share(request) : NULL;
    else if (status == 0 && known.flags & GPUNET_COLL_ON_STREAM)
        keep_unheard(group, request);
    else if (status == 0)
        status = await(group, request);
    gpunet_request_free(request);
    return status;
}

int gpunet_group_send(struct gpunet_group *group, const void *buffer, size_t length, int peer,
                      const struct gpunet_coll_options *options)
{
    struct gpunet_transfer transfer = {GPUNET_OP_SEND, peer, (void *)buffer, length};

    return gpunet_group_transfer(group, &transfer, 1, options);
}

int gpunet_group_recv(struct gpunet_group *group, void *buffer, size_t length, int peer,
                      const struct gpunet_coll_options *options)
{
    struct gpunet_transfer transfer = {GPUNET_OP_RECV, peer, buffer, length};

    return gpunet_group_transfer(group, &transfer, 1, options);
}
