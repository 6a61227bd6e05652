// A table's row, checked and in the form that the index stores.
#pragma once

#include <span>
#include <string>

#include "extension/storage/format.h"
#include "kernels/vector/distance.h"

namespace quarry::index {

struct Tuple {
    ItemPointerData tid;
    Vector value;  // empty for NULL; may point into the current memory context
    std::string payload;
    bool ragged;

    // kRagged, too, for NULL.
    std::uint32_t dimensions() const {
        return ragged ? kRagged : static_cast<std::uint32_t>(value.size());
    }
    // What data_limit a segment that starts with this tuple gets.
    std::uint32_t segment_bytes() const { return std::max(space(), kSegmentDataBytes); }

    std::uint32_t space() const { return space_for(value.size_bytes(), payload.size()); }

    Entry entry(std::uint32_t offset, std::uint32_t slot_space, std::uint64_t stamp) const {
        return {stamp,
                offset,
                slot_space,
                static_cast<std::uint32_t>(value.size_bytes()),
                static_cast<std::uint32_t>(payload.size()),
                tid,
                value.empty() ? SlotState::null : SlotState::value};
    }

    void add_signature(std::span<const std::byte> words) {
        payload.append(reinterpret_cast<const char*>(words.data()), words.size());
    }

    // Appends the value and the payload.
    void append_to(std::string& data) const {
        data.append(reinterpret_cast<const char*>(value.data()), value.size_bytes())
            .append(payload);
    }
};

struct TupleSource {
    Relation table;
    Relation index;
    ItemPointerData tid;
    const Datum* values;
    const bool* nulls;
    bool alive = true;  // a build also gets deleted rows that an old snapshot may see
};

// A value of the index's type, checked. It may point into the current memory context.
Vector read_value(Relation index, Datum value);

// Errors name the row.
Tuple make_tuple(const TupleSource& source);
// Before a vector is blamed for its length: throws if the index's own rows have another than its
// first page says.
void verify_dimensions(Relation index);

[[noreturn]] void throw_wrong_length(
    const TupleSource& source, std::size_t length, std::uint32_t dimensions,
    const char* hint = "Every vector in one index must have the same length.");

// Whether a segment has a slot and the bytes for one more tuple at its end, and room in its tile.
bool can_append(const Segment& segment, const Tuple& tuple);
bool tile_has_room(const Segment& segment, const Tuple& tuple);

// Counts a tuple in.
void count(const Tuple& tuple, Meta& meta, Segment& segment);

}  // namespace quarry::index
