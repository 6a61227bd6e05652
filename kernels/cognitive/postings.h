// The rows that have a token, by their numbers in the model.
//
// The bytes are LEB128 integers: one more than the row that the token stands for, or 0, and then
// the gap to each other row, the first being counted from -1.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quarry::cognitive {

using RowNumber = std::uint32_t;

// So that the postings of a token in every row fit a bytea.
inline constexpr RowNumber kMaxRows = 1'000'000'000;

class PostingsWriter {
public:
    explicit PostingsWriter(std::optional<RowNumber> own = std::nullopt) : own_(own) {
        put(own ? *own + 1 : 0);
    }

    // In ascending order.
    void add(RowNumber row) {
        if (row == own_) return;
        put(row + 1 - next_);
        next_ = row + 1;
    }

    const std::string& bytes() const { return bytes_; }

private:
    void put(std::uint32_t value) {
        for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
        bytes_ += static_cast<char>(value);
    }

    std::string bytes_;
    std::optional<RowNumber> own_;
    RowNumber next_ = 0;
};

struct Postings {
    std::optional<RowNumber> own;
    std::vector<RowNumber> rows;  // that one first, and then the others in ascending order

    // False if no PostingsWriter could have made the bytes.
    bool read(std::string_view bytes) {
        own.reset();
        rows.clear();
        std::uint64_t value = 0;
        std::uint64_t next = 0;
        unsigned shift = 0;
        bool first = true;
        for (const char byte : bytes) {
            value |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
            if ((byte & 0x80) != 0) {
                if (shift == 28) return false;
                shift += 7;
                continue;
            }
            if (next + value > kMaxRows || (value == 0 && !first)) return false;
            if (value > 0) rows.push_back(static_cast<RowNumber>(next + value - 1));
            if (first && value > 0) own = rows.back();
            if (!first) next += value;
            first = false;
            value = shift = 0;
        }
        return shift == 0 && !first;
    }
};

}  // namespace quarry::cognitive
