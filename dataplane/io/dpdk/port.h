/*
 * A started DPDK port, which the endpoints of a process share. Each endpoint has a seat at it.
 *
 * A seat sends on one queue and polls that one, and the first seat also polls those that nobody
 * has. A flow rule puts each UDP port's packets on its seat's queue. Where the device has no rules,
 * whoever receives a packet hands it over to the inbox of its seat, without a copy.
 */
#ifndef IO_DPDK_PORT_H
#define IO_DPDK_PORT_H

#include "base/error.h"
#include "base/list.h"
#include "io/dpdk/driver.h"
#include "io/dpdk/host.h"

#define DPDK_SEATS_MAX 255
#define DPDK_INBOX_PACKETS 2048
#define DPDK_TAG_BYTES 4

struct dpdk_port_config {
    const struct dpdk_driver *driver;
    struct dpdk_device *device; /* must outlive the port */
    struct dpdk_device_info info;
    struct host host;
    uint16_t vlan; /* 0: frames have no tag */
    bool answers;  /* no kernel answers for the addresses */
    /* Optional. Hears of each address and UDP port that a seat takes, or gives up. */
    void (*on_binding)(void *context, const struct address *local, bool is_taken);
    void *context;
};

/* Received datagrams, and the frames that hold them. */
struct dpdk_haul {
    struct packet_in *packets;
    struct dpdk_frame *frames;
    uint32_t count;
};

struct dpdk_seat {
    uint8_t number; /* from 1 */
    bool is_taken;
    uint32_t queue;
    _Atomic uint64_t polled; /* a bit for each queue */
    uint32_t next_queue;
    int timer_fd; /* ends a sleep; others make it fire to wake the seat */
    atomic_bool may_sleep;

    pthread_mutex_t inbox_lock;
    atomic_uint inbox_count;
    uint32_t inbox_first;
    struct packet_in inbox_packets[DPDK_INBOX_PACKETS];
    struct dpdk_frame inbox_frames[DPDK_INBOX_PACKETS];
};

struct dpdk_queue {
    _Alignas(64) pthread_mutex_t receive_lock;
    _Alignas(64) pthread_mutex_t send_lock;
};

struct dpdk_binding {
    _Atomic uint8_t seat;    /* 0: nobody has this UDP port */
    _Atomic uint8_t address; /* 0: any; else from 1, among the host's */
};

struct dpdk_port {
    struct dpdk_port_config config;
    pthread_mutex_t lock; /* over seats and rules */
    struct list rules;
    struct dpdk_seat *seats[DPDK_SEATS_MAX + 1]; /* by number; freed only with the port */
    _Atomic uint64_t next_refusal_ns;
    struct dpdk_queue queues[DPDK_QUEUES_MAX];
    struct dpdk_binding bindings[UINT16_MAX + 1];
    struct neighbours neighbours;
};

/* These two set the error text. */
int dpdk_port_create(const struct dpdk_port_config *config, struct dpdk_port **made);
int dpdk_port_join(struct dpdk_port *port, struct dpdk_seat **seat);

/* Also unbinds the seat's UDP ports. */
void dpdk_port_leave(struct dpdk_port *port, struct dpdk_seat *seat);
void dpdk_port_destroy(struct dpdk_port *port);

/* Gives the seat a UDP port that no other has. True if the device steers it to the seat's queue. */
bool dpdk_port_bind(struct dpdk_port *port, struct dpdk_seat *seat, const struct address *local);
void dpdk_port_unbind(struct dpdk_port *port, struct dpdk_seat *seat, uint16_t number);

/* Makes the seat's descriptor readable after this long, and not before. */
void dpdk_seat_set_timer(struct dpdk_seat *seat, uint64_t after_ns);
void dpdk_seat_wake(struct dpdk_seat *seat);

/* receive.c. Adds the seat's datagrams to `haul`, up to `room` in all. Returns if any frame came.
 */
bool dpdk_port_receive(struct dpdk_port *port, struct dpdk_seat *seat, struct dpdk_haul *haul,
                       uint32_t room, uint64_t now_ns);

/* Takes a frame from this host to itself, as if it had arrived. */
void dpdk_port_loop_back(struct dpdk_port *port, const struct dpdk_seat *seat,
                         const struct dpdk_frame *frame, uint64_t now_ns);

/* port.c. Returns how many the device took. */
uint32_t dpdk_port_send(struct dpdk_port *port, const struct dpdk_seat *seat,
                        const struct dpdk_frame *frames, uint32_t count);

/* Sends a copy of a frame that has no tag yet, if there is room at once. */
void dpdk_port_send_copy(struct dpdk_port *port, const struct dpdk_seat *seat, const uint8_t *bytes,
                         uint32_t length);

/* Where to write a frame without its tag, before dpdk_port_tag() completes it. */
static inline uint8_t *dpdk_port_untagged(const struct dpdk_port *port,
                                          const struct dpdk_frame *frame)
{
    return frame->bytes + (port->config.vlan ? DPDK_TAG_BYTES : 0);
}

void dpdk_port_tag(const struct dpdk_port *port, struct dpdk_frame *frame);

#endif
