#include "elements.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "files/array.h"

static const struct {
    const char *names[3];
    size_t bytes;
} types[] = {
    [GPUNET_F32] = {{"f32", "float32", "float"}, 4},
    [GPUNET_F64] = {{"f64", "float64", "double"}, 8},
    [GPUNET_F16] = {{"f16", "float16", "half"}, 2},
    [GPUNET_BF16] = {{"bf16", "bfloat16"}, 2},
    [GPUNET_I8] = {{"i8", "int8"}, 1},
    [GPUNET_U8] = {{"u8", "uint8"}, 1},
    [GPUNET_I32] = {{"i32", "int32"}, 4},
    [GPUNET_I64] = {{"i64", "int64"}, 8},
};

int elements_parse_type(const char *name, enum gpunet_type *type)
{
    for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
        for (size_t j = 0; j < ARRAY_LENGTH(types[i].names); j++) {
            if (types[i].names[j] && strcasecmp(name, types[i].names[j]) == 0) {
                *type = (enum gpunet_type)i;
                return 0;
            }
        }
    }
    return error_set(-EINVAL, "there is no type \"%s\": expected f32|f64|f16|bf16|i8|u8|i32|i64",
                     name);
}

const char *elements_type_name(enum gpunet_type type)
{
    return types[type].names[0];
}

size_t elements_bytes(enum gpunet_type type)
{
    return types[type].bytes;
}

double elements_real(enum gpunet_type type, uint64_t bits)
{
    double wide;
    float single;

    if (type == GPUNET_F16)
        return array_half_value(bits);
    if (type == GPUNET_BF16)
        bits <<= 16;
    memcpy(&wide, &bits, sizeof(wide));
    memcpy(&single, &bits, sizeof(single));
    return type == GPUNET_F64 ? wide : single;
}

double elements_real_at(enum gpunet_type type, const uint8_t *data, size_t index)
{
    uint64_t bits = 0;

    memcpy(&bits, data + index * types[type].bytes, types[type].bytes);
    return elements_real(type, bits);
}
