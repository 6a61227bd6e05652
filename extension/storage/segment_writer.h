// Changes one segment, under its SegmentLock. A row's bytes go first where no reader looks, and one
// WAL record then publishes them. A crash in between leaves nothing to clean up.
#pragma once

#include "extension/storage/pages.h"
#include "extension/storage/tuple.h"

namespace quarry::index {

Summary summary_of(const Segment& segment, BlockNumber block);

void put_summary(Change& change, std::uint32_t segment, const Summary& summary);

// Makes an empty segment: a further one, or in the place of one that has no pages.
void start_segment(Change& change, std::uint32_t number);

class SegmentWriter {
public:
    SegmentWriter(Relation index, std::uint32_t number);

    const Meta& meta() const { return meta_; }  // as it last saw it

    enum class Outcome : std::uint8_t {
        inserted,
        no_room,
        index_changed  // it has taken another length, or a quantizer
    };
    // The tuple has a code if meta() has a quantizer.
    Outcome insert(const Tuple& tuple);

    struct Slot {
        std::uint32_t number;
        std::uint64_t stamp;
    };
    // Leaves a slot alone that no longer has the row with that stamp.
    void empty(std::span<const Slot> slots);

    // Likewise. The other slots get no labels.
    void label(std::uint64_t model, std::span<const Slot> slots,
               std::span<const approximate::Labels> labels);

private:
    std::vector<Entry> entries() const { return PageReader(index_).entries(segment_); }
    bool take_shape(const Tuple& tuple);
    std::optional<std::uint32_t> allocate(std::uint32_t bytes);
    void find_gaps();
    void reserve(std::uint32_t slot);
    void refuse(const Tuple& tuple);
    void store_header();
    void publish(Change& change, std::uint32_t slot);

    Relation index_;
    std::uint32_t number_;
    Meta meta_;
    Summary summary_;
    Segment segment_;
};

}  // namespace quarry::index
