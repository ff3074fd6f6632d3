/* The copy loop of the kernels whose sources the host, or another GPU, rewrites. */
#ifndef CUDA_COPY_VECTORS_CUH
#define CUDA_COPY_VECTORS_CUH

#include <stdint.h>

#define VECTORS_IN_FLIGHT 4

/*
 * One thread's part: every `stride`th vector from `first` on. The source changes behind this GPU's
 * caches, hence the loads that always fetch again.
 */
static __device__ __forceinline__ void copy_vectors(uint4 *target, const uint4 *source,
                                                    uint64_t count, uint64_t first, uint64_t stride)
{
    for (uint64_t base = first; base < count; base += VECTORS_IN_FLIGHT * stride) {
        uint4 held[VECTORS_IN_FLIGHT];

#pragma unroll
        for (unsigned i = 0; i < VECTORS_IN_FLIGHT; i++)
            if (base + i * stride < count)
                held[i] = __ldcv(source + base + i * stride);
#pragma unroll
        for (unsigned i = 0; i < VECTORS_IN_FLIGHT; i++)
            if (base + i * stride < count)
                target[base + i * stride] = held[i];
    }
}

#endif
