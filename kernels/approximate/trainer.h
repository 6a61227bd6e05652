// Trains an index's lists in two passes over its codes: first a sample, and then every row, which
// gets its labels and is compared with the trial queries.
#pragma once

#include "kernels/approximate/calibrator.h"
#include "kernels/core/big_vector.h"

namespace quarry::approximate {

struct Training {
    std::uint32_t dimensions = 0;
    std::uint32_t lists = 0;
    std::uint64_t sample_rows = 0;  // at most
    std::uint64_t seed = 0;
    std::uint64_t drift_bytes = 0;  // see Calibrator
    float curvature = 0;            // see curvature_of()

    Calibrator::Options trials() const { return {curvature, seed, drift_bytes}; }
};

class Trainer {
public:
    // `before` is the bytes of the model to start from, or empty.
    Trainer(const Training& training, std::span<const std::byte> before);

    std::size_t bytes() const;

    // For a GPU, which must then stay until the last rows have been labelled.
    DeviceLabeller::Limits device_limits() const;
    void set_gpu(const DeviceLabeller::Gpu& gpu) { gpu_.emplace(gpu, device_limits()); }

    void add_sample(CodeArray codes);
    // Rows that are not regular get no labels.
    void label(CodeArray codes, Labels* out, Executor& executor);

    // The bytes of the model. None if no row was regular.
    std::vector<std::byte> finish(Executor& executor);

private:
    void train(Executor& executor);
    float measure_spread(const Model& model, Sample rows) const;

    Training training_;
    BigVector<std::byte> sample_;
    std::optional<Model> model_;
    bool is_trained_ = false;
    std::unique_ptr<Calibrator> calibrator_;
    std::optional<DeviceLabeller> gpu_;

    // Of the rows that have each list as their first.
    struct Scatter {
        double rows = 0;
        double squares = 0;  // of their distances from its centroid
    };
    std::vector<Scatter> scatters_;
};

}  // namespace quarry::approximate
