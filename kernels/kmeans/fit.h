// Lloyd's algorithm around its passes: seeding, restarts, reseeding and the stopping rule. The
// caller has the rows, and the processors:
//
//     Fit fit(options, dimensions, {});
//     for (tile : tiles) fit.admit(tile, executor);
//     while (fit.next_pass(executor)) fit.pass(fit.cpu_assigner(executor), tiles);
#pragma once

#include <optional>

#include "kernels/kmeans/assigner.h"
#include "kernels/kmeans/sample.h"
#include "kernels/kmeans/step.h"

namespace quarry::kmeans {

class Fit {
public:
    // `initial` is k centroids for the first run, or empty. It must outlive this.
    Fit(const Options& options, std::uint32_t dimensions, std::span<const float> initial);

    // The memory that it takes with this many rows, a CPU assigner's included.
    std::size_t bytes(std::uint64_t rows, unsigned threads) const;

    void admit(Matrix rows, Executor& executor);
    std::uint64_t rows() const { return rows_; }

    // Ends the pass before, if there was one. Returns whether there is to be another.
    bool next_pass(Executor& executor);

    // Whether the pass looks for rows, which a GPU's assigner then fetches a tile at a time.
    bool reseeding() const { return phase_ == Phase::reseeding; }

    // Both are for the current pass alone.
    AssignerTask task(Executor& executor) const {
        return {*frame_, executor, options_.strategy, rows_, drift_};
    }
    Assigner& cpu_assigner(Executor& executor);

    // Takes some of the tiles. Threads may call it at once, each with its own assigner.
    void pass(Assigner& assigner, const Tiles& tiles);

    const Model& best() const { return best_; }

private:
    enum class Phase : std::uint8_t {
        reading,
        summing,    // also for the sizes and the inertia of the final centroids
        reseeding,  // looks for the farthest rows, and keeps the sums of the pass before
    };

    Step step() const { return {options_.metric, current_.matrix(), totals_.cells}; }
    bool begin_run(Executor& executor);
    void begin_sums(const Drift& drift, Executor& executor);
    void begin_reseeding(std::size_t empty);
    bool iterate(Executor& executor);
    void drop_empty_clusters();
    bool end_run(Executor& executor);

    Options options_;
    std::uint32_t dimensions_;
    std::span<const float> initial_;
    Sample sample_;
    WeightedRows sampled_;
    std::uint64_t rows_ = 0;

    Phase phase_ = Phase::reading;
    std::uint32_t run_ = 0;
    Model current_;
    Model best_;
    Drift drift_;
    std::unique_ptr<Frame> frame_;
    std::unique_ptr<Assigner> cpu_;
    Totals totals_;
    std::vector<double> far_distances_;
    std::vector<float> far_rows_;
    std::optional<Farthest> farthest_;
};

}  // namespace quarry::kmeans
