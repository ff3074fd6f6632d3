/* The CPU as a processor. Rows come from all over memory, so they are prefetched well ahead. */
#include <errno.h>
#include <string.h>

#include "embed/memory.h"
#include "gnn/device/blas.h"

#define LANES 8
#define LINE_FLOATS 16
#define PREFETCH_ENTRIES 16
#define PREFETCH_FLOATS_MAX 256
#define HEADS_AT_ONCE 16

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif
#define INLINE static inline __attribute__((always_inline))

typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));
typedef int32_t lane_bits __attribute__((vector_size(LANES * sizeof(float))));

/* to = keep * to + weight * from */
INLINE void blend(float *to, float keep, const float *from, float weight, size_t width)
{
    size_t i = 0;

    for (; i + LANES <= width; i += LANES)
        *(lanes *)(to + i) = keep * *(lanes *)(to + i) + weight * *(const lanes *)(from + i);
    for (; i < width; i++)
        to[i] = keep * to[i] + weight * from[i];
}

INLINE void assign(float *to, const float *from, float weight, size_t width)
{
    size_t i = 0;

    for (; i + LANES <= width; i += LANES)
        *(lanes *)(to + i) = weight * *(const lanes *)(from + i);
    for (; i < width; i++)
        to[i] = weight * from[i];
}

INLINE void raise_to(float *to, const float *from, size_t width)
{
    size_t i = 0;

    for (; i + LANES <= width; i += LANES) {
        lanes old = *(lanes *)(to + i);
        lanes offer = *(const lanes *)(from + i);
        lane_bits wins = offer > old;

        *(lanes *)(to + i) = (lanes)(((lane_bits)offer & wins) | ((lane_bits)old & ~wins));
    }
    for (; i < width; i++)
        to[i] = from[i] > to[i] ? from[i] : to[i];
}

INLINE const float *take_row(const struct combine_step *step, uint64_t entry)
{
    if (entry + PREFETCH_ENTRIES < step->entries) {
        const float *ahead = step_row(step, entry + PREFETCH_ENTRIES);
        size_t width = min_u64(step->width, PREFETCH_FLOATS_MAX);

        for (size_t i = 0; i < width; i += LINE_FLOATS)
            __builtin_prefetch(ahead + i);
        __builtin_prefetch(ahead + width - 1);
    }
    return step_row(step, entry);
}

INLINE void fold_list(const struct combine_step *step, uint64_t list, float *output)
{
    uint64_t start = step_list_start(step, list);
    uint64_t end = step_list_start(step, list + 1);
    float scale = step->scales ? step->scales[list] : 1;

    for (uint64_t entry = start; entry < end; entry++) {
        const float *row = take_row(step, entry);
        float weight = step->weights ? scale * step->weights[entry] : scale;

        if (entry == start)
            assign(output, row, weight, step->width);
        else if (step->rule == COMBINE_MAX)
            raise_to(output, row, step->width);
        else
            blend(output, 1, row, weight, step->width);
    }
}

/* One pass: a score above all before it scales down what has been added up. */
INLINE void attend_list(const struct combine_step *step, uint64_t list, uint32_t first_head,
                        float *output)
{
    uint32_t heads = (uint32_t)min_u64(step->heads - first_head, HEADS_AT_ONCE);
    size_t scores_at = step->width - step->heads + first_head;
    size_t width = (step->width - step->heads) / step->heads;
    uint64_t end = step_list_start(step, list + 1);
    struct {
        float target;
        float top;
        float total;
    } state[HEADS_AT_ONCE];

    for (uint32_t head = 0; head < heads; head++) {
        state[head].target = step_target_score(step, list, first_head + head);
        state[head].top = -INFINITY;
        state[head].total = 0;
    }
    for (uint64_t entry = step_list_start(step, list); entry < end; entry++) {
        const float *row = take_row(step, entry);

        for (uint32_t head = 0; head < heads; head++) {
            size_t at = (first_head + head) * width;
            float sum = row[scores_at + head] + state[head].target;
            float score = sum > sum * step->slope ? sum : sum * step->slope;
            float ratio = expf(-fabsf(score - state[head].top));
            bool is_top = score > state[head].top;

            blend(output + at, is_top ? ratio : 1, row + at, is_top ? 1 : ratio, width);
            state[head].total = is_top ? state[head].total * ratio + 1 : state[head].total + ratio;
            state[head].top = is_top ? score : state[head].top;
        }
    }
    for (uint32_t head = 0; head < heads; head++) {
        float *values = output + (first_head + head) * width;

        assign(values, values, 1 / state[head].total, width);
        output[scores_at + head] = state[head].top + logf(state[head].total);
    }
}

VECTORISED static int combine(struct processor *processor UNUSED, const struct combine_step *given)
{
    const struct combine_step step = *given; /* which no store to a row can alias */

    for (uint64_t list = 0; list < step.lists; list++) {
        float *output = step.output + list * step.output_stride;
        bool is_empty = step_list_start(&step, list) == step_list_start(&step, list + 1);

        if (is_empty || step.rule == COMBINE_ATTEND)
            memset(output, 0, step.width * sizeof(float));
        if (step.rule != COMBINE_ATTEND)
            fold_list(&step, list, output);
        for (uint32_t head = 0; !is_empty && head < step.heads; head += HEADS_AT_ONCE)
            attend_list(&step, list, head, output);
    }
    return 0;
}

INLINE void activate(float *values, size_t width, enum finish_activation activation)
{
    size_t i = 0;

    for (; activation == FINISH_RELU && i + LANES <= width; i += LANES) {
        lanes value = *(lanes *)(values + i);

        *(lanes *)(values + i) = (lanes)((lane_bits)value & ~(value < 0));
    }
    for (; activation != FINISH_NONE && i < width; i++) {
        if (values[i] < 0)
            values[i] = activation == FINISH_ELU ? expm1f(values[i]) : 0;
    }
}

VECTORISED static int finish(struct processor *processor UNUSED, const struct finish_step *given)
{
    const struct finish_step step = *given;

    for (uint64_t row = 0; row < step.count; row++) {
        const float *input = step.input + row * step.input_stride;
        float *output = step.output + row * step.width;

        assign(output, input, 1, step.width);
        for (size_t fold = 1; fold < step.folds; fold++)
            blend(output, 1, input + fold * step.width, 1, step.width);
        blend(output, step.scale, step.bias, 1, step.width);
        activate(output, step.width, step.activation);
    }
    return 0;
}

static int allocate(struct processor *processor UNUSED, struct slab *slab)
{
    uint8_t *memory = NULL;
    int status = memory_map(slab->bytes, "a layer's rows", &memory);

    slab->data = (void *)memory;
    return status;
}

static void release(struct processor *processor UNUSED, struct slab *slab)
{
    memory_unmap(slab->data, slab->bytes);
}

static int copy(struct processor *processor UNUSED, void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
    return 0;
}

static int multiply(struct processor *processor UNUSED, const struct product *product)
{
    blas_multiply(product);
    return 0;
}

static void destroy(struct processor *processor)
{
    free(processor);
}

int processor_create_cpu(struct processor **processor)
{
    static const struct processor_calls calls = {
        .allocate = allocate,
        .release = release,
        .copy = copy,
        .multiply = multiply,
        .combine = combine,
        .finish = finish,
        .destroy = destroy,
    };

    if (memory_allocate(processor, 1, sizeof(**processor), "a processor"))
        return -ENOMEM;
    **processor = (struct processor){.calls = &calls, .arithmetic = blas_load()};
    return 0;
}
