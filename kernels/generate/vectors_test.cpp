#include "kernels/generate/vectors.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/core/random.h"
#include "kernels/core/testing.h"

namespace quarry::generate {
namespace {

std::vector<float> row_of(const Mixture& mixture, std::uint64_t row, std::size_t dimensions) {
    std::vector<float> vector(dimensions);
    mixture_row(mixture, row, vector);
    return vector;
}

TEST(Random, LogAndSineAgreeWithLibm) {
    for (int i = 0; i <= 10000; ++i) {
        const float x = std::exp2(-32.0F * static_cast<float>(i) / 10000);
        EXPECT_NEAR(random::log(x), std::log(double{x}), 3e-7 * std::abs(std::log(x)));
        const auto angle = static_cast<float>(std::numbers::pi / 2 * i / 10000);
        EXPECT_NEAR(random::sin(angle), std::sin(double{angle}), 3e-7);
    }
}

TEST(Random, NormalsAreFiniteAtTheEndsOfTheirRange) {
    EXPECT_NEAR(random::normal_pair(0, 0).first, std::sqrt(64 * std::numbers::ln2), 1e-5);
    EXPECT_EQ(random::normal_pair(UINT32_MAX, UINT32_MAX).first, 0);
}

// 1.95 / sqrt(n) is the 0.1% point of Kolmogorov's distribution.
TEST(MixtureRow, IsStandardNormal) {
    std::vector<float> values;
    for (std::uint64_t row = 1; row <= 4000; ++row) {
        std::ranges::copy(row_of({7}, row, 250), std::back_inserter(values));
    }
    const auto n = static_cast<double>(values.size());
    double neighbours = 0;
    for (std::size_t i = 1; i < values.size(); ++i) neighbours += values[i] * values[i - 1];
    EXPECT_NEAR(neighbours / n, 0, 4 / std::sqrt(n));

    std::ranges::sort(values);
    double gap = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
        gap = std::max(gap, std::abs(std::erfc(-values[i] / std::numbers::sqrt2) / 2 -
                                     static_cast<double>(i) / n));
    }
    EXPECT_LT(gap, 1.95 / std::sqrt(n));
    EXPECT_NEAR(std::ranges::count_if(values, [](float x) { return std::abs(x) > 4; }), 63.3, 32);
}

TEST(MixtureRow, IsItsCentrePlusScaledNoise) {
    std::vector<float> mixed(70);
    std::vector<int> sizes(5);
    for (std::uint64_t row = 1; row <= 5000; ++row) {
        ++sizes.at(mixture_row({3, 5, 0.25F}, row, mixed) - 1);
        const std::vector<float> centre = row_of({3, 5, 0}, row, 70);
        const std::vector<float> noise = row_of({3}, row, 70);
        for (std::size_t i = 0; i < mixed.size(); ++i) {
            ASSERT_EQ(mixed[i], centre[i] + 0.25F * noise[i]);
        }
    }
    for (const int size : sizes) EXPECT_NEAR(size, 1000, 4 * std::sqrt(800));
}

TEST(MixtureRow, FollowsTheScalarArithmeticWithEveryInstructionSet) {
    std::vector<float> expected;
    for (std::uint32_t draw = 0; draw < 40; ++draw) {
        const auto words = random::bits({42, random::Stream::vector_noise, 1ULL << 40}, draw);
        for (const int i : {0, 2}) {
            const random::NormalPair pair = random::normal_pair(words.v[i], words.v[i + 1]);
            expected.insert(expected.end(), {pair.first, pair.second});
        }
    }
    testing::on_each_instruction_set([&] { EXPECT_EQ(row_of({42}, 1ULL << 40, 160), expected); });
}

}  // namespace
}  // namespace quarry::generate
