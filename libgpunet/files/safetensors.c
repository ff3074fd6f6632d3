#include "files/safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define HEADER_AT sizeof(uint64_t)
#define HEADER_BYTES_MAX 100000000 /* the format's own limit */

static const struct array types[] = {
    {ARRAY_FLOAT, "F64", .item_bytes = 8},     {ARRAY_FLOAT, "F32", .item_bytes = 4},
    {ARRAY_FLOAT, "F16", .item_bytes = 2},     {ARRAY_BFLOAT, "BF16", .item_bytes = 2},
    {ARRAY_SIGNED, "I64", .item_bytes = 8},    {ARRAY_SIGNED, "I32", .item_bytes = 4},
    {ARRAY_SIGNED, "I16", .item_bytes = 2},    {ARRAY_SIGNED, "I8", .item_bytes = 1},
    {ARRAY_UNSIGNED, "U64", .item_bytes = 8},  {ARRAY_UNSIGNED, "U32", .item_bytes = 4},
    {ARRAY_UNSIGNED, "U16", .item_bytes = 2},  {ARRAY_UNSIGNED, "U8", .item_bytes = 1},
    {ARRAY_UNSIGNED, "BOOL", .item_bytes = 1},
};

static uint64_t json_bytes(const uint8_t *prefix)
{
    uint64_t bytes;

    memcpy(&bytes, prefix, sizeof(bytes));
    return bytes;
}

uint64_t safetensors_header_bytes(const uint8_t *prefix)
{
    return HEADER_AT + json_bytes(prefix);
}

bool safetensors_recognise(const uint8_t *head, size_t head_bytes)
{
    return head_bytes >= SAFETENSORS_PREFIX_BYTES && json_bytes(head) >= 2 &&
           json_bytes(head) <= HEADER_BYTES_MAX && head[HEADER_AT] == '{' && head[HEADER_AT + 1] &&
           strchr("\"} \t\r\n", head[HEADER_AT + 1]);
}

static struct array type_named(const char *name)
{
    struct array other = {.kind = ARRAY_OTHER, .item_bytes = 1};

    for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
        if (strcmp(name, types[i].type_name) == 0)
            return types[i];
    }
    snprintf(other.type_name, sizeof(other.type_name), "%s", name);
    return other;
}

/* The size of a type that we do not know cannot be checked. */
static bool read_shape(json_t *shape, struct array *array)
{
    uint64_t bytes_if_none_empty = array->item_bytes;
    uint64_t bytes = array->item_bytes;

    if (!json_is_array(shape) || json_array_size(shape) > ARRAY_DIMENSIONS_MAX)
        return false;
    array->dimensions = (unsigned)json_array_size(shape);
    for (unsigned i = 0; i < array->dimensions; i++) {
        json_t *length = json_array_get(shape, i);

        array->shape[i] = (uint64_t)json_integer_value(length);
        if (!json_is_integer(length) || json_integer_value(length) < 0 ||
            __builtin_mul_overflow(bytes_if_none_empty, max_u64(array->shape[i], 1),
                                   &bytes_if_none_empty))
            return false;
        bytes *= array->shape[i];
    }
    return array->kind == ARRAY_OTHER || bytes == array->bytes;
}

static int describe(const char *name, json_t *entry, uint64_t data_at, uint64_t file_bytes,
                    struct safetensors_entry *tensor)
{
    const char *type_name;
    json_int_t start;
    json_int_t end;

    if (json_unpack(entry, "{s:s, s:[II]}", "dtype", &type_name, "data_offsets", &start, &end) ||
        start < 0 || end < start)
        return error_set(-EINVAL, "%s: tensor \"%s\" lacks a valid dtype or data_offsets", name,
                         tensor->name);
    if ((uint64_t)end > file_bytes - data_at)
        return error_set(-EINVAL,
                         "%s is cut short: tensor \"%s\" ends at byte %" PRIu64 " of %" PRIu64,
                         name, tensor->name, data_at + (uint64_t)end, file_bytes);
    tensor->array = type_named(type_name);
    tensor->array.offset = data_at + (uint64_t)start;
    tensor->array.bytes = (uint64_t)(end - start);
    if (!read_shape(json_object_get(entry, "shape"), &tensor->array))
        return error_set(-EINVAL,
                         "%s: the shape of tensor \"%s\" does not fit its %" PRIu64 " bytes", name,
                         tensor->name, tensor->array.bytes);
    return 0;
}

static int by_offset(const void *a, const void *b)
{
    const struct array *first = &((const struct safetensors_entry *)a)->array;
    const struct array *second = &((const struct safetensors_entry *)b)->array;

    if (first->offset != second->offset)
        return first->offset < second->offset ? -1 : 1;
    return (first->bytes > second->bytes) - (first->bytes < second->bytes);
}

static int put_in_order(const char *name, struct safetensors *file)
{
    uint64_t end = 0;

    qsort(file->tensors, file->count, sizeof(*file->tensors), by_offset);
    for (size_t i = 0; i < file->count; i++) {
        const struct array *array = &file->tensors[i].array;

        if (array->bytes && array->offset < end)
            return error_set(-EINVAL, "%s is damaged: two tensors share byte %" PRIu64, name,
                             array->offset);
        end = max_u64(end, array->offset + array->bytes);
    }
    return 0;
}

static int read_entries(const char *name, json_t *header, uint64_t data_at, uint64_t file_bytes,
                        struct safetensors *file)
{
    const char *key;
    json_t *entry;

    file->tensors = calloc(json_object_size(header) + 1, sizeof(*file->tensors));
    json_object_del(header, "__metadata__");
    if (!file->tensors)
        return error_set(-ENOMEM, "out of memory for the header of %s", name);
    json_object_foreach(header, key, entry) {
        struct safetensors_entry *tensor = &file->tensors[file->count++];
        int result;

        tensor->name = strdup(key);
        result = tensor->name ? describe(name, entry, data_at, file_bytes, tensor)
                              : error_set(-ENOMEM, "out of memory for the header of %s", name);
        if (result < 0)
            return result;
    }
    return put_in_order(name, file);
}

int safetensors_parse(const char *name, const uint8_t *head, size_t head_bytes, uint64_t file_bytes,
                      struct safetensors *file)
{
    json_error_t error;

    *file = (struct safetensors){0};
    if (safetensors_header_bytes(head) > min_u64(head_bytes, file_bytes))
        return error_set(-EINVAL, "%s is cut short within its safetensors header", name);

    json_t *header = json_loadb((const char *)head + HEADER_AT, json_bytes(head),
                                JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &error);

    if (!header)
        return error_set(-EINVAL, "%s has a damaged safetensors header: %s", name, error.text);

    int result = read_entries(name, header, safetensors_header_bytes(head), file_bytes, file);

    json_decref(header);
    return result;
}

void safetensors_free(struct safetensors *file)
{
    for (size_t i = 0; i < file->count; i++)
        free(file->tensors[i].name);
    free(file->tensors);
    *file = (struct safetensors){0};
}

const struct array *safetensors_find(const struct safetensors *file, const char *tensor)
{
    for (size_t i = 0; i < file->count; i++) {
        if (strcmp(file->tensors[i].name, tensor) == 0)
            return &file->tensors[i].array;
    }
    return NULL;
}
