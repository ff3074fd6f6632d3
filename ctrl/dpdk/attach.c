#include "ctrl/dpdk/attach.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "ctrl/dpdk/addressing.h"
#include "ctrl/dpdk/filter.h"
#include "ctrl/dpdk/loader.h"
#include "io/dpdk/dpdk.h"

/* For a NIC, whose queues cost memory: as many endpoints get one each, and further ones share. */
#define NIC_QUEUES_MIN 4

struct shared_port {
    struct list link;
    unsigned users;
    char interface[IF_NAMESIZE];
    char device[SETTINGS_TEXT_MAX];
    struct filter filter;
    struct dpdk_port *port;
};

struct dpdk_attachment {
    struct shared_port *shared;
    struct addressing addressing;
    char description[ERROR_TEXT_MAX];
};

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list registry = {&registry, &registry};
static const struct dpdk_driver *driver;
static _Atomic pid_t driver_process;

static void log_dpdk(const char *line)
{
    log_write(LOG_DEBUG, "dpdk: %s", line);
}

static int open_device(const struct settings *settings, const char *interface,
                       const struct addressing *addressing, struct dpdk_port_config *config)
{
    struct dpdk_request request = {
        .eal_arguments = settings->dpdk_arguments,
        .device = settings->dpdk_device,
        .interface = interface,
        .interface_index = addressing->interface_index,
        .parent_index = addressing->parent_index,
        .mtu = addressing->mtu,
        .queues = (uint32_t)max_u64(settings->engines, NIC_QUEUES_MIN),
        .owns_addresses = addressing->is_own,
        .log = log_dpdk,
    };
    char problem[DPDK_PROBLEM_MAX];
    int error;

    config->driver = driver;
    driver_process = getpid();
    error = driver->open(&request, &config->device, &config->info, problem);
    return error ? error_set(error, "%s", problem) : 0;
}

static int start_port(const struct settings *settings, const struct addressing *addressing,
                      struct shared_port *shared)
{
    struct dpdk_port_config config = {
        .host = addressing->host,
        .vlan = addressing->vlan,
        .on_binding = filter_set,
        .context = &shared->filter,
    };
    int error = open_device(settings, shared->interface, addressing, &config);

    if (error)
        return error;
    memcpy(config.host.mac, config.info.mac, sizeof(config.host.mac));
    config.answers = addressing->is_own || config.info.sharing == DPDK_EXCLUSIVE;
    /* On the VLAN's own interface, the kernel does the tagging. */
    if (!addressing->is_own && config.info.interface_index != addressing->parent_index)
        config.vlan = 0;
    if (config.info.mtu < addressing->mtu)
        log_write(LOG_WARN, "dpdk: %s limits the MTU to %u", config.info.name, config.info.mtu);
    error = dpdk_port_create(&config, &shared->port);
    if (error) {
        driver->close(config.device);
        return error;
    }
    shared->filter = config.info.sharing == DPDK_KERNEL_COPY && !addressing->is_own
                         ? filter_open(addressing->interface_index, config.info.name)
                         : FILTER_NONE;
    return 0;
}

static int acquire(const struct settings *settings, const char *interface,
                   struct dpdk_attachment *attachment)
{
    struct shared_port *shared;
    int error;

    list_for_each(link, &registry) {
        shared = container_of(link, struct shared_port, link);
        if (strcmp(shared->interface, interface) == 0 &&
            strcmp(shared->device, settings->dpdk_device) == 0) {
            shared->users++;
            attachment->shared = shared;
            return 0;
        }
    }
    shared = calloc(1, sizeof(*shared));
    if (!shared)
        return error_set(-ENOMEM, "out of memory for a DPDK port");
    snprintf(shared->interface, sizeof(shared->interface), "%s", interface);
    snprintf(shared->device, sizeof(shared->device), "%s", settings->dpdk_device);
    error = start_port(settings, &attachment->addressing, shared);
    if (error) {
        free(shared);
        return error;
    }
    shared->users = 1;
    list_append(&registry, &shared->link);
    attachment->shared = shared;
    return 0;
}

void dpdk_detach(struct dpdk_attachment *attachment)
{
    struct shared_port *shared = attachment->shared;

    pthread_mutex_lock(&registry_lock);
    if (shared && --shared->users == 0) {
        list_remove(&shared->link);
        driver->close(shared->port->config.device);
        dpdk_port_destroy(shared->port);
        filter_close(&shared->filter);
        free(shared);
    }
    pthread_mutex_unlock(&registry_lock);
    free(attachment);
}

static void describe(struct dpdk_attachment *attachment, const struct dpdk_placement *placement)
{
    const struct dpdk_port_config *port = &attachment->shared->port->config;
    char vlan[16] = "";

    if (port->vlan)
        snprintf(vlan, sizeof(vlan), ", VLAN %u", port->vlan);
    snprintf(attachment->description, sizeof(attachment->description),
             "%s (%s, %s) on queue %u of %u, steered %s, checksums %s, MTU %u%s", port->info.name,
             port->info.driver, port->info.version, placement->queue, port->info.queues,
             placement->has_flow_rules ? "by flow rules" : "in software",
             port->info.sends_checksums ? "offloaded" : "in software", port->info.mtu, vlan);
}

static int open_io(const struct settings *settings, struct dpdk_attachment *attachment,
                   struct io **io, struct io_router *router)
{
    struct addressing *addressing = &attachment->addressing;
    struct dpdk_config config = {
        .port = attachment->shared->port,
        .slow = *io,
        .paths = (uint32_t)settings->paths,
        .router = {addressing_lookup, addressing},
        .interface_index = addressing->is_own ? ADDRESSING_OWN_INDEX : addressing->interface_index,
        .owns_addresses = addressing->is_own,
        .socket_filter = attachment->shared->filter.for_sockets,
    };
    struct dpdk_placement placement;
    int error = dpdk_open(&config, io, &placement);

    if (error)
        return error;
    *router = config.router;
    describe(attachment, &placement);
    return 0;
}

int dpdk_attach(const struct settings *settings, const char *interface, struct io **io,
                struct io_router *router, struct dpdk_attachment **attached)
{
    struct dpdk_attachment *attachment;
    int error;

    /* The child shares DPDK's memory with its parent, and has none of its threads. */
    if (driver_process && driver_process != getpid())
        return error_set(-EBUSY, "this process was forked from one that uses DPDK: start it with "
                                 "exec (in Python, the 'spawn' method)");
    attachment = calloc(1, sizeof(*attachment));
    if (!attachment)
        return error_set(-ENOMEM, "out of memory for the dpdk back end");
    pthread_mutex_lock(&registry_lock);
    /* First, since no other mistake is worth mending without DPDK. */
    error = driver ? 0 : loader_load(&driver);
    if (!error)
        error = addressing_load(settings, interface, *router, &attachment->addressing);
    if (!error)
        error = acquire(settings, interface, attachment);
    pthread_mutex_unlock(&registry_lock);
    if (!error)
        error = open_io(settings, attachment, io, router);
    if (error) {
        dpdk_detach(attachment);
        return error;
    }
    *attached = attachment;
    return 0;
}

const char *dpdk_describe(const struct dpdk_attachment *attachment)
{
    return attachment->description;
}

/* DPDK names such a port after its address. */
const char *dpdk_pci_address(const struct dpdk_attachment *attachment)
{
    const char *name = attachment->shared->port->config.info.name;

    return strchr(name, ':') ? name : "";
}

bool dpdk_own_address(const struct dpdk_attachment *attachment, struct address *address)
{
    const struct host *host = &attachment->addressing.host;

    if (!attachment->addressing.is_own)
        return false;
    *address = host->addresses[0];
    for (uint32_t i = 1; i < host->address_count && !address_is_ipv4(address); i++)
        if (address_is_ipv4(&host->addresses[i]))
            *address = host->addresses[i];
    return true;
}

const char *dpdk_own_interface(const struct settings *settings)
{
    bool own = settings->backend == BACKEND_DPDK && settings->dpdk_address[0];

    return own && !settings->interface[0] ? ADDRESSING_OWN_NAME : NULL;
}
