// A fit in the engine, and the backend's part in it: supplying the rows once.
#pragma once

#include <optional>

#include "extension/job/iterative_job.h"
#include "kernels/kmeans/model.h"

namespace quarry::kmeans {

// Sends rows, which must all have one length, to a job.
class RowWriter {
public:
    RowWriter(client::IterativeJob& job, std::uint32_t dimensions);

    void add(Vector row);
    void flush() { tiles_.flush(); }

private:
    std::uint32_t dimensions_;
    client::TileWriter tiles_;
};

// The job opens with the first row.
class EngineRows {
public:
    EngineRows(const EngineRows&) = delete;
    EngineRows& operator=(const EngineRows&) = delete;
    virtual ~EngineRows() = default;

    void add(Vector row);

    // For workers to attach to. Null until it has been opened.
    client::IterativeJob* job() const { return job_.get(); }
    client::IterativeJob& open(std::size_t dimensions);
    void count(std::uint64_t rows) { rows_ += rows; }

    // The rows of a segment that a mask marks: from the engine's cache if it has them, and else
    // from the index's pages.
    void add_segment(index::Reader& index, const protocol::MaskRequest& segment,
                     const protocol::SlotMarks& slots);

    client::Activity& activity() const { return activity_; }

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

private:
    const char* name_;
    Options options_;
    client::Activity& activity_;
    std::unique_ptr<client::IterativeJob> job_;
    std::unique_ptr<RowWriter> writer_;
    std::uint32_t dimensions_ = 0;
    std::uint64_t rows_ = 0;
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
