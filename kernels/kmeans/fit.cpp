#include "kernels/kmeans/fit.h"

namespace quarry::kmeans {

// With nothing to seed, the sample only tells whether there are k distinct rows.
std::size_t sample_capacity(const Options& options, std::uint32_t dimensions, bool has_initial) {
    return has_initial && options.restarts == 1 ? options.k
                                                : sample_capacity(options.k, dimensions);
}

Fit::Fit(const Options& options, std::uint32_t dimensions, std::span<const float> initial,
         ChooseSeeds choose)
    : options_(options),
      dimensions_(dimensions),
      initial_(initial),
      choose_seeds_(std::move(choose)),
      sample_(options, dimensions, sample_capacity(options, dimensions, !initial.empty())),
      accumulation_(options) {}

// There are the current, the next and the best centroids.
std::size_t Fit::bytes(std::uint64_t rows, unsigned threads) const {
    const std::size_t k = std::min<std::uint64_t>(options_.k, rows);
    return sample_.bytes(rows) + 3 * k * (dimensions_ + 4) * sizeof(float) +
           accumulation_.bytes({k, dimensions_}, threads);
}

void Fit::admit(Matrix rows, std::span<const Sample::Candidate> candidates) {
    sample_.add(rows, candidates);
    accumulation_.expect(rows.rows());
}

void Fit::admit(WeightedRows sample, std::uint64_t rows) {
    sampled_ = std::move(sample);
    accumulation_.expect(rows);
}

bool Fit::next_pass(Executor& executor) {
    accumulation_.end_pass();
    if (phase_ == Phase::reading) {
        if (sampled_.weights.empty()) sampled_ = sample_.take(executor);
        return !sampled_.weights.empty() && begin_run(executor);
    }
    if (phase_ == Phase::reseeding) return iterate(executor);
    const std::size_t empty = step().empty_clusters();
    if (empty > 0) current_.converged = false;
    if (current_.converged || current_.iterations == options_.max_iterations)
        return end_run(executor);
    if (empty == 0) return iterate(executor);
    phase_ = Phase::reseeding;
    accumulation_.begin_farthest(std::min(empty, kMaxReseeded));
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
        current_.centroids = choose_seeds_(options_, run_, sampled_, executor);
    }
    if (++run_ == options_.restarts) sampled_ = {};
    begin_sums({}, executor);
    return true;
}

void Fit::begin_sums(const CentroidShift& shift, Executor& executor) {
    phase_ = Phase::summing;
    accumulation_.begin_sums(current_.matrix(), shift, executor);
}

bool Fit::iterate(Executor& executor) {
    const std::vector<Vector> seeds = accumulation_.farthest();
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
    begin_sums(change.shift, executor);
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
