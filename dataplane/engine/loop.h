/* The engine's state, and the loop itself, for whichever thread is running it. */
#ifndef ENGINE_LOOP_H
#define ENGINE_LOOP_H

#include <pthread.h>

#include "engine/engine.h"

/* A thread that can run the loop: the engine's own, or the caller that has taken it over. */
struct runner {
    int wake_fd;
    bool in_poll;
    atomic_bool hears_nudges;
    uint64_t poll_until_ns;
};

struct engine {
    struct engine_config config;
    pthread_mutex_t lock;
    atomic_uint contenders; /* threads that want the lock, to which the runner gives way */

    struct runner thread_runner;
    struct runner caller_runner;
    struct list followers;     /* waiting callers that do not run the loop */
    uint64_t running_since_ns; /* when the running caller began to wait */
    bool loop_is_wanted;
    pthread_t thread;

    /* The thread reads these without the lock, so as not to disturb a running caller. */
    atomic_bool stopping;
    atomic_bool caller_running;
    atomic_bool thread_parked;
    _Atomic uint64_t caller_left_ns;

    uint64_t now_ns;
    uint64_t worked_ns;
    uint64_t yielded_ns;
    uint64_t shared_until_ns;
    uint64_t crowded_until_ns;
    bool watching;
    unsigned lazy_unlocks; /* since the last flush */

    struct packet_in received[IO_RECEIVE_MAX];
    struct packet_out to_send[NODE_BATCH_MAX];

    /* Callers spin on it, so it lies apart from what the loop writes on every turn. */
    atomic_bool thread_is_turning;
    atomic_bool nudged; /* since the loop last thought of sleeping */
};

/* All with the lock held. */

/* One turn. Returns whether it did anything. */
bool loop_step(struct engine *engine);

/* The part of a turn that follows from a caller's posts. */
bool loop_flush(struct engine *engine);

/* Between two turns: lets others take the lock, spins, or sleeps. `waiter` may be null. */
void loop_pause(struct engine *engine, struct runner *runner, struct waiter *waiter,
                uint64_t deadline_ns);

/* When the loop must run again even if no packet arrives. */
uint64_t loop_next_turn_ns(const struct engine *engine);

/* Sleeps without the lock until the runner is woken, a descriptor is ready or the time has come.
 * `fds` has room for one more entry. */
void loop_poll(const struct runner *runner, struct pollfd *fds, size_t count, uint64_t until_ns);

#endif
