#include "base/thread.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "base/error.h"

int thread_start_with(const pthread_attr_t *attributes, pthread_t *thread, void *(*run)(void *),
                      void *context)
{
    sigset_t all;
    sigset_t before;
    int error;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    error = pthread_create(thread, attributes, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        return 0;
    return error_set(-error, "cannot start a thread (%s)%s", strerror(error),
                     error == EAGAIN ? ": raise 'ulimit -u'" : "");
}

int thread_start(pthread_t *thread, void *(*run)(void *), void *context)
{
    return thread_start_with(NULL, thread, run, context);
}

int thread_start_detached(void *(*run)(void *), void *context)
{
    pthread_t thread;
    int error = thread_start(&thread, run, context);

    if (!error)
        pthread_detach(thread);
    return error;
}
