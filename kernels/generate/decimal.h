// Decimal numbers of up to 38 digits, so that arithmetic on numeric columns is exact. A result with
// more digits is computed in float64.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace quarry::generate {

// To the nearest, with ties as PostgreSQL's casts break them; or toward minus infinity.
enum class Rounding : std::uint8_t { nearest, down };

struct Decimal {
    __int128_t coefficient = 0;
    std::int64_t scale = 0;  // the value is coefficient / 10^scale

    // Of digits with an optional sign, point and exponent; nothing if it is not, or is too long.
    static std::optional<Decimal> parse(std::string_view text);

    // With 15 digits, as a cast to numeric gives.
    static Decimal of(double x, Rounding rounding);
    // The same as of(x, rounding).rounded(scale, rounding), but quick.
    static Decimal of(double x, std::int64_t scale, Rounding rounding);

    // Has that scale, or a lesser one if it would need too many digits.
    Decimal rounded(std::int64_t to_scale, Rounding rounding) const;

    // Whether its size is below 10^exponent.
    bool below_power(std::int64_t exponent) const;

    double real() const;  // the nearest float64
    std::string text() const;

    friend Decimal operator-(Decimal a) { return {-a.coefficient, a.scale}; }
    friend Decimal operator+(Decimal a, Decimal b);
    friend Decimal operator*(Decimal a, Decimal b);
    friend bool operator<(Decimal a, Decimal b);
};

}  // namespace quarry::generate
