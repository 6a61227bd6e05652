// The values that travel with a row, as bytes that need no alignment. Indexes store these, so the
// format is part of theirs: for each value a uint32 length (all ones for NULL) and its bytes, which
// for a varlena are its detoasted data without the header.
#pragma once

#include <cstring>
#include <optional>
#include <string_view>

#include "kernels/core/error.h"

namespace quarry {

inline constexpr std::uint32_t kNullLength = UINT32_MAX;

inline Error damaged_payload() {
    return {sqlstate::index_corrupted,
            {.message = "a value that was stored with a vector is damaged",
             .hint = "REINDEX the index."}};
}

// Nothing for NULL.
inline std::optional<std::string_view> payload_value(std::string_view payload,
                                                     std::uint32_t position) {
    while (true) {
        std::uint32_t length = 0;
        if (payload.size() < sizeof length) throw damaged_payload();
        std::memcpy(&length, payload.data(), sizeof length);
        payload.remove_prefix(sizeof length);
        const bool null = length == kNullLength;
        if (!null && length > payload.size()) throw damaged_payload();
        if (position-- == 0) return null ? std::nullopt : std::optional(payload.substr(0, length));
        payload.remove_prefix(null ? 0 : length);
    }
}

}  // namespace quarry
