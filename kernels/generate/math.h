// Elementary functions in float64 whose every bit is fixed: they use only operations that IEEE 754
// rounds exactly, and must be compiled without contraction. Those without branches vectorize.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/portable.h"

namespace quarry::generate::math {

inline constexpr double kLn2 = 0.6931471805599453;
// ln 2 in two parts. The first has 32 bits, so its multiples are exact.
inline constexpr double kLn2High = 0x1.62e42feep-1;
inline constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
inline constexpr std::uint64_t kOneBits = 0x3ffULL << 52;
inline constexpr std::uint64_t kMantissa = (1ULL << 52) - 1;

QUARRY_PORTABLE double horner(double /*x*/, double last) { return last; }

template <typename... Rest>
QUARRY_PORTABLE double horner(double x, double first, Rest... rest) {
    return first + x * horner(x, rest...);
}

// A multiple of 2^-52 in [0, 1), from a word's high bits.
QUARRY_PORTABLE double unit(std::uint64_t word) {
    return bits_as<double>(kOneBits | word >> 12) - 1;
}

// Likewise in (0, 1).
QUARRY_PORTABLE double open_unit(std::uint64_t word) { return unit(word) + 0x1p-53; }

// (2 atanh s - 2 s) / s^3 as a series in z = s^2, for |s| <= 0.1716.
QUARRY_PORTABLE double atanh_tail(double z) {
    const double zz = z * z;
    return horner(zz, 2.0 / 3, 2.0 / 7, 2.0 / 11, 2.0 / 15, 2.0 / 19) +
           z * horner(zz, 2.0 / 5, 2.0 / 9, 2.0 / 13, 2.0 / 17, 2.0 / 21);
}

// For a normal x > 0. With x = m 2^e and m within a factor of sqrt 2 of 1, ln m is
// 2 atanh((m - 1) / (m + 1)).
QUARRY_PORTABLE double log(double x) {
    constexpr std::uint64_t sqrt_half = 0x3fe6a09e667f3bcd;
    const std::uint64_t shifted = bits_as<std::uint64_t>(x) + (kOneBits - sqrt_half);
    const double e = bits_as<double>(0x433ULL << 52 | shifted >> 52) - (0x1p52 + 1023);
    const auto m = bits_as<double>((shifted & kMantissa) + sqrt_half);
    const double s = (m - 1) / (m + 1);
    const double z = s * s;
    return e * kLn2High + (2 * s + (s * z * atanh_tail(z) + e * kLn2Low));
}

// ln(1 + t) - t, for t > -1, without the cancellation.
QUARRY_PORTABLE double log1p_minus(double t) {
    if (t < -0.29 || t > 0.41) return log(1 + t) - t;
    const double s = t / (2 + t);
    const double z = s * s;
    return s * (z * atanh_tail(z) - t);
}

// For -700 <= x <= 700. With x = k ln 2 + r and |r| <= ln 2 / 2, e^r is Taylor's series.
QUARRY_PORTABLE double moderate_exp(double x) {
    constexpr double rounder = 0x1.8p52;  // leaves the nearest integer in the low bits of a sum
    const double rounded = x * (1 / kLn2) + rounder;
    const double k = rounded - rounder;
    const double r = (x - k * kLn2High) - k * kLn2Low;
    const double rr = r * r;
    const double even =
        horner(rr, 1.0 / 2, 1.0 / 24, 1.0 / 720, 1.0 / 40320, 1.0 / 3628800, 1.0 / 479001600);
    const double odd =
        horner(rr, 1.0 / 6, 1.0 / 120, 1.0 / 5040, 1.0 / 362880, 1.0 / 39916800, 1.0 / 6227020800);
    const double power = 1 + (r + rr * (even + r * odd));
    return bits_as<double>(bits_as<std::uint64_t>(power) + (bits_as<std::uint64_t>(rounded) << 52));
}

// For any x but NaN. It underflows to 0 and overflows to infinity.
QUARRY_PORTABLE double exp(double x) {
    constexpr double e_to_64 = 6.235149080811617e27;
    constexpr double e_to_minus_64 = 1.603810890548638e-28;
    const double step = x > 700 ? 64 : x < -700 ? -64 : 0;
    const double factor = x > 700 ? e_to_64 : x < -700 ? e_to_minus_64 : 1;
    const double rest = x - step;
    return moderate_exp(rest > 700 ? 700 : rest < -700 ? -700 : rest) * factor;
}

// Taylor's series, for |x| <= pi / 2.
QUARRY_PORTABLE double sin(double x) {
    const double z = x * x;
    const double zz = z * z;
    const double negative = horner(zz, 1.0 / 6, 1.0 / 5040, 1.0 / 39916800, 1.0 / 1307674368000,
                                   1.0 / 121645100408832000.0);
    const double positive = horner(zz, 1.0 / 120, 1.0 / 362880, 1.0 / 6227020800,
                                   1.0 / 355687428096000, 1.0 / 51090942171709440000.0);
    return x + x * z * (z * positive - negative);
}

// ln k! - ln(sqrt(2 pi k) (k / e)^k), for a whole k >= 1.
QUARRY_PORTABLE double stirling_error(double k) {
    // The series needs k >= 16. Below, each step down adds (j + 1/2) ln(1 + 1/j) - 1.
    double steps = 0;
    for (auto j = static_cast<int>(k < 16 ? k : 16); j < 16; ++j) {
        const double t = 1.0 / j;
        steps += (j + 0.5) * log1p_minus(t) + t / 2;
    }
    const double x = 1 / (k < 16 ? 16 : k);
    return steps + x * horner(x * x, 1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188);
}

// Loader's deviance, k ln(k / mean) + mean - k, given mean - k. Formed from its three terms it
// would lose every digit at a mean of 1e15.
QUARRY_PORTABLE double deviance(double k, double shortfall) {
    return -k * log1p_minus(shortfall / k);
}

}  // namespace quarry::generate::math
