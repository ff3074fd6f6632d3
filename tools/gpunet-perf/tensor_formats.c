/* Reduces the bytes of a .npy or safetensors file to the values that it holds. */
#include <errno.h>
#include <string.h>

#include "base/error.h"
#include "files/npy.h"
#include "files/safetensors.h"
#include "tensor_file.h"

/* ELEMENTS_REAL_TYPES if it is none of them. */
static enum gpunet_type real_type(const struct array *array)
{
    enum gpunet_type type;

    return array_is_real(array) && array_type(array, &type) ? type : ELEMENTS_REAL_TYPES;
}

/* Values stay in the order of the file, which is the one that they had in memory. */
int tensor_file_from_npy(struct tensor_file *file, bool type_given)
{
    struct array array;
    int result = npy_parse(file->name, file->data, file->bytes, file->bytes, &array);

    file->format = "npy";
    if (result < 0)
        return result;
    if (array.kind == ARRAY_OPAQUE && array.item_bytes == 2) {
        if (!type_given || file->type != GPUNET_BF16)
            return error_set(-EINVAL,
                             "%s does not name its 2-byte type: add --datatype bf16 if it is that",
                             file->name);
        array.kind = ARRAY_BFLOAT;
    }

    enum gpunet_type type = real_type(&array);

    if (type == ELEMENTS_REAL_TYPES)
        return error_set(-EINVAL,
                         "%s holds NumPy's type \"%s\", and codecs take floating-point values: "
                         "convert with .astype(\"float32\")",
                         file->name, array.type_name);
    if (type_given && file->type != type)
        return error_set(-EINVAL, "%s holds %s, not %s: leave out --datatype", file->name,
                         elements_type_name(type), elements_type_name(file->type));
    file->type = type;
    file->bytes = array.bytes;
    array_convert(&array, file->data + array.offset, array.bytes / array.item_bytes, type,
                  file->data, 1);
    return 0;
}

static enum gpunet_type commonest_type(const struct safetensors *all)
{
    size_t bytes[ELEMENTS_REAL_TYPES + 1] = {0};
    enum gpunet_type commonest = GPUNET_F32;

    for (size_t i = 0; i < all->count; i++)
        bytes[real_type(&all->tensors[i].array)] += all->tensors[i].array.bytes;
    for (enum gpunet_type type = 0; type < ELEMENTS_REAL_TYPES; type++) {
        if (bytes[type] > bytes[commonest])
            commonest = type;
    }
    return commonest;
}

/* Moves the tensors of the file's type to its start. */
static void gather(struct tensor_file *file, const struct safetensors *all)
{
    file->bytes = 0;
    file->tensors = 0;
    for (size_t i = 0; i < all->count; i++) {
        const struct array *array = &all->tensors[i].array;

        if (real_type(array) != file->type)
            continue;
        memmove(file->data + file->bytes, file->data + array->offset, array->bytes);
        file->bytes += array->bytes;
        file->tensors++;
    }
    file->tensors_skipped = all->count - file->tensors;
}

int tensor_file_from_safetensors(struct tensor_file *file, bool type_given)
{
    struct safetensors all;
    int result = safetensors_parse(file->name, file->data, file->bytes, file->bytes, &all);

    file->format = "safetensors";
    if (result == 0 && !type_given)
        file->type = commonest_type(&all);
    if (result == 0)
        gather(file, &all);
    safetensors_free(&all);
    return result;
}
