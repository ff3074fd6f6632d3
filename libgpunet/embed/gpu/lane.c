#include "embed/gpu/lane.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "coll/request.h"
#include "embed/gpu/gpu.h"
#include "embed/gpu/tier.h"
#include "embed/memory.h"

/* A GPU's word wakes nobody, so it is looked at ever more rarely. */
#define SPIN_NS (50 * MICROSECOND)
#define POLL_MIN_NS (10 * MICROSECOND)
#define POLL_MAX_NS (500 * MICROSECOND)
#define PATROL_NS (100 * MILLISECOND)

struct arena {
    struct pinned_block *block;
    unsigned references;
};

/* The table's lock guards the lists and counts, and is never held over a CUDA call. */
struct lane {
    struct lane *next;
    struct gpunet_table *table;
    struct table_device *device;
    unsigned long long stream_id;
    struct embed_tally *tally;
    struct embed_sorting *sorting; /* in the same allocation */
    pthread_mutex_t submit_lock;
    pthread_cond_t changed;
    pthread_t thread;
    struct list calls;
    struct arena *arena; /* the latest, while a call holds it */
    unsigned users;      /* calls that exist */
    uint64_t started;
    uint64_t retired;
    bool is_stopping;
};

static uint64_t load(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

static void pause_since(uint64_t since_ns)
{
    uint64_t waited_ns = clock_now_ns() - since_ns;
    struct timespec pause = clock_timespec(clamp_u64(waited_ns / 16, POLL_MIN_NS, POLL_MAX_NS));

    if (waited_ns < SPIN_NS)
        sched_yield();
    else
        nanosleep(&pause, NULL);
}

/* After a failure the remaining rounds are only released. */
static int serve_rounds(struct lane *lane, struct lane_call *call)
{
    struct embed_control *control = call->control;
    uint64_t since_ns = clock_now_ns();
    uint64_t served = 0;
    int status = 0;

    while (!load(&control->finished)) {
        uint64_t ready = load(&control->ready);

        if (ready > served) {
            served = ready;
            if (status == 0)
                status = call->serve(lane->table, call);
            control->is_staged = status == 0;
            __atomic_store_n(&control->done, served, __ATOMIC_RELEASE);
            since_ns = clock_now_ns();
        } else if (lane->device->failure) {
            return cuda_check(lane->device->failure, "finish the operation on the GPU");
        } else {
            pause_since(since_ns);
        }
    }
    return control->has_unknown_id ? table_refuse_id(lane->table, control->unknown_id) : status;
}

static void report(struct gpunet_table *table, const struct lane_call *call, int status)
{
    if (status == 0 && call->purpose == FETCH_FOR_CALLER) {
        table_count_rows(table, TIER_GPU, call->control->cache_hits);
        table_count_rows(table, TIER_SHARD, call->control->shard_hits);
    }
    table_blame(table->name, status);
    if (call->request)
        request_end(call->request, status);
    else if (status)
        table_keep_error(table, status);
}

/* With the table's lock. */
static void release(struct lane_call *call)
{
    struct lane *lane = call->lane;

    if (--call->references)
        return;
    if (call->arena && --call->arena->references == 0) {
        if (lane->arena == call->arena)
            lane->arena = NULL;
        pinned_release(call->arena->block);
        free(call->arena);
    }
    pinned_release(call->control_block);
    gpunet_request_free(call->request);
    lane->users--;
    free(call);
}

static void *run(void *context)
{
    struct lane *lane = context;
    struct gpunet_table *table = lane->table;

    prctl(PR_SET_NAME, "gpunet-lane");
    prctl(PR_SET_TIMERSLACK, 5 * MICROSECOND);
    pthread_mutex_lock(&table->lock);
    while (!lane->is_stopping) {
        struct lane_call *call;

        if (list_is_empty(&lane->calls)) {
            pthread_cond_wait(&lane->changed, &table->lock);
            continue;
        }
        call = container_of(lane->calls.next, struct lane_call, link);
        pthread_mutex_unlock(&table->lock);
        report(table, call, serve_rounds(lane, call));
        pthread_mutex_lock(&table->lock);
        list_remove(&call->link);
        lane->retired++;
        release(call);
        pthread_cond_broadcast(&lane->changed);
    }
    pthread_mutex_unlock(&table->lock);
    return NULL;
}

static void free_lane(struct lane *lane)
{
    struct cuda_scope scope;

    if (lane->tally && cuda_enter_context(lane->device->context, &scope) == 0) {
        cuda_driver.memory_free(cuda_address_of(lane->tally));
        cuda_leave(&scope);
    }
    pthread_cond_destroy(&lane->changed);
    pthread_mutex_destroy(&lane->submit_lock);
    free(lane);
}

/* With the table's lock. */
static int create_lane(struct gpunet_table *table, struct table_device *device, struct lane **lane)
{
    struct lane *made;
    int status = memory_allocate(&made, 1, sizeof(*made), "a stream's state");

    if (status)
        return status;
    *made = (struct lane){.next = table->lanes, .table = table, .device = device};
    pthread_mutex_init(&made->submit_lock, NULL);
    pthread_cond_init(&made->changed, NULL);
    list_init(&made->calls);
    status = thread_start(&made->thread, run, made);
    if (status) {
        free_lane(made);
        return status;
    }
    table->lanes = made;
    *lane = made;
    return 0;
}

static int join_lane(struct gpunet_table *table, struct table_device *device,
                     unsigned long long stream_id, struct lane **lane)
{
    int status = 0;

    *lane = NULL;
    pthread_mutex_lock(&table->lock);
    for (struct lane *known = table->lanes; known; known = known->next)
        if (known->device == device && (known->stream_id == stream_id || (!*lane && !known->users)))
            *lane = known;
    if (!*lane)
        status = create_lane(table, device, lane);
    if (status == 0) {
        (*lane)->stream_id = stream_id;
        (*lane)->users++;
    }
    pthread_mutex_unlock(&table->lock);
    return status;
}

static int prepare_tally(struct lane *lane, cuda_stream stream)
{
    struct embed_view view;
    cuda_address memory;
    size_t bytes = sizeof(*lane->tally);
    int status;

    if (lane->tally)
        return 0;
    view = tier_view(lane->table, lane->device);
    if (tier_wants_sorting(&view))
        bytes += sizeof(*lane->sorting);
    status =
        cuda_check(cuda_driver.memory_allocate(&memory, bytes), "allocate a stream's counters");
    if (status)
        return status;
    lane->tally = (struct embed_tally *)(uintptr_t)memory;
    if (bytes > sizeof(*lane->tally))
        lane->sorting = (struct embed_sorting *)(lane->tally + 1);
    return cuda_check(cuda_driver.fill_async(memory, 0, bytes, stream),
                      "clear a stream's counters");
}

static int share_arena(struct lane *lane, struct lane_call *call, size_t bytes)
{
    struct arena *arena;
    int status;

    pthread_mutex_lock(&lane->table->lock);
    if (lane->arena && lane->arena->block->capacity >= bytes) {
        call->arena = lane->arena;
        call->arena->references++;
    }
    pthread_mutex_unlock(&lane->table->lock);
    if (call->arena)
        return 0;
    status = memory_allocate(&arena, 1, sizeof(*arena), "a stream's staging");
    if (status == 0)
        status = pinned_acquire(&lane->device->context->pinned, bytes, &arena->block);
    if (status) {
        free(arena);
        return status;
    }
    arena->references = 1;
    call->arena = arena;
    pthread_mutex_lock(&lane->table->lock);
    lane->arena = arena;
    pthread_mutex_unlock(&lane->table->lock);
    return 0;
}

static int equip(struct lane_call *call, cuda_stream stream, size_t extra_bytes,
                 size_t staging_bytes)
{
    struct lane *lane = call->lane;
    int status = prepare_tally(lane, stream);

    if (status == 0)
        status = pinned_acquire(&lane->device->context->pinned,
                                sizeof(struct embed_control) + extra_bytes, &call->control_block);
    if (status == 0 && staging_bytes)
        status = share_arena(lane, call, staging_bytes);
    if (status)
        return status;
    call->control = memset(call->control_block->data, 0, sizeof(struct embed_control));
    call->extra = (uint8_t *)(call->control + 1);
    call->staging = call->arena ? call->arena->block->data : NULL;
    call->tally = lane->tally;
    call->sorting = lane->sorting;
    return 0;
}

int lane_begin(struct gpunet_table *table, struct table_device *device, cuda_stream stream,
               size_t extra_bytes, size_t staging_bytes, struct lane_call **call)
{
    unsigned long long stream_id;
    struct lane_call *made;
    int status = memory_allocate(&made, 1, sizeof(*made), "a call");

    if (status == 0)
        status = cuda_check(cuda_driver.stream_get_id(stream, &stream_id), "use the CUDA stream");
    if (status == 0)
        status = join_lane(table, device, stream_id, &made->lane);
    if (status) {
        free(made);
        return status;
    }
    made->references = 1;
    pthread_mutex_lock(&made->lane->submit_lock);
    status = equip(made, stream, extra_bytes, staging_bytes);
    if (status)
        lane_end(made);
    else
        *call = made;
    return status;
}

void lane_start(struct lane_call *call, struct gpunet_request *request)
{
    struct lane *lane = call->lane;

    call->request = request ? request_share(request) : NULL;
    pthread_mutex_lock(&lane->table->lock);
    call->references++;
    call->number = ++lane->started;
    list_append(&lane->calls, &call->link);
    pthread_cond_broadcast(&lane->changed);
    pthread_mutex_unlock(&lane->table->lock);
}

void lane_end(struct lane_call *call)
{
    struct gpunet_table *table = call->lane->table;

    pthread_mutex_unlock(&call->lane->submit_lock);
    pthread_mutex_lock(&table->lock);
    release(call);
    pthread_mutex_unlock(&table->lock);
}

/* With the table's lock, which it releases meanwhile. */
static void await_retirement(struct lane *lane, uint64_t number)
{
    while (lane->retired < number) {
        struct timespec deadline = clock_timespec(clock_read_ns(CLOCK_REALTIME) + PATROL_NS);

        if (pthread_cond_timedwait(&lane->changed, &lane->table->lock, &deadline) != ETIMEDOUT)
            continue;
        pthread_mutex_unlock(&lane->table->lock);
        table_device_check_health(lane->device);
        pthread_mutex_lock(&lane->table->lock);
    }
}

void gpu_settle_lanes(struct gpunet_table *table)
{
    pthread_mutex_lock(&table->lock);
    for (struct lane *lane = table->lanes; lane; lane = lane->next) {
        uint64_t finished = 0;

        list_for_each(link, &lane->calls) {
            struct lane_call *call = container_of(link, struct lane_call, link);

            finished = load(&call->control->finished) ? call->number : finished;
        }
        await_retirement(lane, finished);
    }
    pthread_mutex_unlock(&table->lock);
}

void gpu_stop_lanes(struct gpunet_table *table)
{
    pthread_mutex_lock(&table->lock);
    for (struct lane *lane = table->lanes; lane; lane = lane->next) {
        await_retirement(lane, lane->started);
        lane->is_stopping = true;
        pthread_cond_broadcast(&lane->changed);
    }
    pthread_mutex_unlock(&table->lock);
    while (table->lanes) {
        struct lane *lane = table->lanes;

        table->lanes = lane->next;
        pthread_join(lane->thread, NULL);
        free_lane(lane);
    }
}
