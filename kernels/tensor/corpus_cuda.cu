#include "kernels/core/device_cuda.cuh"
#include "kernels/tensor/corpus.h"

namespace quarry::tensor {
namespace {

using cuda::check;
using search::Candidate;
using search::Run;

constexpr std::uint32_t kThreads = 256;
constexpr std::uint32_t kLongThreads = 1024;  // for queries that have more keys than this

// A thread reads a bucket of up to this many postings by itself, and a warp reads the others.
constexpr std::uint32_t kShortBucket = 12;
constexpr std::uint32_t kLaneLoads = 4;  // that a warp has in flight for one of those

struct Pass {
    const Run* runs;
    const QueryKey* keys;
    Candidate* kept;
    std::uint32_t* held;
    std::uint32_t* ended;  // blocks
    std::uint32_t* mail;
};

// Adds every kStride-th of `count` postings, up to kLoads of them. All are asked for before the
// first is used, so that they wait for memory together.
template <std::uint32_t kLoads, std::uint32_t kStride>
__device__ void add_postings(const std::uint32_t* postings, std::uint32_t count, std::uint32_t tag,
                             std::uint32_t weight, std::uint32_t* sums) {
    std::uint32_t words[kLoads];
#pragma unroll
    for (std::uint32_t i = 0; i < kLoads; ++i)
        words[i] = i * kStride < count ? __ldg(postings + i * kStride) : ~tag;
#pragma unroll
    for (const std::uint32_t word : words) {
        if ((word & posting::kTagMask) == tag)
            atomicAdd(&sums[posting::row(word)], posting::magnitude(word) * weight);
    }
}

// For the whole block.
__device__ void add_keys(const KeyTileView& tile, const QueryKey* keys, std::uint32_t first_key,
                         std::uint32_t end_key, std::uint32_t* sums) {
    // A warp reads its long buckets one after another. So a query's keys go to the warps in turn,
    // unless they are enough to fill them all.
    const bool fills_warps = end_key - first_key >= blockDim.x;
    const std::uint32_t place =
        fills_warps ? threadIdx.x : threadIdx.x % 32 * (blockDim.x / 32) + threadIdx.x / 32;
    for (std::uint32_t base = first_key; base < end_key; base += blockDim.x) {
        const bool asking = base + place < end_key;
        const QueryKey key = asking ? keys[base + place] : QueryKey{};
        const Bucket* bucket = tile.buckets + tile.bucket_of(key.key);
        const Bucket own = bucket[0];
        const std::uint32_t next = bucket[1].first;
        const std::uint32_t size = asking && own.may_hold(key.key) ? next - own.first : 0;
        const std::uint32_t tag = tile.tag_of(key.key);
        if (size > 0 && size <= kShortBucket)
            add_postings<kShortBucket, 1>(tile.postings + own.first, size, tag, key.weight, sums);
        for (std::uint32_t lanes = __ballot_sync(~0U, size > kShortBucket); lanes != 0;
             lanes &= lanes - 1) {
            const int lane = __ffs(static_cast<int>(lanes)) - 1;
            const std::uint32_t* words = tile.postings + __shfl_sync(~0U, own.first, lane);
            const std::uint32_t count = __shfl_sync(~0U, size, lane);
            const std::uint32_t wanted = __shfl_sync(~0U, tag, lane);
            const std::uint32_t weight = __shfl_sync(~0U, key.weight, lane);
            for (std::uint32_t i = threadIdx.x % 32; i < count; i += 32 * kLaneLoads)
                add_postings<kLaneLoads, 32>(words + i, count - i, wanted, weight, sums);
        }
    }
    __syncthreads();
}

// A block takes one pair of a tile and a query. The last to end gives the host the count.
__global__ __launch_bounds__(kLongThreads) void scan_pairs(const Pass pass,
                                                           const __grid_constant__ ScanStep step) {
    extern __shared__ std::uint32_t sums[];

    const std::uint32_t pair = step.first_pair + blockIdx.x;
    const std::uint32_t query = pair % step.queries;
    const KeyTileView tile(pass.runs[pair / step.queries], step.cosine);
    for (std::uint32_t row = threadIdx.x; row < tile.rows; row += blockDim.x) sums[row] = 0;
    __syncthreads();

    const std::uint32_t first_light = step.first_light_keys[query];
    const std::uint32_t end_key = step.first_keys[query + 1];
    add_keys(tile, pass.keys, step.first_keys[query], first_light, sums);
    bool is_open = true;
    if (first_light < end_key) {
        bool any = false;
        for (std::uint32_t row = threadIdx.x; row < tile.rows; row += blockDim.x)
            any |= step.passes(tile, row, query, sums[row], step.slacks[query]);
        is_open = __syncthreads_or(any ? 1 : 0) != 0;
        if (is_open) add_keys(tile, pass.keys, first_light, end_key, sums);
    }

    for (std::uint32_t row = threadIdx.x; is_open && row < tile.rows; row += blockDim.x) {
        if (!step.passes(tile, row, query, sums[row], 0)) continue;
        const std::uint32_t at = atomicAdd(pass.held, 1U);
        if (at < KeyScan::kCapacity)
            pass.kept[at] = ScanStep::candidate(tile, row, query, sums[row], 0);
    }
    __syncthreads();
    if (threadIdx.x != 0) return;
    __threadfence();
    if (atomicInc(pass.ended, gridDim.x - 1) == gridDim.x - 1) {
        __threadfence();
        *pass.mail = atomicExch(pass.held, 0U);
    }
}

class GpuKeyScan final : public KeyScan {
public:
    explicit GpuKeyScan(cuda::CudaDevice& device) : device_(device), stream_(device.stream()) {
        cuda::Carver mailbox(device.mailbox());
        pass_.mail = mailbox.take<std::uint32_t>(1);
        pass_.kept = mailbox.take<Candidate>(kCapacity);
        head_ = mailbox.take<Run>(1 + kMaxBatchTiles);
        mailed_keys_ = mailbox.take<QueryKey>(kMailedKeys);
    }

    std::size_t slice_bytes() const override { return std::size_t{16} << 30; }

    std::unique_ptr<Feed> feed(std::span<const EncodedRef> copies,
                               std::size_t batch_bytes) override {
        return device_.feed(copies, batch_bytes);
    }

    // One copy brings the runs, and zeros for the two counters before them.
    const std::uint64_t* load(std::span<const Run> runs, std::uint32_t most_rows,
                              std::span<const std::uint64_t> masks) override {
        scratch_ = cuda::Carver(device_.scratch());
        Run* head = scratch_.take<Run>(1 + runs.size());
        head_[0] = {};
        copy_to(runs, head_ + 1);
        device_.copy_in(head, std::span<const Run>(head_, 1 + runs.size()));
        pass_.held = reinterpret_cast<std::uint32_t*>(head);
        pass_.ended = pass_.held + 1;
        pass_.runs = head + 1;
        shared_bytes_ = most_rows * sizeof(std::uint32_t);
        if (shared_bytes_ > 48 * kKiB) {
            check(cudaFuncSetAttribute(scan_pairs, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       kMaxTileRows * sizeof(std::uint32_t)),
                  "size shared memory");
        }
        auto* words = scratch_.take<std::uint64_t>(masks.size());
        if (!masks.empty()) device_.copy_in(words, masks);
        return words;
    }

    void ask(std::span<const QueryKey> keys) override {
        QueryKey* to = cuda::Carver(scratch_).take<QueryKey>(keys.size());
        if (keys.size() <= kMailedKeys) {
            copy_to(keys, mailed_keys_);
            keys = {mailed_keys_, keys.size()};
        }
        device_.copy_in(to, keys);
        pass_.keys = to;
    }

    std::optional<std::span<const Candidate>> scan(const ScanStep& step) override {
        const bool is_long = step.first_keys[step.queries] / step.queries > kLongThreads;
        scan_pairs<<<step.pairs, is_long ? kLongThreads : kThreads, shared_bytes_, stream_>>>(pass_,
                                                                                              step);
        device_.wait();
        if (*pass_.mail > kCapacity) return std::nullopt;
        return std::span<const Candidate>(pass_.kept, *pass_.mail);
    }

private:
    // A copy from pinned memory returns at once.
    static constexpr std::size_t kMailedKeys = 64 * kKiB;

    cuda::CudaDevice& device_;
    cudaStream_t stream_;
    cuda::Carver scratch_{std::span<std::byte>()};
    Run* head_;
    QueryKey* mailed_keys_;
    Pass pass_{};
    std::size_t shared_bytes_ = 0;
};

}  // namespace

QUARRY_GPU_EXPORT KeyScan* quarry_gpu_key_scan(Device& device) {
    return new GpuKeyScan(static_cast<cuda::CudaDevice&>(device));
}

}  // namespace quarry::tensor
