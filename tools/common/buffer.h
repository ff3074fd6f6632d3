/*
 * Host or CUDA memory behind one interface. The CUDA driver is loaded at run time, so a tool
 * builds and starts without it. After device_open(), any thread may call these. Failures set the
 * error text.
 */
#ifndef COMMON_BUFFER_H
#define COMMON_BUFFER_H

#include "common/options.h"

struct buffer {
    uint8_t *data; /* not to be dereferenced unless the device is the CPU */
    size_t size;
    enum device device;
};

/* For CUDA, makes the primary context of GPU `ordinal`, modulo their number, current. */
int device_open(enum device device, unsigned ordinal);

/* The same for a rank: its GPU is its number among its host's ranks, if the launcher tells that. */
int device_open_for_rank(enum device device, int rank);

/* Waits for the work on every stream. */
int device_synchronize(enum device device);

/* The contents are undefined. A size of 0 still gives a valid address. */
int buffer_allocate(struct buffer *buffer, enum device device, size_t size);

/* Harmless on a zeroed or freed buffer. */
void buffer_free(struct buffer *buffer);

/* Copy from and to host memory, and have finished when they return. */
int buffer_write(const struct buffer *buffer, size_t offset, const void *source, size_t length);
int buffer_read(const struct buffer *buffer, size_t offset, void *target, size_t length);

/* Between two buffers of one device. A GPU's copy is queued on its default stream. */
int buffer_copy(const struct buffer *target, const struct buffer *source, size_t length);

/* Fills it with random bytes that depend only on the seed. */
int buffer_randomize(const struct buffer *buffer, uint64_t seed);

#endif
