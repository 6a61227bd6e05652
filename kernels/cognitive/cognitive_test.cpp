#include <numeric>
#include <random>

#include "kernels/cognitive/quantiles.h"
#include "kernels/cognitive/scores.h"
#include "kernels/cognitive/word2vec.h"
#include "kernels/core/testing.h"

namespace quarry::cognitive {
namespace {

std::vector<float> normal(std::size_t count, std::mt19937& random, float deviation = 1) {
    std::normal_distribution<float> draw(0, deviation);
    std::vector<float> values(count);
    for (float& value : values) value = draw(random);
    return values;
}

// CBOW as its paper has it, with every context summed by itself, in float64.
std::vector<double> plain_step(std::span<const float> model, std::size_t stride, std::size_t tokens,
                               std::span<const std::size_t> negatives, double rate, double kept) {
    std::vector<double> after(model.begin(), model.end());
    for (double& value : std::span(after).first(2 * tokens * stride)) value *= kept;
    for (std::size_t target = 0; target < tokens; ++target) {
        std::vector<double> context(stride);
        for (std::size_t i = 0; i < tokens * stride; ++i) {
            if (i / stride == target) continue;
            context[i % stride] +=
                model[i / stride * 2 * stride + i % stride] / static_cast<double>(tokens - 1);
        }
        for (std::size_t k = 0; k <= negatives.size(); ++k) {
            const bool positive = k == negatives.size();
            if (!positive && negatives[k] == target) continue;
            const std::size_t output = (2 * (positive ? target : negatives[k]) + 1) * stride;
            const double score =
                std::inner_product(context.begin(), context.end(), &model[output], 0.0);
            const double step = rate * ((positive ? 1 : 0) - 1 / (1 + std::exp(-score)));
            for (std::size_t i = 0; i < stride; ++i) after[output + i] += step * context[i];
            for (std::size_t i = 0; i < tokens * stride; ++i) {
                if (i / stride == target) continue;
                after[i / stride * 2 * stride + i % stride] += step * model[output + i % stride];
            }
        }
    }
    return after;
}

TEST(Word2vec, ATrainingStepIsOneStepOfCbowForEachToken) {
    constexpr std::size_t kStride = 48;
    constexpr std::size_t kTokens = 70;
    struct alignas(64) Memory {
        std::array<float, kTokens * 2 * kStride> model;
        std::array<float, (kMaxSentence + 1) * kStride> scratch;
    };
    testing::on_each_instruction_set([&] {
        std::mt19937 random(1);
        for (const std::size_t length : {2, 3, 17, 64}) {
            const auto memory = std::make_unique<Memory>();
            const std::vector<float> before = normal(memory->model.size(), random, 0.5);
            std::ranges::copy(before, memory->model.begin());
            const std::array<std::size_t, kNegatives> negatives{66, 1, 69, 66, 65};
            std::vector<float*> tokens(length);
            for (std::size_t i = 0; i < length; ++i) tokens[i] = &memory->model[i * 2 * kStride];
            TrainingStep training{tokens, {}, kStride, 0.025F, 0.999F, memory->scratch.data()};
            for (std::size_t k = 0; k < kNegatives; ++k) {
                training.negatives[k] = &memory->model[negatives[k] * 2 * kStride];
            }
            take_step(training);

            const std::vector<double> expected =
                plain_step(before, kStride, length, negatives, 0.025, 0.999);
            for (std::size_t start = 0; start < before.size(); start += kStride) {
                double moved = 0;
                double off = 0;
                for (std::size_t i = start; i < start + kStride; ++i) {
                    moved += std::abs(expected[i] - before[i]);
                    off += std::abs(expected[i] - memory->model[i]);
                }
                ASSERT_LE(off, 0.02 * moved + 1e-3)
                    << length << " tokens, vector " << start / kStride;
            }
        }
    });
}

// Token t is in group t % 4, and each row is drawn from one group.
std::vector<float> learn_groups(std::uint32_t tokens, std::uint32_t length, std::uint32_t epochs,
                                std::uint64_t seed, Executor& executor) {
    std::mt19937 random(2);
    std::vector<std::uint32_t> rows;
    std::vector<std::uint32_t> counts(tokens);
    std::vector<std::uint32_t> members(tokens / 4);
    std::iota(members.begin(), members.end(), 0);
    Spec spec{seed, 0, 16, epochs};
    for (std::uint32_t row = 0; spec.occurrences < 100'000; ++row, spec.occurrences += length) {
        rows.push_back(length * sizeof(TokenId));
        for (std::uint32_t i = 0; i < length; ++i) {
            std::swap(members[i], members[i + random() % (members.size() - i)]);
            ++counts[rows.emplace_back(4 * members[i] + row % 4)];
        }
    }
    Trainer trainer(spec, counts, executor);
    for (std::uint32_t epoch = 0; epoch < epochs; ++epoch) trainer.learn(rows, executor);
    trainer.finish({}, executor);
    std::vector<std::uint32_t> lists;
    for (TokenId token = 0; token < tokens; ++token) lists.insert(lists.end(), {8, 0, token});
    std::vector<float> vectors(std::size_t{tokens} * 16);
    trainer.average(lists, vectors, executor);
    return vectors;
}

void expect_groups(std::span<const float> vectors) {
    const auto similarity = [&](std::size_t a, std::size_t b) {
        return cosine_similarity(vectors.subspan(16 * a, 16), vectors.subspan(16 * b, 16));
    };
    for (std::size_t token = 0; token + 4 < vectors.size() / 16; ++token) {
        ASSERT_GT(similarity(token, token + 4), similarity(token, token + 1)) << "token " << token;
    }
}

TEST(Word2vec, FindsPlantedGroupsInShortRowsAndLongOnes) {
    SerialExecutor executor;
    for (const std::uint32_t length : {2, 10, 65, 190}) {
        SCOPED_TRACE(length);
        expect_groups(learn_groups(800, length, 5, 1, executor));
    }
}

TEST(Word2vec, FindsThemOnSeveralThreadsWithHotTokensAndColdOnes) {
    testing::ThreadExecutor executor(3);
    for (const std::uint32_t tokens : {80, 1024})
        expect_groups(learn_groups(tokens, 16, 60, 1, executor));
}

TEST(Word2vec, VectorsStayShortWhenLongRowsHardlyDiffer) {
    SerialExecutor executor;
    for (const std::uint32_t length : {20, 64}) {
        const std::vector<float> vectors = learn_groups(4 * length + 16, length, 30, 1, executor);
        expect_groups(vectors);
        EXPECT_LT(std::ranges::max(vectors), 10) << length << " tokens";
    }
}

TEST(Word2vec, ASeedDecidesTheVectors) {
    SerialExecutor executor;
    const std::vector<float> first = learn_groups(80, 5, 1, 7, executor);
    EXPECT_EQ(learn_groups(80, 5, 1, 7, executor), first);
    EXPECT_NE(learn_groups(80, 5, 1, 8, executor), first);
}

std::vector<double> edges_of(std::span<const double> values, std::size_t bins,
                             std::size_t cells = 512) {
    Quantiles quantiles(cells);
    do {
        for (const double value : values) quantiles.add(value);
    } while (quantiles.end_pass(bins));
    return quantiles.edges(bins);
}

TEST(Quantiles, AreExactWhileTheValuesFit) {
    std::vector<double> values(100);
    std::iota(values.begin(), values.end(), -19);
    EXPECT_EQ(edges_of(values, 4), (std::vector<double>{-19, 6, 31, 56, 80}));
    EXPECT_EQ(edges_of(values, 1), (std::vector<double>{-19, 80}));
    EXPECT_EQ(edges_of(std::vector{2.0, 1.0, 1.0}, 10), (std::vector<double>{1, 2, 2}));
    EXPECT_TRUE(edges_of({}, 10).empty());
}

TEST(Quantiles, LeaveTheOtherBinsToOtherValuesWhenOneIsCommon) {
    std::vector<double> values(1000);
    std::iota(values.begin(), values.begin() + 30, 1);
    EXPECT_EQ(edges_of(values, 4), (std::vector<double>{0, 1, 11, 21, 30}));
}

TEST(Quantiles, FillBinsEvenlyWhateverTheOrderAndTheSpread) {
    std::mt19937 random(3);
    std::normal_distribution<double> draw;
    for (int shape = 0; shape < 3; ++shape) {
        std::vector<double> values(50'000);
        for (std::size_t i = 0; i < values.size(); ++i) {
            const double x = draw(random);
            const double crowded = 1e9 + x * (i % 10 == 0 ? 1e8 : 1e-2);
            values[i] = std::array{x, std::exp(20 * x), crowded}[shape];
        }
        const std::vector<double> edges = edges_of(values, 10);
        std::array<int, 10> sizes{};
        for (const double value : values) ++sizes.at(bin_of(edges, value));
        for (const int size : sizes) EXPECT_NEAR(size, 5000, 1250) << "shape " << shape;
        std::ranges::sort(values);
        EXPECT_EQ(edges_of(values, 10), edges) << "shape " << shape;
    }
}

// A row is unseen when the last hit of every probe is the row itself.
template <typename Score>
void expect_under_ceiling(const Score& score, Vector row) {
    std::vector<double> cosines;
    cosines.reserve(score.probes.size());
    for (const std::vector<float>& probe : score.probes)
        cosines.push_back(cosine_similarity(row, probe));
    EXPECT_LE(score.score(row), score.ceiling(cosines));
    for (double& cosine : cosines) cosine += 0.01;
    EXPECT_LE(score.score(row), score.ceiling(cosines));
}

TEST(Scores, NoRowIsAboveTheCeilingOfItsCosines) {
    std::mt19937 random(4);
    for (int i = 0; i < 5000 && !HasFailure(); ++i) {
        const std::size_t dimensions = std::array{1, 2, 3, 50}[i % 4];
        const std::vector<float> a = normal(dimensions, random);
        const std::vector<float> b = i % 7 == 0 ? a : normal(dimensions, random);
        const std::vector<float> c = normal(dimensions, random);
        const std::vector<float> row = i % 5 == 0 ? blend({{-1, a}}) : normal(dimensions, random);
        expect_under_ceiling(CosMul{a, b, c}, row);
        expect_under_ceiling(Closeness{a, b}, row);
    }
}

}  // namespace
}  // namespace quarry::cognitive
