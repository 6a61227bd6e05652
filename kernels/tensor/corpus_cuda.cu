#include "kernels/core/device_cuda.cuh"
#include "kernels/tensor/corpus.h"

namespace quarry::tensor {
namespace {

using cuda::check;
using search::Candidate;
using search::Run;

constexpr std::uint32_t kThreads = 256;

// Loads of 16 bytes that each thread has under way.
constexpr std::uint32_t kLoads = 4;

// Survivors wait here until the chunk has been read, so that whole warps look them up.
constexpr std::uint32_t kQueue = 1536;

// A filter of up to 32 kB is copied to shared memory.
constexpr std::uint32_t kMostNearBits = 18;
constexpr std::size_t kMostSharedBytes =
    (1U << kMostNearBits) / 8 + kChunkRows * kGroupQueries * sizeof(std::uint32_t);

struct Pass {
    const Run* runs;
    std::uint32_t run_count;
    KeyTable table;
    Candidate* kept;
    std::uint32_t* held;
};

template <bool kNear>
__global__ __launch_bounds__(kThreads) void sift_chunks(const Pass pass,
                                                        const __grid_constant__ SiftStep step) {
    extern __shared__ std::uint32_t sums[];  // by row and query; then the filter
    __shared__ std::uint32_t starts[kChunkRows + 1];
    __shared__ std::uint32_t queue[kQueue];
    __shared__ std::uint32_t queued;

    const KeyTable& table = pass.table;
    const std::uint32_t queries = table.queries;
    std::uint32_t* near = sums + kChunkRows * queries;
    if (kNear) {
        for (std::uint32_t i = threadIdx.x; i < table.filter_words(); i += kThreads) {
            near[i] = table.words[i];
        }
    }
    const std::uint32_t* filter = kNear ? near : table.words;

    for (std::uint32_t turn = blockIdx.x; turn < step.chunks.count; turn += gridDim.x) {
        const std::uint32_t number = step.chunks.first + turn;
        const Chunk chunk(search::run_of(pass.runs, pass.run_count, number), number, step.cosine);
        for (std::uint32_t i = threadIdx.x; i < chunk.rows * queries; i += kThreads) sums[i] = 0;
        if (threadIdx.x <= chunk.rows) starts[threadIdx.x] = chunk.starts[threadIdx.x];
        if (threadIdx.x == 0) queued = 0;
        __syncthreads();

        const std::uint32_t begin = starts[0];
        const std::uint32_t end = starts[chunk.rows];
        const auto settle = [&](std::uint32_t position) {
            const std::uint32_t term = __ldg(chunk.terms + position);
            if (position < begin || position >= end || !table.passes(filter, term, 1)) return;
            std::uint32_t row = 0;
            for (std::uint32_t half = kChunkRows / 2; half > 0; half /= 2) {
                if (row + half < chunk.rows && starts[row + half] <= position) row += half;
            }
            table.look_up(term, [&](std::uint32_t query, std::uint32_t amount) {
                atomicAdd(&sums[row * queries + query], amount);
            });
        };

        const auto* quads = reinterpret_cast<const uint4*>(chunk.terms);
        const std::uint32_t last = ceil_div(end, 4U);
        for (std::uint32_t at = begin / 4 + threadIdx.x; at < last; at += kLoads * kThreads) {
            uint4 loaded[kLoads];
#pragma unroll
            for (std::uint32_t i = 0; i < kLoads; ++i) {
                loaded[i] = __ldg(quads + min(at + i * kThreads, last));
            }
            std::uint32_t passed = 0;
#pragma unroll
            for (std::uint32_t i = 0; i < kLoads; ++i) {
                const std::uint32_t terms[] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
                std::uint32_t some = 0;
#pragma unroll
                for (std::uint32_t j = 0; j < 4; ++j) {
                    some |= std::uint32_t{table.passes(filter, terms[j], 0)} << j;
                }
                if (at + i * kThreads < last) passed |= some << 4 * i;
            }
            if (passed == 0) continue;
            for (std::uint32_t place = atomicAdd(&queued, __popc(passed)); passed != 0;
                 passed &= passed - 1, ++place) {
                const std::uint32_t bit = __ffs(static_cast<int>(passed)) - 1;
                const std::uint32_t position = 4 * (at + bit / 4 * kThreads) + bit % 4;
                if (place < kQueue) {
                    queue[place] = position;
                } else {
                    settle(position);
                }
            }
        }
        __syncthreads();
        for (std::uint32_t i = threadIdx.x; i < min(queued, kQueue); i += kThreads) {
            settle(queue[i]);
        }
        __syncthreads();
        for (std::uint32_t i = threadIdx.x; i < chunk.rows * queries; i += kThreads) {
            step.judge(chunk, i / queries, i % queries, sums[i], [&](const Candidate& candidate) {
                const std::uint32_t at = atomicAdd(pass.held, 1U);
                if (at < KeySieve::kCapacity) pass.kept[at] = candidate;
            });
        }
    }
}

// Gives the host the count, and resets it.
__global__ void report(std::uint32_t* held, std::uint32_t* mail) { *mail = atomicExch(held, 0U); }

class GpuKeySieve final : public KeySieve {
public:
    explicit GpuKeySieve(cuda::CudaDevice& device) : device_(device), stream_(device.stream()) {
        cuda::Carver mailbox(device.mailbox());
        count_ = mailbox.take<std::uint32_t>(1);
        pass_.kept = mailbox.take<Candidate>(kCapacity);
    }

    std::size_t turn_bytes() const override { return std::size_t{8} << 30; }

    std::unique_ptr<Feed> feed(std::span<const CopyRef> copies, std::size_t batch_bytes) override {
        return device_.feed(copies, batch_bytes);
    }

    void load(std::span<const Run> runs) override {
        scratch_ = cuda::Carver(device_.scratch());
        pass_.held = scratch_.take<std::uint32_t>(1);
        check(cudaMemsetAsync(pass_.held, 0, sizeof(std::uint32_t), stream_), "clear");
        pass_.runs = upload(scratch_, runs);
        pass_.run_count = static_cast<std::uint32_t>(runs.size());
    }

    void ask(const KeyTable& table) override {
        cuda::Carver rest = scratch_;
        pass_.table = table;
        pass_.table.words = upload(rest, std::span(table.words, table.size));

        const bool near = table.filter_bits <= kMostNearBits;
        kernel_ = near ? sift_chunks<true> : sift_chunks<false>;
        shared_bytes_ = (kChunkRows * table.queries + (near ? table.filter_words() : 0)) *
                        sizeof(std::uint32_t);
        check(cudaFuncSetAttribute(kernel_, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   kMostSharedBytes),
              "size shared memory");
        int each = 0;
        check(
            cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel_, kThreads, shared_bytes_),
            "size a launch");
        blocks_ = static_cast<std::uint32_t>(each * device_.properties().multiProcessorCount);
    }

    std::optional<std::span<const Candidate>> sift(const SiftStep& step) override {
        kernel_<<<std::min(blocks_, step.chunks.count), kThreads, shared_bytes_, stream_>>>(pass_,
                                                                                            step);
        report<<<1, 1, 0, stream_>>>(pass_.held, count_);
        device_.wait();
        if (*count_ > kCapacity) return std::nullopt;
        return std::span<const Candidate>(pass_.kept, *count_);
    }

private:
    template <typename T>
    T* upload(cuda::Carver& scratch, std::span<const T> from) {
        T* to = scratch.take<T>(from.size());
        check(cudaMemcpyAsync(to, from.data(), from.size_bytes(), cudaMemcpyHostToDevice, stream_),
              "copy queries to the GPU");
        return to;
    }

    cuda::CudaDevice& device_;
    cudaStream_t stream_;
    cuda::Carver scratch_{std::span<std::byte>()};
    std::uint32_t* count_;
    Pass pass_{};
    void (*kernel_)(Pass, SiftStep) = nullptr;
    std::size_t shared_bytes_ = 0;
    std::uint32_t blocks_ = 0;
};

}  // namespace

QUARRY_GPU_EXPORT KeySieve* quarry_gpu_key_sieve(Device& device) {
    return new GpuKeySieve(static_cast<cuda::CudaDevice&>(device));
}

}  // namespace quarry::tensor
