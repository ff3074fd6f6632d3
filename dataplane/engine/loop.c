#include "engine/loop.h"

#include <sched.h>
#include <sys/eventfd.h>

#include "base/clock.h"

_Static_assert(NODE_BATCH_MAX <= IO_SEND_MAX, "a batch goes to the back end whole");

/* All packets of a batch get one send time, so a long batch would pass for delay in the fabric. */
#define UNSEGMENTED_BATCH 32

/* Spinning gives way to other threads this soon after the last work, and this often. */
#define YIELD_AFTER_NS (12 * MICROSECOND)
#define YIELD_EVERY_NS (4 * MICROSECOND)

/* A yield that takes this long found another thread on our core, which may have what we wait for.
 * For a while we yield whenever we are idle. */
#define SHARED_YIELD_NS (3 * MICROSECOND)
#define SHARED_FOR_NS (200 * MICROSECOND)

/* One that takes this long found a thread that keeps the core. For a while we sleep instead of
 * spinning, since a sleeper is woken by its packet and a spinner only by its next time slice. */
#define CROWDED_YIELD_NS (300 * MICROSECOND)
#define CROWDED_FOR_NS (2 * MILLISECOND)

/* Gates and a full transmit ring wake nobody, so they are looked at ever more rarely. */
#define WATCH_MIN_NS (20 * MICROSECOND)
#define WATCH_MAX_NS MILLISECOND

static bool transmit(struct engine *engine)
{
    struct io *io = engine->config.io;
    size_t room = io->run_bytes ? NODE_BATCH_MAX : UNSEGMENTED_BATCH;
    size_t count;

    if (!node_wants_transmit(engine->config.node))
        return false;
    if (io->operations->send_room)
        room = min_u64(room, io->operations->send_room(io));
    if (room < NODE_BATCH_MIN)
        return false;
    engine->now_ns = clock_now_ns();
    count = node_transmit(engine->config.node, engine->to_send, room, engine->now_ns);
    if (count)
        io->operations->send(io, engine->to_send, count, engine->now_ns);
    return count > 0;
}

bool loop_flush(struct engine *engine)
{
    enum engine_poll_result result = engine->config.poll(engine->config.context);

    engine->lazy_unlocks = 0;
    engine->watching = result != ENGINE_POLL_IDLE;
    if (!transmit(engine) && result != ENGINE_POLL_WORKED)
        return false;
    engine->worked_ns = engine->now_ns;
    return true;
}

bool loop_step(struct engine *engine)
{
    struct io *io = engine->config.io;
    struct node *node = engine->config.node;
    size_t count;

    engine->now_ns = clock_now_ns();
    count = io->operations->receive(io, engine->received, engine->now_ns);
    if (count) {
        /* The core moves later arrivals back to this time, which would understate the delay. */
        engine->now_ns = clock_now_ns();
        node_receive(node, engine->received, count, engine->now_ns);
        engine->worked_ns = engine->now_ns;
    }
    if (engine->now_ns >= node_deadline_ns(node))
        node_expire(node, engine->now_ns);
    return loop_flush(engine) || count > 0;
}

uint64_t loop_next_turn_ns(const struct engine *engine)
{
    uint64_t deadline_ns = node_deadline_ns(engine->config.node);
    uint64_t idle_ns = engine->now_ns - engine->worked_ns;

    if (!engine->watching && !node_wants_transmit(engine->config.node))
        return deadline_ns;
    return min_u64(deadline_ns,
                   engine->now_ns + clamp_u64(idle_ns / 16, WATCH_MIN_NS, WATCH_MAX_NS));
}

void loop_poll(const struct runner *runner, struct pollfd *fds, size_t count, uint64_t until_ns)
{
    struct timespec timeout = clock_timespec(excess_u64(until_ns, clock_now_ns()));
    eventfd_t wakes;

    fds[count] = (struct pollfd){.fd = runner->wake_fd, .events = POLLIN};
    if (ppoll(fds, count + 1, until_ns == NEVER ? NULL : &timeout, NULL) > 0 && fds[count].revents)
        eventfd_read(runner->wake_fd, &wakes);
}

static void sleep_until_work(struct engine *engine, struct runner *runner, struct waiter *waiter,
                             uint64_t deadline_ns)
{
    struct io *io = engine->config.io;
    struct pollfd fds[IO_WAIT_FDS_MAX + 1];
    uint64_t until_ns = min_u64(deadline_ns, loop_next_turn_ns(engine));
    int count = io->operations->prepare_wait(io, fds);

    if (count < 0 || (waiter && !waiter_begin_sleep(waiter, WAITER_IN_POLL)))
        return;
    runner->in_poll = true;
    runner->poll_until_ns = until_ns;
    if (runner == &engine->thread_runner)
        engine->thread_is_turning = false;
    pthread_mutex_unlock(&engine->lock);
    atomic_store(&runner->hears_nudges, true);
    if (!atomic_exchange(&engine->nudged, false))
        loop_poll(runner, fds, (size_t)count, until_ns);
    atomic_store_explicit(&runner->hears_nudges, false, memory_order_relaxed);
    if (waiter)
        waiter_end_sleep(waiter, WAITER_IN_POLL);
    engine_lock(engine);
    runner->in_poll = false;
    if (runner == &engine->thread_runner)
        engine->thread_is_turning = true;
}

/* A mutex is not fair: unlocking and locking again would starve the thread that waits for it. */
static void give_way(struct engine *engine)
{
    pthread_mutex_unlock(&engine->lock);
    for (int i = 0; i < 1000 && atomic_load(&engine->contenders); i++)
        sched_yield();
    engine_lock(engine);
}

static void yield_core(struct engine *engine)
{
    uint64_t before_ns = clock_now_ns();
    bool is_again;

    sched_yield();
    engine->yielded_ns = clock_now_ns();
    if (engine->yielded_ns - before_ns > SHARED_YIELD_NS)
        engine->shared_until_ns = engine->yielded_ns + SHARED_FOR_NS;
    if (engine->yielded_ns - before_ns <= CROWDED_YIELD_NS)
        return;
    /* Once may be a thread that wakes now and then, and is gone again. */
    is_again = before_ns < engine->crowded_until_ns + CROWDED_FOR_NS;
    engine->crowded_until_ns = engine->yielded_ns + (is_again ? CROWDED_FOR_NS : 0);
}

void loop_pause(struct engine *engine, struct runner *runner, struct waiter *waiter,
                uint64_t deadline_ns)
{
    uint64_t now_ns = engine->now_ns;
    uint64_t idle_ns = now_ns - engine->worked_ns;

    if (unlikely(atomic_load_explicit(&engine->contenders, memory_order_relaxed)))
        give_way(engine);
    else if (idle_ns == 0)
        return;
    else if (idle_ns >= engine->config.spin_ns || now_ns < engine->crowded_until_ns)
        sleep_until_work(engine, runner, waiter, deadline_ns);
    else if (now_ns < engine->shared_until_ns ||
             (idle_ns >= YIELD_AFTER_NS && now_ns >= engine->yielded_ns + YIELD_EVERY_NS))
        yield_core(engine);
}
