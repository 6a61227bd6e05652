// Reads an index as tiles, while others write to it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/protocol/messages.h"
#include "extension/storage/pages.h"
#include "extension/storage/tile_sink.h"

namespace quarry::index {

// For functions that tell about all the rows of an index that a user named.
void require_reader(Relation index);

// Must be made after the snapshot is taken: every row that the snapshot sees is then in the index
// at meta().version, and stays there. Holds no pin between calls.
class Reader {
public:
    explicit Reader(Relation index) : index_(index), meta_(PageReader(index).meta()) {}

    // For a worker, with what its leader has read.
    Reader(Relation index, const Meta& meta) : index_(index), meta_(meta) {}

    Relation relation() const { return index_; }
    const Meta& meta() const { return meta_; }
    protocol::IndexKey key() const;

    // How many values a row has on average.
    std::uint32_t mean_length() const;

    std::vector<protocol::SegmentState> manifest();

    // As it is now, which may be later than meta().
    Segment segment(std::uint32_t number);

    struct Changes {
        TileShape written;
        std::vector<std::uint32_t> emptied;
    };

    // Builds a tile of the rows in the sink's buffer, and leaves it to the caller to submit.
    Changes read_segment(const protocol::SegmentRequest& request, pg::TileSink& sink);

    // Nothing if the slot has changed since. The row lasts until the next call.
    std::optional<Row> read_row(const protocol::RowRequest& request);

    void read_all(pg::TileSink& sink);

    // The rows that all of the above leave out, since no tile takes them.
    void read_oversized(const std::function<void(const Row&)>& receive);

    // The ids of a segment's NULL vectors, or of all its rows.
    std::vector<std::uint64_t> read_ids(std::uint32_t segment, bool only_nulls);

    // Whether VACUUM has emptied a slot since this reader was made.
    bool vacuumed_since() const { return PageReader(index_).meta().emptied_at != meta_.emptied_at; }

private:
    SegmentRef ref_of(PageReader& pages, std::uint64_t segment);
    Changes copy_segment(PageReader& pages, const Segment& segment,
                         const protocol::SegmentRequest& request, pg::TileSink& sink);
    void copy_row(PageReader& pages, const Segment& segment, const Entry& entry,
                  std::span<float> values);
    std::size_t length_of(const Entry& entry) const;
    void check(std::span<const float> values) const;

    Relation index_;
    Meta meta_;
    std::vector<BlockNumber> directory_{kFirstDirectoryBlock};
    std::vector<float> values_;
    std::string payload_;
};

}  // namespace quarry::index
