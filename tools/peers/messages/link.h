/* A connection that carries messages whose size both ends know. Any failure ends the program. */
#ifndef MESSAGES_LINK_H
#define MESSAGES_LINK_H

#include "base/util.h"

#define LINK_PORT 7400
#define LINK_STREAMS_MAX 64

/* A link may reorder a message's parts, but only by multiples of this. */
#define LINK_PERIOD_BYTES 256

enum direction {
    SEND,
    RECEIVE,
};

struct link_options {
    const char *address; /* the server's, in IPv4 */
    bool serves;
    bool multipath;
    const char *control;
    uint64_t streams;
};

/* Moves `count` messages, all from or into the one buffer, with a call for each. */
typedef void link_move(enum direction direction, void *buffer, size_t size, uint64_t count);

struct link {
    link_move *move;
    void (*close)(void);
};

/* A process has one link. */
struct link link_open_gpunet(const struct link_options *options);
struct link link_open_tcp(const struct link_options *options);

#endif
