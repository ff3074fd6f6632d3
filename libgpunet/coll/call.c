#include "coll/call.h"

#include <errno.h>
#include <string.h>

#include "base/error.h"
#include "cuda/staging.h"

#define KNOWN_FLAGS (GPUNET_COLL_ON_STREAM | GPUNET_COLL_HOST | GPUNET_COLL_FORCE_CODEC)

const char *call_kind_name(uint32_t kind)
{
    static const char *const names[] = {"barrier",   "allreduce", "reduce",   "reduce-scatter",
                                        "allgather", "broadcast", "alltoall", "alltoallv"};

    return kind < ARRAY_LENGTH(names) ? names[kind] : "unknown";
}

const char *call_reduction_name(uint32_t reduction)
{
    static const char *const names[] = {"sum", "average", "product", "min", "max"};

    return reduction < ARRAY_LENGTH(names) ? names[reduction] : "unknown";
}

const char *call_algorithm_name(uint32_t algorithm)
{
    static const char *const names[] = {"auto", "ring", "recursive-doubling", "two-shot"};

    return algorithm < ARRAY_LENGTH(names) ? names[algorithm] : "unknown";
}

static int check_algorithm(const struct call *call, int size)
{
    bool has_choice = call->kind == CALL_ALLREDUCE || call->kind == CALL_REDUCE_SCATTER ||
                      call->kind == CALL_ALLGATHER;

    if (call->algorithm == GPUNET_ALGORITHM_AUTO)
        return 0;
    if ((uint32_t)call->algorithm > GPUNET_ALGORITHM_TWO_SHOT)
        return error_set(-EINVAL, "%u is not an algorithm", call->algorithm);
    if (!has_choice ||
        (call->algorithm == GPUNET_ALGORITHM_RECURSIVE_DOUBLING && call->kind != CALL_ALLREDUCE))
        return error_set(-EINVAL, "it has no %s algorithm: use auto",
                         call_algorithm_name(call->algorithm));
    if (call->algorithm == GPUNET_ALGORITHM_TWO_SHOT && size > CODEC_INPUTS_MAX)
        return error_set(-EINVAL, "two-shot takes at most %d ranks: use ring", CODEC_INPUTS_MAX);
    return 0;
}

static int check_elements(const struct call *call, int size)
{
    if (codec_type_bytes(call->type) == 0)
        return error_set(-EINVAL, "%u is not a type", call->type);
    if ((uint32_t)call->reduction > GPUNET_MAX)
        return error_set(-EINVAL, "%u is not a reduction", call->reduction);
    if (call->root < 0 || call->root >= size)
        return error_set(-EINVAL, "root %d is not a rank of this group of %d", call->root, size);
    return 0;
}

static int check_codec(const struct call *call)
{
    if (call->codec.error_feedback && !call_reduces(call))
        return error_set(-EINVAL, "error feedback is for reductions: leave out \"+ef\"");
    return call->codec.kind == CODEC_NONE ? 0
                                          : codec_check(&call->codec, call->type, call->reduction);
}

static bool has_same_blocks(const struct call *call, int size)
{
    for (int peer = 0; call->blocks && peer < size; peer++) {
        if (memcmp(&call->blocks[peer].input, &call->blocks[peer].output, sizeof(struct span)) != 0)
            return false;
    }
    return true;
}

static bool is_in_place(const struct call *call, int rank, int size)
{
    uint64_t block_offset = (uint64_t)rank * call->count * codec_type_bytes(call->type);

    if (call->kind == CALL_REDUCE_SCATTER)
        return call->output == call->input + block_offset;
    if (call->kind == CALL_ALLGATHER)
        return call->input == call->output + block_offset;
    return call->input == call->output && has_same_blocks(call, size);
}

static int check_buffers(const struct call *call, int rank, int size)
{
    size_t element_bytes = codec_type_bytes(call->type);
    uintptr_t input = (uintptr_t)call->input;
    uintptr_t output = (uintptr_t)call->output;

    if (max_u64(call->input_count, call->output_count) > INT64_MAX / element_bytes)
        return error_set(-EINVAL, "the count is larger than any buffer");
    if (call->codec.error_feedback && call->input_count > 0 && !call->feedback)
        return error_set(-EINVAL, "a \"+ef\" codec needs the `feedback` option");
    if (call->input_count > 0 && !call->input)
        return error_set(-EINVAL, "the input is a null pointer");
    if (call->output_count > 0 && !call->output)
        return error_set(-EINVAL, "the output is a null pointer");
    if (call->input_count == 0 || call->output_count == 0 ||
        input + call->input_count * element_bytes <= output ||
        output + call->output_count * element_bytes <= input || is_in_place(call, rank, size))
        return 0;
    return error_set(-EINVAL, "the input and the output overlap, and are not in place");
}

static int find_memory(struct call *call, uint32_t flags)
{
    const void *buffers[] = {call->input_count ? call->input : NULL,
                             call->output_count ? call->output : NULL,
                             call->input_count ? call->feedback : NULL};
    bool on_host = false;

    /* With no buffer to tell, the stream alone names the GPU. */
    call->on_device = call->kind == CALL_BARRIER && flags & GPUNET_COLL_ON_STREAM;
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++) {
        if (!buffers[i] || (i == 1 && buffers[1] == buffers[0]))
            continue;
        if (!(flags & GPUNET_COLL_HOST) && staging_is_device_memory(buffers[i]))
            call->on_device = true;
        else
            on_host = true;
    }
    if (on_host && call->on_device)
        return error_set(-EINVAL, "one buffer is on a GPU and another in host memory");
    if (on_host && (flags & GPUNET_COLL_ON_STREAM))
        return error_set(-EINVAL, "only GPU buffers can be ordered on a stream");
    return 0;
}

int call_add_terms(struct call *call, const struct gpunet_coll_options *options, int size)
{
    int status = options->codec ? codec_parse(options->codec, &call->codec) : 0;

    if (status < 0)
        call->codec.kind = CALL_CODEC_UNKNOWN;
    call->algorithm = options->algorithm;
    call->force_codec = call->codec.kind != CODEC_NONE && options->flags & GPUNET_COLL_FORCE_CODEC;
    if (status == 0)
        status = check_elements(call, size);
    if (status == 0)
        status = check_algorithm(call, size);
    return status < 0 ? status : check_codec(call);
}

int call_check_flags(uint32_t flags)
{
    uint32_t unknown = flags & ~(uint32_t)KNOWN_FLAGS;

    return unknown ? error_set(-EINVAL, "unknown flags %#x", unknown) : 0;
}

int call_add_buffers(struct call *call, const struct gpunet_coll_options *options, int rank,
                     int size)
{
    int status = call_check_flags(options->flags);

    if (status < 0)
        return status;
    call->feedback = call->codec.error_feedback ? options->feedback : NULL;
    status = check_buffers(call, rank, size);
    return status < 0 ? status : find_memory(call, options->flags);
}
