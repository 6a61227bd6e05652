#include "kernels/trees/keys.h"

#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

#include "kernels/core/portable.h"

namespace quarry::trees {
namespace {

constexpr Word kSign = Word{1} << 31;
constexpr std::uint64_t kWideSign = std::uint64_t{1} << 63;

// A positive decimal's first word is the sign, 16 bits of weight and 14 of its first digit. Each
// further word holds two digits. A negative one is the complement of every word.
constexpr Word kBase = 10000;
constexpr int kDigitBits = 14;
constexpr int kWeightBias = 32768;
constexpr Word kInfinity = kSign | Word{1} << 30;

void put_wide(std::uint64_t bits, std::span<Word> key) {
    key[key.size() - 2] = static_cast<Word>(bits >> 32);
    key.back() = static_cast<Word>(bits);
}

std::uint64_t wide_of(KeyView key) { return std::uint64_t{key[key.size() - 2]} << 32 | key.back(); }

float float_of(KeyView key) { return bits_as<float>(key[0] >= kSign ? key[0] ^ kSign : ~key[0]); }

double double_of(KeyView key) {
    const std::uint64_t bits = wide_of(key);
    return bits_as<double>(bits >= kWideSign ? bits ^ kWideSign : ~bits);
}

template <typename... Format>
std::string chars_of(Format... format) {
    std::array<char, 40> text{};
    return {text.data(), std::to_chars(text.data(), text.data() + text.size(), format...).ptr};
}

template <typename Float>
std::string float_text(Float value) {
    if (std::isinf(value)) return value < 0 ? "-Infinity" : "Infinity";
    return chars_of(value, std::chars_format::scientific);
}

std::string decimal_text(KeyView key) {
    const Word flip = key[0] < kSign ? ~Word{0} : 0;
    const Word head = key[0] ^ flip;
    const std::string sign = flip != 0 ? "-" : "";
    if (head == kSign) return "0";
    if (head == kInfinity) return sign + "Infinity";
    std::string digits = std::to_string(head % (1 << kDigitBits));
    int exponent = 4 * (static_cast<int>((head ^ kSign) >> kDigitBits) - kWeightBias);
    for (const Word word : key.subspan(1)) {
        digits += std::to_string(kBase * kBase + (word ^ flip)).substr(1);
        exponent -= 8;
    }
    for (; digits.back() == '0'; ++exponent) digits.pop_back();
    return sign + digits + "e" + std::to_string(exponent);
}

// Infinite if it is out of range.
double parse(const std::string& text) {
    double value = std::numeric_limits<double>::infinity();
    std::from_chars(text.data(), text.data() + text.size(), value);
    return value;
}

bool is_whole(Kind kind) {
    return kind == Kind::integer || kind == Kind::date || kind == Kind::timestamp;
}

double approximate(Kind kind, KeyView key) {
    if (kind == Kind::float32) return float_of(key);
    return kind == Kind::float64 ? double_of(key) : parse(decimal_text(key));
}

bool is_finite(Kind kind, KeyView key) {
    if (!is_whole(kind)) return std::isfinite(approximate(kind, key));
    const std::int64_t value = integer_of(key);
    if (kind == Kind::date) return value != INT32_MIN && value != INT32_MAX;
    return kind == Kind::integer || (value != INT64_MIN && value != INT64_MAX);
}

// Takes the shortest decimal that reads as `value`.
void encode_approximate(double value, std::span<Word> key) {
    if (value == 0) return void(encode_decimal({}, key));
    const std::string text = chars_of(std::abs(value), std::chars_format::scientific);
    const int exponent = std::stoi(text.substr(text.find('e') + 1));
    std::string figures = std::string(3 - (exponent & 3), '0') + text.substr(0, text.find('e'));
    std::erase(figures, '.');
    figures.resize(round_up<std::size_t>(figures.size(), 4), '0');
    std::vector<std::uint16_t> digits;
    for (std::size_t i = 0; i < figures.size() && digits.size() < 2 * key.size() - 1; i += 4) {
        digits.push_back(static_cast<std::uint16_t>(std::stoi(figures.substr(i, 4))));
    }
    while (digits.back() == 0) digits.pop_back();
    encode_decimal({value < 0, false, exponent >> 2, digits}, key);
}

std::optional<Key> key_near(const Feature& feature, double value) {
    const double most = feature.kind == Kind::float32 ? std::numeric_limits<float>::max()
                                                      : std::numeric_limits<double>::max();
    if (std::abs(value) > most) return std::nullopt;
    Key key(feature.words);
    if (feature.kind == Kind::float32) encode_float(static_cast<float>(value), key);
    if (feature.kind == Kind::float64) encode_double(value, key);
    if (feature.kind == Kind::decimal) encode_approximate(value, key);
    return key;
}

std::optional<Key> whole_key(const Feature& feature, __int128_t value) {
    Key key(feature.words);
    const bool fits = value >= INT64_MIN && value <= INT64_MAX &&
                      encode_integer(static_cast<std::int64_t>(value), key);
    return fits ? std::optional(key) : std::nullopt;
}

// From a day down to a millisecond, or powers of ten.
std::vector<std::int64_t> round_steps(Kind kind) {
    if (kind == Kind::timestamp) return {86400'000'000, 3600'000'000, 60'000'000, 1'000'000, 1000};
    std::vector<std::int64_t> steps;
    for (std::int64_t step = 1'000'000'000'000'000'000; kind == Kind::integer && step > 1;
         step /= 10) {
        steps.push_back(step);
    }
    return steps;
}

}  // namespace

Key any_value(const Feature& feature) {
    Key key(feature.words, kMissing);
    --key[0];
    return key;
}

bool encode_integer(std::int64_t value, std::span<Word> key) {
    if (key.size() == 1) {
        key[0] = static_cast<Word>(value) ^ kSign;
        return value >= INT32_MIN && value < INT32_MAX - 1;
    }
    key[0] = 0;
    put_wide(static_cast<std::uint64_t>(value) ^ kWideSign, key);
    return key[0] < kMissing - 1;
}

// Adding 0 turns -0 into 0, which SQL holds equal to it.
void encode_float(float value, std::span<Word> key) {
    const auto bits = bits_as<Word>(value + 0.0F);
    key[0] = bits >= kSign ? ~bits : bits | kSign;
}

void encode_double(double value, std::span<Word> key) {
    const auto bits = bits_as<std::uint64_t>(value + 0.0);
    put_wide(bits >= kWideSign ? ~bits : bits | kWideSign, key);
}

bool encode_decimal(const Decimal& value, std::span<Word> key) {
    if (value.digits.size() >= 2 * key.size()) return false;
    const auto digit = [&](std::size_t i) -> Word {
        return i < value.digits.size() ? value.digits[i] : 0;
    };
    key[0] = value.infinite ? kInfinity : kSign;
    if (!value.digits.empty()) {
        key[0] |= static_cast<Word>(value.weight + kWeightBias) << kDigitBits | digit(0);
    }
    for (std::size_t i = 1; i < key.size(); ++i) key[i] = digit(2 * i - 1) * kBase + digit(2 * i);
    if (value.negative && key[0] != kSign) {
        for (Word& word : key) word = ~word;
    }
    return true;
}

std::int64_t integer_of(KeyView key) {
    if (key.size() == 1) return static_cast<std::int32_t>(key[0] ^ kSign);
    return static_cast<std::int64_t>(wide_of(key) ^ kWideSign);
}

double number_of(Kind kind, KeyView key) {
    if (is_whole(kind)) return static_cast<double>(integer_of(key));
    if (kind != Kind::decimal) return approximate(kind, key);
    const Word flip = key[0] < kSign ? ~Word{0} : 0;
    const Word head = key[0] ^ flip;
    const int weight = static_cast<int>((head ^ kSign) >> kDigitBits) - kWeightBias;
    if (head == kSign) return 0;
    // Far beyond a double's range, parsing could not tell which end it had passed.
    if (std::abs(weight) > 70) return weight < 0 ? 0 : flip != 0 ? -HUGE_VAL : HUGE_VAL;
    if (std::abs(weight) > 5) return approximate(kind, key);
    double value = head % (1 << kDigitBits);
    int exponent = weight;
    const std::size_t words = std::min<std::size_t>(key.size(), 3);
    for (std::size_t i = 1; i < words; ++i, exponent -= 2)
        value = value * (kBase * kBase) + (key[i] ^ flip);
    double power = 1;
    for (int i = 0; i < std::abs(exponent); ++i) power *= kBase;
    return (flip != 0 ? -1 : 1) * (exponent < 0 ? value / power : value * power);
}

std::string number_text(Kind kind, KeyView key) {
    if (kind == Kind::float32) return float_text(float_of(key));
    if (kind == Kind::float64) return float_text(double_of(key));
    return kind == Kind::decimal ? decimal_text(key) : std::to_string(integer_of(key));
}

Key between(const Feature& feature, KeyView low, KeyView high, double share) {
    const Kind kind = feature.kind;
    std::optional<Key> key;
    if (less(low, high) && is_finite(kind, low) && is_finite(kind, high)) {
        if (is_whole(kind)) {
            const __int128_t span = __int128_t{integer_of(high)} - integer_of(low);
            const auto step = static_cast<__int128_t>(static_cast<double>(span) * share);
            key = whole_key(feature, integer_of(low) + std::min(step, span - 1));
        } else {
            key = key_near(feature,
                           approximate(kind, low) * (1 - share) + approximate(kind, high) * share);
        }
    }
    return key && !less(*key, low) && less(*key, high) ? *key : Key(low.begin(), low.end());
}

std::vector<Key> roundings(const Feature& feature, KeyView key, KeyView low, KeyView high) {
    const Kind kind = feature.kind;
    std::vector<Key> found;
    if (!is_finite(kind, low) || !is_finite(kind, high)) return found;
    const auto offer = [&](const std::optional<Key>& rounder) {
        if (rounder && !less(*rounder, low) && less(*rounder, high) &&
            std::ranges::find(found, *rounder) == found.end()) {
            found.push_back(*rounder);
        }
    };
    if (is_whole(kind)) {
        for (const std::int64_t step : round_steps(kind)) {
            const __int128_t half_up = __int128_t{integer_of(key)} + step / 2;
            offer(whole_key(feature, half_up - (half_up % step + step) % step));
        }
        return found;
    }
    offer(key_near(feature, 0));
    const double value = approximate(kind, key);
    for (int decimals = 0; decimals < (kind == Kind::float32 ? 7 : 15); ++decimals) {
        offer(key_near(feature, parse(chars_of(value, std::chars_format::scientific, decimals))));
    }
    return found;
}

}  // namespace quarry::trees
