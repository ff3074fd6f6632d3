/* How an array lies in a file, whatever the file's format, and conversion of its elements. */
#ifndef FILES_ARRAY_H
#define FILES_ARRAY_H

#include <gpunet/types.h>

#include "base/util.h"

#define ARRAY_DIMENSIONS_MAX 32
#define ARRAY_TYPE_NAME_MAX 16

enum array_kind {
    ARRAY_OTHER, /* complex numbers, dates, 8-bit floats and the like */
    ARRAY_FLOAT,
    ARRAY_BFLOAT,
    ARRAY_SIGNED,
    ARRAY_UNSIGNED, /* booleans too */
    ARRAY_OPAQUE,   /* NumPy's "V", in which ml_dtypes saves bfloat16 */
    ARRAY_BYTES,    /* strings, padded with zeros */
    ARRAY_UNICODE,  /* the same in UTF-32 */
};

struct array {
    enum array_kind kind;
    char type_name[ARRAY_TYPE_NAME_MAX]; /* as the file has it */
    uint32_t item_bytes;
    bool big_endian;
    bool column_major;
    unsigned dimensions;
    uint64_t shape[ARRAY_DIMENSIONS_MAX];
    uint64_t offset; /* of the first element, in the file */
    uint64_t bytes;
};

static inline bool array_is_real(const struct array *array)
{
    return array->kind == ARRAY_FLOAT || array->kind == ARRAY_BFLOAT;
}

static inline bool array_is_integer(const struct array *array)
{
    return array->kind == ARRAY_SIGNED || array->kind == ARRAY_UNSIGNED;
}

static inline bool array_is_numeric(const struct array *array)
{
    return array_is_real(array) || array_is_integer(array);
}

/* The first dimension, and the product of the others. */
uint64_t array_rows(const struct array *array);
uint64_t array_columns(const struct array *array);

/* Whether one of our types is the array's, apart from byte order. */
bool array_type(const struct array *array, enum gpunet_type *type);

/* Describes values of one of our types, in this machine's order, with no shape. */
struct array array_of_type(enum gpunet_type type);

/* The float16 in the low bits. */
double array_half_value(uint64_t bits);

/* One element of a numeric array. */
double array_real(const struct array *array, const uint8_t *element);

/* The same, or false unless it is a whole number that fits. */
bool array_integer(const struct array *array, const uint8_t *element, int64_t *value);

/*
 * Converts consecutive elements of a numeric array, and stores them `stride` elements apart.
 * Floating-point targets round to nearest. Returns how many were converted, which is short of
 * `count` if an integer target cannot hold one exactly. With no change of type, `to` may be `from`.
 */
size_t array_convert(const struct array *array, const uint8_t *from, size_t count,
                     enum gpunet_type type, void *to, size_t stride);

#endif
