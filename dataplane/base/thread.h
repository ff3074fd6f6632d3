/* The library's threads. They take no signals: the application's are for its own threads. */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include <pthread.h>

/* Each sets the error text. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *context);
int thread_start_with(const pthread_attr_t *attributes, pthread_t *thread, void *(*run)(void *),
                      void *context);
int thread_start_detached(void *(*run)(void *), void *context);

#endif
