/*
 * TCP or MPTCP at its quickest: both ends spin, a single message leaves at once, and the messages
 * of a stream may share a packet. With several streams a message is cut into pieces, and whichever
 * stream has room takes the next, so streams that share a link take fewer. Pieces are stored as
 * they come, which spares TCP the framing that a real program would need.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "link.h"

#define PIECE_BYTES_MIN (32 * KIB)
#define PIECE_BYTES_MAX (128 * KIB)

struct piece {
    uint8_t *next;
    size_t bytes_left;
};

struct transfer {
    enum direction direction;
    uint8_t *buffer;
    size_t size;
    size_t piece_bytes;
    uint64_t pieces;
    uint64_t begun;
    uint64_t ended;
};

static struct pollfd streams[LINK_STREAMS_MAX];
static struct piece under_way[LINK_STREAMS_MAX];
static size_t stream_count;
static bool serves;

static int require(int result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
    return result;
}

static void set_on_all(int option, int value)
{
    for (size_t i = 0; i < stream_count; i++)
        require(setsockopt(streams[i].fd, IPPROTO_TCP, option, &value, sizeof(value)),
                "setsockopt");
}

static size_t piece_bytes(size_t size)
{
    size_t wanted = clamp_u64(size / stream_count, PIECE_BYTES_MIN, PIECE_BYTES_MAX);

    while (stream_count > 1 && size > wanted && size / 2 % LINK_PERIOD_BYTES == 0 && size % 2 == 0)
        size /= 2;
    return size;
}

/* Returns whether the stream ended a piece, and so may well have room or data for another. */
static bool advance(struct transfer *transfer, size_t stream)
{
    struct piece piece = under_way[stream];
    bool begins = piece.bytes_left == 0;
    ssize_t moved;

    if (begins && transfer->begun == transfer->pieces)
        return false;
    if (begins)
        piece = (struct piece){
            transfer->buffer + transfer->begun * transfer->piece_bytes % transfer->size,
            transfer->piece_bytes,
        };
    moved = transfer->direction == SEND
                ? send(streams[stream].fd, piece.next, piece.bytes_left, MSG_DONTWAIT)
                : recv(streams[stream].fd, piece.next, piece.bytes_left, MSG_DONTWAIT);
    if (moved < 0 && errno == EAGAIN)
        return false;
    if (moved < 0)
        err(1, "a message failed");
    if (moved == 0)
        errx(1, "the peer has closed the connection");
    under_way[stream] = (struct piece){piece.next + moved, piece.bytes_left - (size_t)moved};
    transfer->begun += begins;
    transfer->ended += under_way[stream].bytes_left == 0;
    return under_way[stream].bytes_left == 0;
}

static void move(enum direction direction, void *buffer, size_t size, uint64_t count)
{
    struct transfer transfer = {direction, buffer, size, piece_bytes(size), 0, 0, 0};
    bool merges = direction == SEND && count > 1;
    bool flows = direction == SEND;

    transfer.pieces = count * (size / transfer.piece_bytes);
    for (size_t i = 0; i < stream_count; i++)
        streams[i].events = streams[i].revents = direction == SEND ? POLLOUT : POLLIN;
    if (merges)
        set_on_all(TCP_NODELAY, 0);
    while (transfer.ended < transfer.pieces) {
        /* Unlike a call that fails, this leaves the socket's lock to the arriving packets. */
        if (!flows)
            require(poll(streams, stream_count, 0), "poll");
        flows = false;
        for (size_t i = 0; i < stream_count; i++)
            if (streams[i].revents && advance(&transfer, i))
                flows = stream_count == 1 || transfer.piece_bytes < PIECE_BYTES_MIN;
    }
    if (merges)
        set_on_all(TCP_NODELAY, 1);
}

static int open_socket(const struct link_options *options)
{
    int protocol = options->multipath ? IPPROTO_MPTCP : IPPROTO_TCP;
    int fd = require(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, protocol), "socket");
    socklen_t length = (socklen_t)strlen(options->control);

    require(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, options->control, length),
            options->control);
    return fd;
}

/* The listener stays open, since MPTCP's further subflows join through it. */
static void accept_all(const struct link_options *options, const struct sockaddr_in *address)
{
    int listener = open_socket(options);

    require(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), "setsockopt");
    require(bind(listener, (const struct sockaddr *)address, sizeof(*address)), options->address);
    require(listen(listener, LINK_STREAMS_MAX), "listen");
    for (size_t i = 0; i < stream_count; i++)
        streams[i].fd = require(accept4(listener, NULL, NULL, SOCK_CLOEXEC), "accept");
}

static void connect_all(const struct link_options *options, const struct sockaddr_in *address)
{
    for (size_t i = 0; i < stream_count; i++) {
        streams[i].fd = open_socket(options);
        require(connect(streams[i].fd, (const struct sockaddr *)address, sizeof(*address)),
                options->address);
    }
}

/* The server waits for the client, which would take one stream's end for a failure. */
static void close_link(void)
{
    char nothing;

    if (serves)
        recv(streams[0].fd, &nothing, 1, 0);
    for (size_t i = 0; i < stream_count; i++)
        close(streams[i].fd);
}

struct link link_open_tcp(const struct link_options *options)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(LINK_PORT)};

    if (inet_pton(AF_INET, options->address, &address.sin_addr) != 1)
        errx(2, "%s is no IPv4 address", options->address);
    stream_count = options->streams;
    serves = options->serves;
    if (serves)
        accept_all(options, &address);
    else
        connect_all(options, &address);
    set_on_all(TCP_NODELAY, 1);
    /* A slow stream must not hoard pieces. */
    if (stream_count > 1)
        set_on_all(TCP_NOTSENT_LOWAT, PIECE_BYTES_MAX);
    return (struct link){move, close_link};
}
