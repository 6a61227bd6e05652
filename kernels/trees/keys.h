// A feature's values as keys: 32-bit words that sort, first word first, as the values do. No two
// values share a key, so a test on keys is a test on the column's own type.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace quarry::trees {

using Word = std::uint32_t;
using Key = std::vector<Word>;
using KeyView = std::span<const Word>;

// Every word of NULL or NaN in an ordered feature. No value's first word is this or the one below.
inline constexpr Word kMissing = UINT32_MAX;

// A category's key is its number from 1, and NULL's is 0.
inline constexpr std::uint32_t kMaxCategories = 65535;

enum class Kind : std::uint32_t { category, integer, date, timestamp, float32, float64, decimal };

struct Feature {
    Kind kind = Kind::category;
    std::uint32_t words = 1;
    std::uint32_t first = 0;       // of its words in a row
    std::uint32_t categories = 0;  // NULL among them
    bool has_missing = false;

    bool ordered() const { return kind != Kind::category; }
};

inline bool less(KeyView a, KeyView b) { return std::ranges::lexicographical_compare(a, b); }

// The threshold that every value meets, which tests only whether one is there.
Key any_value(const Feature& feature);
inline bool is_any_value(KeyView key) { return key[0] == kMissing - 1; }

// A number in base 10,000, as PostgreSQL has it: the first digit counts 10000^weight, and neither
// the first nor the last is 0.
struct Decimal {
    bool negative = false;
    bool infinite = false;
    int weight = 0;
    std::span<const std::uint16_t> digits = {};
};

// Those that return a bool return false if the key needs more words. Floats must not be NaN.
bool encode_integer(std::int64_t value, std::span<Word> key);
void encode_float(float value, std::span<Word> key);
void encode_double(double value, std::span<Word> key);
bool encode_decimal(const Decimal& value, std::span<Word> key);

std::int64_t integer_of(KeyView key);

// Of a number, to about the precision of a double. Past 1e280 it may be infinite.
double number_of(Kind kind, KeyView key);

// Sums of the products of three numbers up to this size cannot overflow.
inline constexpr double kMaxNumber = 1e100;

// Of a number, exactly, and as PostgreSQL reads it.
std::string number_text(Kind kind, KeyView key);

// A key from `low` up to but not including `high`, about `share` of the way. It is `low` itself if
// either is infinite, so it is always a valid value of the column's type.
Key between(const Feature& feature, KeyView low, KeyView high, double share);

// Rounder values than `key` in that same range, the roundest first.
std::vector<Key> roundings(const Feature& feature, KeyView key, KeyView low, KeyView high);

}  // namespace quarry::trees
