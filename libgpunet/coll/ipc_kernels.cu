#include "coll/ipc_kernels.h"

#include "cuda/copy_vectors.cuh"

extern "C" __global__ void __launch_bounds__(IPC_THREADS)
    ipc_copy(const __grid_constant__ ipc_moves batch)
{
    __shared__ const uint4 *source;
    __shared__ uint64_t bytes;
    const ipc_move &move = batch.moves[blockIdx.x % batch.count];

    if (threadIdx.x == 0) {
        uint64_t length = move.length ? __ldcv(move.length) : move.bytes;

        source = (const uint4 *)__ldcv(move.source);
        bytes = length < move.bytes ? length : move.bytes;
    }
    __syncthreads();
    if (source)
        copy_vectors((uint4 *)move.target, source,
                     (bytes + IPC_VECTOR_BYTES - 1) / IPC_VECTOR_BYTES,
                     blockIdx.x / batch.count * IPC_THREADS + threadIdx.x,
                     gridDim.x / batch.count * IPC_THREADS);
}
