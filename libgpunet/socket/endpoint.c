#include "socket/endpoint.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/clock.h"
#include "control/watch.h"
#include "ctrl/link_rate.h"
#include "ctrl/policies.h"
#include "ctrl/route.h"
#include "cuda/driver.h"
#include "socket/crew.h"
#include "socket/listener.h"
#include "socket/operation.h"
#include "socket/options.h"
#include "socket/pin.h"
#include "socket/port.h"
#include "socket/protection.h"

/* Also held while an endpoint is torn down, so that its successor finds the XDP queue free. */
static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list registry = {&registry, &registry};

/* A child has none of the engines' threads, nor the one that may have held the lock. */
static void forget_parents_endpoints(void)
{
    pthread_mutex_init(&registry_lock, NULL);
    list_init(&registry);
}

__attribute__((constructor)) static void prepare_for_fork(void)
{
    pthread_atfork(NULL, NULL, forget_parents_endpoints);
}

const char *gpunet_version(void)
{
    return GPUNET_VERSION;
}

const char *gpunet_last_error(void)
{
    return error_text();
}

static uint32_t datagram_limit(void *context, const struct address *peer)
{
    struct io *io = ((struct gpunet_endpoint *)context)->backend.io;

    return io->operations->datagram_limit(io, peer);
}

static enum engine_poll_result poll_endpoint(void *context)
{
    struct gpunet_endpoint *endpoint = context;
    enum engine_poll_result result = ENGINE_POLL_IDLE;

    if (unlikely(endpoint->has_unused_port))
        port_close_unused(endpoint);
    if (crew_needs_turn(endpoint))
        result = crew_serve(endpoint);
    return list_is_empty(&endpoint->gated) ? result : max_u64(result, gate_poll(endpoint));
}

static int create_node(struct gpunet_endpoint *endpoint)
{
    const struct settings *settings = &endpoint->settings;
    const struct io *io = endpoint->backend.io;
    struct node_host host = {endpoint, datagram_limit, listener_on_open, socket_on_change,
                             port_on_use};
    struct node_config config = {
        .paths = (uint32_t)settings->paths,
        .home_port = io->home_port,
        .any_source_port = io->any_source_port,
        .run_bytes = io->run_bytes,
        .backlog_packets = io->backlog_packets,
        .backlog_bytes = io->backlog_bytes,
        .direct = io->direct,
        .peer_timeout_ns = settings->peer_timeout_ns,
        .target_delay_ns = settings->target_delay_ns,
        .link_bps =
            settings->link_bps ? settings->link_bps : link_rate_bps(endpoint->backend.interface),
        .wall_offset_ns = clock_read_ns(CLOCK_REALTIME) - clock_now_ns(),
    };
    int error = policies_find_path(settings->path_policy, &config.path_policy);

    if (!error)
        error = policies_find_congestion(settings->congestion_policy, &config.congestion_policy);
    if (error)
        return error;
    if (getrandom(config.secret, sizeof(config.secret), 0) != sizeof(config.secret))
        return error_set(-errno, "cannot draw a secret: %s", strerror(errno));
    return protection_create_node(settings, io, &config, &host, &endpoint->node);
}

static int start_engine(struct gpunet_endpoint *endpoint)
{
    struct engine_config config = {
        .io = endpoint->backend.io,
        .node = endpoint->node,
        .spin_ns = endpoint->settings.spin_ns,
        .cpu = (int)endpoint->settings.cpu,
        .poll = poll_endpoint,
        .context = endpoint,
    };

    return engine_start(&config, &endpoint->engine);
}

static void destroy(struct gpunet_endpoint *endpoint)
{
    watch_remove(endpoint);
    if (endpoint->engine && !endpoint->leader)
        crew_dismiss(endpoint);
    if (endpoint->engine)
        engine_stop(endpoint->engine);
    if (endpoint->node)
        node_destroy(endpoint->node);
    port_free_all(endpoint);
    pin_forget_endpoint(endpoint);
    backend_close(&endpoint->backend);
    if (endpoint->crew && !endpoint->leader)
        crew_free(endpoint);
    free(endpoint);
}

static int choose_nics(struct gpunet_endpoint *endpoint, const char *interface)
{
    struct machine machine;

    if (!endpoint->settings.nics[0] || strcmp(interface, "lo") == 0)
        return 0;
    placement_survey(&machine);
    cuda_current_pci_address(machine.gpu, sizeof(machine.gpu));
    return nics_choose(&machine, &endpoint->settings, &endpoint->nics);
}

static int open_backend(struct gpunet_endpoint *endpoint, const char *interface)
{
    int error = endpoint->leader ? 0 : choose_nics(endpoint, interface);
    char gpu[TOPOLOGY_PCI_ADDRESS_MAX] = "";

    if (error)
        return error;
    if (endpoint->nics.count)
        return nics_open(&endpoint->settings, interface, &endpoint->nics, &endpoint->backend);
    if (endpoint->settings.backend == BACKEND_VERBS)
        cuda_current_pci_address(gpu, sizeof(gpu));
    return backend_open_near(&endpoint->settings, interface, gpu, &endpoint->backend);
}

static int join_crew(struct gpunet_endpoint *endpoint, struct gpunet_endpoint *leader)
{
    if (!leader)
        return crew_create(endpoint);
    endpoint->leader = leader;
    endpoint->crew = leader->crew;
    endpoint->engine_index = (unsigned)crew_size(leader);
    endpoint->nics = leader->nics;
    return 0;
}

/* `leader` is null for the endpoint that the application sees. */
static int create(const struct settings *settings, const char *interface,
                  struct gpunet_endpoint *leader, struct gpunet_endpoint **endpoint)
{
    struct gpunet_endpoint *made = calloc(1, sizeof(*made));
    int error;

    if (!made)
        return error_set(-ENOMEM, "out of memory for an endpoint");
    atomic_init(&made->references, 1);
    made->generation = fork_generation();
    made->settings = *settings;
    list_init(&made->registry_link);
    list_init(&made->ports);
    list_init(&made->listeners);
    list_init(&made->gated);
    list_init(&made->pins);
    error = join_crew(made, leader);
    if (!error)
        error = open_backend(made, interface);
    if (!error)
        error = port_add_home(made);
    if (!error)
        error = create_node(made);
    if (!error)
        error = start_engine(made);
    if (!error)
        error = watch_add(made);
    if (!error && !leader)
        error = crew_hire(made);
    if (error) {
        destroy(made);
        return error;
    }
    *endpoint = made;
    return 0;
}

int endpoint_open_follower(struct gpunet_endpoint *leader, const struct settings *settings,
                           struct gpunet_endpoint **follower)
{
    return create(settings, leader->backend.interface, leader, follower);
}

void endpoint_close_follower(struct gpunet_endpoint *follower)
{
    destroy(follower);
}

static int choose_interface(const struct settings *settings, const struct address *address,
                            char interface[IF_NAMESIZE])
{
    if (!settings->interface[0])
        return backend_find_interface(settings, address, interface);
    memcpy(interface, settings->interface, IF_NAMESIZE);
    return 0;
}

/* Any endpoint reaches any address through the kernel. The interface matters for the fast path. */
static bool can_share(const struct gpunet_endpoint *endpoint, const struct settings *settings,
                      const struct address *address, const char *interface)
{
    if (endpoint->settings.backend != settings->backend ||
        strcmp(endpoint->settings.key_file, settings->key_file) != 0)
        return false;
    if (strcmp(endpoint->backend.interface, interface) == 0)
        return true;
    if (settings->interface[0] || strcmp(endpoint->backend.interface, "lo") == 0)
        return false;
    return address_is_wildcard(address) || address_is_loopback(address) ||
           settings->backend == BACKEND_UDP || endpoint->nics.count;
}

static int find_or_create(const struct settings *settings, const struct address *address,
                          const char *interface, struct gpunet_endpoint **endpoint)
{
    int error;

    list_for_each(link, &registry) {
        *endpoint = container_of(link, struct gpunet_endpoint, registry_link);
        if (can_share(*endpoint, settings, address, interface)) {
            endpoint_retain(*endpoint);
            return 0;
        }
    }
    error = create(settings, interface, NULL, endpoint);
    if (!error)
        list_append(&registry, &(*endpoint)->registry_link);
    return error;
}

int endpoint_acquire(const struct gpunet_socket_options *options, const struct address *address,
                     struct gpunet_endpoint **endpoint)
{
    struct settings settings;
    char interface[IF_NAMESIZE];
    int error;

    if (options->endpoint) {
        endpoint_retain(options->endpoint);
        *endpoint = options->endpoint;
        return 0;
    }
    error = settings_load(&settings);
    if (!error)
        error = choose_interface(&settings, address, interface);
    if (error)
        return error;
    pthread_mutex_lock(&registry_lock);
    error = find_or_create(&settings, address, interface, endpoint);
    pthread_mutex_unlock(&registry_lock);
    return error;
}

void endpoint_retain(struct gpunet_endpoint *endpoint)
{
    atomic_fetch_add(&endpoint->references, 1);
}

void endpoint_release(struct gpunet_endpoint *endpoint)
{
    unsigned references = atomic_load(&endpoint->references);

    while (references > 1)
        if (atomic_compare_exchange_weak(&endpoint->references, &references, references - 1))
            return;
    pthread_mutex_lock(&registry_lock);
    if (atomic_fetch_sub(&endpoint->references, 1) == 1) {
        list_remove(&endpoint->registry_link);
        destroy(endpoint);
    }
    pthread_mutex_unlock(&registry_lock);
}

bool endpoint_wait(struct gpunet_endpoint *endpoint, struct list *waiters, uint64_t deadline_ns)
{
    struct waiter waiter;
    bool raised;

    waiter_init(&waiter);
    list_append(waiters, &waiter.link);
    raised = engine_wait(endpoint->engine, &waiter, deadline_ns);
    list_remove(&waiter.link);
    return raised;
}

static int apply_options(struct settings *settings, const struct gpunet_endpoint_options *options)
{
    char engines[16];
    char paths[16];
    char timeout[16];
    const char *const overrides[][2] = {
        {"backend", options->backend},
        {"iface", options->interface},
        {"lb", options->path_policy},
        {"engines", options->engines ? engines : NULL},
        {"nics", options->nics},
        {"paths", options->paths ? paths : NULL},
        {"timeout", options->peer_timeout_ms ? timeout : NULL},
    };
    int error = 0;

    snprintf(engines, sizeof(engines), "%u", options->engines);
    snprintf(paths, sizeof(paths), "%u", options->paths);
    snprintf(timeout, sizeof(timeout), "%ums", options->peer_timeout_ms);
    for (size_t i = 0; i < ARRAY_LENGTH(overrides) && !error; i++)
        if (overrides[i][1])
            error = settings_set(settings, overrides[i][0], overrides[i][1]);
    return error;
}

int gpunet_endpoint_open(const struct gpunet_endpoint_options *options,
                         struct gpunet_endpoint **endpoint)
{
    static const struct address wildcard;
    struct gpunet_endpoint_options given;
    struct settings settings;
    char interface[IF_NAMESIZE];
    int error = OPTIONS_COPY_RESERVED(&given, options, "gpunet_endpoint_options");

    if (!endpoint)
        return error_set(-EINVAL, "gpunet_endpoint_open: the result pointer is null");
    if (!error)
        error = settings_load(&settings);
    if (!error)
        error = apply_options(&settings, &given);
    if (!error)
        error = choose_interface(&settings, &wildcard, interface);
    return error ? error : create(&settings, interface, NULL, endpoint);
}

void gpunet_endpoint_close(struct gpunet_endpoint *endpoint)
{
    if (endpoint && !endpoint_is_inherited(endpoint))
        endpoint_release(endpoint);
}
