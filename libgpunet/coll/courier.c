#include "coll/courier.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "coll/parcels.h"
#include "ctrl/settings.h"

/* Gates wake nobody, so they are looked at ever more rarely. */
#define WATCH_MIN_NS (20 * MICROSECOND)
#define WATCH_MAX_NS MILLISECOND

/* Only its socket tells of a rank that is stopped, or of a GPU that has failed. */
#define PATROL_NS (100 * MILLISECOND)

/* The neighbour may be waiting for this core. */
#define YIELD_AFTER_NS (2 * MICROSECOND)

/* How long close waits for a GPU to let go of parcels that have already ended. */
#define HELD_WAIT_NS (200 * MILLISECOND)

static void lock_as_caller(struct courier *courier)
{
    courier->callers++;
    pthread_mutex_lock(&courier->lock);
    courier->callers--;
}

static void pause_unlocked(struct courier *courier, uint64_t idle_ns)
{
    pthread_mutex_unlock(&courier->lock);
    if (idle_ns >= YIELD_AFTER_NS)
        sched_yield();
    while (courier->callers > 0)
        sched_yield();
    pthread_mutex_lock(&courier->lock);
}

static void wake_thread(struct courier *courier)
{
    if (courier->is_asleep)
        eventfd_write(courier->bell_fd, 1);
    courier->is_asleep = false;
}

static void sleep_once(struct courier *courier, uint64_t idle_ns)
{
    struct pollfd *fds = courier->sleep_fds;
    struct timespec timeout = clock_timespec(
        courier->gated ? clamp_u64(idle_ns / 4, WATCH_MIN_NS, WATCH_MAX_NS) : PATROL_NS);
    bool is_idle = courier->parcels == 0;
    eventfd_t rings;

    for (int i = 0; i < courier->count; i++) {
        struct neighbour *neighbour = &courier->neighbours[i];
        bool is_awaited = neighbour->parcels > 0 && !neighbour->fate;

        fds[i] =
            (struct pollfd){is_awaited ? shm_link_begin_sleep(neighbour->link) : -1, POLLIN, 0};
    }
    fds[courier->count] = (struct pollfd){courier->bell_fd, POLLIN, 0};
    if (!parcels_move(courier)) {
        courier->is_asleep = true;
        pthread_mutex_unlock(&courier->lock);
        ppoll(fds, (nfds_t)courier->count + 1, is_idle ? NULL : &timeout, NULL);
        pthread_mutex_lock(&courier->lock);
        courier->is_asleep = false;
    }
    for (int i = 0; i < courier->count; i++) {
        if (fds[i].fd >= 0)
            shm_link_end_sleep(courier->neighbours[i].link, fds[i].revents & POLLIN);
        if (fds[i].revents & ~POLLIN)
            courier->neighbours[i].fate = shm_link_fate(courier->neighbours[i].link);
    }
    if (fds[courier->count].revents)
        eventfd_read(courier->bell_fd, &rings);
}

static void *serve(void *context)
{
    struct courier *courier = context;
    uint64_t moved_ns = clock_now_ns();
    uint64_t moves = 0;

    pthread_setname_np(pthread_self(), "gpunet-courier");
    pthread_mutex_lock(&courier->lock);
    while (!courier->is_stopping) {
        bool has_moved = parcels_move(courier);
        uint64_t now_ns = clock_now_ns();

        moved_ns = courier->moves != moves ? now_ns : moved_ns;
        moves = courier->moves;
        if (now_ns - moved_ns >= PATROL_NS)
            parcels_patrol_sockets(courier);
        if (courier->parcels > 0 && (has_moved || now_ns - moved_ns < courier->spin_ns))
            pause_unlocked(courier, now_ns - moved_ns);
        else
            sleep_once(courier, now_ns - moved_ns);
    }
    pthread_mutex_unlock(&courier->lock);
    return NULL;
}

void courier_drive(struct courier *courier, struct gpunet_request *errand, uint64_t deadline_ns)
{
    const atomic_size_t *pending = &((struct errand *)errand->context)->pending;
    uint64_t moved_ns = clock_now_ns();

    lock_as_caller(courier);
    for (;;) {
        bool has_moved = parcels_move(courier);
        uint64_t now_ns = clock_now_ns();

        moved_ns = has_moved ? now_ns : moved_ns;
        if (*pending == 0 || now_ns >= deadline_ns ||
            (!has_moved && now_ns - moved_ns >= courier->spin_ns))
            break;
        pause_unlocked(courier, now_ns - moved_ns);
    }
    if (courier->parcels > 0)
        wake_thread(courier);
    pthread_mutex_unlock(&courier->lock);
}

static bool takes(void *context, size_t index)
{
    return ((struct errand *)context)->parcels[index].neighbour != NULL;
}

/* A small send would otherwise not notice that nobody is left to read it. */
static void post_parcel(struct courier *courier, struct parcel *parcel, const struct gpunet_op *op)
{
    struct neighbour *neighbour = parcel->neighbour;

    parcel->op = *op;
    parcel->header = op->length;
    if (parcel_is_send(parcel) && !neighbour->fate)
        neighbour->fate = shm_link_fate(neighbour->link);
    list_append(&(parcel_is_send(parcel) ? neighbour->sends : neighbour->receives)[LANE_SMALL],
                &parcel->link);
    parcel->errand->pending++;
    neighbour->parcels++;
    courier->parcels++;
    courier->sends += parcel_is_send(parcel);
    courier->gated += op->gate != NULL;
}

static void post(void *context, const struct gpunet_op *ops, size_t count,
                 struct staging_group *staging)
{
    struct errand *errand = context;

    request_share(errand->request);
    errand->staging = staging;
    lock_as_caller(errand->courier);
    for (size_t i = 0; i < count; i++) {
        if (takes(errand, i))
            post_parcel(errand->courier, &errand->parcels[i], &ops[i]);
    }
    pthread_mutex_unlock(&errand->courier->lock);
}

/* The rest of the errand may be waiting for what the closed peer did not send. */
static void patrol_errand(void *context)
{
    struct errand *errand = context;

    if (errand->closed_peer >= 0)
        parcels_fail_for(errand->group, errand->closed_peer, -EPIPE);
}

static void release_errand(void *context)
{
    group_release(((struct errand *)context)->group);
    free(context);
}

static int create_errand(struct courier *courier, const struct gpunet_transfer *transfers,
                         size_t count, struct gpunet_request **request)
{
    struct errand *errand = calloc(1, sizeof(*errand) + count * sizeof(errand->parcels[0]));
    int status = errand ? request_create(request) : error_set(-ENOMEM, "out of memory");

    if (status != 0) {
        free(errand);
        return status;
    }
    errand->request = *request;
    errand->courier = courier;
    errand->group = group_share(courier->group);
    errand->closed_peer = -1;
    for (size_t i = 0; i < count; i++) {
        errand->parcels[i].errand = errand;
        errand->parcels[i].neighbour = courier->by_rank[transfers[i].peer];
    }
    (*request)->context = errand;
    (*request)->patrol = patrol_errand;
    (*request)->release = release_errand;
    return 0;
}

int courier_submit(struct courier *courier, const struct gpunet_transfer *transfers,
                   const struct gpunet_op *ops, size_t count, void *const *stream,
                   struct gpunet_queue *queue, struct gpunet_request **errand)
{
    int status;

    lock_as_caller(courier);
    status = courier->has_thread ? 0 : thread_start(&courier->thread, serve, courier);
    courier->has_thread = status == 0;
    pthread_mutex_unlock(&courier->lock);
    if (status == 0)
        status = create_errand(courier, transfers, count, errand);
    if (status != 0)
        return status;
    return submit_with_detour(queue, ops, count, stream,
                              &(struct detour){takes, post, (*errand)->context});
}

bool courier_reaches(const struct courier *courier, int peer)
{
    return courier && courier->by_rank[peer];
}

void courier_abort(struct courier *courier, const char *reason)
{
    for (int i = 0; courier && i < courier->count; i++)
        shm_link_abort(courier->neighbours[i].link, reason);
}

void courier_deliver(struct courier *courier)
{
    uint64_t moved_ns = clock_now_ns();
    uint64_t sent_bytes = 0;

    while (courier && !courier->group->failure) {
        size_t sends;

        lock_as_caller(courier);
        sends = courier->sends;
        moved_ns = courier->sent_bytes != sent_bytes ? clock_now_ns() : moved_ns;
        sent_bytes = courier->sent_bytes;
        pthread_mutex_unlock(&courier->lock);
        if (sends == 0)
            return;
        if (clock_now_ns() - moved_ns >= courier->patience_ns)
            group_fail(
                courier->group,
                error_set(-ETIMEDOUT,
                          "rank %d closed with messages that were not received within %.1f s",
                          courier->group->rank, (double)courier->patience_ns / SECOND));
        clock_sleep_ns(WATCH_MAX_NS);
    }
}

static bool await_held(struct courier *courier, uint64_t deadline_ns)
{
    for (parcels_release_held(courier); courier->parcels > 0 && clock_now_ns() < deadline_ns;
         parcels_release_held(courier))
        clock_sleep_ns(WATCH_MAX_NS);
    return courier->parcels == 0;
}

static void *destroy_when_free(void *context)
{
    struct courier *courier = context;

    await_held(courier, NEVER);
    for (int i = 0; i < courier->count; i++) {
        if (courier->neighbours[i].owns_socket)
            gpunet_close(courier->neighbours[i].socket);
    }
    if (courier->bell_fd >= 0)
        close(courier->bell_fd);
    pthread_mutex_destroy(&courier->lock);
    group_release(courier->group);
    free(courier->by_rank);
    free(courier->sleep_fds);
    free(courier);
    return NULL;
}

/* A held parcel may sit on a stream behind work that only this thread's next step releases. */
static void destroy_later(struct courier *courier)
{
    list_for_each(link, &courier->held) {
        struct neighbour *neighbour = container_of(link, struct parcel, link)->neighbour;

        neighbour->owns_socket = true;
        courier->group->peers[neighbour->rank].sockets[CHANNEL_TRANSFERS] = NULL;
    }
    if (thread_start_detached(destroy_when_free, courier) < 0)
        destroy_when_free(courier);
}

void courier_close(struct courier *courier)
{
    int status;

    if (!courier)
        return;
    lock_as_caller(courier);
    courier->is_stopping = true;
    wake_thread(courier);
    pthread_mutex_unlock(&courier->lock);
    if (courier->has_thread)
        pthread_join(courier->thread, NULL);
    for (int i = 0; i < courier->count; i++) {
        status = courier->group->failure ? group_failure(courier->group)
                                         : error_set(-ECANCELED, "the group was closed here");
        parcels_end_all(courier, &courier->neighbours[i], status);
        shm_link_close(courier->neighbours[i].link);
    }
    if (await_held(courier, clock_now_ns() + HELD_WAIT_NS))
        destroy_when_free(courier);
    else
        destroy_later(courier);
}

static void adopt(struct courier *courier, struct shm_link *link)
{
    struct neighbour *neighbour = &courier->neighbours[courier->count++];

    neighbour->rank = shm_link_peer(link);
    neighbour->link = link;
    neighbour->socket = courier->group->peers[neighbour->rank].sockets[CHANNEL_TRANSFERS];
    for (enum lane lane = 0; lane < SHM_LANES; lane++) {
        list_init(&neighbour->sends[lane]);
        list_init(&neighbour->receives[lane]);
    }
    list_init(&neighbour->unread);
    courier->by_rank[neighbour->rank] = neighbour;
}

static int connect_neighbours(struct courier *courier, size_t most)
{
    struct gpunet_group *group = courier->group;
    struct shm_link **links;
    int status;

    courier->bell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (courier->bell_fd < 0)
        return error_set(-errno, "cannot create an eventfd: %s", strerror(errno));
    courier->by_rank = calloc((size_t)group->size, sizeof(struct neighbour *));
    courier->sleep_fds = calloc(most + 1, sizeof(*courier->sleep_fds));
    links = calloc((size_t)group->size, sizeof(struct shm_link *));
    status = links && courier->by_rank && courier->sleep_fds
                 ? links_connect_transfers(group->links, links)
                 : error_set(-ENOMEM, "no memory for a group's links");
    for (int rank = 0; links && rank < group->size; rank++) {
        if (links[rank])
            adopt(courier, links[rank]);
    }
    free(links);
    return status;
}

int courier_create(struct gpunet_group *group)
{
    struct courier *courier;
    struct settings settings;
    size_t most = 0;
    int status = settings_load(&settings);

    for (int rank = 0; rank < group->size; rank++)
        most += links_neighbour(group->links, rank) != NULL;
    if (status < 0 || most == 0)
        return status;
    courier = calloc(1, sizeof(*courier) + most * sizeof(courier->neighbours[0]));
    if (!courier)
        return error_set(-ENOMEM, "no memory for a group's links");
    courier->group = group_share(group);
    courier->spin_ns = links_spin_ns(group->links);
    courier->patience_ns = settings.peer_timeout_ns;
    pthread_mutex_init(&courier->lock, NULL);
    list_init(&courier->held);
    group->courier = courier;
    return connect_neighbours(courier, most);
}
