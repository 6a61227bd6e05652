// What one iteration gathers from rows: the sums of the clusters and then, if some are empty, the
// farthest rows. Both merge, so the rows may be passed in any parts and on any servers.
#pragma once

#include <optional>

#include "kernels/kmeans/assigner.h"

namespace quarry::kmeans {

// In one iteration; further empty clusters wait for the next.
inline constexpr std::size_t kMaxReseeded = 1024;

class Accumulation {
public:
    explicit Accumulation(const Options& options)
        : metric_(options.metric), strategy_(options.strategy) {}

    // The memory that it takes, a CPU assigner's included.
    std::size_t bytes(const Cells& at, unsigned threads) const;

    // The rows that each pass will see.
    void expect(std::uint64_t rows) { rows_ += rows; }
    std::uint64_t rows() const { return rows_; }

    // Each begins a pass. The centroids must stay as they are until the next sums begin.
    void begin_sums(Matrix centroids, const CentroidShift& shift, Executor& executor);
    void begin_farthest(std::size_t count);  // keeps the sums
    void end_pass();

    // What the pass is about. While it sums, it wants no rows.
    const Matrix& centroids() const { return centring_->centroids(); }
    const CentroidShift& shift() const { return shift_; }
    std::size_t rows_wanted() const { return far_distances_.size(); }

    // Both are for the current pass alone.
    AssignerTask task(Executor& executor) const {
        return {*centring_, executor, strategy_, rows_, shift_};
    }
    Assigner& cpu_assigner(Executor& executor);

    // Takes some of the tiles. Threads may call it at once, each with its own assigner.
    void pass(Assigner& assigner, const Tiles& tiles);

    struct Found {
        std::span<const double> numbers;  // the cells, or the distances of the rows
        std::span<const float> rows;
    };
    // Of the pass that has ended.
    Found found() const;
    // Takes what the same pass has found elsewhere. Returns false if it cannot be that.
    bool merge(const Found& other);

    std::span<const double> cells() const { return totals_.cells; }
    // The farthest first. They last until the next pass begins.
    std::vector<Vector> farthest() const {
        return farthest_ ? farthest_->rows() : std::vector<Vector>();
    }

private:
    Metric metric_;
    reduction::Strategy strategy_;
    std::uint64_t rows_ = 0;
    CentroidShift shift_;
    std::unique_ptr<CentringTransform> centring_;
    std::unique_ptr<Assigner> cpu_;
    Totals totals_;
    std::vector<double> far_distances_;
    std::vector<float> far_rows_;
    std::optional<Farthest> farthest_;
};

}  // namespace quarry::kmeans
