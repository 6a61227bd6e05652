// The types of column that a model can learn from, and their values as numbers and as text.
#pragma once

#include <string>

#include "extension/pg/function.h"

namespace quarry::source {

struct ColumnType {
    enum class Family : std::uint8_t { category, integer, floating, decimal, date, time };

    Oid oid;           // text stands for every type of strings, and for enums
    const char* name;  // in a model, and in SQL
    Family family;     // `time` is any that counts microseconds

    // Null if there is none. A domain has that of its base type.
    static const ColumnType* of(Oid type);
    static const ColumnType* named(std::string_view name);

    bool ordered() const { return family != Family::category; }
    bool is_integer() const { return family == Family::integer; }
    bool is_float() const { return family == Family::floating; }
    bool is_whole() const { return ordered() && !is_float() && family != Family::decimal; }
    bool is_number() const { return is_integer() || (ordered() && !is_whole()); }
    bool has_nan() const;

    // Whether a model of the other type can read a column of this one.
    bool stands_for(const ColumnType& other) const {
        return this == &other || (is_number() && other.is_number());
    }

    // The rest is for ordered types. This is number(plain(stored)), for intervals of any length
    // too.
    double position(Datum stored) const;

    // The others take and return plain values: a column's own, but for money, which is a numeric,
    // and an interval, which is a bigint of microseconds.
    Datum plain(Datum stored) const;

    bool is_nan(Datum value) const;
    std::int64_t whole(Datum value) const;
    // Days for a date and microseconds for a time. It is infinite past the range of a double.
    double number(Datum value) const;
    // The value nearest to such a number.
    Datum nearest(double number) const;

    // SQL's <=, for a limit of a type that this one stands for. Neither is NaN.
    bool at_most(Datum value, const ColumnType& other, Datum limit) const;

    // Both are exact, whatever the session's settings.
    Datum parse(const std::string& text) const;
    std::string text(Datum value) const;
};

// As PostgreSQL writes a float8.
std::string number_text(double value);

// To so many significant digits.
double rounded(double value, int digits);

inline constexpr const char* kColumnTypesHint =
    "A model reads numbers, money, dates, times, timestamps, intervals, booleans, strings and "
    "enums. Cast the others in a view.";

}  // namespace quarry::source
