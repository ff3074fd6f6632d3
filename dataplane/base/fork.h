/*
 * What a child of fork() inherits. It gets none of the library's sockets: its copies would keep the
 * parent's ports and NIC queues taken, and hide the parent's death. By the time fork() returns in
 * the parent, each has been replaced in the child by a descriptor that does nothing.
 *
 * Handles do reach the child. Each notes the generation that made it, so that a child's clean-up
 * can leave its parent's alone.
 */
#ifndef BASE_FORK_H
#define BASE_FORK_H

#include <stdbool.h>

/* socket(), for one that no child gets, by fork() or by exec(). close() closes it as usual. */
int fork_proof_socket(int domain, int type, int protocol);

/* The same for a socket that was accepted or received. Ignores any other descriptor. */
void fork_withhold(int fd);

/* The same for a descriptor of another kind, which only fork_close_other() may close. */
void fork_withhold_other(int fd);
void fork_close_other(int fd);

/* Lets children have the sockets that are open now, as a daemon's must. */
void fork_share_sockets(void);

unsigned fork_generation(void);

static inline bool fork_is_inherited(unsigned generation)
{
    return generation != fork_generation();
}

#endif
