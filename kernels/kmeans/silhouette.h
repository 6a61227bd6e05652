// Rousseeuw's silhouette: how much nearer rows are to their own cluster than to the next.
#pragma once

#include <optional>

#include "kernels/kmeans/model.h"

namespace quarry::kmeans {

// The cluster of each row.
using Clustering = std::vector<std::uint32_t>;

// The mean over the rows for each clustering, from -1 to 1; none if it has fewer than two clusters.
// A row that is alone in its cluster counts 0. Every distance is computed once for all of them.
std::vector<std::optional<double>> silhouettes(Metric metric, const Matrix& rows,
                                               std::span<const Clustering> clusterings,
                                               Executor& executor);

}  // namespace quarry::kmeans
