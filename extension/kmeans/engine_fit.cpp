#include "extension/kmeans/engine_fit.h"

#include <bit>

#include "engine/kmeans/arguments.h"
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

client::ManyPassJob& EngineFit::job_for(std::size_t dimensions) {
    if (job_) {
        if (dimensions == dimensions_) return *job_;
        throw pg::length_mismatch("vector", dimensions, "an earlier one", dimensions_);
    }
    if (!initial_.values.empty() && dimensions != initial_.dimensions) {
        throw pg::length_mismatch("vector", dimensions, "each centroid of initial",
                                  initial_.dimensions);
    }
    check_model_size(options_.k, dimensions);
    dimensions_ = dimensions;
    const auto put_arguments = [&](protocol::Writer& out) {
        out.put(options_).put(static_cast<std::uint32_t>(dimensions)).lend_array(initial_.values);
    };
    return job_.emplace(kFitJob, put_arguments, activity_);
}

void EngineFit::count(std::uint64_t rows) {
    rows_ += rows;
    activity_.advance(rows);
}

void EngineFit::add(Vector row) {
    client::ManyPassJob& job = job_for(row.size());
    if (tile_.empty()) {
        tile_ = {reinterpret_cast<float*>(job.buffer().data()),
                 protocol::plain_tile_rows(row.size_bytes()) * row.size()};
    }
    copy_to(row, &tile_[filled_]);
    filled_ += row.size();
    if (filled_ == tile_.size()) flush();
}

void EngineFit::flush() {
    if (!job_ || filled_ == 0) return;
    const std::size_t rows = filled_ / dimensions_;
    job_->keep(std::exchange(filled_, 0) * sizeof(float), static_cast<std::uint32_t>(rows));
    tile_ = {};
    count(rows);
}

void EngineFit::add_segment(index::Reader& index, const protocol::MaskRequest& segment,
                            const protocol::SlotMarks& slots) {
    if (marked(slots) == 0) return;
    const protocol::SlotMarks rest = job_for(index.meta().dimensions).keep_cached(segment, slots);
    count(marked(slots) - marked(rest));
    if (marked(rest) == 0) return;
    segment_.resize(kTileBufferBytes);
    const TileView tile(index.read_segment({segment.segment, 0, segment.version}, segment_).written,
                        segment_);
    for (std::uint32_t i = 0; i < tile.rows(); ++i) {
        if (protocol::is_marked(rest, tile.slot(i))) add(tile.values(i));
    }
}

Model EngineFit::run(protocol::JobStats& stats) {
    flush();
    if (!job_) return {};
    activity_.begin("clustering", 0);
    protocol::Message result = job_->run(stats);
    return get_model(result);
}

}  // namespace quarry::kmeans
