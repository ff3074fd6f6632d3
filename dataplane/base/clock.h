/* The monotonic clock, which the XDP program's arrival stamps use too. Not for core or policy. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <time.h>

#include "base/util.h"

static inline uint64_t clock_read_ns(clockid_t clock)
{
    struct timespec time;

    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static inline uint64_t clock_now_ns(void)
{
    return clock_read_ns(CLOCK_MONOTONIC);
}

/* The deadline that a public timeout stands for: negative means none. */
static inline uint64_t clock_deadline_ns(int timeout_ms)
{
    return timeout_ms < 0 ? NEVER : clock_now_ns() + (uint64_t)timeout_ms * MILLISECOND;
}

static inline struct timespec clock_timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / SECOND), .tv_nsec = (long)(ns % SECOND)};
}

/* A signal may cut it short. */
static inline void clock_sleep_ns(uint64_t ns)
{
    struct timespec time = clock_timespec(ns);

    nanosleep(&time, NULL);
}

#endif
