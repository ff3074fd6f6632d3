#include "files/array_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "files/foreign.h"
#include "files/npy.h"
#include "files/safetensors.h"

#define PREFIX_BYTES 32
#define PIECE_BYTES (256 * KIB)
#define COLUMN_PIECE_ROWS 2048 /* few enough that the rows being filled stay in the cache */

int file_read_at(int fd, const char *name, uint64_t offset, void *to, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(fd, (char *)to + done, bytes - done, (off_t)(offset + done));

        if (got == 0)
            return error_set(-EINVAL, "%s is cut short at byte %" PRIu64, name, offset + done);
        if (got < 0 && errno != EINTR)
            return error_set(-errno, "cannot read %s: %s", name, strerror(errno));
        done += got > 0 ? (size_t)got : 0;
    }
    return 0;
}

static int choose_tensor(struct array_file *file, const struct safetensors *all, const char *tensor)
{
    const struct array *found = tensor ? safetensors_find(all, tensor) : NULL;

    if (all->count == 0)
        return error_set(-EINVAL, "%s holds no tensor", file->name);
    if (!tensor && all->count > 1)
        return error_set(-EINVAL, "%s holds %zu tensors, such as \"%s\" and \"%s\": name one",
                         file->name, all->count, all->tensors[0].name, all->tensors[1].name);
    if (tensor && !found)
        return error_set(-ENOENT, "%s has no tensor \"%s\": its first of %zu is \"%s\"", file->name,
                         tensor, all->count, all->tensors[0].name);
    file->array = found ? *found : all->tensors[0].array;
    return 0;
}

static int parse_header(struct array_file *file, const uint8_t *head, size_t head_bytes,
                        uint64_t file_bytes, const char *tensor)
{
    struct safetensors all;

    if (npy_recognise(head, head_bytes) && tensor)
        return error_set(-ENOENT, "%s has no tensor \"%s\": a .npy file holds one, with no name",
                         file->name, tensor);
    if (npy_recognise(head, head_bytes))
        return npy_parse(file->name, head, head_bytes, file_bytes, &file->array);

    int result = safetensors_parse(file->name, head, head_bytes, file_bytes, &all);

    if (result == 0)
        result = choose_tensor(file, &all, tensor);
    safetensors_free(&all);
    return result;
}

static int read_header(struct array_file *file, uint64_t file_bytes, const char *tensor)
{
    uint8_t prefix[PREFIX_BYTES] = {0};
    size_t bytes = min_u64(file_bytes, sizeof(prefix));
    int result = file_read_at(file->fd, file->name, 0, prefix, bytes);
    bool is_npy = npy_recognise(prefix, bytes);

    if (result == 0 && !is_npy && !safetensors_recognise(prefix, bytes)) {
        result = foreign_refuse(file->name, prefix, bytes);
        if (result == 0)
            result = error_set(-EINVAL, "%s is %s", file->name,
                               bytes ? "neither a .npy nor a safetensors file" : "empty");
    }
    if (result < 0)
        return result;
    bytes = clamp_u64(is_npy ? npy_header_bytes(prefix) : safetensors_header_bytes(prefix), bytes,
                      file_bytes);

    uint8_t *head = malloc(bytes);

    result = head ? file_read_at(file->fd, file->name, 0, head, bytes)
                  : error_set(-ENOMEM, "out of memory for the header of %s", file->name);
    if (result == 0)
        result = parse_header(file, head, bytes, file_bytes, tensor);
    free(head);
    return result;
}

int array_file_open(struct array_file *file, const char *name, const char *tensor)
{
    struct stat status;
    int result;

    *file = (struct array_file){.name = name, .fd = open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file->fd < 0 || fstat(file->fd, &status) < 0)
        result = error_set(-errno, "cannot read %s: %s", name, strerror(errno));
    else if (!S_ISREG(status.st_mode))
        result = error_set(-EINVAL, "%s is not a regular file", name);
    else
        result = read_header(file, (uint64_t)status.st_size, tensor);
    if (result < 0)
        array_file_close(file);
    return result;
}

void array_file_close(struct array_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

struct reading {
    const struct array_file *file;
    enum gpunet_type type;
    size_t target_bytes; /* of an element */
    uint8_t *piece;
};

/* `first` counts the file's elements. */
static int read_run(const struct reading *reading, uint64_t first, size_t count, uint8_t *to,
                    size_t stride)
{
    const struct array_file *file = reading->file;
    const struct array *array = &file->array;
    int result = file_read_at(file->fd, file->name, array->offset + first * array->item_bytes,
                              reading->piece, count * array->item_bytes);

    if (result < 0)
        return result;

    size_t done = array_convert(array, reading->piece, count, reading->type, to, stride);
    uint64_t index = first + done;

    if (done == count)
        return 0;
    return error_set(-ERANGE, "%s: row %" PRIu64 " holds %g, which does not fit %s", file->name,
                     array->column_major ? index % array_rows(array) : index / array_columns(array),
                     array_real(array, reading->piece + done * array->item_bytes),
                     array_of_type(reading->type).type_name);
}

static int read_by_rows(const struct reading *reading, uint64_t first_row, uint64_t rows,
                        uint8_t *to)
{
    const struct array *array = &reading->file->array;
    uint64_t columns = array_columns(array);
    size_t step = PIECE_BYTES / array->item_bytes;
    int result = 0;

    for (uint64_t done = 0; result == 0 && done < rows * columns; done += step)
        result = read_run(reading, first_row * columns + done, min_u64(step, rows * columns - done),
                          to + done * reading->target_bytes, 1);
    return result;
}

/* A flattened row has its last axis varying fastest, and a file in Fortran order its first. */
static uint64_t stored_column(const struct array *array, uint64_t column)
{
    uint64_t stored = 0;

    for (unsigned axis = array->dimensions - 1; axis > 0; axis--) {
        stored = stored * array->shape[axis] + column % array->shape[axis];
        column /= array->shape[axis];
    }
    return stored;
}

static int read_by_columns(const struct reading *reading, uint64_t first_row, uint64_t rows,
                           uint8_t *to)
{
    const struct array *array = &reading->file->array;
    uint64_t columns = array_columns(array);
    int result = 0;

    for (uint64_t row = 0; result == 0 && row < rows; row += COLUMN_PIECE_ROWS) {
        for (uint64_t column = 0; result == 0 && column < columns; column++)
            result = read_run(reading,
                              stored_column(array, column) * array_rows(array) + first_row + row,
                              min_u64(COLUMN_PIECE_ROWS, rows - row),
                              to + (row * columns + column) * reading->target_bytes, columns);
    }
    return result;
}

int array_file_read(const struct array_file *file, uint64_t first_row, uint64_t rows,
                    enum gpunet_type type, void *to)
{
    const struct array *array = &file->array;
    struct reading reading = {file, type, array_of_type(type).item_bytes, NULL};

    if (!array_is_numeric(array))
        return error_set(-EINVAL,
                         "%s holds the type \"%s\", not real numbers: convert it to float32",
                         file->name, array->type_name);
    if (first_row > array_rows(array) || rows > array_rows(array) - first_row)
        return error_set(-EINVAL, "%s has only %" PRIu64 " rows", file->name, array_rows(array));
    reading.piece = malloc(PIECE_BYTES);
    if (!reading.piece)
        return error_set(-ENOMEM, "out of memory for reading %s", file->name);

    int result = array->column_major ? read_by_columns(&reading, first_row, rows, to)
                                     : read_by_rows(&reading, first_row, rows, to);

    free(reading.piece);
    return result;
}
