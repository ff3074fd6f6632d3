/* Threads that run a table's asynchronous calls on host buffers. They start as they are needed. */
#ifndef EMBED_RUNNERS_H
#define EMBED_RUNNERS_H

#include "base/thread.h"
#include "coll/worker.h"

/* Further calls wait their turn. */
#define RUNNERS_MAX 8

struct runners {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct list queue;
    size_t queued;
    size_t idle;
    size_t count;
    bool is_stopping;
    pthread_t threads[RUNNERS_MAX];
};

void runners_init(struct runners *runners);

/* Fails only if there is no thread and none can start, and then the work is not queued. */
int runners_queue(struct runners *runners, struct work *work);

/* Runs what is queued, and ends the threads. */
void runners_stop(struct runners *runners);
void runners_free(struct runners *runners);

#endif
