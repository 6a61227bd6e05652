#include "kernels/kmeans/step.h"

#include <cmath>
#include <numeric>

namespace quarry::kmeans {
namespace {

// Under cosine, a row this near has its centroid's direction as far as float32 can tell.
constexpr double kSameDirection = 0x1p-40;

// The sum of the rows' squared distances from their mean m. A cluster of n rows with centroid c and
// sum S adds 2 (c - m).(S - n c) + n |c - m|^2 to its inertia.
double total_scatter(const Step& step, double rows, Executor& executor) {
    const Cells at = cells_for(step.centroids);
    std::vector<double> mean(at.dimensions);
    for (std::size_t cluster = 0; cluster < at.clusters; ++cluster) {
        if (cluster % 1024 == 1023) executor.checkpoint();
        for (std::size_t i = 0; i < mean.size(); ++i) mean[i] += step.cells[at.sum(cluster) + i];
    }
    for (double& sum : mean) sum /= rows;
    if (step.metric == Metric::cosine) {
        return rows * (1 - std::inner_product(mean.begin(), mean.end(), mean.begin(), 0.0));
    }
    std::vector<double> scatter(at.dimensions);
    for (std::size_t cluster = 0; cluster < at.clusters; ++cluster) {
        if (cluster % 1024 == 1023) executor.checkpoint();
        const double size = step.cells[at.size(cluster)];
        const Vector centroid = step.centroids.row(cluster);
        for (std::size_t i = 0; i < mean.size(); ++i) {
            const double away = centroid[i] - mean[i];
            scatter[i] +=
                away * (2 * (step.cells[at.sum(cluster) + i] - size * centroid[i]) + size * away);
        }
    }
    return std::accumulate(scatter.begin(), scatter.end(), step.cells[at.inertia()]);
}

// Under cosine, rows that cancel each other leave their centroid where it is.
void move_to_mean(const Step& step, std::size_t cluster, std::span<float> next) {
    const Cells at = cells_for(step.centroids);
    const std::span<const double> sum = step.cells.subspan(at.sum(cluster), at.dimensions);
    double divisor = step.cells[at.size(cluster)];
    if (step.metric == Metric::cosine) {
        const double length =
            std::sqrt(std::inner_product(sum.begin(), sum.end(), sum.begin(), 0.0));
        divisor = length > divisor * kSameDirection ? length : 0;
    }
    if (divisor == 0) return copy_to(step.centroids.row(cluster), next.data());
    for (std::size_t i = 0; i < sum.size(); ++i) next[i] = static_cast<float>(sum[i] / divisor);
}

CentroidShift shift_of(std::span<double> squared_moves) {
    const auto farthest = std::ranges::max_element(squared_moves);
    const double largest = std::sqrt(std::exchange(*farthest, 0));
    return {largest, static_cast<std::size_t>(farthest - squared_moves.begin()),
            std::sqrt(std::ranges::max(squared_moves))};
}

}  // namespace

Farthest::Farthest(Metric metric, std::span<double> distances, std::span<float> rows)
    : distances_(distances),
      rows_(rows),
      dimensions_(distances.empty() ? 0 : rows.size() / distances.size()),
      least_(metric == Metric::cosine ? kSameDirection : 0) {
    find_nearest();
}

bool Farthest::nearer(std::size_t i, double distance, Vector other) const {
    if (distances_[i] != distance) return distances_[i] < distance;
    return distance != 0 && std::ranges::lexicographical_compare(other, row(i));
}

void Farthest::find_nearest() {
    nearest_ = 0;
    for (std::size_t i = 1; i < distances_.size(); ++i) {
        if (nearer(i, distances_[nearest_], row(nearest_))) nearest_ = i;
    }
}

void Farthest::offer(double distance, Vector row) {
    if (!wants(distance) || !nearer(nearest_, distance, row)) return;
    for (std::size_t i = 0; i < distances_.size(); ++i) {
        if (distances_[i] == distance && std::ranges::equal(this->row(i), row)) return;
    }
    distances_[nearest_] = distance;
    copy_to(row, &rows_[nearest_ * dimensions_]);
    find_nearest();
}

void Farthest::merge(const Farthest& other) {
    for (std::size_t i = 0; i < other.distances_.size(); ++i) {
        offer(other.distances_[i], other.row(i));
    }
}

std::vector<Vector> Farthest::rows() const {
    std::vector<std::size_t> order;
    for (std::size_t i = 0; i < distances_.size(); ++i) {
        if (distances_[i] > 0) order.push_back(i);
    }
    std::ranges::sort(
        order, [&](std::size_t a, std::size_t b) { return nearer(b, distances_[a], row(a)); });
    std::vector<Vector> rows(order.size());
    std::ranges::transform(order, rows.begin(), [&](std::size_t i) { return row(i); });
    return rows;
}

std::size_t Step::empty_clusters() const {
    const Cells at = cells_for(centroids);
    return static_cast<std::size_t>(std::ranges::count(cells.subspan(at.size(0), at.clusters), 0));
}

void Step::describe(Model& model) const {
    const Cells at = cells_for(centroids);
    model.sizes.resize(at.clusters);
    for (std::size_t cluster = 0; cluster < at.clusters; ++cluster) {
        model.sizes[cluster] = static_cast<std::int64_t>(cells[at.size(cluster)]);
    }
    model.inertia = cells[at.inertia()];
}

bool make_centroid(Metric metric, Vector from, std::span<float> to) {
    if (metric != Metric::cosine) {
        std::ranges::transform(from, to.begin(), [](float x) { return x + 0.0F; });
        return true;
    }
    const double length = norm(from);
    if (length == 0) return false;
    std::ranges::transform(from, to.begin(),
                           [&](float x) { return static_cast<float>(x / length) + 0.0F; });
    return true;
}

Update update(const Step& step, std::span<const Vector> seeds, double tolerance,
              std::span<float> next, Executor& executor) {
    const Cells at = cells_for(step.centroids);
    const auto place = [&](std::size_t cluster) {
        return next.subspan(at.sum(cluster), at.dimensions);
    };
    std::vector<double> moves(at.clusters);
    for_row_ranges(
        executor, at.clusters, 4 * at.dimensions, [&](std::size_t begin, std::size_t end) {
            for (std::size_t cluster = begin; cluster < end; ++cluster) {
                move_to_mean(step, cluster, place(cluster));
                moves[cluster] =
                    std::pow(l2_distance(place(cluster), step.centroids.row(cluster)), 2);
            }
        });

    double rows = 0;
    std::size_t reseeded = 0;
    for (std::size_t cluster = 0; cluster < at.clusters; ++cluster) {
        const double size = step.cells[at.size(cluster)];
        rows += size;
        if (size == 0 && reseeded < seeds.size()) {
            make_centroid(step.metric, seeds[reseeded++], place(cluster));
        }
    }
    if (reseeded > 0) return {true, false};
    const double moved = std::accumulate(moves.begin(), moves.end(), 0.0);
    if (moved == 0) return {false, true};
    const double values = rows * static_cast<double>(at.dimensions);
    return {true,
            tolerance > 0 && moved <= tolerance * total_scatter(step, rows, executor) / values,
            shift_of(moves)};
}

}  // namespace quarry::kmeans
