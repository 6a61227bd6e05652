// The sample stays on the device. A round is short, so its results come back through the mailbox.
#include <bit>
#include <mutex>

#include "kernels/core/device_cuda.cuh"
#include "kernels/kmeans/seeding.h"

namespace quarry::kmeans {
namespace {

constexpr unsigned kBlockRows = SeedingSample::kBlockRows;
constexpr unsigned kWidth = Panels::kGroupWidth;

// The trials' coordinates pass through shared memory, so many dimensions at a time.
constexpr unsigned kStageDimensions = 128;

// Of one launch, so that its results fit the mailbox.
constexpr std::size_t kMaxBlocks = 768;

struct Round {
    const float* panels;
    const float* weights;
    float* nearest;
    std::uint32_t rows;
    std::uint32_t dimensions;
    std::uint32_t first_block;
    std::uint32_t trial_count;
    std::uint32_t trials[SeedingSample::kMaxTrials];
    double* potentials;
    // A chosen seed lowers few distances, so the host gets only those, and a bit for each.
    float* lowered;
    std::uint32_t* lowered_marks;

    __device__ const float* at(std::uint32_t row) const {
        return panels + std::size_t{row / kWidth} * dimensions * kWidth + row % kWidth;
    }
};

// A thread takes one row against `Trials` trials.
template <unsigned Trials>
__global__ __launch_bounds__(kBlockRows) void weigh_block(const __grid_constant__ Round round) {
    __shared__ alignas(16) float seeds[kStageDimensions][Trials];
    __shared__ float weighted[Trials][kBlockRows + kWidth];
    const std::uint32_t own = blockIdx.x * kBlockRows + threadIdx.x;
    const std::uint32_t row = round.first_block * kBlockRows + own;
    const bool inside = row < round.rows;
    const std::uint32_t first_trial = blockIdx.y * Trials;
    const float* values = round.at(inside ? row : 0);

    float squares[Trials] = {};
    for (std::uint32_t start = 0; start < round.dimensions; start += kStageDimensions) {
        const unsigned count = min(kStageDimensions, round.dimensions - start);
        __syncthreads();
        for (unsigned i = threadIdx.x; i < count * Trials; i += kBlockRows) {
            const std::uint32_t trial = min(first_trial + i % Trials, round.trial_count - 1);
            seeds[i / Trials][i % Trials] =
                round.at(round.trials[trial])[(start + i / Trials) * kWidth];
        }
        __syncthreads();
#pragma unroll 16
        for (unsigned i = 0; i < count; ++i) {
            const float value = values[(start + i) * kWidth];
#pragma unroll
            for (unsigned t = 0; t < Trials; ++t) {
                const float away = value - seeds[i][t];
                squares[t] = __fadd_rn(squares[t], __fmul_rn(away, away));
            }
        }
    }

    const float before = inside ? round.nearest[row] : 0;
    const float weight = inside ? round.weights[row] : 0;
#pragma unroll
    for (unsigned t = 0; t < Trials; ++t)
        weighted[t][threadIdx.x] = __fmul_rn(fminf(squares[t], before), weight);
    if constexpr (Trials == 1) {
        const bool lower = squares[0] < before;
        if (lower) round.lowered[own] = round.nearest[row] = squares[0];
        const std::uint32_t marks = __ballot_sync(~0U, lower);
        if (own % 32 == 0) round.lowered_marks[own / 32] = marks;
    }
    __syncthreads();

    const unsigned t = threadIdx.x / kWidth;
    if (t < Trials) {
        float total = 0;
        for (unsigned i = threadIdx.x % kWidth; i < kBlockRows; i += kWidth)
            total += weighted[t][i];
        weighted[t][kBlockRows + threadIdx.x % kWidth] = total;
    }
    __syncthreads();
    if (threadIdx.x < Trials && first_trial + threadIdx.x < round.trial_count) {
        double total = 0;
        for (unsigned i = 0; i < kWidth; ++i) total += weighted[threadIdx.x][kBlockRows + i];
        round.potentials[blockIdx.x * round.trial_count + first_trial + threadIdx.x] = total;
    }
}

class GpuPotentials final : public Potentials {
public:
    GpuPotentials(const SeedingSample& sample, Device& device, TimeSlice& time_slice,
                  cuda::Carver memory)
        : sample_(sample),
          device_(static_cast<cuda::CudaDevice&>(device)),
          time_slice_(time_slice) {
        const std::size_t rows = sample.nearest.size();
        const std::lock_guard lock(time_slice_);
        device_.select();
        round_.panels =
            device_.carve_copy(memory, std::span(sample.panels.at(0), rows * sample.dimensions));
        round_.weights = device_.carve_copy(memory, sample.weights);
        round_.nearest = device_.carve_copy(memory, sample.nearest);
        round_.rows = static_cast<std::uint32_t>(rows);
        round_.dimensions = static_cast<std::uint32_t>(sample.dimensions);
        device_.wait();

        cuda::Carver mailbox(device_.mailbox());
        round_.potentials = mailbox.take<double>(kMaxBlocks * SeedingSample::kMaxTrials);
        round_.lowered = mailbox.take<float>(kMaxBlocks * kBlockRows);
        round_.lowered_marks = mailbox.take<std::uint32_t>(kMaxBlocks * kBlockRows / 32);
    }

    void weigh(std::span<const std::uint32_t> trials, std::span<double> potentials) override {
        constexpr unsigned kTrials = 8;
        round_.trial_count = static_cast<std::uint32_t>(trials.size());
        copy_to(trials, round_.trials);
        const std::lock_guard lock(time_slice_);
        device_.select();
        for (std::size_t first = 0; first < sample_.blocks(); first += kMaxBlocks) {
            const auto blocks =
                static_cast<unsigned>(std::min(kMaxBlocks, sample_.blocks() - first));
            round_.first_block = static_cast<std::uint32_t>(first);
            const auto kernel = trials.size() == 1 ? weigh_block<1> : weigh_block<kTrials>;
            kernel<<<dim3(blocks, ceil_div(round_.trial_count, kTrials)), kBlockRows, 0,
                     device_.stream()>>>(round_);
            device_.wait();
            std::copy_n(round_.potentials, blocks * trials.size(),
                        &potentials[first * trials.size()]);
            if (trials.size() == 1) take_lowered(&sample_.nearest[first * kBlockRows], blocks);
        }
    }

private:
    void take_lowered(float* nearest, std::size_t blocks) const {
        for (std::size_t word = 0; word < blocks * kBlockRows / 32; ++word) {
            for (std::uint32_t rest = round_.lowered_marks[word]; rest != 0; rest &= rest - 1) {
                const std::size_t row = 32 * word + std::countr_zero(rest);
                nearest[row] = round_.lowered[row];
            }
        }
    }

    SeedingSample sample_;
    cuda::CudaDevice& device_;
    TimeSlice& time_slice_;
    Round round_{};
};

}  // namespace

QUARRY_GPU_EXPORT Potentials* quarry_gpu_potentials(const SeedingSample& sample, Device& device,
                                                    TimeSlice& time_slice,
                                                    std::span<std::byte> memory) {
    return new GpuPotentials(sample, device, time_slice, cuda::Carver(memory));
}

}  // namespace quarry::kmeans
