#include <cmath>
#include <deque>

#include "kernels/approximate/calibrator.h"
#include "kernels/approximate/hamming.h"
#include "kernels/core/testing.h"
#include "kernels/search/testing.h"

namespace quarry::approximate {
namespace {

using quarry::testing::normal;
using quarry::testing::TestGpu;
using quarry::testing::Vectors;

Matrix matrix(const Vectors& vectors) { return {vectors.values, vectors.dimensions}; }

std::vector<Word> signed_here(const Planes& planes, const Vectors& rows) {
    SerialExecutor executor;
    std::vector<Word> words(rows.size() * planes.words());
    planes.sign(matrix(rows), words.data(), executor);
    return words;
}

// By the definition, for rows that need no scaling.
std::vector<Word> signed_plainly(const Planes& planes, const Vectors& rows) {
    std::vector<Word> words(rows.size() * planes.words());
    for (std::size_t row = 0; row < rows.size(); ++row) {
        for (std::size_t bit = 0; bit < planes.hashing().bits; ++bit) {
            const float* plane =
                planes.panel(bit / Planes::kPanelPlanes) + bit % Planes::kPanelPlanes;
            float sum = 0;
            for (std::size_t d = 0; d < rows.dimensions; ++d) {
                sum = std::fma(plane[d * Planes::kPanelPlanes], rows[row][d], sum);
            }
            words[row * planes.words() + bit / 32] |= Word{sum > 0} << bit % 32;
        }
    }
    return words;
}

// Each lies in its plane but for rounding, so that any other order of the sum would show.
Vectors rows_in_planes(const Planes& planes, std::size_t count) {
    Vectors rows = normal({count, planes.hashing().dimensions});
    for (std::size_t row = 0; row < count; ++row) {
        const std::size_t bit = row % std::min(planes.hashing().bits, Planes::kPanelPlanes);
        const float* plane = planes.panel(0) + bit;
        double sum = 0;
        for (std::size_t d = 1; d < rows.dimensions; ++d)
            sum += double{plane[d * Planes::kPanelPlanes]} * rows[row][d];
        rows.at(row)[0] = static_cast<float>(-sum / plane[0]);
    }
    return rows;
}

constexpr std::array<Hashing, 5> kHashings{
    {{1, 1, 1}, {2, 63, 7}, {3, 96, 33}, {4, 257, 300}, {5, 200, 16000}}};

TEST(Signatures, FollowTheirDefinitionWithEveryInstructionSet) {
    SerialExecutor executor;
    for (const Hashing& hashing : std::span(kHashings).first(4)) {
        const Planes planes(hashing, executor);
        const Vectors rows = rows_in_planes(planes, 57);
        const std::vector<Word> expected = signed_plainly(planes, rows);
        quarry::testing::on_each_instruction_set(
            [&] { EXPECT_EQ(signed_here(planes, rows), expected); });
    }
}

TEST(Signatures, AreTheSameOnAGpu) {
    const TestGpu& gpu = TestGpu::get();
    if (!gpu.device) GTEST_SKIP() << gpu.reason;
    gpu.device->resize_workspace(kMinWorkspaceBytes);
    SerialExecutor executor;
    for (const Hashing& hashing : kHashings) {
        const Planes planes(hashing, executor);
        Vectors rows = rows_in_planes(planes, hashing.dimensions > 1000 ? 65 : 301);
        for (float& value : rows.at(1)) value *= 1e-42F;
        for (float& value : rows.at(2)) value = std::copysign(3e38F, value);
        std::vector<Word> found(rows.size() * planes.words());
        gpu.library->function<GpuSigner>(kGpuSigner)(*gpu.device, planes, matrix(rows),
                                                     found.data());
        EXPECT_EQ(found, signed_here(planes, rows)) << hashing.bits << " bits";
    }
}

TEST(NormalQuantile, MatchesTheTables) {
    EXPECT_EQ(normal_quantile(0.2), 0);
    EXPECT_NEAR(normal_quantile(0.95), 1.645, 0.003);
    EXPECT_NEAR(normal_quantile(0.999), 3.090, 0.003);
}

// Rows with their signatures, in tiles.
class Hashed {
public:
    Hashed(const Planes& planes, const Vectors& rows, std::size_t rows_per_tile, bool with_codes)
        : words(signed_here(planes, rows)), words_per_row_(planes.words()) {
        SerialExecutor executor;
        for (std::size_t first = 0; first < rows.size(); first += rows_per_tile) {
            const auto count =
                static_cast<std::uint32_t>(std::min(rows_per_tile, rows.size() - first));
            TileBuilder tile(buffers_.emplace_back(TileShape{rows.dimensions, count}.bytes() +
                                                   count * payload(0).size()),
                             rows.dimensions, count);
            for (std::size_t row = first; row < first + count; ++row)
                tile.add({row, 0, rows[row], payload(row)});
            if (!layout) {
                layout = with_codes ? std::make_unique<SignLayout>(planes.words(), tile.view())
                                    : std::make_unique<SignLayout>(planes.words());
            }
            std::vector<std::byte>& copy = buffers_.emplace_back(layout->bytes(tile.view()));
            layout->encode(tile.view(), copy, executor);
            tile_refs.push_back({tile.view(), {copy.data(), copy.size()}});
        }
    }

    std::string_view payload(std::size_t row) const {
        return {reinterpret_cast<const char*>(&words[row * words_per_row_]),
                words_per_row_ * sizeof(Word)};
    }

    std::vector<Word> words;
    std::unique_ptr<SignLayout> layout;
    std::vector<TileRef> tile_refs;

private:
    std::size_t words_per_row_;
    std::deque<std::vector<std::byte>> buffers_;
};

struct Measured {
    int hamming;
    Rank rank;
};

// Tries every radius in turn.
std::vector<std::uint64_t> by_definition(std::span<const Measured> rows, const Reach& reach,
                                         std::size_t k) {
    for (int radius = 0;; ++radius) {
        std::vector<Rank> within;
        for (const Measured& row : rows) {
            if (row.hamming <= radius) within.push_back(row.rank);
        }
        std::sort(within.begin(), within.end());
        const bool covers = within.size() >= k && reach.radius(within[k - 1].distance) <= radius;
        if (!covers && radius < static_cast<int>(reach.bits)) continue;
        std::vector<std::uint64_t> ids;
        for (std::size_t i = 0; i < std::min(k, within.size()); ++i) ids.push_back(within[i].id);
        return ids;
    }
}

class HammingTest : public ::testing::TestWithParam<bool> {
protected:
    void SetUp() override {
        if (!GetParam()) return;
        const TestGpu& gpu = TestGpu::get();
        if (!gpu.device) GTEST_SKIP() << gpu.reason;
        gpu.device->resize_workspace(kMinWorkspaceBytes);
        coarse_.reset(gpu.library->function<search::GpuCoarseScanFactory>(
            search::kGpuCoarseScanFactory)(*gpu.device, kMinWorkspaceBytes));
    }

    void pass(HammingSearch& search, const Hashed& hashed, std::span<const TileRef> tile_refs) {
        TimeSlice free;
        search.pass(
            {*hashed.layout, tile_refs, *coarse_, free, executor_, HammingSearch::kMinPassBytes});
    }

    void expect_definition(unsigned seed) {
        SCOPED_TRACE(concat("seed ", seed));
        std::mt19937 random(seed);
        const auto up_to = [&](std::uint32_t most) {
            return std::uniform_int_distribution(1U, most)(random);
        };
        const Planes planes({seed, 15 + up_to(300), 2 + up_to(12)}, executor_);
        const Vectors rows = normal({up_to(2500), planes.hashing().dimensions, seed});
        const Vectors queries = normal({up_to(seed == 1 ? 90 : 5), rows.dimensions, seed + 100});
        const Hashed hashed(planes, rows, up_to(700), seed % 2 == 0);
        const std::vector<Word> own = signed_here(planes, queries);
        const std::uint32_t k = up_to(30);
        const Reach reach{planes.hashing().bits, static_cast<float>(up_to(4) - 1) / 2,
                          up_to(2) - 1};

        search::Ranking ranking({Metric::cosine, rows.dimensions, k}, {queries.values}, {});
        HammingSearch search(ranking, own, {reach, k, UINT64_MAX});
        for (std::span<const TileRef> rest = hashed.tile_refs; !rest.empty();) {
            const std::size_t count = std::min<std::size_t>(rest.size(), up_to(8));
            pass(search, hashed, rest.last(count));
            rest = rest.first(rest.size() - count);
        }
        search.finish();
        ranking.sort(executor_);

        for (std::size_t query = 0; query < queries.size(); ++query) {
            std::vector<Measured> all;
            all.reserve(rows.size());
            for (std::size_t row = 0; row < rows.size(); ++row) {
                all.push_back({hamming_distance(
                                   hashed.payload(row),
                                   std::span(own).subspan(query * planes.words(), planes.words())),
                               {distance(Metric::cosine, rows[row], queries[query]), row}});
            }
            std::vector<std::uint64_t> found;
            for (const Hit& hit : ranking.best(query).hits()) found.push_back(hit.rank.id);
            EXPECT_EQ(found, by_definition(all, reach, k)) << "query " << query;
        }
    }

    quarry::testing::ThreadExecutor executor_{2};
    std::unique_ptr<search::CoarseScan> coarse_ = search::make_cpu_coarse_scan(executor_);
};

TEST_P(HammingTest, MeetsItsDefinitionHoweverTheTilesCome) {
    for (unsigned seed = 0; seed < 30 && !HasFailure(); ++seed) expect_definition(seed);
}

TEST_P(HammingTest, MeetsItWithEveryInstructionSet) {
    quarry::testing::on_each_instruction_set([&] { expect_definition(2); });
}

TEST_P(HammingTest, GivesUpAQueryThatWouldScoreTooManyRows) {
    const Planes planes({1, 32, 200}, executor_);
    const Vectors rows = normal({3000, 200});
    const Vectors query = normal({1, 200, 2});
    const std::vector<Word> own = signed_here(planes, query);
    search::Ranking ranking({Metric::cosine, 200, 10}, {query.values}, {});
    HammingSearch search(ranking, own, {{32, 1.5}, 10, 500});
    const Hashed hashed(planes, rows, 1000, false);
    pass(search, hashed, hashed.tile_refs);
    search.finish();
    EXPECT_TRUE(ranking.best(0).hits().empty());
    EXPECT_LE(ranking.rows_scored(), 500);
}

TEST_P(HammingTest, ScoresFewOfItsCandidatesOnAGpuThatHasTheCodes) {
    const Planes planes({1, 128, 100}, executor_);
    const Vectors rows = normal({20000, 100});
    const Vectors query = normal({1, 100, 2});
    const std::vector<Word> own = signed_here(planes, query);
    std::array<std::vector<std::uint64_t>, 2> found;
    std::array<std::uint64_t, 2> scored{};
    for (const std::size_t with_codes : {0, 1}) {
        search::Ranking ranking({Metric::cosine, 100, 10}, {query.values}, {});
        HammingSearch search(ranking, own, {{128, 1.5}, 10, UINT64_MAX});
        const Hashed hashed(planes, rows, 7000, with_codes == 1);
        pass(search, hashed, hashed.tile_refs);
        search.finish();
        ranking.sort(executor_);
        for (const Hit& hit : ranking.best(0).hits()) found[with_codes].push_back(hit.rank.id);
        scored[with_codes] = ranking.rows_scored();
    }
    EXPECT_EQ(found[0].size(), 10);
    EXPECT_EQ(found[0], found[1]);
    EXPECT_EQ(scored[1] * 10 < scored[0], GetParam()) << scored[1] << " of " << scored[0];
}

// Row r has 8 (r + 1) bits set, so the last is unlike the query in every bit.
TEST(SignScan, CountsTheLongestSignaturesWithEveryInstructionSet) {
    constexpr std::uint32_t kWords = kMaxIndexBits / 32;
    std::vector<Word> block(std::size_t{kWords} * kBlockRows);
    for (std::size_t row = 0; row < kBlockRows; ++row) {
        for (std::size_t bit = 0; bit < 8 * (row + 1); ++bit)
            block[bit / 32 * kBlockRows + row] |= Word{1} << bit % 32;
    }
    const std::vector<Word> query(kWords);
    const search::QueryTerms terms{.weight = 0, .error = 0, .slack = 0, .floor = -1, .step = 0};
    const search::Run run{std::as_bytes(std::span(block)).data(), 0, 0, kBlockRows};
    quarry::testing::on_each_instruction_set([&] {
        SerialExecutor executor;
        float limit = INFINITY;
        const std::unique_ptr<search::CoarseScan> coarse = search::make_cpu_coarse_scan(executor);
        coarse->begin({search::Precision::signs,
                       kWords,
                       0,
                       2 * kBlockRows,
                       10,
                       kBlockRows,
                       std::as_bytes(std::span(query)),
                       {&terms, 1},
                       {&limit, 1}});
        coarse->load({&run, 1});
        coarse->scan({0, 1});
        std::vector<search::Candidate> found;
        coarse->drain(found, {&limit, 1});
        ASSERT_EQ(found.size(), kBlockRows);
        for (const search::Candidate& own : found) EXPECT_EQ(own.lower, 8 * (own.row + 1));
    });
}

INSTANTIATE_TEST_SUITE_P(On, HammingTest, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "Gpu" : "Cpu"; });

// Points 0 to 39,999 on a line, in lists of 40. The ten nearest to a point lie 1 to 5 away on each
// side, so on average 15 / 20 of them are in the next list: the recall of one probe is 0.925.
TEST(Calibrator, FindsTheProbesThatALineNeeds) {
    Vectors rows{1, {}};
    std::vector<Word> lists;
    Vectors centroids{1, {}};
    Vectors queries{1, {}};
    for (std::uint32_t i = 0; i < 40000; ++i) {
        rows.values.push_back(static_cast<float>(i));
        lists.push_back(i / 40 + 1);
        if (i % 40 == 0) centroids.values.push_back(static_cast<float>(i) + 19.5F);
        if (i % 99 == 50) queries.values.push_back(static_cast<float>(i));
    }
    SerialExecutor executor;
    const std::unique_ptr<search::CoarseScan> coarse = search::make_cpu_coarse_scan(executor);
    TimeSlice free;
    Calibrator calibrator(Metric::l2, matrix(queries), 1);
    for (std::size_t first = 0; first < rows.size(); first += 10000) {
        calibrator.add(matrix(rows).slice(first, 10000), &lists[first],
                       {search::Precision::int8, *coarse, free, executor, 8 * kMiB});
    }
    const Calibration calibration = calibrator.for_lists(matrix(centroids), executor);
    EXPECT_EQ(calibration.queries, queries.size());
    EXPECT_EQ(calibration.need({0.9, 10}), 1);
    EXPECT_EQ(calibration.need({0.93, 10}), 2);
    EXPECT_EQ(calibration.need({0.995, 150}), 5);
    EXPECT_EQ(calibration.need({0.999, 10}), std::nullopt);
    EXPECT_NEAR(calibration.farthest_at(10), 5, 0.001);
}

}  // namespace
}  // namespace quarry::approximate
