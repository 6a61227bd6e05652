// The generator of one column, within its limits.
#pragma once

#include "extension/populate/limits.h"

namespace quarry::populate {

// What a column's name suggests.
struct Hint {
    static Hint of(const std::string& name, const std::string& table);

    const char* words = nullptr;  // any of which may end the name
    enum class Of : std::uint8_t { text, number, moment } kind = Of::text;
    double low = 0;  // lengths of text, numbers, or days from 2000
    double high = 0;
    const char* generator = nullptr;  // of text, or of numbers that are to be clamped
    // For a column that is too short: another generator, of at most so many characters. Without
    // one, text that reads as names or sentences is cut.
    const char* shorter = nullptr;
    std::int64_t shorter_length = 0;
    bool may_be_cut = false;
};

// "created_at", of createdAt or "Created At".
std::string snake_case(const std::string& name);

struct DefaultGenerator {
    const generate::ColumnType& type;
    const Limits& limits;
    Hint hint = {};
    bool lifelike = false;

    // These four need a grid.

    // The part of the limits that looks natural.
    Spans window() const;
    std::string uniform(const Spans& spans) const;
    // So many steps lie between two natural values.
    std::int64_t stride(const Spans& spans) const;
    // A key() with a value for each stride.
    std::string key(Spans spans, std::int64_t stride) const;

    // Throws if no generator fits the type.
    std::string any() const;
    // With as many values as it can have. Nothing if they cannot be listed.
    std::optional<std::string> any_key() const;

    // Its values, if they are few.
    std::vector<std::string> states() const;
    // A name with the row's number, of so many digits, after it.
    std::optional<std::string> numbered_name(std::int64_t digits) const;

    bool is_text() const;
    // Whether nothing but its type limits it.
    bool is_free() const;
    bool takes_length(std::int64_t least, std::int64_t most) const {
        return limits.length.low <= least && most <= limits.length.high;
    }
};

}  // namespace quarry::populate
