/*
 * Who talks to whom in recursive doubling. The core has the largest power of two of seats: at level
 * k, a seat exchanges with the one whose number differs in bit k. The ranks are dealt to the seats
 * evenly and in order. The second rank of a seat is an outsider, which hands its values to the
 * first, its twin, and gets the result from it last. So ranks that are close stay close.
 */
#ifndef COLL_BUTTERFLY_H
#define COLL_BUTTERFLY_H

#include <stdbool.h>

struct butterfly {
    int size;
    int levels;
    int seat;
    bool in_core;
    bool has_outsiders; /* the group does, whether or not this rank has a twin */
    int twin;           /* -1 if there is none */
};

/* The first rank of a seat. */
static inline int butterfly_rank_in(const struct butterfly *butterfly, int seat)
{
    return (seat * butterfly->size + (1 << butterfly->levels) - 1) >> butterfly->levels;
}

static inline struct butterfly butterfly_of(int rank, int size)
{
    int levels = 31 - __builtin_clz((unsigned)size);
    struct butterfly butterfly = {
        .size = size,
        .levels = levels,
        .seat = (rank << levels) / size,
        .has_outsiders = size > 1 << levels,
        .twin = -1,
    };

    butterfly.in_core = rank == butterfly_rank_in(&butterfly, butterfly.seat);
    if (!butterfly.in_core)
        butterfly.twin = rank - 1;
    else if (rank + 1 < butterfly_rank_in(&butterfly, butterfly.seat + 1))
        butterfly.twin = rank + 1;
    return butterfly;
}

#endif
