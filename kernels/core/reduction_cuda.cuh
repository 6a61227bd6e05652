// The reduction object of a GPU, for sums: a copy for each block in shared memory when the object
// is small, and atomics on device memory when it is not.
//
//     __global__ void count(const reduction::DeviceObject<unsigned> object, ...) {
//         extern __shared__ unsigned copy[];
//         object.with_cells(copy, [&](auto cells) { ... cells.fold(cell, 1); ... });
//     }
//
//     object.clear(stream);
//     count<<<blocks, threads, object.shared_bytes(count), stream>>>(object, ...);
#pragma once

#include "kernels/core/device_cuda.cuh"
#include "kernels/core/reduction_strategy.h"

namespace quarry::reduction {

// Lets a kernel have as much dynamic shared memory as the current device allows, and returns how
// much that is. The limit belongs to the kernel, which other jobs launch too, so it is never less.
template <typename Kernel>
std::size_t allow_all_shared_memory(Kernel* kernel) {
    int device = 0;
    int bytes = 0;
    cudaFuncAttributes attributes{};
    cuda::check(cudaGetDevice(&device), "query the GPU");
    cuda::check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
                "query the GPU");
    cuda::check(cudaFuncGetAttributes(&attributes, kernel), "query a kernel");
    bytes -= static_cast<int>(attributes.sharedSizeBytes);
    if (attributes.maxDynamicSharedSizeBytes < bytes) {
        cuda::check(
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
            "configure a kernel");
    }
    return static_cast<std::size_t>(bytes);
}

// T is anything that atomicAdd takes.
template <typename T>
class DeviceObject {
public:
    DeviceObject() = default;

    // `cells` is device memory for plan.cells values. Of the plan, memory_bytes is the shared
    // memory that a block can spare, and threads is the number of blocks. A GPU has no use for
    // locks, so the strategies that share cells all mean atomics.
    DeviceObject(T* cells, const Plan& plan)
        : cells_(cells), size_(plan.cells), per_block_(replicates(plan)) {}

    T* data() const { return cells_; }

    void clear(cudaStream_t stream) const {
        cuda::check(cudaMemsetAsync(cells_, 0, size_ * sizeof(T), stream), "clear GPU memory");
    }

    // The dynamic shared memory to launch a kernel with, `own_bytes` of it for the kernel's own
    // use.
    template <typename Kernel>
    std::size_t shared_bytes(Kernel* kernel, std::size_t own_bytes = 0) const {
        allow_all_shared_memory(kernel);
        return own_bytes + (per_block_ ? size_ * sizeof(T) : 0);
    }

    struct Cells {
        T* cells;

        __device__ __forceinline__ void fold(std::size_t cell, T value) const {
            atomicAdd(cells + cell, value);
        }
    };

    // Calls body(cells). Every thread of a one-dimensional block must come here together. `body` is
    // compiled twice, so that each copy knows which memory its atomics are for.
    template <typename Body>
    __device__ __forceinline__ void with_cells(T* shared, const Body& body) const {
        if (!per_block_) {
            __builtin_assume(__isGlobal(cells_));
            body(Cells{cells_});
            return;
        }
        const auto size = static_cast<unsigned>(size_);
        for (unsigned i = threadIdx.x; i < size; i += blockDim.x) shared[i] = 0;
        __syncthreads();
        body(Cells{shared});
        __syncthreads();
        for (unsigned i = threadIdx.x; i < size; i += blockDim.x) {
            if (shared[i] != 0) atomicAdd(cells_ + i, shared[i]);
        }
    }

private:
    // Each cell of each copy costs an atomic on device memory in the end, as each fold would have.
    static bool replicates(const Plan& plan) {
        return plan.cells * sizeof(T) <= plan.memory_bytes &&
               (plan.strategy == Strategy::replication ||
                (plan.strategy == Strategy::automatic && plan.cells * plan.threads <= plan.folds));
    }

    T* cells_ = nullptr;
    std::size_t size_ = 0;
    bool per_block_ = false;
};

}  // namespace quarry::reduction
