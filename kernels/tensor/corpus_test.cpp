#include "kernels/tensor/corpus.h"

#include <deque>
#include <map>
#include <random>

#include "kernels/core/testing.h"
#include "kernels/tensor/sum.h"

namespace quarry::tensor {
namespace {

using testing::TestGpu;

struct Recipe {
    std::size_t count;
    std::size_t most_terms;
    std::uint64_t vocabulary;
    bool weighted = true;  // with both signs, over six decades; else all are equal, and scores tie
    double scale = 1;
    Hash mask = ~Hash{0};
};

// Low numbers are common. The sizes start at 0.
std::vector<Tensor> draw(const Recipe& recipe, std::uint64_t seed) {
    std::mt19937_64 random(seed);
    std::uniform_real_distribution<double> unit;
    std::vector<Tensor> tensors;
    for (std::size_t i = 0; i < recipe.count; ++i) {
        std::map<Hash, double> terms;
        for (std::size_t n = random() % (recipe.most_terms + 1); n > 0; --n) {
            const std::uint64_t word = random() % (1 + random() % recipe.vocabulary);
            const double weight =
                std::pow(1e3, 2 * unit(random) - 1) * (random() % 4 == 0 ? -1 : 1);
            terms[word * 0x9e3779b97f4a7c15 & recipe.mask] =
                recipe.scale * (recipe.weighted ? weight : 1);
        }
        std::vector<Term> listed;
        listed.reserve(terms.size());
        for (const auto& [hash, coefficient] : terms) listed.push_back({hash, coefficient});
        tensors.emplace_back(listed);
    }
    return tensors;
}

Tensor run_of_terms(std::uint64_t count) {
    std::vector<Term> terms(count);
    for (std::uint64_t i = 0; i < count; ++i) terms[i] = {i * 0x9e3779b97f4a7c15, 1};
    return Tensor(terms);
}

// Ids fall, so that the order of the rows never settles a tie.
std::uint64_t id_of(std::size_t row) { return 1'000'000 - row; }

struct Problem {
    std::vector<Tensor> rows;
    std::vector<Tensor> queries;
    std::uint32_t k = 10;
    std::size_t bucket_terms = 4;
    std::size_t rows_per_tile = 700;
    std::vector<search::FilterPtr> filters = {};  // one for each query, if any
    bool skips_light_keys = false;
};

// By a plain loop, without filters.
std::vector<Rank> sorted(const Problem& problem, const View& query, Metric metric) {
    std::vector<Rank> ranks;
    for (std::size_t row = 0; row < problem.rows.size(); ++row) {
        const View view = problem.rows[row].view();
        double score = 0;
        for (std::uint32_t i = 0; i < view.size; ++i) {
            const Hash* found =
                std::lower_bound(query.hashes, query.hashes + query.size, view.hashes[i]);
            if (found == query.hashes + query.size || *found != view.hashes[i]) continue;
            score += view.coefficients[i] * query.coefficients[found - query.hashes];
        }
        ranks.push_back({metric == Metric::ip
                             ? 0 - score
                             : cosine_distance(score, view.squared_norm, query.squared_norm),
                         id_of(row)});
    }
    std::sort(ranks.begin(), ranks.end());
    return ranks;
}

class CorpusTest : public ::testing::TestWithParam<bool> {
protected:
    void SetUp() override {
        if (!GetParam()) return;
        device_ = TestGpu::get().device.get();
        if (device_ == nullptr) GTEST_SKIP() << TestGpu::get().reason;
        device_->resize_workspace(kMinWorkspaceBytes);
    }

    void TearDown() override {
        for (std::byte* copy : uploaded_) device_->release(copy);
    }

    // Checks two rounds, the second resuming after the first. Returns the rows scored in the first.
    std::uint64_t check(const Problem& problem) {
        const std::vector<TileRef> tile_refs = encode(problem);
        std::vector<float> values;
        std::vector<std::size_t> ends;
        for (const Tensor& query : problem.queries) {
            const Vector row = as_row(query.view());
            values.insert(values.end(), row.begin(), row.end());
            ends.push_back(values.size());
        }
        std::uint64_t scored = 0;
        for (const Metric metric : {Metric::ip, Metric::cosine}) {
            std::vector<std::vector<Rank>> expected;
            expected.reserve(ends.size());
            for (const Tensor& query : problem.queries) {
                const auto filter =
                    problem.filters.empty() ? nullptr : problem.filters[expected.size()];
                std::erase_if(
                    expected.emplace_back(sorted(problem, query.view(), metric)),
                    [&](const Rank& rank) { return filter && !filter->admits(rank.id, ""); });
            }
            std::vector<Rank> after;
            for (std::size_t done = 0; done <= problem.k; done += problem.k) {
                CorpusSearch search({.metric = metric,
                                     .dimensions = kRagged,
                                     .k = problem.k,
                                     .light_terms_are_common = problem.skips_light_keys},
                                    {values, ends, problem.filters}, after);
                run(search, tile_refs);
                if (done == 0) scored = std::max(scored, search.ranking().rows_scored());
                after.clear();
                for (std::size_t query = 0; query < ends.size(); ++query) {
                    const auto rest = std::span(expected[query]).subspan(done);
                    const auto wanted = rest.first(std::min<std::size_t>(problem.k, rest.size()));
                    compare(search.ranking().best(query).hits(), wanted);
                    after.push_back(wanted.back());
                }
            }
        }
        return scored;
    }

private:
    static void compare(std::span<const Hit> hits, std::span<const Rank> wanted) {
        ASSERT_EQ(hits.size(), wanted.size());
        for (std::size_t i = 0; i < hits.size(); ++i) {
            ASSERT_EQ(hits[i].rank.id, wanted[i].id) << "rank " << i;
            ASSERT_EQ(bits_as<std::uint64_t>(hits[i].rank.distance),
                      bits_as<std::uint64_t>(wanted[i].distance));
        }
    }

    // In two passes, as when a part of an index is cached.
    void run(CorpusSearch& search, std::span<const TileRef> tile_refs) {
        const std::unique_ptr<KeyScan> coarse =
            device_ == nullptr
                ? make_cpu_key_scan(executor_)
                : std::unique_ptr<KeyScan>(TestGpu::get().library->function<GpuKeyScanFactory>(
                      kGpuKeyScanFactory)(*device_));
        TimeSlice time_slice;
        search.pass({tile_refs.first(tile_refs.size() / 3), *coarse, time_slice, executor_});
        search.pass({tile_refs.subspan(tile_refs.size() / 3), *coarse, time_slice, executor_});
        search.ranking().sort(executor_);
    }

    // On a GPU, every other tile is resident and the rest stream.
    std::vector<TileRef> encode(const Problem& problem) {
        const KeyLayout layout(problem.bucket_terms);
        std::vector<TileRef> tile_refs;
        for (std::size_t first = 0; first < problem.rows.size(); first += problem.rows_per_tile) {
            const auto count = static_cast<std::uint32_t>(
                std::min(problem.rows_per_tile, problem.rows.size() - first));
            TileShape shape{kRagged, count};
            for (const Tensor& row : std::span(problem.rows).subspan(first, count)) {
                shape.ragged_room += static_cast<std::uint32_t>(as_row(row.view()).size());
            }
            TileBuilder builder(buffers_.emplace_back(shape.bytes()), kRagged, count,
                                shape.ragged_room);
            for (std::size_t row = first; row < first + count; ++row) {
                builder.add({id_of(row), 0, as_row(problem.rows[row].view())});
            }
            std::vector<std::byte>& copy = buffers_.emplace_back(layout.bytes(builder.view()));
            metadata_.push_back(layout.encode(builder.view(), copy, executor_));
            const bool resident = device_ != nullptr && tile_refs.size() % 2 == 1;
            if (resident) uploaded_.push_back(device_->upload(copy));
            tile_refs.push_back({builder.view(),
                                 {resident ? uploaded_.back() : copy.data(), copy.size(), resident},
                                 &metadata_.back()});
        }
        return tile_refs;
    }

    Device* device_ = nullptr;
    testing::ThreadExecutor executor_{2};
    std::deque<std::vector<std::byte>> buffers_;
    std::deque<std::any> metadata_;
    std::vector<std::byte*> uploaded_;
};

TEST_P(CorpusTest, FindsWhatASortFindsAndScoresFewRows) {
    const Problem problem{draw({6000, 60, 5000}, 1), draw({5, 100, 5000}, 2)};
    EXPECT_LT(check(problem), 5U * 6000 / 4);
}

TEST_P(CorpusTest, EachQueryFindsOnlyTheRowsOfItsMask) {
    Problem problem{draw({3000, 60, 5000}, 1), draw({4, 100, 5000}, 2)};
    for (const std::size_t step : {1, 2, 17, 100}) {
        auto ids = std::make_shared<search::IdSet>();
        for (std::size_t row = 0; row < problem.rows.size(); row += step) ids->add(id_of(row));
        ids->seal();
        problem.filters.push_back(
            std::make_shared<search::Filter>(search::Filter{{{0, {{}, ids}}}}));
    }
    check(problem);
}

TEST_P(CorpusTest, AFilterFarTooSmallChangesNoScore) {
    for (const std::size_t bucket_terms : {1, 100, 1'000'000}) {
        check({draw({3000, 200, 50000}, 3), draw({3, 900, 50000}, 4), 10, bucket_terms});
    }
}

TEST_P(CorpusTest, HashesThatShareAKeyAreToldApart) {
    const Hash four_keys = 0xc00000ffffffffff;
    check(
        {draw({1500, 40, 300, true, 1, four_keys}, 5), draw({4, 40, 300, true, 1, four_keys}, 6)});
}

TEST_P(CorpusTest, SkippingLightKeysChangesNoHit) {
    for (const double scale : {1.0, 1e-140, 1e140}) {
        for (const bool weighted : {false, true}) {
            check({.rows = draw({1500, 30, 200, weighted, scale}, 15),
                   .queries = draw({12, 30, 200, weighted}, 16),
                   .k = 2,
                   .rows_per_tile = 100,
                   .skips_light_keys = true});
        }
    }
}

TEST_P(CorpusTest, QueriesOfSeveralGroupsShareAPass) {
    check({draw({1000, 30, 2000}, 7), draw({70, 30, 2000}, 8), 3});
}

TEST_P(CorpusTest, MoreTiesThanAStepKeepsLoseNoRow) {
    check({draw({kMaxTileRows, 3, 2, false}, 9), draw({16, 3, 2, false}, 10), 10, 4, kMaxTileRows});
}

TEST_P(CorpusTest, RowsThatShareNothingComeByIdBeforeNegativeAndEmptyOnes) {
    for (const std::uint32_t k : {10U, 1990U}) {
        check({draw({2000, 4, 3000}, 11), draw({12, 4, 3000}, 12), k});
    }
}

TEST_P(CorpusTest, CoefficientsBeyondFloat32RankRightly) {
    for (const double rows : {1e-140, 1e-40, 1e140}) {
        for (const double queries : {1e-140, 1e140}) {
            check({draw({800, 20, 200, true, rows}, 13), draw({3, 20, 200, true, queries}, 14)});
        }
    }
}

TEST_P(CorpusTest, TakesLongRowsAndQueriesTooLongToScan) {
    Problem problem{draw({12, 40000, 100000}, 15), draw({1, 40000, 100000}, 16), 3, 4, 5};
    problem.queries.push_back(run_of_terms(KeyScan::kMaxKeys));
    problem.queries.push_back(run_of_terms(KeyScan::kMaxKeys + 1));
    check(problem);
}

INSTANTIATE_TEST_SUITE_P(On, CorpusTest, ::testing::Bool(),
                         [](const auto& on) { return on.param ? "Gpu" : "Cpu"; });

// A bucket of n keys has each bit set with probability 1 - (1 - 3/32)^n, and n is Poisson(4). Were
// a key's three bits independent, 4.9% of strangers would pass; they are one of 256 patterns.
TEST(CorpusFilterTest, HoldsEveryKeyAndPassesFewOthers) {
    std::mt19937_64 random(17);
    std::vector<Term> terms(100'000);
    for (Term& term : terms) term = {random(), 1};
    const Tensor tensor(terms);
    const Vector row = as_row(tensor.view());
    std::vector<std::byte> buffer(kTileBufferBytes);
    TileBuilder builder(buffer, kRagged, 1, row.size());
    builder.add({0, 0, row});
    const KeyLayout layout;
    std::vector<std::byte> copy(layout.bytes(builder.view()));
    testing::ThreadExecutor executor(3);
    layout.encode(builder.view(), copy, executor);

    const KeyTileView tile({copy.data(), 0, 0}, false);
    const auto passes = [&](Hash hash) {
        return tile.buckets[tile.bucket_of(key_of(hash))].may_hold(key_of(hash));
    };
    EXPECT_TRUE(std::ranges::all_of(terms, passes, &Term::hash));
    const auto strangers =
        std::ranges::count_if(terms, [&](const Term&) { return passes(random()); });
    EXPECT_GT(strangers, 4000);
    EXPECT_LT(strangers, 7000);
}

TEST(CorpusRowTest, AMalformedRowIsNoticed) {
    const Tensor tensor = run_of_terms(9);
    const Vector row = as_row(tensor.view());
    EXPECT_TRUE(is_sound(row));
    EXPECT_FALSE(is_sound(row.first(4)));
    EXPECT_FALSE(is_sound(row.first(row.size() - 2)));
    // The version, both sizes, the norm, the first hash and the first coefficient.
    for (const std::size_t word : {1, 2, 3, 5, 7, 25}) {
        std::vector<float> damaged(row.begin(), row.end());
        damaged[word] = bits_as<float>(UINT32_MAX);
        EXPECT_FALSE(is_sound(damaged)) << word;
    }
}

}  // namespace
}  // namespace quarry::tensor
