// The classes or the categories in a column of any type, with or without an equality of its own.
#pragma once

#include <functional>

#include "extension/pg/distinct.h"
#include "extension/pg/text_cast.h"

namespace quarry::source {

inline constexpr std::uint32_t kMaxCategories = 65535;

// Values are told apart by their bytes while they come, which is quick. Those that are equal all
// the same are merged at the end.
class Categories {
public:
    using Code = std::uint32_t;

    struct Limits {
        std::size_t values;
        std::size_t bytes;
    };

    Categories(Oid type, Limits limits);

    // Counts a value, and returns its code: 0, 1, ... as they first come. Nothing if a limit has
    // been passed, now or before.
    std::optional<Code> add(Datum value, std::uint64_t rows = 1) {
        if (overflowed_) return std::nullopt;
        const Code code = values_.add(value);
        if (code == rows_.size() && !admit(code)) return std::nullopt;
        rows_[code] += rows;
        return code;
    }

    // Whether that happens does not depend on the order of the values, nor on the workers.
    bool overflowed() const { return overflowed_; }
    std::size_t size() const { return rows_.size(); }

    // The second adds a worker's values to these, and returns the code here of each.
    void save(protocol::Writer& out) const;
    std::vector<Code> combine(protocol::Message& saved);

    struct Sorted {
        std::vector<std::string> texts;
        std::vector<std::uint64_t> rows;
        std::vector<Code> places;  // by code
    };
    // In the order of the bytes of their text.
    Sorted by_text() const { return sorted(nullptr); }
    // In the order of the type under a collation, if it has one, and else as above.
    Sorted by_type(Oid collation) const;

private:
    using Compare = std::function<int(Datum, Datum)>;

    bool admit(Code code);
    Sorted sorted(const Compare& compare) const;

    Oid type_;
    Limits limits_;
    pg::DistinctValues values_;
    std::vector<std::uint64_t> rows_;
    std::size_t bytes_ = 0;
    bool overflowed_ = false;
};

}  // namespace quarry::source
