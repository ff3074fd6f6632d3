#include "base/fork.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

/* A child that a debugger has stopped must not stop its parent. */
#define CHILD_WAIT_NS SECOND

/* Descriptors that are not sockets may share one inode, and so cannot be recognised by it. */
#define ANY_INODE ((ino_t)-1)

/* Held across fork(), so no socket is made, and then bound, between its start and its end. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* By descriptor. An entry outlives its socket, and then matches nothing. */
static ino_t *inodes;
static size_t capacity;

static int farewell[2]; /* a pipe, whose writing end the child closes when it has let go */
static unsigned generation;

static ino_t socket_inode(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

/* Without memory for the entry, children get the socket. */
static void remember(int fd, ino_t inode)
{
    if ((size_t)fd >= capacity) {
        size_t wanted = 2 * (size_t)fd + 1;
        ino_t *grown = realloc(inodes, wanted * sizeof(*grown));

        if (!grown)
            return;
        memset(grown + capacity, 0, (wanted - capacity) * sizeof(*grown));
        inodes = grown;
        capacity = wanted;
    }
    inodes[fd] = inode;
}

static void forget_all(void)
{
    if (capacity)
        memset(inodes, 0, capacity * sizeof(*inodes));
}

static bool is_withheld(int fd)
{
    return inodes[fd] && (inodes[fd] == ANY_INODE || inodes[fd] == socket_inode(fd));
}

static void before_fork(void)
{
    int saved = errno;
    bool has_sockets = false;

    pthread_mutex_lock(&lock);
    for (size_t fd = 0; fd < capacity && !has_sockets; fd++)
        has_sockets = is_withheld((int)fd);
    if (!has_sockets || pipe2(farewell, O_CLOEXEC) < 0)
        farewell[0] = farewell[1] = -1;
    errno = saved;
}

static void in_parent(void)
{
    struct pollfd end = {.fd = farewell[0]};
    uint64_t deadline_ns = clock_now_ns() + CHILD_WAIT_NS;
    int saved = errno;

    if (end.fd >= 0) {
        close(farewell[1]);
        while (poll(&end, 1, (int)(excess_u64(deadline_ns, clock_now_ns()) / MILLISECOND)) < 0 &&
               errno == EINTR)
            continue;
        close(end.fd);
    }
    pthread_mutex_unlock(&lock);
    errno = saved;
}

/* The numbers stay taken, so that a stray use of a parent's handle hits no file of the child's. */
static void in_child(void)
{
    int saved = errno;

    for (size_t fd = 0; fd < capacity; fd++)
        if (is_withheld((int)fd) && dup3(farewell[0], (int)fd, O_CLOEXEC) < 0)
            close((int)fd);
    forget_all();
    generation++;
    if (farewell[0] >= 0) {
        close(farewell[0]);
        close(farewell[1]);
    }
    pthread_mutex_unlock(&lock);
    errno = saved;
}

__attribute__((constructor)) static void prepare_for_fork(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

/* For dlclose(). At exit other threads may go on, and then start a new table. */
__attribute__((destructor)) static void free_table(void)
{
    if (pthread_mutex_trylock(&lock) != 0)
        return;
    free(inodes);
    inodes = NULL;
    capacity = 0;
    pthread_mutex_unlock(&lock);
}

int fork_proof_socket(int domain, int type, int protocol)
{
    int error;
    int fd;

    pthread_mutex_lock(&lock);
    fd = socket(domain, type | SOCK_CLOEXEC, protocol);
    error = errno;
    if (fd >= 0)
        remember(fd, socket_inode(fd));
    pthread_mutex_unlock(&lock);
    errno = error;
    return fd;
}

void fork_withhold(int fd)
{
    if (fd < 0)
        return;
    pthread_mutex_lock(&lock);
    remember(fd, socket_inode(fd));
    pthread_mutex_unlock(&lock);
}

void fork_withhold_other(int fd)
{
    pthread_mutex_lock(&lock);
    remember(fd, ANY_INODE);
    pthread_mutex_unlock(&lock);
}

void fork_close_other(int fd)
{
    pthread_mutex_lock(&lock);
    remember(fd, 0);
    close(fd);
    pthread_mutex_unlock(&lock);
}

void fork_share_sockets(void)
{
    pthread_mutex_lock(&lock);
    forget_all();
    pthread_mutex_unlock(&lock);
}

unsigned fork_generation(void)
{
    return generation;
}
