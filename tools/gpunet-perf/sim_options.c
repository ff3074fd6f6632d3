#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "common/options.h"
#include "ctrl/policies.h"
#include "sim.h"
#include "traffic.h"

#define DEFAULT_HOSTS 128
#define RUN_BYTES 65536

const char *const sim_pattern_names[] = {
    [PATTERN_PERMUTATION] = "permutation",
    [PATTERN_ALL_TO_ALL] = "alltoall",
    [PATTERN_INCAST] = "incast",
};

/* 0 or null leaves the experiment's default, which may depend on the pattern and the hosts. */
struct choices {
    const char *pattern;
    const char *congestion_policy;
    const char *path_policy;
    uint64_t message_bytes;
    uint64_t senders;
    uint64_t group;
    uint64_t hosts;
    uint64_t leaf_hosts;
    uint64_t spines;
    uint64_t rate_bps;
    uint64_t delay_ns;
    uint64_t buffer_bytes;
    uint64_t mark_bytes;
    uint64_t failed_links;
    uint64_t fail_after_ns;
    uint64_t paths;
    uint64_t target_delay_ns;
    uint64_t datagram_bytes;
    bool runs;
    uint64_t seed;
};

static int read_choices(int argc, char **argv, struct choices *to)
{
    const struct option_spec options[] = {
        {"cc", 0, OPTION_TEXT, &to->congestion_policy, "POLICY",
         "congestion control, or a plug-in's path (swift)", 0, 0},
        {"lb", 0, OPTION_TEXT, &to->path_policy, "POLICY",
         "path choice, or a plug-in's path (reps)", 0, 0},
        {"size", 'l', OPTION_SIZE, &to->message_bytes, "BYTES",
         "of each message (32M in a permutation, else 1M)", 1, 64 * GIB},
        {"senders", 0, OPTION_COUNT, &to->senders, "N", "of an incast (64)", 1,
         EXPERIMENT_HOSTS_MAX - 1},
        {"group", 0, OPTION_COUNT, &to->group, "N", "hosts in each of the all-to-alls (32)", 2,
         EXPERIMENT_HOSTS_MAX},
        {"hosts", 'n', OPTION_COUNT, &to->hosts, "N", "up to 1024 (128)", 2, EXPERIMENT_HOSTS_MAX},
        {"leaf-hosts", 0, OPTION_COUNT, &to->leaf_hosts, "N", "on each leaf (the root of --hosts)",
         1, EXPERIMENT_HOSTS_MAX},
        {"spines", 0, OPTION_COUNT, &to->spines, "N",
         "fewer oversubscribe the fabric (--leaf-hosts)", 1, EXPERIMENT_HOSTS_MAX},
        {"rate", 0, OPTION_RATE, &to->rate_bps, "RATE", "of every link (400Gbit)", 10 * MEGABIT,
         3200 * GIGABIT},
        {"delay", 0, OPTION_DURATION, &to->delay_ns, "TIME", "of every link (1us)", 1,
         10 * MILLISECOND},
        {"buffer", 0, OPTION_SIZE, &to->buffer_bytes, "BYTES", "of each switch port (2M)", 32 * KIB,
         4 * GIB},
        {"ecn", 0, OPTION_SIZE, &to->mark_bytes, "BYTES",
         "switches mark packets that queue behind more (none)", 1, 4 * GIB},
        {"fail", 0, OPTION_COUNT, &to->failed_links, "N",
         "leaf-spine links that silently drop everything (0)", 0, UINT32_MAX},
        {"fail-after", 0, OPTION_DURATION, &to->fail_after_ns, "TIME",
         "when they begin to (at the start)", 0, 3600 * SECOND},
        {"paths", 0, OPTION_COUNT, &to->paths, "N", "source ports of each host (64)", 1,
         PACKET_PATHS_MAX},
        {"target-delay", 0, OPTION_DURATION, &to->target_delay_ns, "TIME",
         "as GPUNET_TARGET_DELAY (derived)", 0, SECOND},
        {"datagram", 0, OPTION_SIZE, &to->datagram_bytes, "BYTES", "the largest UDP payload (4096)",
         PACKET_DATAGRAM_MIN, PACKET_DATAGRAM_MAX},
        {"runs", 0, OPTION_FLAG, &to->runs, NULL, "choose a path per run of packets, as udp does",
         0, 0},
        {"seed", 0, OPTION_COUNT, &to->seed, "N", "of every random choice (1)", 0, INT64_MAX},
    };
    const struct usage usage = {
        .description = "Runs the transport on a simulated leaf-spine fabric, in virtual time.\n"
                       "PATTERN is permutation, alltoall or incast.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
        .operand_name = "PATTERN",
        .operand = &to->pattern,
    };

    return options_parse(&usage, argc, argv);
}

static int find_pattern(const char *name)
{
    if (strcmp(name, "all-to-all") == 0)
        return PATTERN_ALL_TO_ALL;
    return options_choose("the pattern", name, sim_pattern_names, ARRAY_LENGTH(sim_pattern_names));
}

static uint64_t either(uint64_t chosen, uint64_t fallback)
{
    return chosen ? chosen : fallback;
}

static struct experiment design(enum pattern pattern, const struct choices *choices)
{
    uint64_t hosts = either(choices->hosts, max_u64(DEFAULT_HOSTS, choices->senders + 1));
    struct experiment made = experiment_default(pattern, (uint32_t)hosts);

    made.seed = choices->seed;
    made.message_bytes = either(choices->message_bytes, made.message_bytes);
    made.senders = (uint32_t)either(choices->senders, made.senders);
    made.group = (uint32_t)either(choices->group, made.group);
    made.leaf_hosts = (uint32_t)either(choices->leaf_hosts, made.leaf_hosts);
    made.spines = (uint32_t)either(choices->spines, made.leaf_hosts);
    made.link.rate_bps = either(choices->rate_bps, made.link.rate_bps);
    made.link.delay_ns = either(choices->delay_ns, made.link.delay_ns);
    made.link.buffer_bytes = either(choices->buffer_bytes, made.link.buffer_bytes);
    made.link.mark_bytes = choices->mark_bytes;
    made.failed_links = (uint32_t)choices->failed_links;
    made.fail_after_ns = choices->fail_after_ns;
    made.host.congestion_policy = choices->congestion_policy;
    made.host.path_policy = choices->path_policy;
    made.host.paths = (uint32_t)choices->paths;
    made.host.target_delay_ns = choices->target_delay_ns;
    made.host.datagram_bytes = (uint32_t)either(choices->datagram_bytes, made.host.datagram_bytes);
    made.host.run_bytes = choices->runs ? RUN_BYTES : 0;
    return made;
}

static int check_choices(enum pattern pattern, const struct choices *choices)
{
    const struct gpunet_congestion_policy *congestion;
    const struct gpunet_path_policy *path;
    int error = policies_find_congestion(choices->congestion_policy, &congestion);

    if (error)
        return error;
    if (choices->senders && pattern != PATTERN_INCAST)
        return error_set(-EINVAL, "--senders applies only to incast");
    if (choices->group && pattern != PATTERN_ALL_TO_ALL)
        return error_set(-EINVAL, "--group applies only to alltoall");
    if (choices->fail_after_ns && !choices->failed_links)
        return error_set(-EINVAL, "--fail-after needs --fail");
    return policies_find_path(choices->path_policy, &path);
}

static int check_design(const struct experiment *experiment)
{
    if (experiment->senders >= experiment->hosts)
        return error_set(-EINVAL, "%u senders and their receiver need --hosts %u or more",
                         experiment->senders, experiment->senders + 1);
    if (experiment->hosts % experiment->group)
        return error_set(-EINVAL, "--group %u does not divide %u hosts", experiment->group,
                         experiment->hosts);
    if (traffic_message_count(experiment) > EXPERIMENT_MESSAGES_MAX)
        return error_set(-EINVAL,
                         "that makes %" PRIu64 " messages, and the limit is %d: choose a --group "
                         "of at most %u that divides %u",
                         traffic_message_count(experiment), EXPERIMENT_MESSAGES_MAX,
                         EXPERIMENT_MESSAGES_MAX / experiment->hosts + 1, experiment->hosts);
    if (experiment->failed_links > experiment_failures_max(experiment))
        return error_set(-EINVAL,
                         "--fail may be at most %u here, since each leaf keeps more than half of "
                         "its %u links to the spines",
                         experiment_failures_max(experiment), experiment->spines);
    return 0;
}

int sim_parse(int argc, char **argv, struct experiment *experiment)
{
    struct choices choices = {.congestion_policy = "swift", .path_policy = "reps", .seed = 1};
    int error = read_choices(argc, argv, &choices);
    int pattern = error ? error : find_pattern(choices.pattern);

    error = pattern < 0 ? pattern : check_choices((enum pattern)pattern, &choices);
    if (error)
        return error;
    *experiment = design((enum pattern)pattern, &choices);
    return check_design(experiment);
}
