/*
 * The run-to-completion loop that joins a node to a back end: receive a burst, run timers,
 * transmit. It spins while there is work and sleeps when there is none.
 *
 * One lock guards node and back end, and whoever runs the loop holds it. That is a caller inside
 * engine_wait() if there is one, which saves a hand-off between threads, and otherwise the
 * engine's own thread, so progress never depends on a caller.
 */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include <sched.h>

#include "core/node.h"
#include "engine/waiter.h"
#include "io/io.h"

struct engine;

enum engine_poll_result {
    ENGINE_POLL_IDLE,
    ENGINE_POLL_WATCHING, /* nothing changed, but something may without waking the engine */
    ENGINE_POLL_WORKED,
};

struct engine_config {
    struct io *io;
    struct node *node;
    uint64_t spin_ns; /* how long to poll without work before sleeping */
    int cpu;          /* where to pin the thread, or -1 */
    /* The owner's share of each turn of the loop. Runs under the lock. */
    enum engine_poll_result (*poll)(void *context);
    void *context;
};

/* Sets the error text. */
int engine_start(const struct engine_config *config, struct engine **engine);

/* Ends the thread, shuts the node down and sends its last packets. Frees neither node nor io. */
void engine_stop(struct engine *engine);

void engine_lock(struct engine *engine);

/* Fails while the loop is running or another thread wants the lock, and disturbs neither. */
bool engine_try_lock(struct engine *engine);

/* Sends the start of what the caller has posted, and sees to it that the loop does the rest. */
void engine_unlock(struct engine *engine);

/* The same, but a few such calls in a row leave the sending to the next turn or unlock. */
void engine_unlock_lazily(struct engine *engine);

/* Without the lock, from any thread: `poll` has work, so the loop must not sleep before a turn. */
void engine_nudge(struct engine *engine);

/* Confines the engine's own thread. Returns 0 or a negative errno. */
int engine_pin(struct engine *engine, const cpu_set_t *cpus);

/* With the lock held: the caller will not wait for what it posted, so the thread should not defer
 * to it. */
void engine_hand_to_thread(struct engine *engine);

/*
 * With the lock held: runs the loop, or sleeps while another caller does, until the waiter is
 * raised or the deadline has passed. Returns whether it was raised. The lock is released meanwhile.
 */
bool engine_wait(struct engine *engine, struct waiter *waiter, uint64_t deadline_ns);

/* The same for a long wait in the background, which must not take the loop from busy callers. */
bool engine_wait_aside(struct engine *engine, struct waiter *waiter, uint64_t deadline_ns);

#endif
