/*
 * Congestion control and path choice as plug-ins. A plug-in is a shared object that defines
 * gpunet_congestion_plugin, gpunet_path_plugin or both, and links to nothing of gpunet's:
 *
 *     cc -shared -fPIC -O2 -o mine.so mine.c
 *     GPUNET_CC=./mine.so PROGRAM
 *
 * The built-in policies are written against this header too.
 *
 * Each flow gets `state_bytes` of zeroed memory, aligned as by malloc(), and nothing is called when
 * it is freed. Calls for one flow never overlap; calls for different flows may. They run on the
 * packet path, so they must not block or call gpunet. Take the time and random numbers from the
 * arguments, and the policy also runs, repeatably, in `gpunet-perf sim`. Arguments are valid only
 * during the call.
 *
 * A policy only advises. Whatever it returns, data arrives whole and the flow keeps moving.
 */
#ifndef GPUNET_POLICY_H
#define GPUNET_POLICY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Rises whenever a struct here grows, which it does only at its end. A library loads plug-ins of
 * its own version and of earlier ones, and refuses later ones.
 */
#define GPUNET_POLICY_VERSION 1

/* Room for a name, with its terminating zero. */
#define GPUNET_POLICY_NAME_MAX 32

/* The largest `state_bytes`. */
#define GPUNET_POLICY_STATE_MAX 65536

/* Every path's number is below this. */
#define GPUNET_POLICY_PATHS 256

struct gpunet_congestion_signal {
    uint64_t now_ns;
    uint64_t wall_ns;         /* a clock that hosts roughly share */
    uint64_t delay_ns;        /* median of recent round trips in the fabric, hosts left out */
    uint64_t lowest_delay_ns; /* the lowest of them since the last ack, or UINT64_MAX */
    uint64_t host_delay_ns;   /* what the hosts add, smoothed */
    uint64_t base_rtt_ns;     /* the lowest such round trip; 0 like delay_ns before any ack */
    uint64_t rtt_ns;          /* smoothed round trip, hosts included */
    uint64_t target_delay_ns; /* the user's setting, or 0 */
    uint64_t bytes;           /* acknowledged, or lost */
    uint64_t marked_bytes;    /* of those acknowledged, about how many had an ECN mark */
    uint32_t packet_bytes;
    bool sends_runs;     /* many packets take one path in a row */
    bool window_limited; /* this window held the sender back: not a cap, the data or the receiver */
    bool reorders; /* packets have lately overtaken others on one path, which no queue allows */
};

/*
 * Each function returns the window: how many bytes may be in flight. It is held between 1/64 of a
 * packet and 4,096 packets. Below four packets the flow is paced at a window per round trip.
 */
struct gpunet_congestion_policy {
    uint32_t version; /* GPUNET_POLICY_VERSION */
    const char *name;
    size_t state_bytes;
    /* Called first: when a flow is established, or when a running one changes to this policy. */
    uint64_t (*start)(void *state, uint32_t packet_bytes);
    uint64_t (*on_ack)(void *state, const struct gpunet_congestion_signal *signal);
    uint64_t (*on_loss)(void *state, const struct gpunet_congestion_signal *signal);
    /* Optional. Bytes that were reported lost have arrived after all. */
    uint64_t (*on_false_loss)(void *state, const struct gpunet_congestion_signal *signal);
    /*
     * Optional. If it is not 0, a sender that was idle may send this many packets, and the rest
     * only as the receiver grants them, at the rate of its link. The window applies as well.
     */
    uint32_t unscheduled_packets;
};

/* The paths that are usable now, of which there is at least one. */
struct gpunet_path_menu {
    const uint8_t *paths; /* `count` path numbers */
    const bool *usable;   /* by path number, GPUNET_POLICY_PATHS of them */
    uint32_t count;
    uint32_t packets; /* how many will follow each other down the chosen path */
    uint64_t now_ns;
    uint64_t rtt_ns;
    uint64_t random; /* 64 fresh bits */
};

struct gpunet_path_report {
    uint64_t now_ns;
    uint64_t delay_ns; /* one way, above the quickest path's */
    uint64_t base_rtt_ns;
    uint32_t packets;
    uint8_t path;
    bool ecn_marked; /* any of them */
    bool slow_path;  /* it missed the receiver's XDP queue */
};

struct gpunet_path_policy {
    uint32_t version; /* GPUNET_POLICY_VERSION */
    const char *name;
    size_t state_bytes;
    /* Returns a path number. One that is not usable is replaced by a random one that is. */
    uint8_t (*choose)(void *state, const struct gpunet_path_menu *menu);
    /* These two are optional. After a change of policy they also report its predecessor's picks. */
    void (*on_delivery)(void *state, const struct gpunet_path_report *report);
    void (*on_loss)(void *state, uint8_t path, uint64_t now_ns);
};

/* What gpunet looks for in a plug-in. */
extern const struct gpunet_congestion_policy gpunet_congestion_plugin
    __attribute__((visibility("default")));
extern const struct gpunet_path_policy gpunet_path_plugin __attribute__((visibility("default")));

#ifdef __cplusplus
}
#endif

#endif
