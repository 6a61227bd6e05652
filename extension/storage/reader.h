// Reads an index as tiles, while others write to it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/protocol/messages.h"
#include "extension/storage/pages.h"
#include "extension/storage/tile_sink.h"
#include "extension/storage/tuple.h"

namespace quarry::index {

// For functions that tell about all the rows of an index that a user named.
void require_reader(Relation index);

// Null if the index had none when `meta` was read, or has taken another since. The session keeps
// it.
std::shared_ptr<const Quantizer> quantizer_of(Relation index, const Meta& meta);

// The model of its lists as it is now. It has no bytes if there are none, or if the index has been
// emptied since `meta` was read.
struct StoredModel {
    protocol::ModelName name;
    std::vector<std::byte> bytes = {};
};
StoredModel model_of(Relation index, const Meta& meta);

// The filled slots of a segment, as they were at one moment.
struct Entries {
    struct Filled {
        std::uint32_t slot;
        Entry entry;
    };

    BlockNumber block;
    Segment segment;
    std::vector<Filled> filled;
};

// Must be made after the snapshot is taken: every row that the snapshot sees is then in the index
// at meta().version, and stays there. Segments are read as they are now, which may be later. Holds
// no pin between calls.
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

    std::vector<protocol::SegmentState> manifest() const;

    // What the versions after `since` changed, up to meta()'s: as many of the last as are known.
    std::vector<LogRecord> changes_since(std::uint64_t since) const;

    // Of any length, and NULLs too.
    Entries entries(std::uint32_t segment, BufferAccessStrategy strategy = nullptr) const;

    struct Update {
        protocol::SegmentUpdate header;
        std::vector<protocol::RowNote> notes = {};  // one for each row
        std::vector<std::uint64_t> occupied = {};   // for a patch, if slots have been emptied
    };

    // Both build a tile in the sink's buffer, and leave it to the caller to submit. A patch that
    // would be large comes as the whole segment.
    Update read_segment(const protocol::SegmentRequest& request, pg::TileSink& sink) const;
    // The patch that these records, all of one segment, amount to. Nothing if they are not all
    // inserts of small rows that are still there.
    std::optional<Update> read_inserts(std::span<const LogRecord> records,
                                       pg::TileSink& sink) const;

    // Requests of one segment, in the order of their slots. Returns false if a slot has changed
    // since. A row lasts until `receive` returns.
    bool read_rows(std::span<const protocol::RowRequest> requests,
                   const std::function<void(Row)>& receive) const;

    void read_all(pg::TileSink& sink) const;

    // The rows that read_segment() and read_all() leave out, since no tile takes them.
    void read_oversized(const std::function<void(Row)>& receive) const;

    // The ids of a segment's NULL vectors, or of all its rows.
    std::vector<std::uint64_t> read_ids(std::uint32_t segment, bool only_nulls) const;

    // Whether VACUUM has emptied a slot since this reader was made.
    bool vacuumed_since() const { return PageReader(index_).meta().emptied_at != meta_.emptied_at; }

private:
    Entries header(PageReader& pages, std::uint64_t segment) const;
    bool read_entries(PageReader& pages, Entries& entries, std::uint32_t first,
                      std::uint32_t end) const;
    bool is_own(const Segment& segment) const;
    std::size_t length_of(const Entry& entry) const;
    std::optional<Update> read_tile(const Entries& entries, const protocol::SegmentRequest& request,
                                    pg::TileSink& sink) const;
    void check(Vector values) const;

    Relation index_;
    Meta meta_;
};

}  // namespace quarry::index
