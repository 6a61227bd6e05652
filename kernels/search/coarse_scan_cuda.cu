#include <algorithm>
#include <cub/block/block_scan.cuh>

#include "kernels/core/device_cuda.cuh"
#include "kernels/search/pass.cuh"

namespace quarry::search {
namespace {

using cuda::check;

constexpr unsigned kThreads = 256;

// Lowers each query's limit to its k-th least slot, found a byte at a time. Also tells the host how
// many candidates are held.
__global__ __launch_bounds__(kThreads) void tighten(const GpuPass pass, std::uint32_t k,
                                                    std::uint32_t* held) {
    using Scan = cub::BlockScan<std::uint32_t, kThreads>;
    __shared__ typename Scan::TempStorage scan;
    __shared__ std::uint32_t histogram[kThreads];
    __shared__ std::uint32_t prefix;
    __shared__ std::uint32_t remaining;

    if (blockIdx.x == 0 && threadIdx.x == 0) *held = *pass.held;
    const std::uint32_t* slots = pass.slots + (std::size_t{blockIdx.x} << pass.slot_bits);
    const std::uint32_t limit = ordered(pass.limits[blockIdx.x]);
    std::uint32_t found = 0;
    std::uint32_t mask = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        histogram[threadIdx.x] = 0;
        __syncthreads();
        for (std::uint32_t i = threadIdx.x; i < 1U << pass.slot_bits; i += kThreads) {
            const std::uint32_t slot = slots[i];
            if (slot < limit && (slot & mask) == found) {
                atomicAdd(&histogram[slot >> shift & 255], 1U);
            }
        }
        __syncthreads();
        const std::uint32_t count = histogram[threadIdx.x];
        std::uint32_t before = 0;
        std::uint32_t total = 0;
        Scan(scan).ExclusiveSum(count, before, total);
        if (total < k) return;
        if (before < k && k <= before + count) {
            prefix = found | threadIdx.x << shift;
            remaining = k - before;
        }
        __syncthreads();
        found = prefix;
        k = remaining;
        mask |= 255U << shift;
    }
    if (threadIdx.x == 0) pass.limits[blockIdx.x] = unordered(found);
}

__global__ void copy_runs(const Run* from, Run* to, std::uint32_t count) {
    const std::uint32_t i = blockIdx.x * kThreads + threadIdx.x;
    if (i < count) to[i] = from[i];
}

// Copies out the candidates of a range that are still within their limits.
__global__ void select(const GpuPass pass, std::uint32_t first, std::uint32_t end, Candidate* out) {
    const std::uint32_t i = first + blockIdx.x * kThreads + threadIdx.x;
    if (i >= end) return;
    const Candidate candidate = pass.candidates[i];
    if (!(candidate.lower <= pass.limits[candidate.query])) return;
    out[atomicAdd(pass.held, 1U)] = candidate;
}

// Gives the host the counter, which it resets, and the first `count` limits.
__global__ void report(const GpuPass pass, std::uint32_t* held, float* limits,
                       std::uint32_t count) {
    if (threadIdx.x == 0) *held = atomicExch(pass.held, 0U);
    for (std::uint32_t i = threadIdx.x; i < count; i += kThreads) limits[i] = pass.limits[i];
}

class GpuCoarseScan final : public CoarseScan {
public:
    GpuCoarseScan(cuda::CudaDevice& device, std::size_t workspace_bytes)
        : device_(device),
          stream_(device.stream()),
          scratch_bytes_(cuda::CudaDevice::scratch_bytes(workspace_bytes)) {
        cuda::Carver mailbox(device.mailbox());
        mail_.held = mailbox.take<std::uint32_t>(1);
        mail_.runs = mailbox.take<Run>(kMaxBatchTiles);
        mail_.limits = mailbox.take<float>(kMaxCoarseScanQueries);
        mail_.capacity = static_cast<std::uint32_t>(mailbox.room<Candidate>());
        mail_.candidates = mailbox.take<Candidate>(mail_.capacity);
    }

    std::size_t scratch_bytes() const override {
        return scratch_bytes_ - kMaxBatchTiles * sizeof(Run) - 14 * cuda::Carver::kAlignment;
    }

    // The int8 kernels pass over the groups that a mask leaves empty.
    std::size_t rows_per_score(std::size_t queries) const override {
        return queries <= kMaxStagedQueries ? kMaxTileRows : 2048;
    }

    BatchSizing begin(const CoarseScanTask& task) override {
        device_.select();
        precision_ = task.precision;
        hopper_ = precision_ == Precision::fp16 && has_hopper_product();
        k_ = task.k;
        held_ = 0;

        cuda::Carver scratch(device_.scratch());
        const std::size_t slots = task.terms.size() << task.slot_bits;
        pass_ = {};
        pass_.runs = runs_ = scratch.take<Run>(kMaxBatchTiles);
        pass_.query_codes = device_.carve_copy(scratch, task.codes);
        pass_.terms = device_.carve_copy(scratch, task.terms);
        pass_.queries = static_cast<std::uint32_t>(task.terms.size());
        pass_.dimensions = task.dimensions;
        pass_.curvature = task.curvature;
        if (!task.masks.empty())
            pass_.masks = {device_.carve_copy(scratch, task.masks), task.mask_stride};
        pass_.shared_mask = task.has_one_mask() ? task.terms.front().mask : MaskView::kNone;
        pass_.limits = device_.carve_copy(scratch, task.limits);
        pass_.slots = scratch.take<std::uint32_t>(slots);
        pass_.slot_bits = task.slot_bits;
        pass_.candidates = scratch.take<Candidate>(task.capacity);
        pass_.held = scratch.take<std::uint32_t>(1);
        pass_.capacity = task.capacity;
        check(cudaMemsetAsync(pass_.slots, 0xff, slots * sizeof(std::uint32_t), stream_), "clear");
        check(cudaMemsetAsync(pass_.held, 0, sizeof(std::uint32_t), stream_), "clear");

        // A batch is about 1.5e12 multiply-adds or 12 GB of reading: 5 ms on an H100.
        const std::size_t batch_bytes =
            (std::size_t{3} << 40) / std::max<std::size_t>(task.terms.size(), 256);
        if (precision_ == Precision::fp16) return {1024, 4, batch_bytes};
        // A scan that can leave groups early gains more from a good limit than a launch costs.
        const bool staged = pass_.queries <= kMaxStagedQueries;
        return {16384, staged ? 32 : std::max(1024 / pass_.queries, 32U), batch_bytes};
    }

    std::unique_ptr<Feed> feed(std::span<const EncodedRef> copies,
                               std::size_t batch_bytes) override {
        return device_.feed(copies, batch_bytes);
    }

    void load(std::span<const Run> runs) override {
        // A seed is not waited for, and the runs before it may not have left the mailbox.
        if (std::exchange(seeding_, false)) device_.wait();
        copy_to(runs, mail_.runs);
        pass_.run_count = static_cast<std::uint32_t>(runs.size());
        copy_runs<<<ceil_div(pass_.run_count, kThreads), kThreads, 0, stream_>>>(mail_.runs, runs_,
                                                                                 pass_.run_count);
    }

    void seed(Blocks blocks) override {
        launch(blocks, false);
        seeding_ = true;
    }

    std::size_t scan(Blocks blocks) override {
        launch(blocks, true);
        device_.wait();
        seeding_ = false;
        return held_ = *mail_.held;
    }

    void rewind(std::size_t held) override {
        held_ = static_cast<std::uint32_t>(held);
        device_.copy_in(pass_.held, std::span(&held_, 1));
    }

    void drain(std::vector<Candidate>& candidates, std::span<float> limits) override {
        check(cudaMemsetAsync(pass_.held, 0, sizeof(std::uint32_t), stream_), "clear");
        std::uint32_t first = 0;
        do {
            const std::uint32_t end = std::min(held_, first + mail_.capacity);
            if (end > first) {
                select<<<ceil_div(end - first, kThreads), kThreads, 0, stream_>>>(pass_, first, end,
                                                                                  mail_.candidates);
            }
            report<<<1, kThreads, 0, stream_>>>(pass_, mail_.held, mail_.limits,
                                                first == 0 ? pass_.queries : 0);
            device_.wait();
            candidates.insert(candidates.end(), mail_.candidates, mail_.candidates + *mail_.held);
            first = end;
        } while (first < held_);
        held_ = 0;
        std::copy_n(mail_.limits, limits.size(), limits.begin());
    }

    void set_limits(std::span<const float> limits) override {
        device_.copy_in(pass_.limits, limits);
    }

private:
    void launch(Blocks blocks, bool collect) {
        pass_.blocks = blocks;
        pass_.collect = collect;
        if (precision_ == Precision::int8) {
            launch_scan(pass_, stream_);
        } else if (hopper_) {
            launch_hopper_product(pass_, device_.properties(), stream_);
        } else {
            launch_product(pass_, stream_);
        }
        tighten<<<pass_.queries, kThreads, 0, stream_>>>(pass_, k_, mail_.held);
    }

    struct Mail {
        std::uint32_t* held;
        Run* runs;
        float* limits;
        Candidate* candidates;
        std::uint32_t capacity;
    };

    cuda::CudaDevice& device_;
    cudaStream_t stream_;
    std::size_t scratch_bytes_;
    Mail mail_{};
    GpuPass pass_{};
    Run* runs_ = nullptr;
    Precision precision_ = Precision::int8;
    bool hopper_ = false;
    bool seeding_ = false;
    std::uint32_t k_ = 0;
    std::uint32_t held_ = 0;
};

}  // namespace

QUARRY_GPU_EXPORT CoarseScan* quarry_gpu_coarse_scan(Device& device, std::size_t workspace_bytes) {
    return new GpuCoarseScan(static_cast<cuda::CudaDevice&>(device), workspace_bytes);
}

}  // namespace quarry::search
