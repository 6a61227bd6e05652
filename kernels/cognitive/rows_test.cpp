#include <random>

#include "kernels/cognitive/features.h"
#include "kernels/cognitive/mixture.h"
#include "kernels/cognitive/postings.h"
#include "kernels/core/testing.h"
#include "kernels/vector/distance.h"

namespace quarry::cognitive {
namespace {

TEST(Postings, ReadBackAsWrittenAndRefuseWhatIsCutShort) {
    std::mt19937 random(1);
    for (int trial = 0; trial < 200; ++trial) {
        const auto own = trial % 2 == 0 ? std::optional<RowNumber>(kMaxRows - 1) : std::nullopt;
        std::vector<RowNumber> rows(own ? 1 : 0, kMaxRows - 1);
        PostingsWriter writer(own);
        for (RowNumber row = trial % 3; row < 1U << 26;
             row += 1 + (random() >> (6 + random() % 26)))
            writer.add(rows.emplace_back(row));
        Postings postings;
        ASSERT_TRUE(postings.read(writer.bytes()));
        EXPECT_EQ(postings.own, own);
        EXPECT_EQ(postings.rows, rows);
        EXPECT_FALSE(postings.read(writer.bytes() + '\x80'));
        EXPECT_FALSE(postings.read(writer.bytes() + "\xff\xff\xff\xff\x0f"));
    }
}

TEST(Scale, RisesWithTheNumberAndIgnoresAnOutlier) {
    std::mt19937 random(2);
    std::normal_distribution<double> draw(100, 10);
    std::vector<double> numbers(2000, 1e300);
    std::generate(numbers.begin() + 1, numbers.end(), [&] { return draw(random); });
    std::ranges::sort(numbers);
    const Scale scale = Scale::fit(numbers);
    EXPECT_NEAR(scale.mean, 100, 1);
    EXPECT_NEAR(scale.deviation, 10, 1);
    for (float last = -HUGE_VALF;
         const double number : {-DBL_MAX, -1e9, 0.0, 99.9, 100.0, 1e3, 1e9, DBL_MAX}) {
        EXPECT_TRUE(std::isfinite(scale.position(number)));
        EXPECT_GT(scale.position(number), std::exchange(last, scale.position(number)));
    }
}

// Two numbers that follow each other, and a token that follows their sign.
TEST(Profile, BlamesTheColumnThatDoesNotFitTheOthers) {
    std::mt19937_64 random(3);
    std::normal_distribution<double> draw;
    const auto row = [](double x, double y, bool positive) {
        return std::array{RowValue::number(0, x), RowValue::number(1, y),
                          RowValue{2, 1500, positive ? 7U : 8U}};
    };
    std::array<RowSample, 1> samples;
    for (int i = 0; i < 3000; ++i) {
        const double x = draw(random);
        samples[0].offer(random(), row(x, x + draw(random) / 10, x > 0));
    }
    SerialExecutor executor;
    const TableProfile table =
        fit_profiles(samples, std::array<std::uint64_t, 3>{1, 2, 3}, 20, executor).front();
    ASSERT_TRUE(table.is_sound());
    const double usual = commonality_of(table, row(1, 1, true));
    EXPECT_LT(commonality_of(table, row(1, -1, true)), 0.7 * usual);
    EXPECT_LT(commonality_of(table, row(1, 1, false)), 0.8 * usual);
    EXPECT_EQ(std::ranges::max(surprises_of(table, row(1, 1, false)), {}, &Surprise::nats).column,
              2U);

    std::vector<float> near(20);
    std::vector<float> far(20);
    add_features(table, row(1, 1, true), Meaning::of_values, near);
    add_features(table, row(9, 9, true), Meaning::of_values, far);
    EXPECT_LT(cosine_similarity(near, far), 0.9);
}

}  // namespace
}  // namespace quarry::cognitive
