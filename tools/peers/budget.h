/* How many calls to time, so that a size takes about as long as its budget whatever its speed. */
#ifndef PEERS_BUDGET_H
#define PEERS_BUDGET_H

#include <stdint.h>

/* A first call pays for cold caches and windows, unless it is so long that they do not show. */
#define BUDGET_FIRST_CALL_S 0.5

/* A shaper's full bucket makes the first calls look quick. */
#define BUDGET_GROWTH_MAX 10

/*
 * Start with one call. Given the batch just timed and its number, from 0, this gives the calls of
 * the next, or 0 if that batch is the result.
 */
static inline uint64_t budget_next(double budget_s, int batch, uint64_t calls, double took_s)
{
    if (took_s >= budget_s / 2 && (batch > 0 || took_s >= BUDGET_FIRST_CALL_S))
        return 0;
    if (took_s * BUDGET_GROWTH_MAX < budget_s)
        return calls * BUDGET_GROWTH_MAX;
    return (uint64_t)((double)calls * budget_s / took_s) + 1;
}

#endif
