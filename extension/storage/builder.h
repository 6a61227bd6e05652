// Writes a new index, with one segment of values and one of NULLs in memory at a time.
#pragma once

#include <vector>

#include "engine/protocol/wire.h"
#include "extension/storage/page_writer.h"
#include "extension/storage/tuple.h"

namespace quarry::index {

class Builder {
public:
    Builder(Relation index, ForkNumber fork);

    // Before the first row. Without one, the first inserts fit it.
    void set_quantizer(Quantizer quantizer) { quantizer_ = std::move(quantizer); }

    // Of those that have a value.
    void expect_rows(double rows) { expected_rows_ = rows; }

    // A parallel worker makes its builder from the leader's share(), writes only segments, and ends
    // with save(). The leader passes that to combine(). Each process leaves its last segment short.
    Builder(Relation index, protocol::Message& shared);
    void share(protocol::Writer& out) const;
    void save(protocol::Writer& out);
    void combine(protocol::Message& saved);

    const Meta& meta() const { return meta_; }

    void add(Tuple& tuple);
    void finish();

private:
    struct OpenSegment {
        Segment header{};
        std::vector<Entry> entries;
        std::string codes;
        std::string values;
        std::string heap;
    };

    void close(OpenSegment& segment);
    BlockNumber take_blocks(const OpenSegment& segment, BlockNumber count);
    Stream write(PageKind kind, std::span<const std::byte> bytes, BlockNumber& next);

    PageWriter pages_;
    Meta meta_;
    std::optional<Quantizer> quantizer_;
    std::vector<Summary> directory_;
    OpenSegment rows_;
    OpenSegment nulls_;

    // Blocks that are reserved for further segments of one size.
    struct Run {
        BlockNumber next = 0;
        BlockNumber segment_blocks = 0;
        std::uint32_t segments = 0;
    };
    Run run_;
    double expected_rows_ = 0;
};

}  // namespace quarry::index
