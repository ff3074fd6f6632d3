#include "io/dpdk/port.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"

struct steered_port {
    struct list link;
    uint16_t number;
    struct dpdk_rule *rules[2]; /* IPv6 and IPv4 */
};

int dpdk_port_create(const struct dpdk_port_config *config, struct dpdk_port **made)
{
    struct dpdk_port *port = aligned_alloc(_Alignof(struct dpdk_port), sizeof(*port));

    if (!port)
        return error_set(-ENOMEM, "out of memory for a DPDK port");
    memset(port, 0, sizeof(*port));
    port->config = *config;
    pthread_mutex_init(&port->lock, NULL);
    list_init(&port->rules);
    for (size_t queue = 0; queue < DPDK_QUEUES_MAX; queue++) {
        pthread_mutex_init(&port->queues[queue].receive_lock, NULL);
        pthread_mutex_init(&port->queues[queue].send_lock, NULL);
    }
    neighbours_init(&port->neighbours);
    *made = port;
    return 0;
}

void dpdk_port_destroy(struct dpdk_port *port)
{
    for (size_t number = 1; number <= DPDK_SEATS_MAX && port->seats[number]; number++) {
        close(port->seats[number]->timer_fd);
        free(port->seats[number]);
    }
    free(port);
}

void dpdk_seat_set_timer(struct dpdk_seat *seat, uint64_t after_ns)
{
    struct itimerspec time = {.it_value = clock_timespec(after_ns)};

    timerfd_settime(seat->timer_fd, 0, &time, NULL);
}

void dpdk_seat_wake(struct dpdk_seat *seat)
{
    if (atomic_load(&seat->may_sleep) && atomic_exchange(&seat->may_sleep, false))
        dpdk_seat_set_timer(seat, 1);
}

static void count_users(const struct dpdk_port *port, uint32_t users[DPDK_QUEUES_MAX])
{
    for (size_t number = 1; number <= DPDK_SEATS_MAX && port->seats[number]; number++)
        users[port->seats[number]->queue] += port->seats[number]->is_taken;
}

static void share_out_queues(struct dpdk_port *port)
{
    uint32_t users[DPDK_QUEUES_MAX] = {0};
    uint64_t spare = 0;

    count_users(port, users);
    for (uint32_t queue = 0; queue < port->config.info.queues; queue++)
        spare |= (uint64_t)(users[queue] == 0) << queue;
    for (size_t number = 1; number <= DPDK_SEATS_MAX && port->seats[number]; number++) {
        struct dpdk_seat *seat = port->seats[number];

        if (!seat->is_taken)
            continue;
        atomic_store(&seat->polled, spare | UINT64_C(1) << seat->queue);
        dpdk_seat_wake(seat);
        spare = 0;
    }
}

static uint32_t least_used_queue(const struct dpdk_port *port)
{
    uint32_t users[DPDK_QUEUES_MAX] = {0};
    uint32_t best = 0;

    count_users(port, users);
    for (uint32_t queue = 1; queue < port->config.info.queues; queue++)
        if (users[queue] < users[best])
            best = queue;
    return best;
}

static int add_seat(struct dpdk_port *port, size_t number)
{
    struct dpdk_seat *seat = calloc(1, sizeof(*seat));

    if (!seat)
        return error_set(-ENOMEM, "out of memory for a DPDK endpoint");
    seat->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (seat->timer_fd < 0) {
        int code = -errno;

        free(seat);
        return error_set(code, "cannot create a timer (%s): raise 'ulimit -n'", strerror(-code));
    }
    seat->number = (uint8_t)number;
    pthread_mutex_init(&seat->inbox_lock, NULL);
    port->seats[number] = seat;
    return 0;
}

static int take_seat(struct dpdk_port *port, struct dpdk_seat **seat)
{
    size_t number = 1;
    int error;

    while (number <= DPDK_SEATS_MAX && port->seats[number] && port->seats[number]->is_taken)
        number++;
    if (number > DPDK_SEATS_MAX)
        return error_set(-EMFILE, "%s has %d endpoints already: close some", port->config.info.name,
                         DPDK_SEATS_MAX);
    error = port->seats[number] ? 0 : add_seat(port, number);
    if (!port->seats[number])
        return error;
    *seat = port->seats[number];
    (*seat)->queue = least_used_queue(port);
    pthread_mutex_lock(&(*seat)->inbox_lock);
    (*seat)->is_taken = true;
    pthread_mutex_unlock(&(*seat)->inbox_lock);
    share_out_queues(port);
    return 0;
}

int dpdk_port_join(struct dpdk_port *port, struct dpdk_seat **seat)
{
    int error;

    pthread_mutex_lock(&port->lock);
    error = take_seat(port, seat);
    pthread_mutex_unlock(&port->lock);
    return error;
}

void dpdk_port_leave(struct dpdk_port *port, struct dpdk_seat *seat)
{
    for (uint32_t number = 0; number <= UINT16_MAX; number++)
        dpdk_port_unbind(port, seat, (uint16_t)number);
    pthread_mutex_lock(&port->lock);
    pthread_mutex_lock(&seat->inbox_lock);
    seat->is_taken = false;
    for (uint32_t left = atomic_exchange(&seat->inbox_count, 0); left; left--)
        port->config.driver->release(&seat->inbox_frames[seat->inbox_first++ % DPDK_INBOX_PACKETS],
                                     1);
    pthread_mutex_unlock(&seat->inbox_lock);
    share_out_queues(port);
    pthread_mutex_unlock(&port->lock);
}

static bool steer(struct dpdk_port *port, uint16_t number, uint32_t queue)
{
    const struct dpdk_port_config *config = &port->config;
    struct steered_port *steered = calloc(1, sizeof(*steered));

    if (!steered)
        return false;
    steered->number = number;
    pthread_mutex_lock(&port->lock);
    for (size_t ipv4 = 0; ipv4 < ARRAY_LENGTH(steered->rules); ipv4++)
        steered->rules[ipv4] = config->driver->steer(config->device, ipv4, number, queue);
    list_append(&port->rules, &steered->link);
    pthread_mutex_unlock(&port->lock);
    return steered->rules[0] || steered->rules[1];
}

static void report_binding(const struct dpdk_port *port, uint16_t number, bool is_taken)
{
    const struct dpdk_port_config *config = &port->config;
    uint8_t bound = atomic_load(&port->bindings[number].address);

    for (uint32_t i = 0; config->on_binding && i < config->host.address_count; i++) {
        struct address local = config->host.addresses[i];

        local.port = number;
        config->on_binding(config->context, &local, is_taken && (!bound || bound == i + 1));
    }
}

bool dpdk_port_bind(struct dpdk_port *port, struct dpdk_seat *seat, const struct address *local)
{
    struct dpdk_binding *binding = &port->bindings[local->port];
    int position = host_find_address(&port->config.host, local);

    if (position < 0 && !address_is_wildcard(local))
        return false;
    atomic_store(&binding->address, (uint8_t)(position + 1));
    report_binding(port, local->port, true);
    if (atomic_exchange(&binding->seat, seat->number) == seat->number)
        return false;
    return steer(port, local->port, seat->queue);
}

void dpdk_port_unbind(struct dpdk_port *port, struct dpdk_seat *seat, uint16_t number)
{
    if (atomic_load_explicit(&port->bindings[number].seat, memory_order_relaxed) != seat->number)
        return;
    pthread_mutex_lock(&port->lock);
    list_for_each(link, &port->rules) {
        struct steered_port *steered = container_of(link, struct steered_port, link);

        if (steered->number != number)
            continue;
        for (size_t i = 0; i < ARRAY_LENGTH(steered->rules); i++)
            if (steered->rules[i])
                port->config.driver->unsteer(port->config.device, steered->rules[i]);
        list_remove(link);
        free(steered);
        break;
    }
    report_binding(port, number, false);
    atomic_store(&port->bindings[number].seat, 0);
    pthread_mutex_unlock(&port->lock);
}

uint32_t dpdk_port_send(struct dpdk_port *port, const struct dpdk_seat *seat,
                        const struct dpdk_frame *frames, uint32_t count)
{
    pthread_mutex_t *lock = &port->queues[seat->queue].send_lock;
    uint32_t taken;

    pthread_mutex_lock(lock);
    taken = port->config.driver->send(port->config.device, seat->queue, frames, count);
    pthread_mutex_unlock(lock);
    return taken;
}

void dpdk_port_tag(const struct dpdk_port *port, struct dpdk_frame *frame)
{
    const uint16_t tag[] = {htons(ETH_P_8021Q), htons(port->config.vlan)};
    const size_t macs_bytes = (size_t)2 * ETH_ALEN;

    if (!port->config.vlan)
        return;
    memmove(frame->bytes, frame->bytes + DPDK_TAG_BYTES, macs_bytes);
    memcpy(frame->bytes + macs_bytes, tag, sizeof(tag));
    frame->length += DPDK_TAG_BYTES;
    if (frame->checksums_from)
        frame->checksums_from += DPDK_TAG_BYTES;
}

void dpdk_port_send_copy(struct dpdk_port *port, const struct dpdk_seat *seat, const uint8_t *bytes,
                         uint32_t length)
{
    const struct dpdk_port_config *config = &port->config;
    struct dpdk_frame frame;

    if (!length || length > config->info.mtu + ETH_HLEN ||
        !config->driver->allocate(config->device, seat->queue, &frame, 1))
        return;
    memcpy(dpdk_port_untagged(port, &frame), bytes, length);
    frame.length = length;
    dpdk_port_tag(port, &frame);
    if (!dpdk_port_send(port, seat, &frame, 1))
        config->driver->release(&frame, 1);
}
