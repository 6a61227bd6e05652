#include "kernels/kmeans/fit.h"

#include "kernels/kmeans/seeding.h"

namespace quarry::kmeans {
namespace {

// In one iteration; further empty clusters wait for the next.
constexpr std::size_t kMostReseeded = 1024;

// With nothing to seed, the sample only tells whether there are k distinct rows.
std::size_t capacity_for(const Options& options, std::uint32_t dimensions, bool has_initial) {
    return has_initial && options.restarts == 1 ? options.k
                                                : sample_capacity(options.k, dimensions);
}

}  // namespace

Fit::Fit(const Options& options, std::uint32_t dimensions, std::span<const float> initial)
    : options_(options),
      dimensions_(dimensions),
      initial_(initial),
      sample_(options, dimensions, capacity_for(options, dimensions, !initial.empty())) {}

// Beside the totals there are the current, the next and the best centroids, and the farthest rows.
std::size_t Fit::bytes(std::uint64_t rows, unsigned threads) const {
    const std::size_t k = std::min<std::uint64_t>(options_.k, rows);
    return sample_.bytes(rows) + Cells{k, dimensions_}.count() * sizeof(double) +
           (3 * k + std::min(k, kMostReseeded)) * (dimensions_ + 4) * sizeof(float) +
           cpu_assigner_bytes(k, dimensions_, options_.strategy, threads);
}

void Fit::admit(Matrix rows, Executor& executor) {
    sample_.add(rows, executor);
    rows_ += rows.rows();
}

Assigner& Fit::cpu_assigner(Executor& executor) {
    if (!cpu_) cpu_ = make_cpu_assigner(task(executor));
    return *cpu_;
}

void Fit::pass(Assigner& assigner, const Tiles& tiles) {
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

bool Fit::next_pass(Executor& executor) {
    if (cpu_) std::exchange(cpu_, nullptr)->flush(totals_);
    if (phase_ == Phase::reading) {
        sampled_ = sample_.take(executor);
        return !sampled_.weights.empty() && begin_run(executor);
    }
    if (phase_ == Phase::reseeding) return iterate(executor);
    const std::size_t empty = step().empty_clusters();
    if (empty > 0) current_.converged = false;
    if (current_.converged || current_.iterations == options_.max_iterations)
        return end_run(executor);
    if (empty == 0) return iterate(executor);
    begin_reseeding(empty);
    return true;
}

// With fewer distinct rows than k, those rows are the answer.
bool Fit::begin_run(Executor& executor) {
    if (run_ == options_.restarts) return false;
    current_ = {{options_.metric, dimensions_}};
    if (sampled_.weights.size() < options_.k) {
        current_.centroids.swap(sampled_.values);
        current_.converged = true;
        options_.restarts = 1;
    } else if (run_ == 0 && !initial_.empty()) {
        current_.centroids.resize(initial_.size());
        for (std::size_t at = 0; at < initial_.size(); at += dimensions_) {
            make_centroid(options_.metric, initial_.subspan(at, dimensions_),
                          {&current_.centroids[at], dimensions_});
        }
    } else {
        current_.centroids = choose_seeds(options_, run_, sampled_, executor);
    }
    if (++run_ == options_.restarts) sampled_ = {};
    begin_sums({}, executor);
    return true;
}

void Fit::begin_sums(const Drift& drift, Executor& executor) {
    drift_ = drift;
    phase_ = Phase::summing;
    frame_ = std::make_unique<Frame>(options_.metric, current_.matrix(), executor);
    totals_.cells.resize(cells_for(current_.matrix()).count());
    for_row_ranges(executor, totals_.cells.size(), 1, [&](std::size_t begin, std::size_t end) {
        std::fill_n(&totals_.cells[begin], end - begin, 0);
    });
}

void Fit::begin_reseeding(std::size_t empty) {
    phase_ = Phase::reseeding;
    far_distances_.assign(std::min(empty, kMostReseeded), 0);
    far_rows_.resize(far_distances_.size() * dimensions_);
    farthest_.emplace(options_.metric, far_distances_, far_rows_);
}

bool Fit::iterate(Executor& executor) {
    const std::vector<Vector> seeds = farthest_ ? farthest_->rows() : std::vector<Vector>();
    farthest_.reset();
    if (phase_ == Phase::reseeding && seeds.empty()) {
        drop_empty_clusters();
        begin_sums({}, executor);
        return true;
    }
    BigVector<float> next(current_.centroids.size());
    const Update change = update(step(), seeds, options_.tolerance, next, executor);
    current_.centroids.swap(next);
    current_.converged = change.converged;
    ++current_.iterations;
    if (!change.moved) return end_run(executor);
    begin_sums(change.drift, executor);
    return true;
}

// Every row lies on a centroid. That happens under cosine, where rows whose unit vectors differ in
// their last bits still have one direction.
void Fit::drop_empty_clusters() {
    step().describe(current_);
    BigVector<float> kept;
    for (std::size_t cluster = 0; cluster < current_.sizes.size(); ++cluster) {
        if (current_.sizes[cluster] > 0) append(kept, current_.matrix().row(cluster));
    }
    current_.centroids.swap(kept);
}

// A later run must win by more than the order of the sums could explain.
bool Fit::end_run(Executor& executor) {
    step().describe(current_);
    if (best_.sizes.empty() || current_.inertia < best_.inertia * (1 - 1e-9))
        best_ = std::move(current_);
    return begin_run(executor);
}

}  // namespace quarry::kmeans
