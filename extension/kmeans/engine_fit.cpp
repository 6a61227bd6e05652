#include "extension/kmeans/engine_fit.h"

#include <bit>

#include "engine/protocol/kmeans.h"
#include "extension/kmeans/model.h"
#include "extension/pg/vectors.h"

namespace quarry::kmeans {
namespace {

std::uint64_t marked(const protocol::SlotMarks& slots) {
    std::uint64_t count = 0;
    for (const std::uint64_t word : slots) count += std::popcount(word);
    return count;
}

}  // namespace

RowWriter::RowWriter(client::IterativeJob& job, std::uint32_t dimensions)
    : dimensions_(dimensions),
      tiles_(job.writer({kMaxCopyBytes, protocol::plain_tile_rows(dimensions * sizeof(float))})) {}

void RowWriter::add(Vector row) {
    if (row.size() != dimensions_)
        throw pg::length_mismatch("vector", row.size(), "an earlier one", dimensions_);
    tiles_.add(std::as_bytes(row));
}

client::IterativeJob& EngineRows::open(std::size_t dimensions) {
    if (job_) {
        if (dimensions == dimensions_) return *job_;
        throw pg::length_mismatch("vector", dimensions, "an earlier one", dimensions_);
    }
    check_model_size(options_.k, dimensions);
    dimensions_ = static_cast<std::uint32_t>(dimensions);
    job_ = std::make_unique<client::IterativeJob>(
        name_, [&](protocol::Writer& out) { put_arguments(out.put(options_).put(dimensions_)); },
        activity_);
    writer_ = std::make_unique<RowWriter>(*job_, dimensions_);
    return *job_;
}

void EngineRows::add(Vector row) {
    if (!job_) open(row.size());
    writer_->add(row);
    ++rows_;
}

void EngineRows::add_segment(index::Reader& index, const protocol::MaskRequest& segment,
                             const protocol::SlotMarks& slots) {
    if (marked(slots) == 0) return;
    const protocol::SlotMarks rest = open(index.meta().dimensions).keep_cached(segment, slots);
    count(marked(slots) - marked(rest));
    activity_.advance(marked(slots));
    if (marked(rest) == 0) return;
    if (!segment_) {
        segment_ = std::make_unique<pg::LocalSink>([this](const TileView& tile) {
            for (std::uint32_t i = 0; i < tile.rows(); ++i) {
                if (protocol::is_marked(wanted_, tile.slot(i))) add(tile.values(i));
            }
        });
    }
    wanted_ = rest;
    segment_->submit(index.read_segment({segment.segment}, *segment_).header.shape);
}

client::IterativeJob* EngineRows::loaded_job() {
    if (writer_) writer_->flush();
    return job();
}

void check_initial(const Matrix& initial, std::size_t dimensions) {
    if (initial.values.empty() || dimensions == initial.dimensions) return;
    throw pg::length_mismatch("vector", dimensions, "each centroid of initial", initial.dimensions);
}

EngineFit::EngineFit(const Options& options, const Matrix& initial, client::Activity& activity)
    : EngineRows(kFitJob, options, activity), initial_(initial) {}

void EngineFit::put_arguments(protocol::Writer& out) const {
    check_initial(initial_, dimensions());
    out.lend_array(initial_.values);
}

Model EngineFit::run(protocol::JobStats& stats) {
    client::IterativeJob* job = loaded_job();
    if (job == nullptr) return {};
    activity().begin("clustering", 0);
    protocol::Message result = job->run(stats);
    return get_model(result);
}

}  // namespace quarry::kmeans
