/*
 * Turns operations on GPU buffers into gated operations on pinned host memory, and enqueues the GPU
 * work that fills or drains that memory. The engine only ever sees the host side.
 *
 * The socket layer calls staging_begin(), posts the staged operations, then calls
 * staging_enqueue() on the same thread, and calls staging_release() as each one completes.
 *
 * If the GPU fails later, a thread of this module calls gpunet_abort() on the socket of an
 * operation whose gate it has not finished yet. A socket must outlive such operations.
 */
#ifndef CUDA_STAGING_H
#define CUDA_STAGING_H

#include <gpunet/gpunet.h>
#include <stdbool.h>

struct staging_group;

/*
 * Among an operation's flags: the NIC reaches its GPU buffer, so it needs only its order on a
 * stream. The staged operation lacks the flag if it was staged after all.
 */
#define STAGING_OP_DIRECT (UINT32_C(1) << 31)

/* Cheap, and loads nothing, in a process that has not loaded the CUDA driver itself. */
bool staging_is_device_memory(const void *buffer);

/* Does ahead of time what the first operation on this GPU buffer would. Sets the error text. */
int staging_prepare(const void *buffer);

/*
 * Fills in staged[i] for each of ops[i], and enqueues nothing. `stream` points at the caller's
 * stream handle, or is null for operations that are ordered on no stream; those may include
 * host buffers, which are staged as they are. Sets the error text.
 */
int staging_begin(const struct gpunet_op *ops, size_t count, void *const *stream,
                  struct gpunet_op *staged, struct staging_group **group);

/*
 * Enqueues the GPU's side. Operations may complete meanwhile. On failure it sets the error text and
 * sees to it that every gate is finished; the caller then aborts the sockets.
 */
int staging_enqueue(struct staging_group *group);

/* staged[index] has completed. Runs under the engine's lock: no CUDA call, and no waiting. */
void staging_release(struct staging_group *group, size_t index);

#endif
