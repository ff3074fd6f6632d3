/* The GPU's side of operations on a stream. stage_kernels.h decides what is copied. */
#include "cuda/stage_kernels.h"

#include "cuda/copy_vectors.cuh"

/* By a whole block. Source and target are equally far from a vector boundary. */
static __device__ void copy_together(const stage_copy copy)
{
    uint64_t head = stage_min(-(uintptr_t)copy.target % sizeof(uint4), copy.length);
    uint64_t vectors = (copy.length - head) / sizeof(uint4);
    uint64_t tail = head + vectors * sizeof(uint4) + threadIdx.x;

    if (threadIdx.x < head)
        copy.target[threadIdx.x] = __ldcv(copy.source + threadIdx.x);
    copy_vectors((uint4 *)(copy.target + head), (const uint4 *)(copy.source + head), vectors,
                 threadIdx.x, STAGE_THREADS);
    if (tail < copy.length)
        copy.target[tail] = __ldcv(copy.source + tail);
}

extern "C" __global__ void __launch_bounds__(STAGE_THREADS)
    stage_piece(const stage_piece_arguments piece)
{
    __shared__ stage_copy copy;

    if (threadIdx.x == 0)
        copy = stage_piece_share(&piece, blockIdx.x, gridDim.x);
    __syncthreads();
    copy_together(copy);
}

extern "C" __global__ void __launch_bounds__(STAGE_THREADS)
    stage_loop(const stage_loop_arguments group)
{
    __shared__ stage_copy copy;
    const unsigned lane = blockIdx.x;
    const bool leads = threadIdx.x == 0;
    uint64_t unfinished = leads ? group.count : 0;

    for (uint64_t i = 0; __syncthreads_or(unfinished != 0); i = i + 1 < group.count ? i + 1 : 0) {
        stage_slot *slot = &group.slots[i];

        if (leads)
            copy = stage_lane_claim(slot, lane, &unfinished);
        __syncthreads();
        if (copy.length) {
            copy_together(copy);
            __threadfence_system();
            __syncthreads();
            if (leads)
                stage_lane_advance(slot, lane);
        }
        if (leads && lane == 0)
            stage_publish(slot, &unfinished);
    }
}
