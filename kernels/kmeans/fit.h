// Lloyd's algorithm around its passes: seeding, restarts, reseeding and the stopping rule. The
// caller has the rows, and the processors:
//
//     Fit fit(options, dimensions, {});
//     for (tile : tiles) fit.admit(tile, executor);
//     Accumulation& sums = fit.accumulation();
//     while (fit.next_pass(executor)) sums.pass(sums.cpu_assigner(executor), tiles);
#pragma once

#include "kernels/kmeans/accumulation.h"
#include "kernels/kmeans/seeding.h"

namespace quarry::kmeans {

// How many distinct rows a fit samples.
std::size_t sample_capacity(const Options& options, std::uint32_t dimensions, bool has_initial);

class Fit {
public:
    // `initial` is k centroids for the first run, or empty. It must outlive this.
    // `choose` must return what choose_seeds() would, but may have it run elsewhere.
    using ChooseSeeds = std::function<decltype(choose_seeds)>;
    Fit(const Options& options, std::uint32_t dimensions, std::span<const float> initial,
        ChooseSeeds choose = choose_seeds);

    // The memory that it takes with this many rows, a CPU assigner's included.
    std::size_t bytes(std::uint64_t rows, unsigned threads) const;

    const Sample& sample() const { return sample_; }
    void admit(Matrix rows, std::span<const Sample::Candidate> candidates);
    void admit(Matrix rows, Executor& executor) { admit(rows, sample_.candidates(rows, executor)); }
    // Instead, for rows that are elsewhere: their sample, and their number.
    void admit(WeightedRows sample, std::uint64_t rows);
    std::uint64_t rows() const { return accumulation_.rows(); }

    // Ends the pass before, if there was one. Returns whether there is to be another.
    bool next_pass(Executor& executor);

    // The current pass.
    Accumulation& accumulation() { return accumulation_; }
    const Accumulation& accumulation() const { return accumulation_; }

    const Model& best() const { return best_; }

private:
    enum class Phase : std::uint8_t {
        reading,
        summing,    // also for the sizes and the inertia of the final centroids
        reseeding,  // looks for the farthest rows, and keeps the sums of the pass before
    };

    Step step() const { return {options_.metric, current_.matrix(), accumulation_.cells()}; }
    bool begin_run(Executor& executor);
    void begin_sums(const CentroidShift& shift, Executor& executor);
    bool iterate(Executor& executor);
    void drop_empty_clusters();
    bool end_run(Executor& executor);

    Options options_;
    std::uint32_t dimensions_;
    std::span<const float> initial_;
    ChooseSeeds choose_seeds_;
    Sample sample_;
    WeightedRows sampled_;

    Phase phase_ = Phase::reading;
    std::uint32_t run_ = 0;
    Model current_;
    Model best_;
    Accumulation accumulation_;
};

}  // namespace quarry::kmeans
