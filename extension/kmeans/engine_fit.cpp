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

client::IterativeJob& EngineRows::job_for(std::size_t dimensions) {
    if (job_) {
        if (dimensions == dimensions_) return *job_;
        throw pg::length_mismatch("vector", dimensions, "an earlier one", dimensions_);
    }
    check_model_size(options_.k, dimensions);
    dimensions_ = static_cast<std::uint32_t>(dimensions);
    return job_.emplace(
        name_, [&](protocol::Writer& out) { put_arguments(out.put(options_).put(dimensions_)); },
        activity_);
}

void EngineRows::count(std::uint64_t rows) {
    rows_ += rows;
    activity_.advance(rows);
}

void EngineRows::add(Vector row) {
    client::IterativeJob& job = job_for(row.size());
    if (tile_.empty()) {
        tile_ = {reinterpret_cast<float*>(job.tile_buffer().data()),
                 protocol::plain_tile_rows(row.size_bytes()) * row.size()};
    }
    copy_to(row, &tile_[filled_]);
    filled_ += row.size();
    if (filled_ == tile_.size()) flush();
}

void EngineRows::flush() {
    if (!job_ || filled_ == 0) return;
    const std::size_t rows = filled_ / dimensions_;
    job_->keep(std::exchange(filled_, 0) * sizeof(float), static_cast<std::uint32_t>(rows));
    tile_ = {};
    count(rows);
}

void EngineRows::add_segment(index::Reader& index, const protocol::MaskRequest& segment,
                             const protocol::SlotMarks& slots) {
    if (marked(slots) == 0) return;
    const protocol::SlotMarks rest = job_for(index.meta().dimensions).keep_cached(segment, slots);
    count(marked(slots) - marked(rest));
    if (marked(rest) == 0) return;
    if (!segment_) {
        segment_ = std::make_unique<pg::LocalSink>([this](const TileView& tile) {
            for (std::uint32_t i = 0; i < tile.rows(); ++i) {
                if (protocol::is_marked(wanted_, tile.slot(i))) add(tile.values(i));
            }
        });
    }
    wanted_ = rest;
    segment_->submit(index.read_segment({segment.segment, 0, segment.version}, *segment_).written);
}

client::IterativeJob* EngineRows::loaded_job() {
    flush();
    return job_ ? &*job_ : nullptr;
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
