#include "kernels/vector/distance.h"

#include <cmath>
#include <limits>
#include <random>

#include "kernels/core/testing.h"

namespace quarry {
namespace {

std::vector<float> draw(std::size_t length, std::mt19937& random) {
    std::vector<float> vector(length);
    for (float& value : vector) value = std::normal_distribution<float>()(random);
    return vector;
}

// The order that distance.h promises, in plain code.
template <typename Term>
double ordered_sum(std::size_t length, const Term& term) {
    std::array<double, 16> partial{};
    for (std::size_t i = 0; i < length; ++i) partial[i % 16] += term(i);
    for (std::size_t half = 8; half > 0; half /= 2) {
        for (std::size_t i = 0; i < half; ++i) partial[i] += partial[i + half];
    }
    return partial[0];
}

TEST(Distance, MatchesClosedForms) {
    const std::array a{3.0F, 4.0F};
    const std::array b{4.0F, 3.0F};
    EXPECT_EQ(norm(a), 5);
    EXPECT_EQ(distance(Metric::ip, a, b), -24);
    EXPECT_EQ(distance(Metric::l2, a, b), std::sqrt(2.0));
    EXPECT_EQ(distance(Metric::cosine, a, b), 1 - 24.0 / 25);
    EXPECT_EQ(distance(Metric::cosine, a, a), 0);
    EXPECT_TRUE(std::isnan(distance(Metric::cosine, a, std::array{0.0F, 0.0F})));
}

TEST(Distance, HasTheSameBitsWithEveryInstructionSet) {
    testing::on_each_instruction_set([] {
        std::mt19937 random(1);
        for (const std::size_t n : {1, 2, 15, 16, 17, 31, 300, 16000}) {
            const std::vector<float> a = draw(n, random);
            const std::vector<float> b = draw(n, random);
            const auto dot = [n](Vector x, Vector y) {
                return ordered_sum(n, [&](std::size_t i) { return double{x[i]} * y[i]; });
            };
            const double squares = ordered_sum(n, [&](std::size_t i) {
                const double difference = double{a[i]} - b[i];
                return difference * difference;
            });
            EXPECT_EQ(inner_product(a, b), dot(a, b));
            EXPECT_EQ(l2_distance(a, b), std::sqrt(squares));
            EXPECT_EQ(cosine_similarity(a, b), dot(a, b) / std::sqrt(dot(a, a) * dot(b, b)));
        }
    });
}

TEST(Distance, NeitherOverflowsNorUnderflows) {
    for (const float x :
         {std::numeric_limits<float>::max(), std::numeric_limits<float>::denorm_min()}) {
        const std::vector<float> a(16000, x);
        const std::vector<float> b(16000, -x);
        EXPECT_NEAR(distance(Metric::cosine, a, b), 2, 1e-15);
        EXPECT_NEAR(l2_distance(a, b) / x, 2 * std::sqrt(16000.0), 1e-9);
    }
}

TEST(AllFinite, FindsABadValueAnywhere) {
    for (const float bad : {NAN, INFINITY, -INFINITY}) {
        for (std::size_t at = 0; at < 70; ++at) {
            std::vector<float> vector(70, std::numeric_limits<float>::lowest());
            EXPECT_TRUE(all_finite(vector));
            vector[at] = bad;
            EXPECT_FALSE(all_finite(vector));
        }
    }
}

}  // namespace
}  // namespace quarry
