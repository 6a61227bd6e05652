#include "kernels/kmeans/accumulation.h"

namespace quarry::kmeans {

std::size_t Accumulation::bytes(const Cells& at, unsigned threads) const {
    return at.count() * sizeof(double) +
           std::min(at.clusters, kMaxReseeded) * (at.dimensions + 4) * sizeof(float) +
           cpu_assigner_bytes(at.clusters, at.dimensions, strategy_, threads);
}

void Accumulation::begin_sums(Matrix centroids, const CentroidShift& shift, Executor& executor) {
    farthest_.reset();
    far_distances_.clear();
    shift_ = shift;
    centring_ = std::make_unique<CentringTransform>(metric_, centroids, executor);
    totals_.cells.resize(cells_for(centroids).count());
    for_row_ranges(executor, totals_.cells.size(), 1, [&](std::size_t begin, std::size_t end) {
        std::fill_n(&totals_.cells[begin], end - begin, 0);
    });
}

void Accumulation::begin_farthest(std::size_t count) {
    far_distances_.assign(count, 0);
    far_rows_.assign(count * centroids().dimensions, 0);
    farthest_.emplace(metric_, far_distances_, far_rows_);
}

void Accumulation::end_pass() {
    if (cpu_) std::exchange(cpu_, nullptr)->flush(totals_);
}

Assigner& Accumulation::cpu_assigner(Executor& executor) {
    if (!cpu_) cpu_ = make_cpu_assigner(task(executor));
    return *cpu_;
}

void Accumulation::pass(Assigner& assigner, const Tiles& tiles) {
    if (!farthest_) return assigner.sum(tiles, totals_);
    assigner.list(tiles.rows, [&, &farthest = *farthest_](std::span<const Assignment> found,
                                                          const std::function<Matrix()>& fetch) {
        const std::lock_guard lock(totals_.mutex);
        Matrix rows;
        for (std::size_t i = 0; i < found.size(); ++i) {
            if (!farthest.wants(found[i].distance)) continue;
            if (rows.values.empty()) rows = fetch();
            farthest.offer(found[i].distance, rows.row(i));
        }
    });
}

Accumulation::Found Accumulation::found() const {
    return farthest_ ? Found{far_distances_, far_rows_} : Found{totals_.cells, {}};
}

bool Accumulation::merge(const Found& other) {
    const Found own = found();
    if (other.numbers.size() != own.numbers.size() || other.rows.size() != own.rows.size() ||
        !std::ranges::all_of(other.numbers, [](double x) { return std::isfinite(x); }) ||
        !all_finite(other.rows)) {
        return false;
    }
    if (!farthest_) {
        totals_.add(0, other.numbers);
        return true;
    }
    const Matrix rows{other.rows, centroids().dimensions};
    for (std::size_t i = 0; i < rows.rows(); ++i) farthest_->offer(other.numbers[i], rows.row(i));
    return true;
}

}  // namespace quarry::kmeans
