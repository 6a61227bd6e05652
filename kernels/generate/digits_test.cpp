// Keys by construction, and texts as numbers.
#include "kernels/generate/digits.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "kernels/generate/spelling.h"
#include "kernels/generate/text.h"

namespace quarry::generate {
namespace {

std::vector<std::uint64_t> read(const Digit& digit, std::int64_t first_row, std::size_t rows) {
    std::vector<std::uint64_t> values(rows);
    digit.read(first_row, values);
    return values;
}

TEST(Digits, OfAChainGiveEveryCombinationOnceFromAnyRow) {
    random::Sequence random({1, random::Stream::text, 0});
    for (std::uint64_t seed = 0; seed < 200; ++seed) {
        const std::array sizes{1 + random.below(40), 1 + random.below(12), 1 + random.below(5)};
        const std::uint64_t count = sizes[0] * sizes[1] * sizes[2];
        const double s = std::array{0.3, 1.0, 4.0, 1e9}[seed / 2 % 4];
        const DigitAssignment assign =
            seed % 2 == 0
                ? DigitAssignment::even(count, seed)
                : DigitAssignment::skewed(count, seed, {sizes[0], s, 1 + random.below(2 * count)});
        const auto first = static_cast<std::int64_t>(random.below(2000)) - 1000;
        const auto a = read({assign, 1, sizes[0], 1}, first, count);
        const auto b = read({assign, sizes[0], sizes[1], 2}, first, count);
        const auto c = read({assign, sizes[0] * sizes[1], sizes[2], 3}, first, count);
        std::set<std::uint64_t> seen;
        for (std::size_t i = 0; i < count; ++i) {
            ASSERT_TRUE(a[i] < sizes[0] && b[i] < sizes[1] && c[i] < sizes[2]);
            seen.insert((a[i] * sizes[1] + b[i]) * sizes[2] + c[i]);
        }
        ASSERT_EQ(seen.size(), count) << "seed " << seed;
    }
}

TEST(Digits, OfASkewedDigitAssignmentFollowZipfsDistribution) {
    constexpr std::uint64_t kLeaders = 1000;
    constexpr std::uint64_t kRows = 100'000;
    const DigitAssignment assign =
        DigitAssignment::skewed(kLeaders << 40, 7, {kLeaders, 0.9, kRows});
    std::vector<double> counts(kLeaders);
    for (const std::uint64_t leader : read({assign, 1, kLeaders, 1}, 1, kRows)) ++counts[leader];
    std::ranges::sort(counts, std::greater());
    double total = 0;
    for (std::uint64_t k = 1; k <= kLeaders; ++k) total += std::pow(k, -0.9);
    for (const std::uint64_t k : {1, 2, 5, 30, 200, 900})
        EXPECT_NEAR(counts[k - 1] / (kRows * std::pow(k, -0.9) / total), 1, k < 10 ? 0.01 : 0.12)
            << k;
}

TEST(Digits, ServeTheMostCombinations) {
    const DigitAssignment assign =
        DigitAssignment::skewed(kMaxCombinations, 1, {kMaxCombinations / 2, 1, 1000});
    const auto values = read({assign, 1, kMaxCombinations / 2, 1}, INT64_MAX - 999, 1000);
    EXPECT_GE(std::set(values.begin(), values.end()).size(), 500U);
}

TEST(Spelling, CountsThroughAPatternInOrder) {
    const Spelling spelling = Spelling::unpacked(Spelling::of_pattern("A-\\##").packed());
    ASSERT_EQ(spelling.size(), 260U);
    std::array<char, 4> text{};
    EXPECT_EQ(std::string(text.data(), spelling.write(0, text.data())), "A-#0");
    EXPECT_EQ(std::string(text.data(), spelling.write(259, text.data())), "Z-#9");
    EXPECT_EQ(spelling.number(Spelling::alphabet("C-#7")), 27U);
}

TEST(Letters, HaveExactlyTheirLengthAndEndInNoSpace) {
    for (std::uint64_t length = 1; length < 300; ++length) {
        random::Sequence random({length, random::Stream::text, 0});
        std::string text(length + kWordsSlack, '\0');
        text.resize(write_letters(random, length, text.data()) - text.data());
        ASSERT_EQ(text.size(), length);
        EXPECT_EQ(text.find_first_not_of("abcdefghijklmnopqrstuvwxyz "), std::string::npos);
        EXPECT_NE(text.back(), ' ');
    }
}

}  // namespace
}  // namespace quarry::generate
