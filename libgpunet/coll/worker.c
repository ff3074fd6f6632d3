#include "coll/worker.h"

#include "base/thread.h"

void worker_init(struct worker *worker)
{
    *worker = (struct worker){0};
    pthread_mutex_init(&worker->lock, NULL);
    pthread_cond_init(&worker->changed, NULL);
    list_init(&worker->queue);
}

static struct work *take_next(struct worker *worker)
{
    struct list *link;

    pthread_mutex_lock(&worker->lock);
    while (worker->is_busy || (list_is_empty(&worker->queue) && !worker->is_stopping))
        pthread_cond_wait(&worker->changed, &worker->lock);
    link = list_pop(&worker->queue);
    worker->is_busy = link != NULL;
    pthread_mutex_unlock(&worker->lock);
    return link ? container_of(link, struct work, link) : NULL;
}

static void *serve(void *worker)
{
    struct work *work;

    pthread_setname_np(pthread_self(), "gpunet-coll");
    while ((work = take_next(worker))) {
        work->run(work);
        worker_leave(worker);
    }
    return NULL;
}

int worker_queue(struct worker *worker, struct work *work)
{
    int status;

    pthread_mutex_lock(&worker->lock);
    status = worker->has_thread ? 0 : thread_start(&worker->thread, serve, worker);
    worker->has_thread = status == 0;
    if (status == 0)
        list_append(&worker->queue, &work->link);
    pthread_mutex_unlock(&worker->lock);
    pthread_cond_signal(&worker->changed);
    return status;
}

bool worker_try_enter(struct worker *worker)
{
    bool is_free;

    pthread_mutex_lock(&worker->lock);
    is_free = !worker->is_busy && list_is_empty(&worker->queue);
    if (is_free)
        worker->is_busy = true;
    pthread_mutex_unlock(&worker->lock);
    return is_free;
}

void worker_leave(struct worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    worker->is_busy = false;
    if (!list_is_empty(&worker->queue) || worker->is_stopping)
        pthread_cond_signal(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
}

void worker_stop(struct worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    worker->is_stopping = true;
    pthread_cond_signal(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    if (worker->has_thread)
        pthread_join(worker->thread, NULL);
    pthread_cond_destroy(&worker->changed);
    pthread_mutex_destroy(&worker->lock);
}
