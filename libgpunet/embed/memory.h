/* Host memory for a table. Functions return 0 or -ENOMEM, and set the error text. */
#ifndef EMBED_MEMORY_H
#define EMBED_MEMORY_H

#include <stdlib.h>

#include "base/util.h"

/* Scratch memory that only grows. A zeroed one is empty. */
struct scratch {
    void *data;
    size_t capacity;
};

int scratch_grow(struct scratch *scratch, size_t bytes);

/* Growing loses the contents. */
static inline int scratch_reserve(struct scratch *scratch, size_t bytes)
{
    return likely(bytes < scratch->capacity) ? 0 : scratch_grow(scratch, bytes);
}

static inline void scratch_free(struct scratch *scratch)
{
    free(scratch->data);
    *scratch = (struct scratch){0};
}

/* Both give zeros, in huge pages where they can. */

/* For free(), and never null on success. `array` is the address of a pointer. */
int memory_allocate(void *array, size_t count, size_t element_bytes, const char *purpose);

/* Aligned to a page, and given back to the system by memory_unmap(). */
int memory_map(size_t bytes, const char *purpose, uint8_t **memory);
void memory_unmap(void *memory, size_t bytes);

#endif
