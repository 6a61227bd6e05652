// A table's row, checked and in the form that the index stores.
#pragma once

#include <span>
#include <string>

#include "extension/storage/format.h"
#include "kernels/search/centring.h"

namespace quarry::index {

using Quantizer = search::CentringTransform;

struct Tuple {
    ItemPointerData tid;
    Vector value;  // empty for NULL; may point into the current memory context
    std::string payload;
    bool ragged;
    std::string code = {};  // none until it is encoded

    // kRagged, too, for NULL.
    std::uint32_t dimensions() const {
        return ragged ? kRagged : static_cast<std::uint32_t>(value.size());
    }
    std::uint32_t heap_bytes() const {
        return static_cast<std::uint32_t>((ragged ? value.size_bytes() : 0) + payload.size());
    }
    Entry entry(std::uint32_t offset, std::uint64_t stamp) const {
        return {stamp, offset, heap_bytes(), {}, static_cast<std::uint16_t>(payload.size()), tid};
    }

    void encode(const Quantizer& quantizer);

    // Appends what it has in those two streams.
    void append_to(ValueType type, std::string& values, std::string& heap) const;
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

// Both record a new tuple: in the index's totals, and in a segment's.
void count(const Tuple& tuple, Meta& meta);
void occupy(Segment& segment, std::uint32_t slot, const Tuple& tuple);

}  // namespace quarry::index
