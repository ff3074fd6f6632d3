/*
 * Runs a group's collectives one at a time, in the order of their calls. A caller that would only
 * wait runs its own, if none is ahead of it. The thread for all others starts with the first.
 */
#ifndef COLL_WORKER_H
#define COLL_WORKER_H

#include <pthread.h>

#include "base/list.h"

struct work {
    struct list link;
    void (*run)(struct work *work);
};

struct worker {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct list queue;
    pthread_t thread;
    bool has_thread;
    bool is_busy;
    bool is_stopping;
};

void worker_init(struct worker *worker);

/* Runs what is queued, then frees everything. */
void worker_stop(struct worker *worker);

/* Sets the error text if the thread cannot start, and then the work is not queued. */
int worker_queue(struct worker *worker, struct work *work);

/* True if it is the caller's turn, which lasts until worker_leave(). */
bool worker_try_enter(struct worker *worker);
void worker_leave(struct worker *worker);

#endif
