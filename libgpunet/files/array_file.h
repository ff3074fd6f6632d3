/*
 * A numeric matrix in a .npy or safetensors file, read by ranges of rows in bounded memory. Any
 * thread may read. Failures set the error text, which names the file.
 */
#ifndef FILES_ARRAY_FILE_H
#define FILES_ARRAY_FILE_H

#include "files/array.h"

struct array_file {
    const char *name; /* the caller's */
    int fd;
    struct array array;
};

/* `tensor` picks one of a safetensors file. It is null for the only one, and for a .npy file. */
int array_file_open(struct array_file *file, const char *name, const char *tensor);
void array_file_close(struct array_file *file);

/* Stores the rows one after the other, converted as array_convert() does. */
int array_file_read(const struct array_file *file, uint64_t first_row, uint64_t rows,
                    enum gpunet_type type, void *to);

/* pread() that goes on until it has everything. */
int file_read_at(int fd, const char *name, uint64_t offset, void *to, size_t bytes);

#endif
