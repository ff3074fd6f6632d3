/* From a deadline on the monotonic clock back to the timeouts of the socket API. */
#ifndef COLL_DEADLINE_H
#define COLL_DEADLINE_H

#include <gpunet/gpunet.h>

#include "base/clock.h"

static inline int deadline_remaining_ms(uint64_t deadline_ns)
{
    uint64_t remaining_ns;

    if (deadline_ns == NEVER)
        return GPUNET_FOREVER;
    remaining_ns = excess_u64(deadline_ns, clock_now_ns());
    return (int)min_u64((remaining_ns + MILLISECOND - 1) / MILLISECOND, INT32_MAX);
}

#endif
