#include "kernels/itemsets/apriori.h"

#include <map>
#include <numeric>
#include <random>

#include "kernels/core/testing.h"
#include "kernels/itemsets/rules.h"

namespace quarry::itemsets {
namespace {

using Basket = std::vector<Code>;
using Itemsets = std::map<Basket, std::uint32_t>;

struct Shape {
    std::uint32_t baskets;
    std::uint32_t items;
    std::uint32_t longest;
};

// Each basket has part of one of twenty patterns, so that long itemsets recur, and then any items.
std::vector<Basket> random_baskets(Shape shape, unsigned seed) {
    std::mt19937 random(seed);
    std::vector<Basket> baskets(shape.baskets);
    for (Basket& basket : baskets) {
        const std::size_t pattern = random() % 20;
        for (std::size_t i = random() % (shape.longest + 1); i > 0; --i) {
            const Code item =
                (random() % 3 == 0 ? random() : pattern * 37 + random() % 7) % shape.items;
            if (std::ranges::find(basket, item) == basket.end()) basket.push_back(item);
        }
    }
    return baskets;
}

void count_subsets(std::span<const Code> rest, std::size_t max_size, Basket& subset,
                   Itemsets& counts) {
    for (std::size_t i = 0; i < rest.size() && subset.size() < max_size; ++i) {
        subset.push_back(rest[i]);
        ++counts[subset];
        count_subsets(rest.subspan(i + 1), max_size, subset, counts);
        subset.pop_back();
    }
}

// Counts every subset of every basket.
Itemsets brute_force(std::vector<Basket> baskets, const Spec& spec) {
    Itemsets counts;
    for (Basket subset; Basket & basket : baskets) {
        std::ranges::sort(basket);
        count_subsets(basket, spec.max_size, subset, counts);
    }
    std::erase_if(counts, [&](const auto& entry) { return entry.second < spec.min_count; });
    return counts;
}

// Takes baskets as far as a backend and the engine would.
class Search {
public:
    Search(const std::vector<Basket>& baskets, Spec spec,
           std::size_t tile_bytes = kBasketTileBytes) {
        std::vector<std::uint32_t> counts;
        for (const Basket& basket : baskets) {
            for (const Code code : basket) {
                counts.resize(std::max<std::size_t>(counts.size(), code + 1));
                ++counts[code];
            }
        }
        std::vector<Rank> ranks(counts.size(), kNoRank);
        std::vector<std::uint32_t> frequent;
        for (Code code = 0; code < counts.size(); ++code) {
            if (counts[code] < spec.min_count) continue;
            ranks[code] = static_cast<Rank>(codes_.size());
            codes_.push_back(code);
            frequent.push_back(counts[code]);
        }

        std::vector<std::byte> buffer(tile_bytes);
        for (auto basket = baskets.begin(); basket != baskets.end();) {
            BasketPacker packer;
            packer.start(buffer);
            while (basket != baskets.end() && packer.fits(basket->size())) packer.add(*basket++);
            const std::span<const std::byte> tile = packer.finish();
            std::vector<std::byte>& copy = copies_.emplace_back(tile.size());
            tiles_.push_back({copy.data(), recode(tile.data(), ranks, copy)});
        }
        spec.baskets = static_cast<std::uint32_t>(baskets.size());
        apriori_ = std::make_unique<Apriori>(spec, frequent, [](auto...) { return true; });
    }

    Search& on_cpu(unsigned threads = 3) {
        testing::ThreadExecutor executor(threads);
        while (apriori_->next_level({}, executor)) {
            apriori_->count(std::span(tiles_).first(tiles_.size() / 2), executor);
            apriori_->count(std::span(tiles_).subspan(tiles_.size() / 2), executor);
        }
        return *this;
    }

    Search& on_gpu(TimeSlice&& time_slice = {}) {
        const testing::TestGpu& gpu = testing::TestGpu::get();
        gpu.device->resize_workspace(kMinWorkspaceBytes);
        const std::unique_ptr<GpuCounter> counter(gpu.library->function<GpuCounterFactory>(
            kGpuCounterFactory)(*gpu.device, kMinWorkspaceBytes));
        const Profile profile = counter->profile();
        while (apriori_->next_level({&profile, 1}, executor_)) {
            apriori_->count(tiles_, *counter, time_slice, executor_);
        }
        return *this;
    }

    const Lattice& lattice() const { return apriori_->lattice(); }

    // The codes at some places of an itemset.
    Basket codes(const Path& path, std::uint32_t places = UINT32_MAX) const {
        Basket codes;
        for (std::size_t i = 0; i < path.items().size(); ++i) {
            if ((places >> i & 1) != 0) codes.push_back(codes_[path.items()[i]]);
        }
        return codes;
    }

    Itemsets found() const {
        Itemsets all;
        for_each_itemset(lattice(), [&](const Path& path) {
            EXPECT_TRUE(all.emplace(codes(path), path.count()).second);
        });
        return all;
    }

private:
    testing::ThreadExecutor executor_{3};
    std::vector<Code> codes_;
    std::vector<std::vector<std::byte>> copies_;
    std::vector<EncodedRef> tiles_;
    std::unique_ptr<Apriori> apriori_;
};

class AprioriTest : public ::testing::TestWithParam<bool> {
protected:
    void SetUp() override {
        if (GetParam() && !testing::TestGpu::get().device) {
            GTEST_SKIP() << testing::TestGpu::get().reason;
        }
    }

    static Search& run(Search& search) { return GetParam() ? search.on_gpu() : search.on_cpu(); }
    static Itemsets mine(Search&& search) { return run(search).found(); }

    static void expect_both_methods(const std::vector<Basket>& baskets, Spec spec,
                                    const Itemsets& expected,
                                    std::size_t tile_bytes = kBasketTileBytes) {
        for (const bool bitmaps : {false, true}) {
            spec.bitmaps = bitmaps;
            EXPECT_TRUE(mine({baskets, spec, tile_bytes}) == expected)
                << name_of(spec.strategy) << (bitmaps ? ", bitmaps" : ", lists");
        }
    }
};

TEST_P(AprioriTest, EqualsBruteForceUnderEveryStrategy) {
    for (unsigned seed = 0; seed < 20; ++seed) {
        SCOPED_TRACE(seed);
        std::mt19937 random(seed);
        const auto upto = [&](std::uint32_t most) {
            return static_cast<std::uint32_t>(1 + random() % most);
        };
        const std::vector<Basket> baskets =
            random_baskets({upto(seed < 4 ? 4 : 700), upto(60), upto(11)}, seed);
        Spec spec{.min_count = upto(seed < 4 ? 1 : 6), .max_size = upto(12)};
        const Itemsets expected = brute_force(baskets, spec);
        for (const reduction::Strategy strategy : reduction::kStrategies) {
            spec.strategy = strategy;
            expect_both_methods(baskets, spec, expected, 100 + upto(20000));
        }
    }
}

// A GPU has a kernel for each of three lengths of row, and none for the most items here. The CPU
// needs two sizes: 800 items shorten its blocks, and cut the pairs into two slices of bitmaps.
TEST_P(AprioriTest, CountsManyBlocksOfFewAndOfManyItems) {
    for (const std::uint32_t items : {30, 200, 450, 800, 1500, 2500}) {
        if (!GetParam() && items != 30 && items != 800) continue;
        SCOPED_TRACE(items);
        const std::vector<Basket> baskets = random_baskets({20000, items, 7}, items);
        const Spec spec{.min_count = 2};
        expect_both_methods(baskets, spec, brute_force(baskets, spec), 250000);
    }
}

// The same kernels, on so few baskets that racecheck can follow them.
TEST_P(AprioriTest, CountsARingOfFewAndOfManyItems) {
    for (const Code items : {30, 500, 1000}) {
        SCOPED_TRACE(items);
        std::vector<Basket> baskets(items);
        for (Code i = 0; i < items; ++i) baskets[i] = {i, (i + 1) % items, (i + 2) % items};
        expect_both_methods(baskets, {}, brute_force(baskets, {}));
    }
}

TEST_P(AprioriTest, SortsBasketsOfEveryLength) {
    std::vector<Basket> baskets;
    std::mt19937 random(1);
    for (Code length = 0; length < 80; ++length) {
        Basket basket(100);
        std::iota(basket.begin(), basket.end(), 0);
        std::ranges::shuffle(basket, random);
        baskets.emplace_back(basket.begin(), basket.begin() + length);
    }
    const Spec spec{.max_size = 2};
    expect_both_methods(baskets, spec, brute_force(baskets, spec));
}

// Item i is in the 16 baskets whose number has bit i % 5 clear, so each further residue in an
// itemset halves its count. The GPU's 2 million triples need more than its scratch memory, and
// the CPU's 450,000 make two slices of bitmaps.
TEST_P(AprioriTest, CountsLevelsOfSeveralSlices) {
    const Code items = GetParam() ? 230 : 140;
    std::vector<Basket> baskets(32);
    for (Code item = 0; item < items; ++item) {
        for (unsigned basket = 0; basket < 32; ++basket) {
            if ((basket >> item % 5 & 1) == 0) baskets[basket].push_back(item);
        }
    }
    for (const bool bitmaps : {false, true}) {
        Search search(baskets, {.max_size = 3, .bitmaps = bitmaps});
        run(search);
        ASSERT_EQ(search.lattice().back().size(), items * (items - 1) * (items - 2) / 6);
        std::size_t wrong = 0;
        for_each_itemset(search.lattice(), [&](const Path& path) {
            unsigned residues = 0;
            for (const std::uint32_t item : path.items()) residues |= 1U << item % 5;
            wrong += path.count() != 32U >> std::popcount(residues) ? 1 : 0;
        });
        EXPECT_EQ(wrong, 0);
    }
}

TEST_P(AprioriTest, FindsEverySubsetOfALongBasket) {
    Basket basket(16);
    std::iota(basket.begin(), basket.end(), 0);
    const std::vector<Basket> baskets(3, basket);
    expect_both_methods(baskets, {}, brute_force(baskets, {}));
}

TEST_P(AprioriTest, MayFindNothing) {
    EXPECT_TRUE(mine({{}, {}}).empty());
    EXPECT_TRUE(mine({{{1}, {2}, {}}, {.min_count = 2}}).empty());
    EXPECT_EQ(mine({{{1}, {2}}, {}}), (Itemsets{{{1}, 1}, {{2}, 1}}));
}

INSTANTIATE_TEST_SUITE_P(Processors, AprioriTest, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "gpu" : "cpu"; });

TEST(Apriori, CountsBitmapsAlikeWithEveryInstructionSet) {
    const std::vector<Basket> baskets = random_baskets({9000, 40, 8}, 1);
    const Spec spec{.min_count = 10, .bitmaps = true};
    const Itemsets expected = brute_force(baskets, spec);
    testing::on_each_instruction_set(
        [&] { EXPECT_TRUE(Search(baskets, spec).on_cpu().found() == expected); });
}

TEST(Apriori, LosesNoCountWhenItGivesUpTheGpu) {
    if (!testing::TestGpu::get().device) GTEST_SKIP() << testing::TestGpu::get().reason;
    const std::vector<Basket> baskets = random_baskets({1500000, 12, 5}, 1);
    const Spec spec{.min_count = 100};
    EXPECT_TRUE(Search(baskets, spec).on_gpu(testing::AlwaysContended()).found() ==
                brute_force(baskets, spec));
}

TEST(Apriori, RefusesWhatWouldOutgrowItsMemory) {
    const auto hint = [](Code items, const Spec& spec) -> std::string {
        Basket basket(items);
        std::iota(basket.begin(), basket.end(), 0);
        try {
            Search({basket}, spec).on_cpu();
        } catch (const Error& error) {
            return error.text().hint;
        }
        return "no error";
    };
    EXPECT_EQ(hint(60000, {.memory_bytes = 100 * kMiB}),
              "Raise min_support, or set max_size to 1 or less, or raise quarry.host_memory.");
    EXPECT_EQ(hint(500, {.memory_bytes = 20 * kMiB}),
              "Raise min_support, or set max_size to 2 or less, or raise quarry.host_memory.");
    // 40 items have 102,090 subsets of up to four, and 760,098 of up to five.
    EXPECT_EQ(hint(40, {.result_bytes = 2 * kMiB}),
              "Raise min_support, or set max_size to 4 or less, or raise maintenance_work_mem.");
    EXPECT_EQ(hint(40, {.max_size = 4, .result_bytes = 2 * kMiB}), "no error");
}

TEST(Apriori, ManyThreadsLeaveMemoryForTheResult) {
    Basket basket(1000);
    std::iota(basket.begin(), basket.end(), 0);
    for (const reduction::Strategy strategy : reduction::kStrategies) {
        for (const bool bitmaps : {false, true}) {
            Search search({basket}, {.max_size = 2,
                                     .memory_bytes = 32 * kMiB,
                                     .strategy = strategy,
                                     .bitmaps = bitmaps});
            EXPECT_EQ(itemsets_in(search.on_cpu(64).lattice()), 1000 + 499500);
        }
    }
}

TEST(Threshold, MeansTheDecimal) {
    for (std::uint32_t thousandths = 0; thousandths <= 1000; ++thousandths) {
        const Threshold threshold(thousandths / 1000.0);
        for (const std::uint64_t whole : {1U, 7U, 100U, 1000U, 9835U, 4000000000U, UINT32_MAX}) {
            EXPECT_EQ(threshold.least_of(whole), (thousandths * whole + 999) / 1000)
                << thousandths << ' ' << whole;
        }
    }
    EXPECT_EQ(Threshold(0.333333333333334).least_of(3), 2);
    EXPECT_EQ(Threshold(1e-28).least_of(UINT32_MAX), 1);
    EXPECT_EQ(Threshold(5e-324).least_of(UINT32_MAX), 1);
    EXPECT_EQ(Threshold(-0.0).least_of(5), 0);
}

TEST(Threshold, AdmitsTheFractionThatALongDecimalCameFrom) {
    EXPECT_EQ(Threshold(5 / 6.0).least_of(6), 5);
    EXPECT_EQ(Threshold(std::nextafter(5 / 6.0, 1)).least_of(6), 6);
}

TEST(Rules, AreTheSplitsThatAreConfidentEnough) {
    using Rules = std::map<std::pair<Basket, Basket>, std::array<std::uint64_t, 3>>;
    const std::vector<Basket> baskets = random_baskets({300, 14, 10}, 2);
    const Spec spec{.min_count = 4};
    const Itemsets counts = brute_force(baskets, spec);
    Search search(baskets, spec);
    search.on_cpu();

    for (const auto& [tenths, most] : {std::pair(0U, 9U), {3, 9}, {5, 2}, {10, 1}}) {
        Rules expected;
        for (const auto& [itemset, both] : counts) {
            for (unsigned places = 1; places + 1 < 1U << itemset.size(); ++places) {
                std::pair<Basket, Basket> sides;
                for (std::size_t i = 0; i < itemset.size(); ++i) {
                    ((places >> i & 1) != 0 ? sides.second : sides.first).push_back(itemset[i]);
                }
                if (sides.second.size() > most || 10 * both < tenths * counts.at(sides.first)) {
                    continue;
                }
                expected[sides] = {both, counts.at(sides.first), counts.at(sides.second)};
            }
        }
        Rules found;
        const RuleFinder finder(search.lattice(), 300, {Threshold(tenths / 10.0), most});
        for_each_itemset(search.lattice(), [&](const Path& path) {
            finder.split(path, [&](const Rule& rule) {
                const std::pair sides(search.codes(path, ~rule.consequent),
                                      search.codes(path, rule.consequent));
                EXPECT_FALSE(found.contains(sides));
                found[sides] = {rule.with_both, rule.with_antecedent, rule.with_consequent};
            });
        });
        EXPECT_FALSE(expected.empty());
        EXPECT_TRUE(found == expected) << tenths;
    }
}

}  // namespace
}  // namespace quarry::itemsets
