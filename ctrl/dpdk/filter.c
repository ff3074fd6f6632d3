#include "ctrl/dpdk/filter.h"

#include <errno.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/pkt_cls.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/log.h"
#include "base/util.h"

/* BPF_TCX_INGRESS, from Linux 6.6. */
#define ATTACH_TO_INGRESS 46

/* The copies for any further ones are dropped at their sockets. */
#define DESTINATIONS_MAX 4096

#define IPV4_FIRST_BYTE 0x45

/* clang-format off */
#define SET(to, value) {BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, value}
#define COPY(to, from) {BPF_ALU64 | BPF_MOV | BPF_X, to, from, 0, 0}
#define POINT_AT_STACK(to, at) COPY(to, BPF_REG_10), {BPF_ALU64 | BPF_ADD, to, 0, 0, at}
#define POINT_AT_MAP(to, fd) {BPF_LD | BPF_DW, to, BPF_PSEUDO_MAP_FD, 0, fd}, {0}
#define LOAD_FIELD(field) \
    {BPF_LDX | BPF_MEM | BPF_W, BPF_REG_2, BPF_REG_1, offsetof(struct __sk_buff, field), 0}
#define LOAD_STACK(size, at) {BPF_LDX | BPF_MEM | (size), BPF_REG_2, BPF_REG_10, at, 0}
#define STORE_STACK(size, at, value) {BPF_ST | BPF_MEM | (size), BPF_REG_10, 0, at, value}
#define GO_IF(reg, test, value, label) {BPF_JMP | (test) | BPF_K, reg, 0, label, value}
#define GO(label) {BPF_JMP | BPF_JA, 0, 0, label, 0}
#define CALL(function) {BPF_JMP | BPF_CALL, 0, 0, 0, function}
#define RETURN(value) SET(BPF_REG_0, value), {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}
/* clang-format on */

/* The end of an IPv6 header and the start of UDP's, so that a packet's bytes are its key. */
struct destination {
    uint8_t ip[16];
    uint16_t no_source_port;
    uint16_t port;
};

/* The program copies the headers to its stack so that both kinds end in the key. */
enum {
    PORTS_BYTES = 4,
    KEY_AT = -24,
    PORTS_AT = KEY_AT + (int)offsetof(struct destination, no_source_port),
    IPV4_AT = PORTS_AT - (int)sizeof(struct ip),
    IPV6_AT = PORTS_AT - (int)sizeof(struct ip6_hdr),
};

#define COPY_HEADERS(at, or_else)                                                     \
    SET(BPF_REG_2, ETH_HLEN), POINT_AT_STACK(BPF_REG_3, at),                          \
        SET(BPF_REG_4, PORTS_AT + PORTS_BYTES - (at)), CALL(BPF_FUNC_skb_load_bytes), \
        GO_IF(BPF_REG_0, BPF_JNE, 0, or_else)

static const union bpf_attr blank;

static int call(enum bpf_cmd command, union bpf_attr *request)
{
    return (int)syscall(SYS_bpf, command, request, sizeof(*request));
}

/* A jump comes in naming its target's index, and is made relative here. */
static int load(enum bpf_prog_type type, struct bpf_insn *program, size_t count)
{
    union bpf_attr request = blank;

    for (size_t i = 0; i < count; i++)
        if (BPF_CLASS(program[i].code) == BPF_JMP && program[i].off)
            program[i].off = (int16_t)(program[i].off - (int)i - 1);
    request.prog_type = type;
    request.insn_cnt = (uint32_t)count;
    request.insns = (uintptr_t)program;
    request.license = (uintptr_t) "";
    return call(BPF_PROG_LOAD, &request);
}

static int load_for_sockets(int interface_index)
{
    enum {
        KEEP = 6
    };
    struct bpf_insn program[] = {
        LOAD_FIELD(ingress_ifindex),
        GO_IF(BPF_REG_2, BPF_JNE, interface_index, KEEP),
        LOAD_FIELD(gso_size),
        GO_IF(BPF_REG_2, BPF_JNE, 0, KEEP),
        RETURN(0),
        [KEEP] = RETURN(INT32_MAX),
    };

    return load(BPF_PROG_TYPE_SOCKET_FILTER, program, ARRAY_LENGTH(program));
}

static int load_for_ingress(int destinations)
{
    enum {
        IPV6 = 23,
        LOOK_UP = 30,
        KEEP = 40
    };
    struct bpf_insn program[] = {
        LOAD_FIELD(gso_size),
        GO_IF(BPF_REG_2, BPF_JNE, 0, KEEP),
        LOAD_FIELD(pkt_type),
        GO_IF(BPF_REG_2, BPF_JNE, PACKET_HOST, KEEP),
        LOAD_FIELD(vlan_present),
        GO_IF(BPF_REG_2, BPF_JNE, 0, KEEP),
        LOAD_FIELD(protocol),
        GO_IF(BPF_REG_2, BPF_JEQ, htons(ETH_P_IPV6), IPV6),
        GO_IF(BPF_REG_2, BPF_JNE, htons(ETH_P_IP), KEEP),

        COPY_HEADERS(IPV4_AT, KEEP),
        LOAD_STACK(BPF_B, IPV4_AT),
        GO_IF(BPF_REG_2, BPF_JNE, IPV4_FIRST_BYTE, KEEP),
        LOAD_STACK(BPF_H, IPV4_AT + (int)offsetof(struct ip, ip_off)),
        GO_IF(BPF_REG_2, BPF_JSET, htons(IP_MF | IP_OFFMASK), KEEP),
        LOAD_STACK(BPF_B, IPV4_AT + (int)offsetof(struct ip, ip_p)),
        STORE_STACK(BPF_DW, KEY_AT, 0),
        STORE_STACK(BPF_W, KEY_AT + 8, (int32_t)htonl(0xffff)),
        GO(LOOK_UP),

        [IPV6] = COPY_HEADERS(IPV6_AT, KEEP),
        LOAD_STACK(BPF_B, IPV6_AT + (int)offsetof(struct ip6_hdr, ip6_nxt)),

        [LOOK_UP] = GO_IF(BPF_REG_2, BPF_JNE, IPPROTO_UDP, KEEP),
        STORE_STACK(BPF_H, PORTS_AT, 0),
        POINT_AT_MAP(BPF_REG_1, destinations),
        POINT_AT_STACK(BPF_REG_2, KEY_AT),
        CALL(BPF_FUNC_map_lookup_elem),
        GO_IF(BPF_REG_0, BPF_JEQ, 0, KEEP),
        RETURN(TC_ACT_SHOT),
        [KEEP] = RETURN(TC_ACT_UNSPEC),
    };

    return load(BPF_PROG_TYPE_SCHED_CLS, program, ARRAY_LENGTH(program));
}

static int create_destinations(void)
{
    union bpf_attr request = blank;

    request.map_type = BPF_MAP_TYPE_HASH;
    request.map_flags = BPF_F_NO_PREALLOC;
    request.key_size = sizeof(struct destination);
    request.value_size = sizeof(bool);
    request.max_entries = DESTINATIONS_MAX;
    return call(BPF_MAP_CREATE, &request);
}

/* Returns the link, or a negative errno. */
static int attach_to_ingress(int interface_index, int destinations)
{
    union bpf_attr request = blank;
    int program = load_for_ingress(destinations);
    int link;

    if (program < 0)
        return -errno;
    request.link_create.prog_fd = (uint32_t)program;
    request.link_create.target_fd = (uint32_t)interface_index;
    request.link_create.attach_type = ATTACH_TO_INGRESS;
    link = call(BPF_LINK_CREATE, &request);
    if (link < 0)
        link = -errno;
    close(program);
    return link;
}

struct filter filter_open(int interface_index, const char *name)
{
    struct filter filter = FILTER_NONE;
    int link;

    filter.for_sockets = load_for_sockets(interface_index);
    if (filter.for_sockets < 0) {
        log_write(LOG_WARN,
                  "dpdk: without a socket filter (%s), each packet on %s is received twice: grant "
                  "CAP_BPF",
                  strerror(errno), name);
        return filter;
    }
    filter.destinations = create_destinations();
    link =
        filter.destinations < 0 ? -errno : attach_to_ingress(interface_index, filter.destinations);
    if (link < 0) {
        log_write(LOG_INFO,
                  "dpdk: without an ingress filter (%s), each packet on %s also crosses the IP "
                  "stack: use Linux 6.6 or later, and grant CAP_NET_ADMIN",
                  strerror(-link), name);
        return filter;
    }
    /* A child that outlived us would go on dropping the packets of our ports' next owner. */
    fork_withhold_other(link);
    filter.ingress_link = link;
    return filter;
}

void filter_close(struct filter *filter)
{
    if (filter->ingress_link >= 0)
        fork_close_other(filter->ingress_link);
    if (filter->destinations >= 0)
        close(filter->destinations);
    if (filter->for_sockets >= 0)
        close(filter->for_sockets);
    *filter = FILTER_NONE;
}

void filter_set(void *context, const struct address *local, bool is_taken)
{
    const struct filter *filter = context;
    struct destination key = {.port = htons(local->port)};
    union bpf_attr request = blank;

    if (filter->ingress_link < 0)
        return;
    memcpy(key.ip, local->ip, sizeof(key.ip));
    request.map_fd = (uint32_t)filter->destinations;
    request.key = (uintptr_t)&key;
    request.value = is_taken ? (uintptr_t)&is_taken : 0;
    call(is_taken ? BPF_MAP_UPDATE_ELEM : BPF_MAP_DELETE_ELEM, &request);
}
