#include "kernels/kmeans/silhouette.h"

#include <cmath>
#include <map>

namespace quarry::kmeans {
namespace {

// The rows of each cluster that has any.
using Members = std::map<std::uint32_t, std::vector<std::uint32_t>>;

// `distances` are those of one row to all, and 0 to itself.
double silhouette_of(std::uint32_t own, const Members& members, std::span<const double> distances) {
    double within = 0;
    double beside = HUGE_VAL;
    for (const auto& [cluster, rows] : members) {
        if (cluster == own && rows.size() == 1) return 0;
        double sum = 0;
        for (const std::uint32_t row : rows) sum += distances[row];
        const auto count = static_cast<double>(rows.size());
        if (cluster == own) {
            within = sum / (count - 1);
        } else {
            beside = std::min(beside, sum / count);
        }
    }
    return within == beside ? 0 : (beside - within) / std::max(within, beside);
}

}  // namespace

std::vector<std::optional<double>> silhouettes(Metric metric, const Matrix& rows,
                                               std::span<const Clustering> clusterings,
                                               Executor& executor) {
    std::vector<Members> members(clusterings.size());
    for (std::size_t i = 0; i < members.size(); ++i) {
        for (std::uint32_t row = 0; row < rows.rows(); ++row)
            members[i][clusterings[i][row]].push_back(row);
    }
    std::vector<std::optional<double>> means(members.size());
    std::vector<double> distances(rows.rows());
    for (std::size_t row = 0; row < rows.rows(); ++row) {
        executor.checkpoint();
        for (std::size_t other = 0; other < distances.size(); ++other)
            distances[other] = other == row ? 0 : distance(metric, rows.row(row), rows.row(other));
        for (std::size_t i = 0; i < members.size(); ++i) {
            if (members[i].size() < 2) continue;
            means[i] =
                means[i].value_or(0) + silhouette_of(clusterings[i][row], members[i], distances) /
                                           static_cast<double>(distances.size());
        }
    }
    return means;
}

}  // namespace quarry::kmeans
