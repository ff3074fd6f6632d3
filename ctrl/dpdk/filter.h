/*
 * Under af_packet, the kernel gets every packet that the port gets. A filter drops those copies: as
 * they enter the interface where the kernel allows that, and else at their socket. It keeps the
 * bursts that GSO or GRO have joined into one, which the port cannot take apart.
 *
 * The programs are written out, so that this back end needs neither clang nor libbpf.
 */
#ifndef CTRL_DPDK_FILTER_H
#define CTRL_DPDK_FILTER_H

#include "base/address.h"

/* Descriptors, or -1. */
struct filter {
    int for_sockets; /* a program for SO_ATTACH_BPF */
    int destinations;
    int ingress_link;
};

#define FILTER_NONE ((struct filter){-1, -1, -1})

/* Logs what it has to do without. Nothing of it outlives the process. */
struct filter filter_open(int interface_index, const char *name);
void filter_close(struct filter *filter);

/* Says whether the port takes the datagrams for `local`. `context` is the filter. */
void filter_set(void *context, const struct address *local, bool is_taken);

#endif
