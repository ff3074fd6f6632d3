#include "tensor_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/error.h"
#include "files/foreign.h"
#include "files/npy.h"
#include "files/safetensors.h"
#include "input.h"

#define TEXT_SAMPLE_BYTES 4096
#define TEXT_BYTES_MIN 8

/* A few floats can be printable by chance, so a text shorter than this must be mostly numbers. */
#define SHORT_TEXT_BYTES 64

/* A measurement holds the values four times over. */
#define MEASURED_COPIES 4

static int parse_type(const char *name, enum gpunet_type *type)
{
    if (elements_parse_type(name, type) == 0 && *type < ELEMENTS_REAL_TYPES)
        return 0;
    return error_set(-EINVAL, "--datatype \"%s\" is not one of f32, f64, f16 and bf16", name);
}

static int grow(struct tensor_file *file, size_t *capacity, size_t copies)
{
    size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    size_t wanted = *capacity * 5 / 4 + MIB;
    uint8_t *larger = wanted < memory / copies ? realloc(file->data, wanted) : NULL;

    if (!larger)
        return error_set(-ENOMEM, "%s is too large for this machine's memory: use a part of it",
                         file->name);
    file->data = larger;
    *capacity = wanted;
    return 0;
}

static int read_whole(struct tensor_file *file, const char *name, size_t copies)
{
    struct input input;
    size_t capacity = 0;
    int result = input_open(&input, name);

    if (result < 0)
        return result;
    file->name = input.name;
    while (result == 0 && !input.ended) {
        if (file->bytes == capacity)
            result = grow(file, &capacity, copies);
        if (result == 0)
            result = input_read(&input, file->data, capacity, &file->bytes, -1);
    }
    input_close(&input);
    return result;
}

/* ASCII with a space or comma in it, in UTF-8 or UTF-16, after any byte order mark. */
static bool is_text(const struct tensor_file *file)
{
    const uint8_t *bytes = file->data;
    size_t end = min_u64(file->bytes, TEXT_SAMPLE_BYTES);
    bool wide = end >= 2 && bytes[0] == 0xff && bytes[1] == 0xfe;
    size_t printable = 0;
    size_t foreign = 0;
    size_t numeric = 0;
    bool has_break = false;

    for (size_t i = wide ? 2 : 0; i < end; i += wide ? 2 : 1) {
        bool is_space = bytes[i] == '\n' || bytes[i] == '\r' || bytes[i] == '\t';

        if ((bytes[i] < ' ' && !is_space) || (wide && i + 1 < end && bytes[i + 1]))
            return false;
        has_break |= is_space || bytes[i] == ' ' || bytes[i] == ',';
        foreign += bytes[i] >= 0x7f;
        printable += bytes[i] < 0x7f;
        numeric += is_space || strchr("0123456789+-.,; ", bytes[i]) != NULL;
    }
    if (end < SHORT_TEXT_BYTES && (4 * numeric < 3 * printable || (foreign && bytes[0] != 0xef)))
        return false;
    return has_break && printable >= TEXT_BYTES_MIN && foreign <= 3 + printable / 16;
}

static bool has_suffix(const char *name, const char *suffix)
{
    return strlen(name) >= strlen(suffix) &&
           strcasecmp(name + strlen(name) - strlen(suffix), suffix) == 0;
}

static int accept_raw(struct tensor_file *file)
{
    int result = foreign_refuse(file->name, file->data, file->bytes);

    if (result < 0)
        return result;
    if (file->type < ELEMENTS_REAL_TYPES && is_text(file))
        return error_set(-EINVAL, "%s is text, not binary values: " FOREIGN_CONVERT, file->name);
    if (has_suffix(file->name, ".pkl") || has_suffix(file->name, ".pickle"))
        return error_set(-EINVAL, "%s is a pickle: " FOREIGN_CONVERT, file->name);
    if (has_suffix(file->name, ".npy") || has_suffix(file->name, ".safetensors"))
        return error_set(-EINVAL,
                         "%s lacks the header that its name promises: rename it if it is raw",
                         file->name);
    if (file->bytes % elements_bytes(file->type))
        return error_set(-EINVAL,
                         "%s has %zu bytes, which is no whole number of %s values: it is cut "
                         "short, has a header, or is of another type (-d)",
                         file->name, file->bytes, elements_type_name(file->type));
    file->format = "raw";
    return 0;
}

int tensor_file_read(struct tensor_file *file, const char *name, const char *type_name)
{
    *file = (struct tensor_file){.name = name, .type = GPUNET_F32, .tensors = 1};

    int result = type_name ? parse_type(type_name, &file->type) : 0;

    if (result == 0)
        result = read_whole(file, name, MEASURED_COPIES);
    if (result < 0)
        return result;
    if (file->bytes == 0)
        return error_set(-EINVAL, "%s is empty", file->name);
    if (npy_recognise(file->data, file->bytes))
        result = tensor_file_from_npy(file, type_name);
    else if (safetensors_recognise(file->data, file->bytes))
        result = tensor_file_from_safetensors(file, type_name);
    else
        result = accept_raw(file);
    if (result == 0 && file->bytes == 0)
        return error_set(-EINVAL, "%s holds no %s values", file->name,
                         type_name ? elements_type_name(file->type) : "floating-point");
    return result;
}

int tensor_file_read_raw(struct tensor_file *file, const char *name, enum gpunet_type type)
{
    *file = (struct tensor_file){.name = name, .type = type, .tensors = 1};

    int result = read_whole(file, name, 1);

    if (result < 0)
        return result;
    if (npy_recognise(file->data, file->bytes) || safetensors_recognise(file->data, file->bytes))
        return error_set(
            -EINVAL, "%s is a %s file, whose header is not data: save the array with tofile()",
            file->name, npy_recognise(file->data, file->bytes) ? ".npy" : "safetensors");
    return accept_raw(file);
}
