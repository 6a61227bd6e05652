// SQL values that travel with a row, in the format of kernels/core/payload.h.
#pragma once

#include <string>
#include <string_view>

#include "extension/pg/function.h"

namespace quarry::pg {

struct Storage {
    std::int16_t length;
    bool by_value;

    static Storage of(Oid type);

    // They may lie in `value` itself, or in the current memory context.
    std::string_view bytes_of(Datum& value) const;
    // In the current memory context.
    Datum value_of(std::string_view bytes) const;
};

// Throws if the payload would outgrow kMaxPayloadBytes.
void append_payload(std::string& payload, Storage storage, Value value);

// The value at `position`, copied into the current memory context if need be.
Value read_payload(std::string_view payload, int position, Storage storage);

}  // namespace quarry::pg
