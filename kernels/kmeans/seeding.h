// Greedy k-means++ on a sample. Its choices are the same on every processor and with any threads.
#pragma once

#include <memory>

#include "kernels/core/device.h"
#include "kernels/core/time_slice.h"
#include "kernels/kmeans/nearest.h"
#include "kernels/kmeans/sample.h"

namespace quarry::kmeans {

// How many distinct rows to choose k centroids from; at least k.
std::size_t sample_capacity(std::size_t k, std::size_t dimensions);

// The sample, padded to whole groups with rows that weigh nothing.
struct SeedingSample {
    // Sums are taken over fixed blocks of rows, so that they do not depend on the threads.
    static constexpr std::size_t kBlockRows = 256;
    static constexpr std::size_t kMaxTrials = 128;

    const Panels& panels;
    std::size_t dimensions;
    std::span<const float> weights;
    std::span<float> nearest;  // each row's squared distance from the seeds so far

    std::size_t blocks() const { return ceil_div(nearest.size(), kBlockRows); }
};

// The inner pass of seeding. A block's potential is the weighted sum of its rows' squared distances
// from their nearest seeds. Every processor sums it alike: nothing is fused, each of a group's
// lanes has a float32 sum of its own, and those are added up in float64.
class Potentials {
public:
    Potentials() = default;
    Potentials(const Potentials&) = delete;
    Potentials& operator=(const Potentials&) = delete;
    virtual ~Potentials() = default;

    // Writes the potentials with each trial as a further seed, as [block][trial]. The trials come
    // in fours, or else there is one: that is the chosen seed, and lowers `nearest` for good.
    virtual void weigh(std::span<const std::uint32_t> trials, std::span<double> potentials) = 0;
};

std::unique_ptr<Potentials> make_cpu_potentials(const SeedingSample& sample, Executor& executor);

// Exported by the CUDA module. `memory` is on the device, and has gpu_seeding_bytes().
inline std::size_t gpu_seeding_bytes(std::size_t rows, std::size_t dimensions) {
    return round_up(rows, SeedingSample::kBlockRows) * (dimensions + 2) * sizeof(float);
}
using GpuPotentialsFactory = Potentials*(const SeedingSample&, Device&, TimeSlice&,
                                         std::span<std::byte> memory);
inline constexpr const char* kGpuPotentialsFactory = "quarry_gpu_potentials";

// Returns options.k of the sample's rows, which must be at least as many. Each run draws anew.
BigVector<float> choose_seeds(const Options& options, std::uint32_t run, const WeightedRows& sample,
                              Executor& executor);
// The same, wherever `make` puts the inner pass.
using MakePotentials = std::function<std::unique_ptr<Potentials>(const SeedingSample&)>;
BigVector<float> choose_seeds_with(const MakePotentials& make, const Options& options,
                                   std::uint32_t run, const WeightedRows& sample,
                                   Executor& executor);

}  // namespace quarry::kmeans
