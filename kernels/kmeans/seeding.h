// Greedy k-means++ on a sample. Its choices are the same on every processor and with any threads.
#pragma once

#include "kernels/kmeans/sample.h"

namespace quarry::kmeans {

// How many distinct rows to choose k centroids from; at least k.
std::size_t sample_capacity(std::size_t k, std::size_t dimensions);

// Returns options.k of the sample's rows, which must be at least as many. Each run draws anew.
BigVector<float> choose_seeds(const Options& options, std::uint32_t run, const WeightedRows& sample,
                              Executor& executor);

}  // namespace quarry::kmeans
