// Finds the centroids of an index's lists from a sample of its rows, by splitting and merging.
#pragma once

#include <optional>

#include "kernels/approximate/device_labeller.h"
#include "kernels/core/executor.h"

namespace quarry::approximate {

// Regular codes that are distinct, in a random order, each with kCodePadding after it.
using Sample = std::span<const std::byte* const>;

struct Clustering {
    Sample sample;
    Sample held_out;  // a few more rows, if there are any to spare
    std::uint32_t dimensions;
    std::uint32_t lists;
    DeviceLabeller* gpu = nullptr;
};

// It starts from the lists of `before`, or from one list of all the rows. In each round, a list
// with several times the rows that it should have is split by k-means, and one with few is merged
// into its neighbours. There may be fewer lists than were asked for. The model has no calibration.
Model cluster(const Clustering& clustering, std::optional<Model> before, Executor& executor);

}  // namespace quarry::approximate
