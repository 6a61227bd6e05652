// Users' text in messages, which must stay short however long it is.
#pragma once

#include <string>
#include <string_view>

#include "extension/pg/guard.h"

extern "C" {
#include <mb/pg_wchar.h>
}

namespace quarry::pg {

// Text in the server's encoding, cut between two characters. "..." marks a cut.
inline std::string clipped(std::string_view text, std::size_t most_bytes = 200) {
    if (text.size() <= most_bytes) return std::string(text);
    const int limit = static_cast<int>(most_bytes);
    return concat(text.substr(0, call(pg_mbcliplen, text.data(), limit + 1, limit)), "...");
}

// The same in double quotes, and short enough to stand inside a sentence.
inline std::string excerpt(std::string_view text) { return concat('"', clipped(text, 64), '"'); }

}  // namespace quarry::pg
