// Writes a new index, with one segment in memory at a time.
#pragma once

#include <vector>

#include "engine/protocol/wire.h"
#include "extension/storage/page_writer.h"
#include "extension/storage/tuple.h"

namespace quarry::index {

class Builder {
public:
    // A build that starts again gets an empty file again.
    Builder(Relation index, ForkNumber fork);

    // A parallel worker's writes only segments, and ends with save(). The leader's combines that.
    explicit Builder(Relation index);
    void save(protocol::Writer& out);
    void combine(protocol::Message& saved);

    const Meta& meta() const { return meta_; }

    // The centroids come first, and then each list's rows together. Rows with no list come last,
    // since inserts go on there.
    void add_centroid(Vector centroid);
    void add(const Tuple& tuple, std::uint32_t list = kNoList);

    void finish(const approximate::Calibration& calibration = {});

private:
    void append(const Tuple& tuple, std::uint32_t list);
    void close_segment();
    void write_segment(std::uint32_t capacity);
    void write_directory(BlockNumber first_extra);

    PageWriter pages_;
    Meta meta_;
    std::vector<Segment> directory_;
    Segment segment_{};
    std::vector<Entry> entries_;
    std::string data_;
};

}  // namespace quarry::index
