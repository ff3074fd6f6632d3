/* Who runs the loop: the engine's thread, or a waiting caller that has taken over from it. */
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "engine/loop.h"

/*
 * Waking the thread whenever a caller leaves would cost more than a round trip. So it looks for
 * itself, ever more rarely while callers keep coming back, and takes over once none has for a
 * while.
 */
#define CALLER_GRACE_NS (200 * MICROSECOND)
#define STANDBY_MIN_NS (250 * MICROSECOND)
#define STANDBY_MAX_NS (2 * MILLISECOND)

/*
 * A thread that is back this soon after its last wait is in a tight exchange. It takes the loop
 * from a caller that has been waiting for long, in an idle receive say, and does not hand it back
 * in between.
 */
#define TIGHT_RETURN_NS (50 * MICROSECOND)
#define LONG_WAIT_NS MILLISECOND

/* A batch of a back end that sends no runs. */
#define LAZY_UNLOCKS_MAX 32

static _Thread_local uint64_t last_wait_ended_ns;

static void wake(const struct runner *runner)
{
    eventfd_write(runner->wake_fd, 1);
}

void engine_lock(struct engine *engine)
{
    if (likely(pthread_mutex_trylock(&engine->lock) == 0))
        return;
    atomic_fetch_add(&engine->contenders, 1);
    pthread_mutex_lock(&engine->lock);
    atomic_fetch_sub(&engine->contenders, 1);
}

bool engine_try_lock(struct engine *engine)
{
    return !atomic_load_explicit(&engine->thread_is_turning, memory_order_relaxed) &&
           !atomic_load_explicit(&engine->contenders, memory_order_relaxed) &&
           pthread_mutex_trylock(&engine->lock) == 0;
}

static void wake_if_late(const struct engine *engine, struct runner *runner)
{
    if (runner->in_poll && loop_next_turn_ns(engine) < runner->poll_until_ns) {
        runner->in_poll = false;
        wake(runner);
    }
}

static void unlock_unflushed(struct engine *engine)
{
    wake_if_late(engine, &engine->caller_runner);
    wake_if_late(engine, &engine->thread_runner);
    pthread_mutex_unlock(&engine->lock);
}

void engine_unlock(struct engine *engine)
{
    loop_flush(engine);
    unlock_unflushed(engine);
}

void engine_unlock_lazily(struct engine *engine)
{
    if (++engine->lazy_unlocks == LAZY_UNLOCKS_MAX)
        loop_flush(engine);
    unlock_unflushed(engine);
}

void engine_nudge(struct engine *engine)
{
    atomic_store(&engine->nudged, true);
    if (atomic_exchange(&engine->caller_runner.hears_nudges, false))
        wake(&engine->caller_runner);
    if (atomic_exchange(&engine->thread_runner.hears_nudges, false))
        wake(&engine->thread_runner);
}

int engine_pin(struct engine *engine, const cpu_set_t *cpus)
{
    return -pthread_setaffinity_np(engine->thread, sizeof(*cpus), cpus);
}

void engine_hand_to_thread(struct engine *engine)
{
    engine->now_ns = clock_now_ns();
    engine->worked_ns = engine->now_ns;
    if (atomic_exchange(&engine->caller_left_ns, 0) && !atomic_load(&engine->caller_running))
        wake(&engine->thread_runner);
}

static void run_as_caller(struct engine *engine, struct waiter *waiter, uint64_t deadline_ns)
{
    atomic_store_explicit(&engine->caller_running, true, memory_order_relaxed);
    waiter->poll_wake_fd = engine->caller_runner.wake_fd;
    engine->running_since_ns = waiter->since_ns;
    engine->loop_is_wanted = false;
    loop_flush(engine);
    /* Otherwise every packet would wake the thread too. */
    if (engine->thread_runner.in_poll) {
        engine->thread_runner.in_poll = false;
        wake(&engine->thread_runner);
    }
    while (!waiter_is_raised(waiter) && !engine->loop_is_wanted) {
        loop_step(engine);
        if (waiter_is_raised(waiter) || engine->now_ns >= deadline_ns)
            break;
        loop_pause(engine, &engine->caller_runner, waiter, deadline_ns);
    }
    atomic_store_explicit(&engine->caller_left_ns, engine->now_ns, memory_order_relaxed);
    atomic_store(&engine->caller_running, false);
    if (atomic_load(&engine->thread_parked) && atomic_exchange(&engine->thread_parked, false))
        wake(&engine->thread_runner);
}

static bool caller_is_running(struct engine *engine)
{
    return atomic_load_explicit(&engine->caller_running, memory_order_relaxed);
}

static void follow(struct engine *engine, struct waiter *waiter, uint64_t deadline_ns)
{
    if (!waiter_begin_sleep(waiter, WAITER_ON_FUTEX))
        return;
    list_append(&engine->followers, &waiter->engine_link);
    engine_unlock(engine);
    waiter_sleep_on_futex(waiter, deadline_ns);
    engine_lock(engine);
    list_remove(&waiter->engine_link);
}

/* Wakes the latest follower to run the loop, unless it has been waiting since before `since_ns`. */
static void pass_loop_on(struct engine *engine, uint64_t since_ns)
{
    struct waiter *latest = NULL;

    if (caller_is_running(engine))
        return;
    list_for_each(link, &engine->followers) {
        struct waiter *follower = container_of(link, struct waiter, engine_link);

        if (!latest || follower->since_ns > latest->since_ns)
            latest = follower;
    }
    if (latest && latest->since_ns >= since_ns)
        waiter_nudge(latest);
}

static void ask_for_loop(struct engine *engine)
{
    engine->loop_is_wanted = true;
    if (engine->caller_runner.in_poll)
        wake(&engine->caller_runner);
}

bool engine_wait(struct engine *engine, struct waiter *waiter, uint64_t deadline_ns)
{
    uint64_t now_ns;
    bool tight;

    if (waiter_is_raised(waiter))
        return true;
    now_ns = clock_now_ns();
    /* A caller that only looks may not be back soon, so the thread keeps its place. */
    if (now_ns >= deadline_ns) {
        if (!caller_is_running(engine))
            loop_step(engine);
        return waiter_is_raised(waiter);
    }
    waiter->since_ns = now_ns;
    tight = now_ns - last_wait_ended_ns < TIGHT_RETURN_NS;
    if (tight && caller_is_running(engine) && now_ns - engine->running_since_ns > LONG_WAIT_NS)
        ask_for_loop(engine);
    while (!waiter_is_raised(waiter) && now_ns < deadline_ns) {
        if (!caller_is_running(engine)) {
            run_as_caller(engine, waiter, deadline_ns);
            now_ns = engine->now_ns;
            if (waiter_is_raised(waiter) || now_ns >= deadline_ns)
                break;
            pass_loop_on(engine, 0);
        }
        follow(engine, waiter, deadline_ns);
        now_ns = clock_now_ns();
    }
    pass_loop_on(engine, tight ? excess_u64(now_ns, LONG_WAIT_NS) : 0);
    last_wait_ended_ns = now_ns;
    return waiter_is_raised(waiter);
}

bool engine_wait_aside(struct engine *engine, struct waiter *waiter, uint64_t deadline_ns)
{
    while (clock_now_ns() < deadline_ns && waiter_begin_sleep(waiter, WAITER_ON_FUTEX)) {
        engine_unlock(engine);
        waiter_sleep_on_futex(waiter, deadline_ns);
        engine_lock(engine);
    }
    return waiter_is_raised(waiter);
}

static bool callers_are_about(struct engine *engine, uint64_t now_ns)
{
    return atomic_load(&engine->caller_running) ||
           now_ns < atomic_load(&engine->caller_left_ns) + CALLER_GRACE_NS;
}

/* Without the lock. A caller that stays in one wait parks the thread, and wakes it on leaving. */
static void stand_by(struct engine *engine)
{
    uint64_t period_ns = STANDBY_MIN_NS;
    uint64_t seen_left_ns = NEVER;
    struct pollfd wake_only;

    while (!atomic_load(&engine->stopping) && callers_are_about(engine, clock_now_ns())) {
        uint64_t left_ns = atomic_load(&engine->caller_left_ns);
        uint64_t until_ns = clock_now_ns() + period_ns;

        if (left_ns == seen_left_ns && period_ns == STANDBY_MAX_NS) {
            atomic_store(&engine->thread_parked, true);
            if (atomic_load(&engine->caller_running))
                until_ns = NEVER;
        }
        loop_poll(&engine->thread_runner, &wake_only, 0, until_ns);
        atomic_store(&engine->thread_parked, false);
        period_ns = until_ns == NEVER ? STANDBY_MIN_NS : min_u64(2 * period_ns, STANDBY_MAX_NS);
        seen_left_ns = left_ns;
    }
}

static void *run_thread(void *argument)
{
    struct engine *engine = argument;

    prctl(PR_SET_NAME, "gpunet-engine");
    prctl(PR_SET_TIMERSLACK, 5 * MICROSECOND);
    while (!atomic_load(&engine->stopping)) {
        stand_by(engine);
        engine_lock(engine);
        engine->thread_is_turning = true;
        while (!atomic_load(&engine->stopping) && !callers_are_about(engine, clock_now_ns())) {
            loop_step(engine);
            loop_pause(engine, &engine->thread_runner, NULL, NEVER);
        }
        engine->thread_is_turning = false;
        pthread_mutex_unlock(&engine->lock);
    }
    return NULL;
}

static int start_thread(struct engine *engine)
{
    int cpu = engine->config.cpu;
    pthread_attr_t attributes;
    cpu_set_t cpus;
    int error;

    pthread_attr_init(&attributes);
    if (cpu >= 0) {
        CPU_ZERO(&cpus);
        CPU_SET(cpu, &cpus);
        pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
    }
    error = thread_start_with(&attributes, &engine->thread, run_thread, engine);
    pthread_attr_destroy(&attributes);
    if (error == -EINVAL && cpu >= 0)
        return error_set(-EINVAL, "GPUNET_CPU=%d: this process may not run on that CPU", cpu);
    return error;
}

static void free_engine(struct engine *engine)
{
    if (engine->thread_runner.wake_fd >= 0)
        close(engine->thread_runner.wake_fd);
    if (engine->caller_runner.wake_fd >= 0)
        close(engine->caller_runner.wake_fd);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

int engine_start(const struct engine_config *config, struct engine **engine)
{
    struct engine *made = calloc(1, sizeof(*made));
    int error;

    if (!made)
        return error_set(-ENOMEM, "out of memory for an engine");
    made->config = *config;
    pthread_mutex_init(&made->lock, NULL);
    list_init(&made->followers);
    made->thread_runner.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    made->caller_runner.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (made->thread_runner.wake_fd < 0 || made->caller_runner.wake_fd < 0)
        error = error_set(-errno, "cannot create an eventfd: %s", strerror(errno));
    else
        error = start_thread(made);
    if (error) {
        free_engine(made);
        return error;
    }
    *engine = made;
    return 0;
}

void engine_stop(struct engine *engine)
{
    atomic_store(&engine->stopping, true);
    wake(&engine->thread_runner);
    pthread_join(engine->thread, NULL);
    node_shut_down(engine->config.node);
    while (loop_flush(engine))
        continue;
    free_engine(engine);
}
