#include "link.h"

static uint64_t duration_ps(const struct link *link, uint64_t bytes)
{
    if (link->shape.rate_bps == 0)
        return 0;
    return (uint64_t)((double)bytes * 8e12 / (double)link->shape.rate_bps);
}

static bool happens(double probability, struct random *random)
{
    return probability > 0 && random_fraction(random) < probability;
}

static bool is_lost(const struct link_faults *faults, uint32_t datagram_bytes,
                    struct random *random)
{
    if (faults->datagram_limit && datagram_bytes > faults->datagram_limit)
        return true;
    return faults->down || happens(faults->loss, random);
}

static bool overflows(const struct link *link, uint64_t bytes, uint64_t now_ns)
{
    uint64_t buffer_bytes = link->shape.buffer_bytes;

    return buffer_bytes && link_queue_falls_to_ns(link, excess_u64(buffer_bytes, bytes)) > now_ns;
}

/* Takes tokens for `bytes`, and returns when they leave. */
static uint64_t depart_ns(struct link *link, uint64_t bytes, uint64_t now_ns)
{
    uint64_t full_since_ns = excess_u64(now_ns, duration_ps(link, link->shape.burst_bytes) / 1000);
    uint64_t cost_ps = duration_ps(link, bytes) + link->remainder_ps;

    link->drained_ns = max_u64(link->drained_ns, full_since_ns) + cost_ps / 1000;
    link->remainder_ps = cost_ps % 1000;
    return max_u64(link->drained_ns, now_ns);
}

uint64_t link_queue_falls_to_ns(const struct link *link, uint64_t bytes)
{
    return excess_u64(link->drained_ns, duration_ps(link, bytes) / 1000);
}

uint64_t link_peak_queue_bytes(const struct link *link)
{
    return (uint64_t)((double)link->stats.peak_queued_ns * (double)link->shape.rate_bps / 8e9);
}

static bool marks(const struct link *link, uint64_t now_ns)
{
    uint64_t mark_bytes = link->shape.mark_bytes;

    return link->faults.marks_all ||
           (mark_bytes && link_queue_falls_to_ns(link, mark_bytes) > now_ns);
}

struct link_verdict link_admit(struct link *link, uint32_t datagram_bytes, uint64_t now_ns,
                               struct random *random)
{
    uint64_t bytes = datagram_bytes + LINK_OVERHEAD_BYTES;
    struct link_verdict verdict = {0};
    uint64_t departure_ns;

    if (is_lost(&link->faults, datagram_bytes, random)) {
        link->stats.lost++;
        return verdict;
    }
    if (overflows(link, bytes, now_ns)) {
        link->stats.overflows++;
        return verdict;
    }
    verdict.marked = marks(link, now_ns);
    departure_ns = depart_ns(link, bytes, now_ns);
    link->stats.packets++;
    link->stats.bytes += bytes;
    link->stats.marked += verdict.marked;
    link->stats.peak_queued_ns = max_u64(link->stats.peak_queued_ns, departure_ns - now_ns);
    link->stats.queued_ns += departure_ns - now_ns;

    verdict.copies = happens(link->faults.duplication, random) ? 2 : 1;
    verdict.corrupt = happens(link->faults.corruption, random);
    for (unsigned copy = 0; copy < verdict.copies; copy++) {
        verdict.arrival_ns[copy] = departure_ns + link->shape.delay_ns;
        if (link->faults.jitter_ns)
            verdict.arrival_ns[copy] += random_next(random) % link->faults.jitter_ns;
    }
    return verdict;
}
