// A fit in the engine, and the backend's part in it: supplying the rows once.
#pragma once

#include <optional>

#include "extension/job/iterative_job.h"
#include "kernels/kmeans/model.h"

namespace quarry::kmeans {

// The job opens with the first row, whose length all must have.
class EngineRows {
public:
    EngineRows(const EngineRows&) = delete;
    EngineRows& operator=(const EngineRows&) = delete;
    virtual ~EngineRows() = default;

    void add(Vector row);

    // The rows of a segment that a mask marks: from the engine's cache if it has them, and else
    // from the index's pages.
    void add_segment(index::Reader& index, const protocol::MaskRequest& segment,
                     const protocol::SlotMarks& slots);

    // Both hold once all the rows have been sent. Without rows they are 0.
    std::uint64_t rows() const { return rows_; }
    std::uint32_t dimensions() const { return dimensions_; }

protected:
    EngineRows(const char* job, const Options& options, client::Activity& activity)
        : name_(job), options_(options), activity_(activity) {}

    // Those that follow the options and the dimensions.
    virtual void put_arguments(protocol::Writer& out) const = 0;

    // Sends the last rows. Null if there were none at all.
    client::IterativeJob* loaded_job();

    const Options& options() const { return options_; }
    client::Activity& activity() const { return activity_; }

private:
    client::IterativeJob& job_for(std::size_t dimensions);
    void flush();
    void count(std::uint64_t rows);

    const char* name_;
    Options options_;
    client::Activity& activity_;
    std::optional<client::IterativeJob> job_;
    std::uint32_t dimensions_ = 0;
    std::uint64_t rows_ = 0;
    std::span<float> tile_;
    std::size_t filled_ = 0;                  // values of the tile
    std::unique_ptr<pg::LocalSink> segment_;  // takes the rows of a segment that `wanted_` marks
    protocol::SlotMarks wanted_{};
};

class EngineFit final : public EngineRows {
public:
    // `initial` is k centroids, or empty.
    EngineFit(const Options& options, const Matrix& initial, client::Activity& activity);

    Model run(protocol::JobStats& stats);

private:
    void put_arguments(protocol::Writer& out) const override;

    Matrix initial_;
};

// Throws unless rows of this length suit those centroids, if there are any.
void check_initial(const Matrix& initial, std::size_t dimensions);

}  // namespace quarry::kmeans
