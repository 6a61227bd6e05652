#include <random>
#include <set>

#include "kernels/search/search_testing.h"

namespace quarry::search {
namespace {

using quarry::testing::normal;

TEST_P(SearchTest, FindsTheNearestRowsAndScoresFewOthers) {
    const Vectors rows = normal({20000, 100});
    const Vectors queries = normal({37, 100, 2});
    for (const Metric metric : kMetrics) {
        EXPECT_LT(expect_exact({rows, queries, metric}),
                  GetParam().precision == Precision::fp16 ? 12 : 25);
    }
}

// A row's whole error is more than the deviation of a cluster's cosines.
TEST_P(SearchTest, StaysSelectiveInsideTightClusters) {
    const Vectors centres = normal({8, 300, 3});
    const auto around_centres = [&](Vectors vectors) {
        for (std::size_t i = 0; i < vectors.values.size(); ++i) {
            vectors.values[i] += centres.values[i % centres.values.size()];
        }
        return vectors;
    };
    const Vectors rows = around_centres(normal({16000, 300, 1, 0, 0.3F}));
    for (const std::size_t count : {2, 8}) {
        EXPECT_LT(expect_exact({rows, around_centres(normal({count, 300, 2, 0, 0.3F}))}), 130);
    }
}

// The best rows are zero up to some dimension and equal to the first query from there, which is the
// most that the rests allow. Rows a little worse come first, and the others have no rest at all.
TEST_P(SearchTest, FindsRowsThatMatchOnlyInTheirLastDimensions) {
    for (const std::uint32_t dimensions : {33, 100, 300, 1100}) {
        for (std::uint32_t start = 32; start < dimensions; start *= 2) {
            Vectors rows = normal({900, dimensions, start, 0, 0.01F});
            Vectors queries = normal({std::size_t{1} + (start + dimensions) % 7, dimensions, 2});
            for (std::size_t i = dimensions; i < queries.values.size(); ++i) {
                queries.values[i] = queries.values[i] / 100 + queries.values[i % dimensions];
            }
            for (std::size_t row = 0; row < rows.size(); ++row) {
                const float share = row < 20 ? 0.98F : row % 150 == 149 ? 1 : 0;
                for (std::uint32_t i = 0; i < dimensions; ++i) {
                    if (i >= start || share > 0)
                        rows.at(row)[i] = i < start ? 0 : share * queries[0][i];
                }
            }
            expect_exact_in_every_metric({rows, queries});
        }
    }
}

FilterPtr with_label(const std::string& label) {
    const Condition equal{.kind = Condition::Kind::test, .edges = {label, Condition::after(label)}};
    return std::make_shared<Filter>(Filter{{{0, {equal}}}});
}

FilterPtr with_ids(std::uint64_t rows, std::uint64_t step) {
    auto ids = std::make_shared<IdSet>();
    for (std::uint64_t id = step / 2; id < rows; id += step) ids->add(id);
    ids->seal();
    return std::make_shared<Filter>(Filter{{{0, {{}, ids}}}});
}

std::string payload_of(std::string_view label) {
    const auto length = bits_as<std::array<char, 4>>(static_cast<std::uint32_t>(label.size()));
    return std::string(length.data(), length.size()).append(label);
}

// Some rows and one query are zero, and some rows are huge.
struct OddRows {
    Vectors rows = normal({6000, 24});
    Vectors queries = normal({6, 24, 2});

    OddRows() {
        std::ranges::fill(queries.at(5), 0);
        for (std::size_t row = 0; row < rows.size(); row += 97) {
            for (float& value : rows.at(row)) value *= row % 2 == 0 ? 0 : 1e30F;
        }
    }
};

TEST_P(SearchTest, FindsOnlyRowsThatPassInAnyOrderOfRows) {
    const OddRows odd;
    const std::string lengthy(300, 'x');
    const std::array<std::pair<std::string, int>, 6> labels{{{"a", 3},
                                                             {"ab", 2900},
                                                             {"b", 200},
                                                             {lengthy + "c", 400},
                                                             {lengthy + "d", 2497},
                                                             {"e", 0}}};
    Problem problem{odd.rows, odd.queries};
    for (const auto& [label, count] : labels)
        problem.payloads.insert(problem.payloads.end(), count, payload_of(label));
    for (const bool sorted : {true, false}) {
        if (!sorted) std::ranges::shuffle(problem.payloads, std::mt19937(problem.k));
        for (const auto& [label, count] : labels) {
            problem.filters = {with_label(label)};
            for (const std::uint32_t k : {10, 3000}) {
                problem.k = k;
                EXPECT_EQ(brute_force(problem, 0).size(), std::min<std::size_t>(k, count));
                expect_exact_in_every_metric(problem);
            }
        }
    }
}

TEST_P(SearchTest, GivesEachQueryOfABatchItsOwnFilter) {
    const Vectors rows = normal({5000, 40});
    const std::array<FilterPtr, 7> filters{
        with_label("0"),   with_label("1"),    with_label("none"),  nullptr,
        with_ids(5000, 2), with_ids(5000, 71), with_ids(5000, 4000)};
    for (const std::size_t count : {2, 5, 70, 300}) {
        const Vectors queries = normal({count, 40, 2});
        Problem problem{rows, queries};
        for (std::size_t row = 0; row < rows.size(); ++row)
            problem.payloads.push_back(payload_of(concat(row % 9)));
        for (std::size_t query = 0; query < count; ++query)
            problem.filters.push_back(filters.at(query % filters.size()));
        expect_exact(problem);
    }
}

TEST_P(SearchTest, ServesTenantsWhoseRowsAreStoredTogether) {
    const Vectors rows = normal({5000, 40});
    std::vector<FilterPtr> tenants;
    for (const char* label : {"0", "1", "2", "3", "4", "5", "6"})
        tenants.push_back(with_label(label));
    for (const std::size_t count : {3, 30, 300}) {
        const Vectors queries = normal({count, 40, 2});
        Problem problem{rows, queries};
        for (std::size_t row = 0; row < rows.size(); ++row)
            problem.payloads.push_back(payload_of(concat(row / 777)));
        for (std::size_t query = 0; query < count; ++query)
            problem.filters.push_back(tenants[query * 3 % tenants.size()]);
        expect_exact(problem);
    }
}

TEST_P(SearchTest, PrunesUnderAFilter) {
    const Vectors rows = normal({6000, 24});
    const Vectors queries = normal({3, 24, 2});
    Problem problem{rows, queries};
    for (std::size_t row = 0; row < rows.size(); ++row)
        problem.payloads.push_back(payload_of(row >= 1100 && row < 4700 ? "in" : "out"));
    problem.filters = {with_label("in")};
    EXPECT_LT(expect_exact(problem), 2 * kBlockRows);
}

TEST_P(SearchTest, PutsNanWhereSqlDoes) {
    const OddRows odd;
    Problem problem{odd.rows, odd.queries};
    for (const NanOrder nans : {NanOrder::last, NanOrder::last_past_bound, NanOrder::first}) {
        for (const std::optional<double> bound : {std::optional<double>(), std::optional(0.4)}) {
            for (const std::uint32_t k : {10, 100}) {
                problem.nans = nans;
                problem.max_distance = bound;
                problem.k = k;
                expect_exact(problem);
            }
        }
    }
}

TEST_P(SearchTest, WorksAtAnyNumberOfDimensions) {
    for (const std::uint32_t dimensions :
         {1, 2, 3, 15, 16, 17, 33, 300, 352, 353, 1000, 4096, 16000}) {
        const Vectors rows = normal({dimensions < 1000 ? 2500U : 300U, dimensions});
        expect_exact_in_every_metric({rows, normal({6, dimensions, 2})});
    }
}

TEST_P(SearchTest, GivesAQueryTheSameRowsInABatchOfAnySize) {
    const Vectors rows = normal({3000, 40});
    for (const std::size_t count : {1, 2, 4, 5, 63, 64, 65, 128, 129, 256, 257, 700}) {
        expect_exact({rows, normal({count, 40, 2})});
    }
}

TEST_P(SearchTest, TakesAnyK) {
    const Vectors rows = normal({9000, 24});
    const Vectors queries = normal({3, 24, 2});
    for (const std::uint32_t k : {1, 100, 5000, 9000, 100000}) {
        expect_exact({rows, queries, Metric::l2, k});
    }
}

TEST_P(SearchTest, BreaksTiesById) {
    Vectors rows = normal({150000, 4});
    for (std::size_t row = 1; row < rows.size(); ++row) {
        std::ranges::copy(rows[0], rows.at(row).begin());
    }
    expect_exact_in_every_metric(
        {.rows = rows, .queries = normal({3, 4, 2}), .rows_per_tile = 16000});
}

TEST_P(SearchTest, TellsNearDuplicatesApart) {
    const Vectors rows = normal({30000, 16, 1, 1, 1e-7F});
    expect_exact_in_every_metric({rows, normal({5, 16, 2, 1, 1e-7F})});
    expect_exact_in_every_metric({rows, normal({5, 16, 3})});
}

TEST_P(SearchTest, StaysSelectiveFarFromTheOrigin) {
    const Vectors rows = normal({20000, 32, 1, 1e6F});
    EXPECT_LT(expect_exact({rows, normal({8, 32, 2, 1e6F}), Metric::l2}), 30);
}

TEST_P(SearchTest, IsExactOverTheWholeRangeOfMagnitudes) {
    const auto spread_out = [](Vectors vectors, int least, int most) {
        std::mt19937 random(7);
        for (std::size_t row = 0; row < vectors.size(); ++row) {
            const double scale = std::pow(10.0, std::uniform_int_distribution(least, most)(random));
            for (float& value : vectors.at(row)) value = static_cast<float>(value * scale);
        }
        return vectors;
    };
    for (const auto& [least, most] : {std::pair(-20, 20), {-45, 37}, {-45, -40}, {35, 37}}) {
        expect_exact_in_every_metric({spread_out(normal({4000, 12}), least, most),
                                      spread_out(normal({40, 12, 2}), least, most)});
    }
}

TEST_P(SearchTest, PutsZeroVectorsLastByCosine) {
    Vectors rows = normal({1500, 8});
    for (std::size_t row = 0; row < rows.size(); row += 3) std::ranges::fill(rows.at(row), 0.0F);
    Vectors queries = normal({6, 8, 2});
    std::ranges::fill(queries.at(2), 0.0F);
    for (const std::uint32_t k : {10, 1000, 1200}) {
        expect_exact_in_every_metric({rows, queries, Metric::cosine, k});
    }
}

TEST_P(SearchTest, ResumesAfterAnyRank) {
    Vectors rows = normal({3000, 6});
    for (float& value : rows.values) value = std::round(value * 0.6F);  // many ties, and some zeros
    const Vectors queries = normal({7, 6, 2});
    for (const Metric metric : kMetrics) {
        for (const std::uint32_t skipped : {1, 700, 2900, 3000}) {
            Problem problem{rows, queries, metric, skipped};
            std::vector<Rank> after;
            after.reserve(queries.size());
            for (std::size_t query = 0; query < queries.size(); ++query) {
                after.push_back(brute_force(problem, query).back());
            }
            problem.after = after;
            problem.k = 50;
            expect_exact(problem);
        }
    }
}

// Each row is nearer than all before it, so every limit is stale by the time it is used.
TEST_P(SearchTest, SurvivesTheWorstOrderWithTheLeastMemory) {
    Vectors rows = normal({40000, 8, 1, 0, 0.01F});
    for (std::size_t row = 0; row < rows.size(); ++row) {
        rows.at(row)[0] += static_cast<float>(rows.size() - row) / 100;
    }
    expect_exact({.rows = rows,
                  .queries = normal({300, 8, 2}),
                  .metric = Metric::l2,
                  .rows_per_tile = 16000,
                  .host_bytes = Search::kMinPassBytes});
}

TEST_P(SearchTest, GivesWayBetweenBatchesAndLosesNothing) {
    testing::AlwaysContended time_slice;
    const Vectors rows = normal({kMaxBatchTiles + 500, 8});
    expect_exact({.rows = rows,
                  .queries = normal({9, 8, 2}),
                  .rows_per_tile = 1,
                  .time_slice = &time_slice});
    EXPECT_GT(time_slice.turns, 1);
}

// Every row ties, so five turns bring more candidates than the least memory holds.
TEST_P(SearchTest, ScoresNoRowWhileOthersWaitForItsTimeSliceToEnd) {
    if (GetParam().gpu) GTEST_SKIP() << "the turns are the same on any processor";
    const Vectors rows{2, std::vector<float>(5 * kMaxBatchTiles * 2, 1)};
    const Vectors query{2, {1, 2}};
    Search search({Metric::l2, 2, 10}, {query.values}, {});
    struct Watchful final : TimeSlice {
        const Ranking* ranking = nullptr;
        std::uint64_t before = 0;
        void lock() override { before = ranking->rows_scored(); }
        void unlock() override { EXPECT_EQ(ranking->rows_scored(), before); }
        bool contended() const override { return true; }
    } time_slice;
    time_slice.ranking = &search.ranking();
    const Problem problem{.rows = rows,
                          .queries = query,
                          .metric = Metric::l2,
                          .rows_per_tile = 1,
                          .host_bytes = Search::kMinPassBytes,
                          .time_slice = &time_slice};
    pass(search, tiles_of(problem), problem);
    EXPECT_GT(time_slice.before, 0U);
}

TEST_P(SearchTest, MarksTheRowsThatItNeedsFromCodesOnlyTiles) {
    const Vectors rows = normal({5000, 50});
    const Vectors queries = normal({4, 50, 2});
    const Problem problem{rows, queries};
    Tiles tiles = tiles_of(problem);
    for (TileRef& tile_ref : tiles.tile_refs) {
        const auto* values = reinterpret_cast<const std::byte*>(tile_ref.tile.values().data());
        tile_ref.tile = {tile_ref.tile.shape(), nullptr,
                         values + tile_ref.tile.shape().value_bytes()};
    }
    Search search({problem.metric, rows.dimensions, problem.k}, {queries.values}, {});
    const RowMarks marks = pass(search, tiles, problem);

    std::set<std::pair<std::size_t, std::uint64_t>> marked;
    for (const auto& [own, bits] : marks)
        for_each_bit(bits, [&](std::uint32_t row) {
            marked.emplace(own.query, own.tile * problem.rows_per_tile + row);
        });
    EXPECT_LT(marked.size(), 200);
    EXPECT_EQ(search.ranking().rows_scored(), 0);
    for (std::size_t query = 0; query < queries.size(); ++query) {
        for (const Rank& rank : brute_force(problem, query)) {
            EXPECT_TRUE(marked.contains({query, rank.id}));
        }
    }
}

TEST_P(SearchTest, PassesOverRemovedRows) {
    const Vectors rows = normal({5000, 40});
    for (const std::size_t queries : {1, 3, 70}) {
        for (const std::size_t every : {1, 2, 997})
            expect_exact_in_every_metric(
                {.rows = rows, .queries = normal({queries, 40}), .removed_every = every});
    }
}

TEST_P(SearchTest, ScoresOneOfManyEqualRowsInEachTile) {
    Vectors rows = normal({5000, 40});
    for (std::size_t row = 0; row < rows.size(); ++row) {
        if (row % 4 != 3) std::ranges::copy(rows[row % 2], rows.at(row).begin());
    }
    for (const std::size_t count : {1, 2, 70}) {
        const Vectors queries = normal({count, 40});
        for (const std::size_t every : {0, 5}) {
            Problem problem{
                .rows = rows, .queries = queries, .removed_every = every, .finds_duplicates = true};
            EXPECT_LT(expect_exact(problem), 150);
            problem.after.assign(count, brute_force(problem, 0).back());
            expect_exact(problem);
        }
    }
}

TEST_P(SearchTest, IsExactOnSeededRandomProblems) {
    for (unsigned seed = 0; seed < 60 && !HasFailure(); ++seed) {
        SCOPED_TRACE(concat("seed ", seed));
        std::mt19937 random(seed);
        const auto up_to = [&](std::uint32_t most) {
            return std::uniform_int_distribution(1U, most)(random);
        };
        const std::uint32_t dimensions = up_to(70);
        const float mean = std::array{0.0F, 1.0F, -1e4F}[up_to(3) - 1];
        Vectors rows =
            normal({up_to(3000), dimensions, seed, mean, std::array{1.0F, 1e-3F}[up_to(2) - 1]});
        // One large coordinate takes all of int8's levels.
        for (std::size_t row = 0; seed % 4 == 0 && row < rows.size(); ++row) {
            rows.at(row)[row % dimensions] *= 300;
        }
        expect_exact({.rows = rows,
                      .queries = normal({up_to(150), dimensions, seed + 1000, mean}),
                      .metric = kMetrics[seed % 3],
                      .k = up_to(40),
                      .rows_per_tile = up_to(2000)});
    }
}

TEST_P(SearchTest, IsExactWithEveryInstructionSet) {
    const Vectors rows = normal({3000, 45});
    quarry::testing::on_each_instruction_set([&] {
        expect_exact_in_every_metric({rows, normal({13, 45, 2})});
    });
}

INSTANTIATE_TEST_SUITE_P(On, SearchTest,
                         ::testing::Values(Processor{"Cpu", false, Precision::int8},
                                           Processor{"GpuInt8", true, Precision::int8},
                                           Processor{"GpuFp16", true, Precision::fp16}),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace quarry::search
