// How random words become values of each distribution, on any processor. These values are promised
// never to change: neither the arithmetic here nor the words that it is given may.
//
// A distribution has one of three methods:
//   of(word)             the value of one word. Two rows share a Philox block.
//   attempt(words)       a value or a rejection. A row's n-th attempt has its n-th block.
//   draw(sequence)       takes as many words as it needs.
#pragma once

#include <concepts>
#include <cstdint>

#include "kernels/core/random.h"
#include "kernels/generate/math.h"

namespace quarry::generate {

template <typename Value>
struct Attempt {
    Value value;
    bool accepted;
};

// All ones if a < b, for numbers under 2^63. In this form no compiler makes a branch of it.
QUARRY_PORTABLE std::uint64_t below(std::uint64_t a, std::uint64_t b) {
    return 0 - ((a - b) >> 63);
}

// std::array is not usable in device code.
struct Steps {
    static constexpr std::uint32_t kCount = 64;
    double starts[kCount + 1];  // NOLINT(modernize-avoid-c-arrays): ascending from 0

    // The last step that starts at or before x.
    QUARRY_PORTABLE std::uint64_t find(double x) const {
        std::uint64_t step = past(x, 32) & 32;
        step += past(x, step + 16) & 16;
        step += past(x, step + 8) & 8;
        step += past(x, step + 4) & 4;
        step += past(x, step + 2) & 2;
        return step + (past(x, step + 1) & 1);
    }

private:
    // Floats that are not negative compare as their bits do.
    QUARRY_PORTABLE std::uint64_t past(double x, std::uint64_t step) const {
        return ~below(bits_as<std::uint64_t>(x), bits_as<std::uint64_t>(starts[step]));
    }
};

struct Uniform {
    double low;
    double width;
    double scale;  // 2 if high - low overflows, and the two above are halved; else 1
    double last;   // the float before high

    QUARRY_PORTABLE double of(std::uint64_t word) const {
        const double x = (low + width * math::unit(word)) * scale;
        return x < last ? x : last;
    }
};

// Lemire's method: the high half of a product, unless the low half shows it to be one too many.
struct UniformInt {
    std::uint64_t low;
    std::uint64_t size;     // 0 for 2^64
    std::uint64_t surplus;  // 2^64 mod size

    QUARRY_PORTABLE Attempt<std::int64_t> attempt(random::Words words) const {
        const __uint128_t product = static_cast<__uint128_t>(words.first) * size;
        const auto offset = size == 0 ? words.first : static_cast<std::uint64_t>(product >> 64);
        return {static_cast<std::int64_t>(low + offset),
                static_cast<std::uint64_t>(product) >= surplus};
    }
};

struct Bernoulli {
    double p;

    QUARRY_PORTABLE std::int64_t of(std::uint64_t word) const { return math::unit(word) < p; }
};

struct Exponential {
    double mean;

    QUARRY_PORTABLE double of(std::uint64_t word) const {
        return mean * -math::log(math::open_unit(word));
    }
};

struct Pareto {
    double scale;
    double shape;

    QUARRY_PORTABLE double of(std::uint64_t word) const {
        return scale * math::exp(-math::log(math::open_unit(word)) / shape);
    }
};

// Box and Muller's transform, with an angle in the first quadrant and one more bit for the sign.
QUARRY_PORTABLE double standard_normal(random::Words words) {
    const double size = std::sqrt(-2 * math::log(math::open_unit(words.first))) *
                        math::sin(1.5707963267948966 * math::open_unit(words.second));
    return bits_as<double>(bits_as<std::uint64_t>(size) ^ words.second << 63);
}

struct Normal {
    double mean;
    double stddev;

    QUARRY_PORTABLE Attempt<double> attempt(random::Words words) const {
        return {mean + stddev * standard_normal(words), true};
    }
};

struct LogNormal {
    Normal exponent;

    QUARRY_PORTABLE Attempt<double> attempt(random::Words words) const {
        return {math::exp(exponent.attempt(words).value), true};
    }
};

// Picks an octave [2^j, 2^(j+1)) as if all its values weighed as much as its first, then a value in
// it from fresh bits, and keeps that with probability (2^j / k)^s. Inverting the distribution
// function in float64 would reach only a fifth of the values up to 1e15.
struct Zipf {
    Steps octaves;
    double total;
    double s;
    std::uint64_t n;
    std::uint64_t last_octave;
    std::uint64_t last_mask;  // the last octave is cut to the power of two that still holds n

    // An attempt has two halves, of which only the second vectorizes.
    struct Octave {
        std::uint64_t number;
        double start;
        double width;
    };

    QUARRY_PORTABLE double point(std::uint64_t word) const { return math::unit(word) * total; }

    QUARRY_PORTABLE Octave octave(std::uint64_t j) const {
        return {j, octaves.starts[j], octaves.starts[j + 1] - octaves.starts[j]};
    }

    QUARRY_PORTABLE Attempt<std::int64_t> attempt(random::Words words, Octave octave) const {
        const std::uint64_t unused_bits = 52 - octave.number;
        const std::uint64_t mask = last_mask | below(octave.number, last_octave);
        const std::uint64_t mantissa = ((words.second >> 12 >> unused_bits) & mask) << unused_bits;
        const std::uint64_t k = (1ULL << 52 | mantissa) >> unused_bits;
        const double decay = s * math::log(bits_as<double>(math::kOneBits | mantissa));
        // Where the point lies within the octave's step is the uniform value for the test.
        const auto bar = bits_as<std::uint64_t>(octave.width * math::moderate_exp(-decay));
        return {static_cast<std::int64_t>(k),
                point(words.first) - octave.start < bits_as<double>(bar & below(k, n + 1))};
    }

    QUARRY_PORTABLE Attempt<std::int64_t> attempt(random::Words words) const {
        return attempt(words, octave(octaves.find(point(words.first))));
    }
};

// Poisson's and the binomial distribution with a mean below kLargeMean, by inversion. Less than
// 2^-53 of either lies past the table.
inline constexpr double kLargeMean = 16;

struct SmallCount {
    Steps counts;
    std::int64_t origin;  // the value is origin + sign * count
    std::int64_t sign;

    QUARRY_PORTABLE std::int64_t value(std::uint64_t step) const {
        const auto count = static_cast<std::int64_t>(step);
        return origin + (sign < 0 ? -count : count);
    }

    QUARRY_PORTABLE std::int64_t of(std::uint64_t word) const {
        return value(counts.find(math::unit(word)));
    }
};

// The same two with a larger mean, by Hörmann's transformed rejection (PTRS and BTRS).
struct LargeCount {
    double trials;  // 0 for Poisson's distribution
    double whole;   // the mean, in two parts, so that no sum rounds a count
    double fraction;
    double a, b, shift, squeeze;
    double log_hat;  // the logarithm of the hat's height
    std::int64_t origin;
    std::int64_t sign;

    // Of the probability of k, in Loader's form.
    QUARRY_PORTABLE double log_mass(double k) const {
        constexpr double two_pi = 6.283185307179586;
        const double shortfall = (whole - k) + fraction;
        const double mean = whole + fraction;
        if (trials == 0) {
            if (k == 0) return -mean;
            return -math::stirling_error(k) - math::deviance(k, shortfall) -
                   math::log(two_pi * k) / 2;
        }
        const double rest = trials - k;
        if (k == 0) return trials * math::log1p_minus(-mean / trials) - mean;
        if (rest == 0) return trials * math::log(mean / trials);
        return math::stirling_error(trials) - math::stirling_error(k) - math::stirling_error(rest) -
               math::deviance(k, shortfall) - math::deviance(rest, -shortfall) -
               math::log(two_pi * k * (rest / trials)) / 2;
    }

    QUARRY_PORTABLE Attempt<std::int64_t> attempt(random::Words words) const {
        const double u = math::open_unit(words.first) - 0.5;
        const double v = math::open_unit(words.second);
        const double edge = 0.5 - std::fabs(u);
        const double k = whole + std::floor((2 * a / edge + b) * u + (fraction + shift));
        if (edge < 0.07 || v > squeeze) {
            const bool possible = k >= 0 && k <= (trials == 0 ? 0x1p52 : trials);
            if (!possible || math::log(v / (a / (edge * edge) + b)) + log_hat > log_mass(k)) {
                return {0, false};
            }
        }
        return {origin + sign * static_cast<std::int64_t>(k), true};
    }
};

// Marsaglia and Tsang's method. A shape below 1 is drawn as shape + 1, times U^(1 / shape).
struct Gamma {
    double shape;
    double scale;

    struct Parts {
        double value;
        double log_factor;  // kept apart, since for a tiny shape the factor underflows
    };

    QUARRY_PORTABLE Parts parts(random::Sequence& words) const {
        const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3;
        const double c = 1 / (3 * std::sqrt(d));
        while (true) {
            const std::uint64_t first = words.next();
            const double x = standard_normal({first, words.next()});
            const double t = c * x;
            if (t <= -1) continue;
            const double u = math::open_unit(words.next());
            // With v = (1 + t)^3, the second test is ln u < x^2 / 2 + d (1 - v + ln v).
            if (u >= 1 - 0.0331 * (x * x) * (x * x) &&
                math::log(u) >= x * x / 2 + d * (3 * math::log1p_minus(t) - t * t * (3 + t))) {
                continue;
            }
            const double value = d * ((1 + t) * (1 + t) * (1 + t));
            return {value, shape < 1 ? math::log(math::open_unit(words.next())) / shape : 0};
        }
    }

    QUARRY_PORTABLE double draw(random::Sequence& words) const {
        const Parts gamma = parts(words);
        return gamma.value * math::exp(gamma.log_factor) * scale;
    }
};

struct Beta {
    Gamma first;
    Gamma second;

    QUARRY_PORTABLE double draw(random::Sequence& words) const {
        const Gamma::Parts x = first.parts(words);
        const Gamma::Parts y = second.parts(words);
        const double odds = math::log(y.value) - math::log(x.value) + (y.log_factor - x.log_factor);
        return 1 / (1 + math::exp(odds));
    }
};

template <typename Variant>
concept Direct = requires(Variant dist) { dist.of(0); };

template <typename Variant>
concept Rejecting = requires(Variant dist) { dist.attempt(random::Words{}); };

// One row's value, as the bits of a float64 or an int64.
template <typename Variant>
QUARRY_PORTABLE std::uint64_t draw_row(const Variant& dist, random::Source source) {
    if constexpr (Direct<Variant>) {
        const random::Words words = random::words({source.seed, source.stream, source.row / 2}, 0);
        return bits_as<std::uint64_t>(dist.of(source.row % 2 == 0 ? words.first : words.second));
    } else if constexpr (Rejecting<Variant>) {
        for (std::uint32_t position = 0;; ++position) {
            const auto attempt = dist.attempt(random::words(source, position));
            if (attempt.accepted) return bits_as<std::uint64_t>(attempt.value);
        }
    } else {
        random::Sequence words(source);
        return bits_as<std::uint64_t>(dist.draw(words));
    }
}

}  // namespace quarry::generate
