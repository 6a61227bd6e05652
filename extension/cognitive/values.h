// SQL values as the text that tokens are made of. No setting of the session changes that text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "extension/pg/array.h"
#include "extension/source/column_type.h"

namespace quarry::cognitive {

// What a model's column holds. From `number` on, each stands for ordered source::ColumnTypes, and
// its values may fall into bins.
enum class Kind : std::uint8_t {
    imported,
    text,
    words,
    boolean,
    number,
    real,
    interval,
    time,
    date,
    timestamp,
    timestamptz
};

constexpr bool is_ordered(Kind kind) { return kind >= Kind::number; }

// As a model stores it.
std::string_view name_of(Kind kind);
std::optional<Kind> kind_named(std::string_view name);

// A position is a value's place in the order of its kind: a number, days or microseconds.
std::string text_at(Kind kind, double position);

// Of any text that the kind's SQL type would accept, and nothing for other text. A boolean has the
// position 0 or 1.
std::optional<double> parse_position(Kind kind, std::string_view text);

// Reads a column of any type. What it returns lasts until its next call, or until the current
// memory context is reset.
class ValueReader {
public:
    // Unless `whole`, an array is read by its elements.
    ValueReader(Oid type, bool whole);

    // For a parallel worker to make the same.
    struct Arguments {
        Oid type;
        bool whole;
    };
    Arguments arguments() const { return arguments_; }
    bool is_parallel_safe() const;

    Kind kind() const { return kind_; }
    bool is_array() const { return array_; }
    bool is_string() const { return string_; }
    bool is_integer() const { return is_ordered(kind_) && column_type_->is_integer(); }

    // Calls visit(pg::Value) for the value, or for each of its elements.
    template <typename Visit>
    void for_each(pg::Value value, const Visit& visit) const {
        if (!array_ || !value) return visit(value);
        pg::ArrayElements(*value).for_each(visit);
    }

    std::string_view text(Datum value);
    // Of an ordered kind.
    double position(Datum value) const { return column_type_->position(value); }

private:
    Arguments arguments_;
    Oid type_;
    const source::ColumnType* column_type_ = nullptr;  // null if it is known only by its text
    bool array_ = false;
    bool string_ = false;
    Kind kind_ = Kind::text;
    FmgrInfo output_{};
    std::string buffer_;
};

}  // namespace quarry::cognitive
