// A Decimal in the form that numeric has on disk. PostgreSQL keeps the struct private, but
// pg_upgrade keeps the form fixed, and its own conversions take ten times as long.
#pragma once

#include <algorithm>
#include <array>

#include "extension/pg/server.h"
#include "kernels/generate/decimal.h"

namespace quarry::generate {

class NumericImage {
public:
    // Shows `shown_scale` digits after the point, which must be no fewer than x has.
    Datum write(const Decimal& x, std::int64_t shown_scale) {
        // Digits are in base 10,000 and aligned on the point, so the last may be only partly used.
        constexpr std::array<std::uint32_t, 4> powers{1, 10, 100, 1000};
        const std::int64_t padding = -x.scale & 3;
        std::array<std::uint16_t, kMaxDigits> digits;
        auto first = digits.end();
        const auto split = [&](auto rest) {
            for (; rest > 0; rest /= kBase) *--first = static_cast<std::uint16_t>(rest % kBase);
        };
        const auto size =
            static_cast<__uint128_t>(x.coefficient < 0 ? -x.coefficient : x.coefficient);
        if (size < UINT64_MAX / kBase) {
            split(static_cast<std::uint64_t>(size) * powers[padding]);
        } else {
            *--first =
                static_cast<std::uint16_t>(size % (kBase / powers[padding]) * powers[padding]);
            split(size / (kBase / powers[padding]));
        }
        const std::int64_t weight =
            size == 0 ? 0 : (digits.end() - first) - 1 - (x.scale + padding) / 4;
        auto last = digits.end();
        while (last != first && last[-1] == 0) --last;

        const std::int64_t scale = std::max<std::int64_t>(shown_scale, 0);
        const bool negative = x.coefficient < 0;
        std::uint16_t* out = words_.data();
        if (scale < 64 && weight >= -64 && weight < 64) {
            *out++ = static_cast<std::uint16_t>(0x8000 | (negative ? 0x2000 : 0) | scale << 7 |
                                                (weight & 0x7f));
        } else {
            *out++ = static_cast<std::uint16_t>((negative ? 0x4000 : 0) | scale);
            *out++ = static_cast<std::uint16_t>(weight);
        }
        while (first != last) *out++ = *first++;
        SET_VARSIZE(this, VARHDRSZ + (out - words_.data()) * sizeof *out);
        return PointerGetDatum(this);
    }

private:
    static constexpr std::uint32_t kBase = 10000;
    static constexpr std::size_t kMaxDigits = 12;

    [[maybe_unused]] std::uint32_t header_;
    std::array<std::uint16_t, 2 + kMaxDigits> words_;
};

}  // namespace quarry::generate
