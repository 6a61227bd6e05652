// The types that a tree can test, and their values as keys and as text.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "extension/pg/function.h"
#include "extension/pg/text_cast.h"
#include "kernels/trees/keys.h"

namespace quarry::trees {

struct FeatureType {
    Oid oid;           // text stands for every type of strings, and for enums
    const char* name;  // in a model, and in SQL
    Kind kind;

    bool ordered() const { return kind != Kind::category; }
    bool is_float() const { return kind == Kind::float32 || kind == Kind::float64; }
    bool has_nan() const { return is_float() || kind == Kind::decimal; }
    bool is_number() const { return has_nan() || kind == Kind::integer; }

    // Null if there is none. A domain has that of its base type.
    static const FeatureType* of(Oid type);
    static const FeatureType* named(std::string_view name);

    // These are for ordered types.

    bool is_nan(Datum value) const;
    std::int64_t whole(Datum value) const;  // of an integer, a date or a timestamp

    // SQL's <=, for a limit of this type or, if both are numbers, of another. Neither is NaN.
    bool at_most(Datum value, const FeatureType& other, Datum limit) const;

    // The words that nearly all of a column's keys fit in.
    std::uint32_t usual_words(std::int32_t typmod) const;

    // Returns how many words the key needs, and writes it if it has them. That number is one of a
    // few, so the greatest is found in few tries. The value must not be NaN.
    std::uint32_t encode(Datum value, std::span<Word> key) const;
    Datum decode(KeyView key) const;

    // Both are exact, whatever the session's settings.
    Datum parse(const std::string& text) const;
    std::string text(Datum value) const;
};

inline constexpr const char* kFeatureTypesHint =
    "A feature is a number, a date, a timestamp, a boolean, a string or an enum.";

using pg::TextCast;

}  // namespace quarry::trees
