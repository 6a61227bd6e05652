// A row in int8, as an index stores it. In the centred space (centring.h) the row is its norm times
// a direction, and that is the step times the integers that follow this header, within the error.
#pragma once

#include <cmath>
#include <cstring>

#include "kernels/search/bounds.h"

namespace quarry::search {

struct RowCode {
    float norm;            // NaN for a blank row, and infinite for an outlier
    std::uint32_t scales;  // the step and the error, as in bounds.h

    static RowCode at(const std::byte* code) {
        RowCode header{};
        std::memcpy(&header, code, sizeof header);
        return header;
    }
    static const std::int8_t* integers(const std::byte* code) {
        return reinterpret_cast<const std::int8_t*>(code + sizeof(RowCode));
    }

    // What one unit of an integer is in the centred space.
    float unit() const { return norm * int8::step(scales); }
    bool is_regular() const { return std::isfinite(unit()); }
};

static_assert(sizeof(RowCode) == code_bytes(0));

}  // namespace quarry::search
