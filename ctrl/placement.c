#include "ctrl/placement.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"
#include "ctrl/launcher.h"

/* Left to itself, a rank spends a quarter of its cores, descriptors and queues on engines. */
#define AUTO_SHARE 4
#define AUTO_ENGINES_MAX 4

/* The innermost launcher first. Slurm's count may go on as "8(x2),4". */
static const char *const local_size_variables[] = {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                                   "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE",
                                                   NULL};
static const char *const local_rank_variables[] = {LAUNCHER_LOCAL_RANK_VARIABLES, NULL};

static unsigned read_first_of(const char *const *names)
{
    for (; *names; names++) {
        const char *text = getenv(*names);
        char *end = NULL;
        long number = text ? strtol(text, &end, 10) : -1;

        if (end != text && number >= 0 && number <= INT_MAX)
            return (unsigned)number;
    }
    return 0;
}

void placement_survey(struct machine *machine)
{
    struct rlimit descriptors = {0};
    long cores = sysconf(_SC_NPROCESSORS_ONLN);

    getrlimit(RLIMIT_NOFILE, &descriptors);
    *machine = (struct machine){
        .sysfs = "/sys",
        .cores = cores > 0 ? (unsigned)cores : 1,
        .descriptor_limit = descriptors.rlim_cur,
        .local_ranks = read_first_of(local_size_variables),
        .local_rank = read_first_of(local_rank_variables),
        .visible_gpus = getenv("CUDA_VISIBLE_DEVICES"),
    };
    sched_getaffinity(0, sizeof(machine->allowed), &machine->allowed);
}

/* With no word from a launcher, expect a rank for each GPU. */
static unsigned count_ranks(const struct machine *machine)
{
    struct pci_device *gpus;
    size_t count;

    if (machine->local_ranks)
        return machine->local_ranks;
    gpus = malloc(TOPOLOGY_GPUS_MAX * sizeof(*gpus));
    count = gpus ? topology_list_gpus(machine->sysfs, gpus) : 0;
    free(gpus);
    return count ? (unsigned)count : 1;
}

size_t placement_count_engines(const struct machine *machine, const struct placement_needs *needs)
{
    uint64_t allowed = (uint64_t)CPU_COUNT(&machine->allowed);
    unsigned quota;
    unsigned ranks;
    uint64_t cores;
    uint64_t count;

    /* Over loopback both ends would spend the same cores. */
    if (allowed / AUTO_SHARE < 2 || strcmp(needs->interface, "lo") == 0)
        return 1;
    quota = topology_read_cpu_quota(machine->sysfs);
    ranks = count_ranks(machine);
    cores = quota ? min_u64(quota, machine->cores) : machine->cores;
    /* Ranks may each be bound to their own cores, or all to the same few. Only a set that is no
     * larger than a rank's share of the host can be taken for the former. */
    count = (allowed <= cores / ranks ? allowed : min_u64(allowed, cores) / ranks) / AUTO_SHARE;
    count = min_u64(count, machine->descriptor_limit / AUTO_SHARE / needs->descriptors);
    if (needs->takes_queue)
        count = min_u64(count, topology_count_queues(machine->sysfs, needs->interface) / ranks /
                                   AUTO_SHARE);
    return clamp_u64(count, 1, AUTO_ENGINES_MAX);
}

static int take_cpus_from(const struct machine *machine, int64_t first_cpu, size_t count,
                          cpu_set_t *cpus)
{
    for (size_t i = 1; i < count; i++) {
        int64_t cpu = first_cpu + (int64_t)i;

        if (cpu >= CPU_SETSIZE || (cpu >= machine->cores && !CPU_ISSET(cpu, &machine->allowed)))
            return error_set(-EINVAL,
                             "GPUNET_CPU=%d: %zu engines need the CPUs up to %d, and this host "
                             "has %u",
                             (int)first_cpu, count, (int)first_cpu + (int)count - 1,
                             machine->cores);
        CPU_SET(cpu, &cpus[i]);
    }
    CPU_SET(first_cpu, &cpus[0]);
    return 0;
}

/*
 * Each engine gets a slice of the cores near the NIC, and not one core: a process cannot know which
 * the others have taken, but the scheduler does.
 */
int placement_choose_cpus(const struct machine *machine, const char *interface, int64_t first_cpu,
                          size_t count, cpu_set_t *cpus)
{
    struct pci_device nic;
    cpu_set_t near;
    size_t total;
    size_t taken = 0;

    memset(cpus, 0, count * sizeof(*cpus));
    if (first_cpu >= 0)
        return take_cpus_from(machine, first_cpu, count, cpus);
    topology_find_nic(machine->sysfs, interface, &nic);
    topology_read_cpus(&nic, &near);
    CPU_AND(&near, &near, &machine->allowed);
    /* An engine needs room to get away from its own application's busy thread. */
    if ((size_t)CPU_COUNT(&near) < 2 * count)
        near = machine->allowed;
    total = (size_t)CPU_COUNT(&near);
    if (total < 2 * count || (count == 1 && CPU_EQUAL(&near, &machine->allowed)))
        return 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &near))
            CPU_SET(cpu, &cpus[taken++ % count]);
    return 0;
}

struct layout {
    struct pci_device gpus[TOPOLOGY_GPUS_MAX];
    struct pci_device nics[PLACEMENT_NICS_MAX];
    size_t gpu_count;
    size_t nic_count;
    unsigned users[PLACEMENT_NICS_MAX];
    uint64_t taken[TOPOLOGY_GPUS_MAX]; /* a bit for each NIC */
};

/* The `rank`th entry, counted round and round, if the list is of numbers. */
static size_t look_up_visible(const char *list, size_t rank)
{
    size_t count = 1;

    if (!list || !*list || list[strspn(list, "0123456789, ")])
        return rank;
    for (const char *at = list; *at; at++)
        count += *at == ',';
    for (size_t skip = rank % count; skip; list++)
        skip -= *list == ',';
    return strtoul(list, NULL, 10);
}

static size_t find_own_gpu(const struct machine *machine, const struct layout *layout)
{
    for (size_t i = 0; i < layout->gpu_count; i++)
        if (strcasecmp(strrchr(layout->gpus[i].path, '/') + 1, machine->gpu) == 0)
            return i;
    return look_up_visible(machine->visible_gpus, machine->local_rank) % layout->gpu_count;
}

/* The nearest that this GPU does not have yet, and of those the least used. */
static size_t take_nearest(struct layout *layout, size_t gpu)
{
    uint64_t best_cost = UINT64_MAX;
    size_t best = 0;

    for (size_t nic = 0; nic < layout->nic_count; nic++) {
        uint64_t distance = topology_distance(&layout->gpus[gpu], &layout->nics[nic]);
        uint64_t cost = distance << 32 | layout->users[nic];

        if (!(layout->taken[gpu] >> nic & 1) && cost < best_cost) {
            best_cost = cost;
            best = nic;
        }
    }
    layout->taken[gpu] |= UINT64_C(1) << best;
    layout->users[best]++;
    return best;
}

/* Every rank deals the NICs to all GPUs in the same way, so they agree without a word. */
static size_t deal_nics(const struct machine *machine, struct layout *layout, size_t wanted,
                        size_t *chosen)
{
    size_t each = layout->nic_count / layout->gpu_count;
    size_t share = clamp_u64(wanted ? wanted : each, 1, layout->nic_count);
    size_t own = find_own_gpu(machine, layout);

    for (size_t round = 0; round < share; round++) {
        for (size_t gpu = 0; gpu < layout->gpu_count; gpu++) {
            size_t nic = take_nearest(layout, gpu);

            if (gpu == own)
                chosen[round] = nic;
        }
    }
    return share;
}

static size_t choose_nics(const struct machine *machine, const char *const *names, size_t count,
                          size_t wanted, size_t *chosen)
{
    struct layout *layout = calloc(1, sizeof(*layout));
    size_t share = wanted ? min_u64(wanted, count) : count;

    if (layout && count)
        layout->gpu_count = topology_list_gpus(machine->sysfs, layout->gpus);
    if (layout && layout->gpu_count > 0) {
        layout->nic_count = count;
        for (size_t i = 0; i < count; i++)
            topology_find_nic(machine->sysfs, names[i], &layout->nics[i]);
        share = deal_nics(machine, layout, wanted, chosen);
    } else {
        for (size_t i = 0; i < share; i++)
            chosen[i] = (machine->local_rank * share + i) % count;
    }
    free(layout);
    return share;
}

size_t placement_choose_one_nic(const struct machine *machine, const char *const *names,
                                size_t count)
{
    size_t chosen = 0;

    if (count > 1)
        choose_nics(machine, names, count, 1, &chosen);
    return chosen;
}

size_t placement_choose_nics(const struct machine *machine, char (*names)[IF_NAMESIZE],
                             size_t count, size_t wanted)
{
    char given[PLACEMENT_NICS_MAX][IF_NAMESIZE];
    const char *pointers[PLACEMENT_NICS_MAX];
    size_t chosen[PLACEMENT_NICS_MAX] = {0};
    size_t share;

    for (size_t i = 0; i < count; i++)
        pointers[i] = memcpy(given[i], names[i], IF_NAMESIZE);
    share = choose_nics(machine, pointers, count, wanted, chosen);
    for (size_t i = 0; i < share; i++)
        memcpy(names[i], given[chosen[i]], IF_NAMESIZE);
    return share;
}
