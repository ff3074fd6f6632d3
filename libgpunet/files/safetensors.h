/* safetensors: a header's length, a JSON header that places each tensor, and the tensors. */
#ifndef FILES_SAFETENSORS_H
#define FILES_SAFETENSORS_H

#include "files/array.h"

#define SAFETENSORS_PREFIX_BYTES 10

struct safetensors_entry {
    char *name;
    struct array array;
};

struct safetensors {
    struct safetensors_entry *tensors; /* in the order of their data, which does not overlap */
    size_t count;
};

bool safetensors_recognise(const uint8_t *head, size_t head_bytes);

/* Where the tensors start, in a file that was recognised. */
uint64_t safetensors_header_bytes(const uint8_t *prefix);

/* Reads the header from a recognised file's first bytes. Free the result after a failure too. */
int safetensors_parse(const char *name, const uint8_t *head, size_t head_bytes, uint64_t file_bytes,
                      struct safetensors *file);
void safetensors_free(struct safetensors *file);

/* Null if the file has no such tensor. */
const struct array *safetensors_find(const struct safetensors *file, const char *tensor);

#endif
