// Sums of doubles that no order of the terms changes, and so no plan and no number of workers.
#pragma once

#include <array>
#include <cmath>

#include "kernels/core/portable.h"

namespace quarry::source {

// Each finite term is added whole, as an integer, to the bin of its exponent.
class ExactSum {
public:
    void add(double term) {
        const auto bits = bits_as<std::uint64_t>(term);
        const unsigned exponent = bits >> 52 & 0x7ff;
        const std::uint64_t digits = (bits & ((1ULL << 52) - 1)) | (exponent == 0 ? 0 : 1ULL << 52);
        const unsigned place = std::max(exponent, 1U);
        const __int128_t scaled = __int128_t{digits} << place % kBinBits;
        bins_[place / kBinBits] += term < 0 ? -scaled : scaled;
    }

    void add(const ExactSum& other) {
        for (std::size_t i = 0; i < bins_.size(); ++i) bins_[i] += other.bins_[i];
    }

    long double value() const {
        long double sum = 0;
        for (int i = 0; const __int128_t bin : bins_)
            sum += std::ldexp(static_cast<long double>(bin), i++ * kBinBits - 1075);
        return sum;
    }

private:
    static constexpr int kBinBits = 32;  // which leaves room for 2^43 terms

    std::array<__int128_t, 2048 / kBinBits> bins_{};
};

// Of finite numbers whose squares are finite too.
struct NumberSummary {
    std::uint64_t count = 0;
    double least = HUGE_VAL;
    double most = -HUGE_VAL;
    ExactSum sum;
    ExactSum squares;

    void add(double value) {
        ++count;
        least = std::min(least, value + 0.0);
        most = std::max(most, value + 0.0);
        sum.add(value);
        squares.add(value * value);
    }

    void add(const NumberSummary& other) {
        count += other.count;
        least = std::min(least, other.least);
        most = std::max(most, other.most);
        sum.add(other.sum);
        squares.add(other.squares);
    }

    bool varies() const { return least < most; }
    double mean() const {
        return count == 0 ? 0 : std::clamp(static_cast<double>(sum.value() / count), least, most);
    }
    // It is lost in rounding if it is below about 1e-16 of the mean's square.
    double variance() const {
        if (!varies()) return 0;
        const long double centre = sum.value() / count;
        return std::max(static_cast<double>(squares.value() / count - centre * centre), 0.0);
    }
};

}  // namespace quarry::source
