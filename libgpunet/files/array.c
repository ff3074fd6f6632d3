#include "files/array.h"

#include <math.h>
#include <string.h>

static const struct array our_types[] = {
    [GPUNET_F32] = {ARRAY_FLOAT, "f32", .item_bytes = 4},
    [GPUNET_F64] = {ARRAY_FLOAT, "f64", .item_bytes = 8},
    [GPUNET_F16] = {ARRAY_FLOAT, "f16", .item_bytes = 2},
    [GPUNET_BF16] = {ARRAY_BFLOAT, "bf16", .item_bytes = 2},
    [GPUNET_I8] = {ARRAY_SIGNED, "i8", .item_bytes = 1},
    [GPUNET_U8] = {ARRAY_UNSIGNED, "u8", .item_bytes = 1},
    [GPUNET_I32] = {ARRAY_SIGNED, "i32", .item_bytes = 4},
    [GPUNET_I64] = {ARRAY_SIGNED, "i64", .item_bytes = 8},
};

uint64_t array_rows(const struct array *array)
{
    return array->dimensions ? array->shape[0] : 1;
}

uint64_t array_columns(const struct array *array)
{
    uint64_t columns = 1;

    for (unsigned i = 1; i < array->dimensions; i++)
        columns *= array->shape[i];
    return columns;
}

bool array_type(const struct array *array, enum gpunet_type *type)
{
    for (size_t i = 0; i < ARRAY_LENGTH(our_types); i++) {
        if (our_types[i].kind == array->kind && our_types[i].item_bytes == array->item_bytes) {
            *type = (enum gpunet_type)i;
            return true;
        }
    }
    return false;
}

struct array array_of_type(enum gpunet_type type)
{
    return our_types[type];
}

static inline uint64_t load_bits(const struct array *array, const uint8_t *element)
{
    uint64_t bits = element[0];

    /* Constant sizes make these single loads. */
    if (array->item_bytes == 2)
        memcpy(&bits, element, 2);
    else if (array->item_bytes == 4)
        memcpy(&bits, element, 4);
    else if (array->item_bytes == 8)
        memcpy(&bits, element, 8);
    return array->big_endian ? __builtin_bswap64(bits) >> (64 - 8 * array->item_bytes) : bits;
}

static inline void store_bits(uint8_t *element, uint32_t bytes, uint64_t bits)
{
    if (bytes == 2)
        memcpy(element, &bits, 2);
    else if (bytes == 4)
        memcpy(element, &bits, 4);
    else if (bytes == 8)
        memcpy(element, &bits, 8);
    else
        *element = (uint8_t)bits;
}

static int64_t extend_sign(uint64_t bits, uint32_t bytes)
{
    return (int64_t)(bits << (64 - 8 * bytes)) >> (64 - 8 * bytes);
}

double array_half_value(uint64_t bits)
{
    int exponent = (int)(bits >> 10 & 0x1f);
    int mantissa = (int)(bits & 0x3ff);
    double magnitude = exponent ? ldexp(0x400 + mantissa, exponent - 25) : ldexp(mantissa, -24);

    if (exponent == 0x1f)
        magnitude = mantissa ? NAN : INFINITY;
    return bits & 0x8000 ? -magnitude : magnitude;
}

double array_real(const struct array *array, const uint8_t *element)
{
    uint64_t bits = load_bits(array, element);
    double wide;
    float single;

    if (array->kind == ARRAY_SIGNED)
        return (double)extend_sign(bits, array->item_bytes);
    if (array->kind == ARRAY_UNSIGNED)
        return (double)bits;
    if (array->kind == ARRAY_BFLOAT)
        bits <<= 16;
    else if (array->item_bytes == 2)
        return array_half_value(bits);
    memcpy(&wide, &bits, sizeof(wide));
    memcpy(&single, &bits, sizeof(single));
    return array->item_bytes == 8 ? wide : single;
}

bool array_integer(const struct array *array, const uint8_t *element, int64_t *value)
{
    if (array_is_integer(array)) {
        uint64_t bits = load_bits(array, element);

        *value = array->kind == ARRAY_SIGNED ? extend_sign(bits, array->item_bytes) : (int64_t)bits;
        return array->kind == ARRAY_SIGNED || *value >= 0;
    }

    double real = array_real(array, element);

    if (!(real >= -0x1p63 && real < 0x1p63))
        return false;
    *value = (int64_t)real;
    return (double)*value == real;
}

/* Rounds once, to the even neighbour, to a 16-bit float with this many bits of mantissa. */
static uint64_t narrow_bits(double value, int mantissa_bits)
{
    int bias = (1 << (14 - mantissa_bits)) - 1;
    uint64_t infinity = (uint64_t)(2 * bias + 1) << mantissa_bits;
    uint64_t sign = signbit(value) ? 0x8000 : 0;

    if (!isfinite(value))
        return isnan(value) ? infinity | 1u << (mantissa_bits - 1) : sign | infinity;

    int exponent = ilogb(value) < 1 - bias ? 1 - bias : ilogb(value);
    uint64_t units = (uint64_t)rint(ldexp(fabs(value), mantissa_bits - exponent));

    /* The leading one of `units` adds to the exponent, and so does a carry from rounding. */
    return sign | min_u64(((uint64_t)(exponent + bias - 1) << mantissa_bits) + units, infinity);
}

static uint64_t real_bits(enum gpunet_type type, double value)
{
    float single = (float)value;
    uint64_t bits = 0;

    if (type == GPUNET_F32)
        memcpy(&bits, &single, sizeof(single));
    else if (type == GPUNET_F64)
        memcpy(&bits, &value, sizeof(value));
    else
        bits = narrow_bits(value, type == GPUNET_F16 ? 10 : 7);
    return bits;
}

static bool fits(const struct array *target, int64_t value)
{
    if (target->kind == ARRAY_UNSIGNED)
        return value >= 0 && value <= UINT8_MAX;
    return extend_sign((uint64_t)value, target->item_bytes) == value;
}

size_t array_convert(const struct array *array, const uint8_t *from, size_t count,
                     enum gpunet_type type, void *to, size_t stride)
{
    const struct array *target = &our_types[type];
    bool same = target->kind == array->kind && target->item_bytes == array->item_bytes;
    uint8_t *next = to;

    if (same && stride == 1 && !array->big_endian && count) {
        memmove(to, from, count * array->item_bytes);
        return count;
    }
    for (size_t i = 0; i < count; i++, from += array->item_bytes) {
        uint64_t bits;
        int64_t whole;

        if (same)
            bits = load_bits(array, from);
        else if (array_is_real(target))
            bits = real_bits(type, array_real(array, from));
        else if (array_integer(array, from, &whole) && fits(target, whole))
            bits = (uint64_t)whole;
        else
            return i;
        store_bits(next + i * stride * target->item_bytes, target->item_bytes, bits);
    }
    return count;
}
