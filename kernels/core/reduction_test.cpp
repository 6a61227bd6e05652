// These also run under ThreadSanitizer, as the suite `races`.
#include "kernels/core/reduction.h"

#include <map>
#include <random>

#include "kernels/core/testing.h"

namespace quarry::reduction {
namespace {

constexpr unsigned kThreads = 4;

class ReductionTest : public ::testing::TestWithParam<Strategy> {
protected:
    static Plan plan(std::size_t cells) { return {cells, GetParam(), kThreads}; }

    template <typename T>
    std::vector<T> values_of(Object<T>& object) {
        std::vector<T> values(object.size(), 77);
        object.collect(executor_, values);
        return values;
    }

    // Folds whole numbers, whose sums are exact in any order, and compares with a plain loop.
    template <typename T>
    void expect_folds(const Plan& plan) {
        std::mt19937 random(plan.cells);
        std::vector<std::pair<std::size_t, T>> folds(20000);
        std::vector<T> expected(plan.cells);
        for (auto& [cell, value] : folds) {
            cell = random() % plan.cells;
            value = static_cast<T>(random() % 1000);
            expected[cell] += value;
        }
        Object<T> object(plan, executor_);
        object.run(executor_, folds.size(), 1 + random() % 500,
                   [&](std::size_t begin, std::size_t end, auto& cells) {
                       for (; begin < end; ++begin) {
                           cells.fold(folds[begin].first, folds[begin].second);
                       }
                   });
        EXPECT_EQ(values_of(object), expected) << plan.cells << " cells";
    }

    testing::ThreadExecutor executor_{kThreads};
};

TEST_P(ReductionTest, FoldsAsAPlainLoopDoes) {
    for (const std::size_t cells : {1, 7, 8, 15, 16, 1000, 300001}) {
        expect_folds<std::uint32_t>(plan(cells));
        expect_folds<double>(plan(cells));
    }
}

TEST_P(ReductionTest, WorksWithMemoryForTwoCopies) {
    Plan tight = plan(100000);
    tight.memory_bytes = 2 * tight.cells * sizeof(double);
    EXPECT_LT(Object<double>::bytes(tight), tight.memory_bytes + 16 * kKiB);
    expect_folds<double>(tight);
}

TEST_P(ReductionTest, OverlappingRunsAndSingleFoldsAddUp) {
    constexpr std::size_t kCells = 100;
    constexpr std::size_t kRows = 5000;
    std::vector<float> ramp(40);
    std::iota(ramp.begin(), ramp.end(), 1.0F);
    const auto first_of = [](std::size_t row) { return row * 7 % 60; };
    std::vector<double> expected(kCells);
    for (std::size_t row = 0; row < kRows; ++row) {
        for (std::size_t i = 0; i < row % 41; ++i) expected[first_of(row) + i] += ramp[i];
        expected[row % kCells] += 0.5;
    }

    Object<double> object(plan(kCells), executor_);
    for (int pass = 0; pass < 2; ++pass) {
        object.run(executor_, kRows, 100, [&](std::size_t row, std::size_t end, auto& cells) {
            for (; row < end; ++row) {
                cells.fold_run(first_of(row), std::span<const float>(ramp).first(row % 41));
                cells.fold(row % kCells, 0.5);
            }
        });
        EXPECT_EQ(values_of(object), expected);
        std::vector<double> some(20);
        object.read(33, some);
        EXPECT_EQ(some, std::vector(&expected[33], &expected[53]));
        object.clear(executor_);
    }
}

TEST_P(ReductionTest, UnitsRunOnceAcrossTurnsAndNeverShareScratch) {
    constexpr std::size_t kUnits = 150;
    Object<std::uint32_t> object(plan(kUnits), executor_);
    std::array<std::size_t, 3> scratch{};
    object.run_units(executor_, kUnits, scratch.size(),
                     [&](std::size_t unit, std::size_t thread, auto& cells) {
                         scratch.at(thread) = unit;
                         std::this_thread::sleep_for(std::chrono::microseconds(500));
                         cells.fold(scratch[thread], 1);
                     });
    EXPECT_EQ(values_of(object), std::vector<std::uint32_t>(kUnits, 1));
}

TEST_P(ReductionTest, MayHaveNoCells) {
    Object<double> object(plan(0), executor_);
    object.with_cells([](auto& cells) { cells.fold_run(0, std::span<const double>()); });
    EXPECT_TRUE(values_of(object).empty());
}

INSTANTIATE_TEST_SUITE_P(Strategies, ReductionTest, ::testing::ValuesIn(kStrategies),
                         [](const auto& info) { return name_of(info.param); });

TEST(ReductionLayouts, TakeTheMemoryThatTheirNamesSay) {
    constexpr std::size_t kCells = 7000000;
    const std::map<Strategy, std::size_t> megabytes{{Strategy::replication, 4 * 56},
                                                    {Strategy::full_locking, 56 + 7},
                                                    {Strategy::optimized_locking, 2 * 56},
                                                    {Strategy::cache_locking, 64},
                                                    {Strategy::atomics, 56}};
    for (const auto& [strategy, expected] : megabytes) {
        EXPECT_EQ(Object<double>::bytes({kCells, strategy, 4}) / 1000000, expected);
    }
}

TEST(ReductionAuto, ReplicatesOnlyWhatFitsAndIsFoldedOften) {
    EXPECT_EQ(choose({.cells = 1000, .threads = 16}, 8), Strategy::replication);
    EXPECT_EQ(choose({.cells = 1 << 30, .threads = 1, .memory_bytes = 0}, 8),
              Strategy::replication);
    EXPECT_EQ(choose({.cells = 1000, .threads = 16, .memory_bytes = 64 * kKiB}, 8),
              Strategy::atomics);
    EXPECT_EQ(choose({.cells = 1 << 30, .threads = 16}, 8), Strategy::atomics);
    EXPECT_EQ(choose({.cells = 1 << 20, .threads = 2, .folds = 1 << 20, .run_cells = 32}, 8),
              Strategy::replication);
    EXPECT_EQ(choose({.cells = 1 << 20, .threads = 16, .folds = 1000, .run_cells = 32}, 8),
              Strategy::cache_locking);
}

}  // namespace
}  // namespace quarry::reduction
