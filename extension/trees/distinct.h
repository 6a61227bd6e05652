// The distinct values of a column of any type, with or without an equality of its own.
#pragma once

#include <array>
#include <functional>
#include <unordered_map>

#include "extension/pg/memory.h"
#include "extension/trees/types.h"

namespace quarry::trees {

// Values are told apart by their bytes while they come, which is quick. Those that are equal all
// the same are merged at the end.
class Distinct {
public:
    struct Limits {
        std::size_t values;
        std::size_t bytes;
    };

    Distinct(Oid type, Limits limits);

    // Counts a value, and returns its code: 0, 1, ... as they first come. Nothing if a limit has
    // been passed, now or before.
    std::optional<Word> add(Datum value) {
        if (const Recent& recent = recent_[place(value)]; recent.code && recent.value == value) {
            ++entries_[*recent.code].rows;
            return recent.code;
        }
        return look_up(value);
    }

    bool overflowed() const { return overflowed_; }
    std::size_t size() const { return entries_.size(); }

    struct Sorted {
        std::vector<std::string> texts;
        std::vector<std::uint64_t> rows;
        std::vector<Word> places;  // by code
    };
    // In the order of the bytes of their text.
    Sorted by_text() const { return sorted(nullptr); }
    // In the order of the type under a collation, if it has one, and else as above.
    Sorted by_type(Oid collation) const;

private:
    struct Entry {
        Datum value;
        std::uint64_t rows;
    };
    struct Recent {
        Datum value = 0;
        std::optional<Word> code;
    };
    using Compare = std::function<int(Datum, Datum)>;

    static std::size_t place(Datum value) { return value * 0x9e3779b97f4a7c15 >> 58; }
    std::optional<Word> look_up(Datum value);
    Sorted sorted(const Compare& compare) const;

    Oid type_;
    Limits limits_;
    std::int16_t length_ = 0;
    bool by_value_ = false;
    bool overflowed_ = false;
    std::size_t bytes_ = 0;
    pg::Scratch memory_;
    MemoryContext copies_;
    std::vector<Entry> entries_;
    std::unordered_map<std::string_view, Word> codes_;
    std::array<Recent, 64> recent_;  // of a type that is passed by value
};

}  // namespace quarry::trees
