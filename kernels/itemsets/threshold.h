// Least supports and confidences.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <string_view>

namespace quarry::itemsets {

// A least share, from 0 to 1. 0.07 means seven in a hundred, though its float64 is a little more.
//
// Any decimal of up to 15 digits can be recovered from its float64, and is then compared exactly. A
// longer one is the rounded result of a division such as 5 / 6.0, and admits the shares that round
// to it.
class Threshold {
public:
    explicit Threshold(double share) : share_(share) {
        std::array<char, 32> buffer{};
        const std::string_view text(buffer.data(),
                                    std::to_chars(buffer.begin(), buffer.end(), std::abs(share),
                                                  std::chars_format::scientific)
                                        .ptr);
        const std::size_t e = text.find('e');
        int digits = 0;
        for (const char digit : text.substr(0, e)) {
            if (digit == '.') continue;
            numerator_ = 10 * numerator_ + static_cast<unsigned>(digit - '0');
            ++digits;
        }
        int exponent = 0;  // never positive
        std::from_chars(text.begin() + e + 2, text.end(), exponent);
        // Past 28 places a share is less than one in 2^32, and the products below would overflow.
        const int places = exponent + digits - 1;
        if (digits > 15 || places > 28) return;
        denominator_ = 1;
        for (int i = 0; i < places; ++i) denominator_ *= 10;
    }

    bool admits(std::uint32_t part, std::uint32_t whole) const {
        if (denominator_ == 0) return static_cast<double>(part) / whole >= share_;
        return part * denominator_ >= whole * numerator_;
    }

    // The least part that it admits, of a whole that is not 0.
    std::uint32_t least_of(std::uint32_t whole) const {
        auto part = static_cast<std::uint32_t>(std::max(share_ * whole - 1, 0.0));
        while (!admits(part, whole)) ++part;
        return part;
    }

private:
    double share_;
    __uint128_t numerator_ = 0;
    __uint128_t denominator_ = 0;  // 0 if the share is no short decimal
};

}  // namespace quarry::itemsets
