/* Chooses a port, reads a batch of messages from it, and cuts what GRO joined into packets. */
#include <errno.h>
#include <time.h>

#include <linux/errqueue.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include "base/clock.h"
#include "io/udp_internal.h"

enum {
    /*
     * Full slots are read a few at a time, so that they are still cached when they are placed, but
     * twice as many as a turn sends, so that a core that does both clears its backlog first.
     */
    BULK_SLOTS = 8,
    BULK_MESSAGE_BYTES = 8 * KIB,
    /* Other ports wait for at most this many reads of the busy one, or this long. */
    DIRECT_READS = 3,
    DIRECT_READS_NS = 20 * MICROSECOND,
    STEP_SUSPECTED_NS = 100 * MICROSECOND,
    STEP_TOLERANCE_NS = 2 * MICROSECOND,
    /* Packets that were stamped before a step may be queued for this long after it. */
    STEP_DISTRUST_NS = SECOND,
};

/* Bounds the offset from both sides, as the thread may be descheduled between the readings. */
static void bracket_offset(uint64_t *lowest_ns, uint64_t *spread_ns)
{
    *spread_ns = NEVER;
    for (int attempt = 0; attempt < 4 && *spread_ns > STEP_TOLERANCE_NS; attempt++) {
        uint64_t before_ns = clock_now_ns();
        uint64_t wall_ns = clock_read_ns(CLOCK_REALTIME);
        uint64_t after_ns = clock_now_ns();

        *lowest_ns = wall_ns - after_ns;
        *spread_ns = after_ns - before_ns;
    }
}

/* Slewing moves both clocks alike, so their offset changes only by a step. */
static void watch_wall_clock(struct udp_wall_clock *clock, uint64_t now_ns)
{
    uint64_t lowest_ns;
    uint64_t spread_ns;

    if (likely(clock_read_ns(CLOCK_REALTIME) - clock->offset_ns - now_ns < STEP_SUSPECTED_NS))
        return;
    bracket_offset(&lowest_ns, &spread_ns);
    if (clock->offset_ns - lowest_ns + STEP_TOLERANCE_NS <= spread_ns + 2 * STEP_TOLERANCE_NS)
        return;
    clock->offset_ns = lowest_ns;
    clock->trusted_from_ns = now_ns + STEP_DISTRUST_NS;
}

static uint64_t arrival_ns(const struct udp_wall_clock *clock, const void *data, uint64_t now_ns)
{
    struct timespec stamp;

    if (unlikely(now_ns < clock->trusted_from_ns))
        return 0;
    memcpy(&stamp, data, sizeof(stamp));
    return (uint64_t)stamp.tv_sec * SECOND + (uint64_t)stamp.tv_nsec - clock->offset_ns;
}

static void reset_message(struct udp *udp, uint32_t index)
{
    struct udp_slot *slot = &udp->slots[index];

    slot->vector = (struct iovec){slot->bytes, sizeof(slot->bytes)};
    udp->batch.messages[index].msg_hdr = (struct msghdr){
        .msg_name = &slot->from,
        .msg_namelen = sizeof(slot->from),
        .msg_iov = &slot->vector,
        .msg_iovlen = 1,
        .msg_control = slot->control,
        .msg_controllen = sizeof(slot->control),
    };
}

void udp_receiver_init(struct udp *udp)
{
    uint64_t spread_ns;

    bracket_offset(&udp->wall_clock.offset_ns, &spread_ns);
    udp->busy_port = &udp->home;
    udp->batch.limit = BULK_SLOTS;
    for (uint32_t i = 0; i < UDP_SLOTS; i++)
        reset_message(udp, i);
}

static int control_integer(const struct cmsghdr *control)
{
    int value;

    memcpy(&value, CMSG_DATA(control), sizeof(value));
    return value;
}

static bool control_is(const struct cmsghdr *control, int level, int type)
{
    return control->cmsg_level == level && control->cmsg_type == type;
}

/* Describes the message's first packet. The others differ only in data and length. */
static struct packet_in first_packet(const struct udp *udp, struct mmsghdr *message,
                                     uint64_t now_ns)
{
    struct msghdr *header = &message->msg_hdr;
    struct packet_in packet = {
        .data = header->msg_iov->iov_base,
        .length = message->msg_len,
        .local_port = udp->batch.local_port,
        .from = address_from_sockaddr(header->msg_name),
    };
    int traffic_class = 0;

    for (struct cmsghdr *item = CMSG_FIRSTHDR(header); item; item = CMSG_NXTHDR(header, item)) {
        if (control_is(item, IPPROTO_UDP, UDP_GRO) && control_integer(item) > 0)
            packet.length = (uint32_t)control_integer(item);
        else if (control_is(item, SOL_SOCKET, SCM_TIMESTAMPNS))
            packet.arrival_ns = arrival_ns(&udp->wall_clock, CMSG_DATA(item), now_ns);
        else if (control_is(item, IPPROTO_IP, IP_TOS))
            traffic_class = *CMSG_DATA(item);
        else if (control_is(item, IPPROTO_IPV6, IPV6_TCLASS))
            traffic_class = control_integer(item);
    }
    if (IPTOS_ECN(traffic_class) == IPTOS_ECN_CE)
        packet.flags = PACKET_ECN_MARKED;
    return packet;
}

/* A batch can hold more packets than one receive returns. The rest wait for the next. */
static size_t hand_out(struct udp *udp, struct packet_in *packets, uint64_t now_ns)
{
    struct udp_batch *batch = &udp->batch;
    size_t count = 0;

    for (; batch->next < batch->count; batch->next++) {
        struct mmsghdr *message = &batch->messages[batch->next];
        struct packet_in first = first_packet(udp, message, now_ns);

        for (; batch->next_offset < message->msg_len; batch->next_offset += first.length) {
            if (count == IO_RECEIVE_MAX)
                return count;
            packets[count] = first;
            packets[count].data += batch->next_offset;
            packets[count++].length =
                (uint32_t)min_u64(first.length, message->msg_len - batch->next_offset);
        }
        batch->next_offset = 0;
        reset_message(udp, batch->next);
    }
    return count;
}

static bool read_port(struct udp *udp, struct udp_port *port, uint64_t now_ns)
{
    struct udp_batch *batch = &udp->batch;
    int count = recvmmsg(port->fd, batch->messages, batch->limit, 0, NULL);
    uint64_t bytes = 0;

    /* An ICMP error fails one call, and leaves the datagrams queued. */
    if (unlikely(count < 0 && errno != EAGAIN)) {
        udp->errors_pending = true;
        count = recvmmsg(port->fd, batch->messages, batch->limit, 0, NULL);
    }
    if (count <= 0)
        return false;
    for (int i = 0; i < count; i++)
        bytes += batch->messages[i].msg_len;
    batch->limit = bytes > (uint64_t)count * BULK_MESSAGE_BYTES ? BULK_SLOTS : UDP_SLOTS;
    batch->count = (uint32_t)count;
    batch->next = 0;
    batch->local_port = port->number;
    udp->busy_port = port;
    watch_wall_clock(&udp->wall_clock, now_ns);
    return true;
}

static bool is_port_unreachable(struct msghdr *header)
{
    for (struct cmsghdr *item = CMSG_FIRSTHDR(header); item; item = CMSG_NXTHDR(header, item)) {
        struct sock_extended_err error;

        if (control_is(item, IPPROTO_IP, IP_RECVERR) ||
            control_is(item, IPPROTO_IPV6, IPV6_RECVERR)) {
            memcpy(&error, CMSG_DATA(item), sizeof(error));
            return error.ee_errno == ECONNREFUSED;
        }
    }
    return false;
}

/* Every kind of error is taken off the queue, since any that stayed would keep epoll ready. */
static size_t read_errors(struct udp *udp, struct packet_in *packets)
{
    size_t count = 0;

    for (uint32_t i = 0; i < UDP_SLOTS && udp->errors_pending; i++) {
        struct msghdr header = udp->batch.messages[i].msg_hdr;
        ssize_t length = recvmsg(udp->home.fd, &header, MSG_ERRQUEUE);

        udp->errors_pending = length >= 0;
        if (length > 0 && is_port_unreachable(&header))
            packets[count++] = (struct packet_in){
                .data = udp->slots[i].bytes,
                .length = (uint32_t)length,
                .local_port = udp->home.number,
                .flags = PACKET_UNREACHABLE,
                .from = address_from_sockaddr(header.msg_name),
            };
    }
    return count;
}

static bool may_read_directly(struct udp *udp, uint64_t now_ns)
{
    if (udp->direct_reads_left == 0)
        return false;
    if (list_is_empty(&udp->added_ports))
        return true;
    udp->direct_reads_left--;
    return now_ns - udp->polled_ns < DIRECT_READS_NS;
}

static void poll_ports(struct udp *udp, uint64_t now_ns)
{
    int count = epoll_wait(udp->epoll_fd, udp->ready, UDP_READY_MAX, 0);

    udp->ready_count = count > 0 ? (uint32_t)count : 0;
    udp->direct_reads_left = DIRECT_READS;
    udp->polled_ns = now_ns;
}

/* Each port that epoll named gets its turn before any is read again. */
static bool read_batch(struct udp *udp, uint64_t now_ns)
{
    if (udp->ready_count == 0) {
        if (may_read_directly(udp, now_ns))
            return read_port(udp, udp->busy_port, now_ns);
        poll_ports(udp, now_ns);
    }
    while (udp->ready_count > 0) {
        const struct epoll_event *event = &udp->ready[--udp->ready_count];

        if (event->events & EPOLLERR)
            udp->errors_pending = true;
        if (read_port(udp, event->data.ptr, now_ns))
            return true;
    }
    return false;
}

size_t udp_receive(struct io *io, struct packet_in *packets, uint64_t now_ns)
{
    struct udp *udp = udp_of(io);

    if (udp->batch.next < udp->batch.count)
        return hand_out(udp, packets, now_ns);
    if (unlikely(udp->errors_pending)) {
        size_t count = read_errors(udp, packets);

        if (count > 0)
            return count;
    }
    if (read_batch(udp, now_ns))
        return hand_out(udp, packets, now_ns);
    return udp->errors_pending ? read_errors(udp, packets) : 0;
}

int udp_prepare_wait(struct io *io, struct pollfd fds[IO_WAIT_FDS_MAX])
{
    struct udp *udp = udp_of(io);

    udp->direct_reads_left = 0;
    if (udp->batch.next < udp->batch.count)
        return -EAGAIN;
    udp->ready_count = 0;
    fds[0] = (struct pollfd){.fd = udp->epoll_fd, .events = POLLIN};
    return 1;
}
