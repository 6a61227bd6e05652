#include "kernels/generate/decimal.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>

#include "kernels/core/error.h"

namespace quarry::generate {
namespace {

constexpr std::int64_t kMaxDigits = 38;
constexpr int kKeptDigits = 15;
constexpr std::int64_t kLargestScale = 1000;
// 10^22 is the last power of ten that is a float64.
constexpr std::int64_t kExactPowers = 22;

template <typename T, std::size_t kLast>
constexpr std::array<T, kLast + 1> powers_of_ten() {
    std::array<T, kLast + 1> powers{1};
    for (std::size_t i = 1; i <= kLast; ++i) powers[i] = powers[i - 1] * 10;
    return powers;
}

constexpr auto kPowers = powers_of_ten<__int128_t, kMaxDigits>();
constexpr auto kRealPowers = powers_of_ten<double, kExactPowers>();

__int128_t size_of(__int128_t x) { return x < 0 ? -x : x; }
bool fits(__int128_t x) { return x > -kPowers.back() && x < kPowers.back(); }

// The coefficient that `a` has at a scale no less than its own.
std::optional<__int128_t> widened(Decimal a, std::int64_t scale) {
    const std::int64_t zeros = scale - a.scale;
    if (a.coefficient == 0) return 0;
    if (zeros > kMaxDigits || size_of(a.coefficient) >= kPowers[kMaxDigits - zeros]) {
        return std::nullopt;
    }
    return a.coefficient * kPowers[zeros];
}

Decimal without_zeros(std::int64_t coefficient, std::int64_t scale) {
    for (; scale > 0 && coefficient % 10 == 0; --scale) coefficient /= 10;
    return {coefficient, scale};
}

}  // namespace

std::optional<Decimal> Decimal::parse(std::string_view text) {
    const bool negative = text.starts_with('-');
    if (negative || text.starts_with('+')) text.remove_prefix(1);
    Decimal result;
    bool point = false;
    bool digits = false;
    for (; !text.empty() && text[0] != 'e' && text[0] != 'E'; text.remove_prefix(1)) {
        if (text[0] == '.' && !std::exchange(point, true)) continue;
        if (text[0] < '0' || text[0] > '9' || result.coefficient >= kPowers[kMaxDigits - 1]) {
            return std::nullopt;
        }
        result = {result.coefficient * 10 + (text[0] - '0'), result.scale + (point ? 1 : 0)};
        digits = true;
    }
    if (!text.empty()) {
        text.remove_prefix(text.substr(1).starts_with('+') ? 2 : 1);
        int exponent = 0;
        const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), exponent);
        if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
        result.scale -= exponent;
    }
    if (!digits || std::abs(result.scale) > kLargestScale) return std::nullopt;
    return negative ? -result : result;
}

Decimal Decimal::of(double x, Rounding rounding) {
    const double size = std::fabs(x);
    if (size >= 1e-7 && size < 1e15) {
        // 1233 / 4096 is just under log10 2, so this is the scale for 15 digits or one more.
        const auto exponent =
            static_cast<std::int64_t>(std::bit_cast<std::uint64_t>(size) >> 52) - 1023;
        std::int64_t scale = std::min(kKeptDigits - 1 - (exponent * 1233 >> 12), kExactPowers);
        scale -= size * kRealPowers[scale] >= 1e15 ? 1 : 0;
        // The product is off by at most half its last bit, so only a seeming tie is in doubt.
        const double y = x * kRealPowers[scale];
        const std::int64_t whole = static_cast<std::int64_t>(y) - (y < 0 ? 1 : 0);
        const double rest = y - static_cast<double>(whole);
        if (rounding == Rounding::nearest ? rest != 0.5 : rest > 0 && rest < 1) {
            return without_zeros(whole + (rounding == Rounding::nearest && rest > 0.5 ? 1 : 0),
                                 scale);
        }
    }
    std::array<char, 32> text{};
    const char* end = std::to_chars(text.data(), text.data() + text.size(), x,
                                    std::chars_format::scientific, kKeptDigits - 1)
                          .ptr;
    std::optional<Decimal> near = parse({text.data(), end});
    if (!near) throw Error(sqlstate::numeric_value_out_of_range, {"value out of range: overflow"});
    if (rounding == Rounding::down && near->real() > x) --near->coefficient;
    return without_zeros(static_cast<std::int64_t>(near->coefficient), near->scale);
}

Decimal Decimal::of(double x, std::int64_t scale, Rounding rounding) {
    if (scale >= 0 && scale <= kExactPowers) {
        // Under 1e12, keeping 15 digits moves a number by less than the margin.
        const double y = x * kRealPowers[scale] + (rounding == Rounding::nearest ? 0.5 : 0);
        if (std::fabs(y) < 1e12) {
            const std::int64_t whole = static_cast<std::int64_t>(y) - (y < 0 ? 1 : 0);
            const double rest = y - static_cast<double>(whole);
            if (rest > 0.001 && rest < 0.999) return {whole, scale};
        }
    }
    return of(x, rounding).rounded(scale, rounding);
}

Decimal Decimal::rounded(std::int64_t to_scale, Rounding rounding) const {
    if (to_scale >= scale) {
        const std::optional<__int128_t> wider = widened(*this, to_scale);
        return wider ? Decimal{*wider, to_scale} : *this;
    }
    const bool down = rounding == Rounding::down;
    if (scale - to_scale > kMaxDigits) return {down && coefficient < 0 ? -1 : 0, to_scale};
    const __int128_t unit = kPowers[scale - to_scale];
    const __int128_t rest = coefficient % unit;
    const bool away = down ? rest < 0 : size_of(rest) >= unit / 2;
    return {coefficient / unit + (!away ? 0 : rest < 0 ? -1 : 1), to_scale};
}

bool Decimal::below_power(std::int64_t exponent) const {
    const std::int64_t digits = std::clamp<std::int64_t>(exponent + scale, 0, kMaxDigits);
    return size_of(coefficient) < kPowers[digits];
}

double Decimal::real() const {
    if (size_of(coefficient) < 1LL << 53 && scale >= 0 && scale <= kExactPowers) {
        return static_cast<double>(static_cast<std::int64_t>(coefficient)) / kRealPowers[scale];
    }
    const std::string digits = Decimal{coefficient, 0}.text() + 'e' + std::to_string(-scale);
    // Left as it is if the number is out of range.
    double x = scale > 0 ? 0 : coefficient < 0 ? -HUGE_VAL : HUGE_VAL;
    std::from_chars(digits.data(), digits.data() + digits.size(), x);
    return x;
}

std::string Decimal::text() const {
    std::string text(coefficient == 0 ? 0 : std::max<std::int64_t>(-scale, 0), '0');
    std::int64_t place = 0;
    for (__int128_t rest = size_of(coefficient);
         rest > 0 || place <= std::max<std::int64_t>(scale, 0); rest /= 10) {
        if (place++ == scale && scale > 0) text += '.';
        text += static_cast<char>('0' + static_cast<int>(rest % 10));
    }
    if (coefficient < 0) text += '-';
    return {text.rbegin(), text.rend()};
}

Decimal operator+(Decimal a, Decimal b) {
    const std::int64_t scale = std::max(a.scale, b.scale);
    const std::optional<__int128_t> x = widened(a, scale);
    const std::optional<__int128_t> y = widened(b, scale);
    __int128_t sum = 0;
    if (x && y && !__builtin_add_overflow(*x, *y, &sum) && fits(sum)) return {sum, scale};
    return Decimal::of(a.real() + b.real(), Rounding::nearest);
}

// As in SQL, a product shows as many digits after the point as both factors together.
Decimal operator*(Decimal a, Decimal b) {
    if (a.scale < 0) a = a.rounded(0, Rounding::nearest);
    if (b.scale < 0) b = b.rounded(0, Rounding::nearest);
    __int128_t product = 0;
    if (!__builtin_mul_overflow(a.coefficient, b.coefficient, &product) && fits(product) &&
        std::abs(a.scale + b.scale) <= kLargestScale) {
        return {product, a.scale + b.scale};
    }
    return Decimal::of(a.real() * b.real(), Rounding::nearest);
}

// If one is too long for their common scale, it is the larger in size.
bool operator<(Decimal a, Decimal b) {
    const std::int64_t scale = std::max(a.scale, b.scale);
    const std::optional<__int128_t> x = widened(a, scale);
    const std::optional<__int128_t> y = widened(b, scale);
    if (!x) return a.coefficient < 0;
    return y ? *x < *y : b.coefficient > 0;
}

}  // namespace quarry::generate
