// A fit in the engine, and the backend's part in it: supplying the rows once.
#pragma once

#include <optional>

#include "extension/client/many_pass_job.h"
#include "kernels/kmeans/model.h"

namespace quarry::kmeans {

// The job opens with the first row, whose length all must have.
class EngineFit {
public:
    // `initial` is k centroids, or empty.
    EngineFit(const Options& options, const Matrix& initial, status::Activity& activity)
        : options_(options), initial_(initial), activity_(activity) {}

    void add(Vector row);

    // The rows of a segment that a mask marks: from the engine's cache if it has them, and else
    // from the index's pages.
    void add_segment(index::Reader& index, const protocol::MaskRequest& segment,
                     const protocol::SlotMarks& slots);

    std::uint64_t rows() const { return rows_; }
    Model run(protocol::JobStats& stats);

private:
    client::ManyPassJob& job_for(std::size_t dimensions);
    void flush();
    void count(std::uint64_t rows);

    const Options& options_;
    Matrix initial_;
    status::Activity& activity_;
    std::optional<client::ManyPassJob> job_;
    std::size_t dimensions_ = 0;
    std::uint64_t rows_ = 0;
    std::span<float> tile_;
    std::size_t filled_ = 0;  // values of the tile
    BigVector<std::byte> segment_;
};

}  // namespace quarry::kmeans
