/* Size-prefixed structs from callers that were built against an older or a newer header. */
#ifndef SOCKET_OPTIONS_H
#define SOCKET_OPTIONS_H

#include <stddef.h>

/*
 * Copies `given`, which may be null, to `ours`. Fields that the caller lacks are zero, and fields
 * that this library lacks must be. Sets the error text, in which `name` is the struct's.
 */
int options_copy(void *ours, size_t our_size, const void *given, const char *name);

/* The same for a struct with a `reserved` field, which must be zero so that it can get a use. */
#define OPTIONS_COPY_RESERVED(ours, given, name)                                                 \
    options_copy_reserved(ours, sizeof(*(ours)), offsetof(__typeof__(*(ours)), reserved), given, \
                          name)

int options_copy_reserved(void *ours, size_t our_size, size_t reserved_at, const void *given,
                          const char *name);

#endif
