#include <numeric>
#include <random>

#include "kernels/core/testing.h"
#include "kernels/kmeans/fit.h"

namespace quarry::kmeans {
namespace {

using testing::TestGpu;
using testing::ThreadExecutor;

struct Shape {
    std::size_t rows;
    std::uint32_t dimensions;
    std::size_t clusters = 10;
    double spread = 0.3;
    double offset = 0;
    double scale = 1;
};

struct Points {
    std::vector<float> values;
    std::uint32_t dimensions;

    Matrix matrix() const { return {values, dimensions}; }
    Points head(std::size_t rows) const {
        return {{values.data(), values.data() + rows * dimensions}, dimensions};
    }
};

// Row i lies in cluster i mod `clusters`.
Points mixture(const Shape& shape, unsigned seed = 1) {
    std::mt19937 random(seed);
    std::normal_distribution<double> normal;
    std::vector<double> centres(shape.clusters * shape.dimensions);
    for (double& value : centres) value = normal(random);
    Points points{std::vector<float>(shape.rows * shape.dimensions), shape.dimensions};
    for (std::size_t i = 0; i < points.values.size(); ++i) {
        const double value = centres[i % centres.size()] + shape.spread * normal(random);
        points.values[i] = static_cast<float>(shape.offset + shape.scale * value);
    }
    return points;
}

Assignment brute_nearest(Metric metric, Vector row, const Matrix& centroids) {
    Assignment best{INFINITY, kNoCluster};
    for (std::uint32_t cluster = 0; cluster < centroids.rows(); ++cluster) {
        const double found = distance(metric, row, centroids.row(cluster));
        if (found < best.distance) best = {found, cluster};
    }
    return best;
}

std::vector<double> brute_cells(Metric metric, const Matrix& rows, const Matrix& centroids) {
    const Cells at = cells_for(centroids);
    std::vector<double> cells(at.count());
    for (std::size_t i = 0; i < rows.rows(); ++i) {
        const auto [distance, cluster] = brute_nearest(metric, rows.row(i), centroids);
        if (cluster == kNoCluster) continue;
        const double length = metric == Metric::cosine ? norm(rows.row(i)) : 1;
        for (std::size_t j = 0; j < at.dimensions; ++j)
            cells[at.sum(cluster) + j] += rows.row(i)[j] / length;
        ++cells[at.size(cluster)];
        cells[at.inertia()] += metric == Metric::cosine ? distance : distance * distance;
    }
    return cells;
}

class KMeans : public ::testing::TestWithParam<const char*> {
protected:
    void SetUp() override {
        if (!on_gpu()) return;
        if (!TestGpu::get().device) GTEST_SKIP() << TestGpu::get().reason;
        TestGpu::get().device->resize_workspace(kMinWorkspaceBytes);
    }
    void TearDown() override {
        for (std::byte* memory : device_memory_) TestGpu::get().device->release(memory);
    }

    static bool on_gpu() { return GetParam() == std::string_view("gpu"); }

    // On a GPU every other tile is resident.
    std::vector<EncodedRef> tiles_of(const Matrix& rows, std::size_t tile_rows) {
        std::vector<EncodedRef> tiles;
        for (std::size_t first = 0; first < rows.rows(); first += tile_rows) {
            const auto bytes =
                std::as_bytes(rows.slice(first, std::min(tile_rows, rows.rows() - first)).values);
            tiles.push_back({bytes.data(), bytes.size(), on_gpu() && tiles.size() % 2 == 1});
            if (!tiles.back().on_device) continue;
            tiles.back().data = device_memory_.emplace_back(TestGpu::get().device->upload(bytes));
        }
        return tiles;
    }

    std::unique_ptr<Assigner> assigner(const AssignerTask& task) {
        if (!on_gpu()) return make_cpu_assigner(task);
        Device& device = *TestGpu::get().device;
        const auto more = [&](std::size_t bytes) {
            return std::span(device_memory_.emplace_back(device.reserve(bytes)), bytes);
        };
        auto* factory = TestGpu::get().library->function<GpuAssignerFactory>(kGpuAssignerFactory);
        return std::unique_ptr<Assigner>(
            factory(task, {device, time_slice_, kMinWorkspaceBytes, more}));
    }

    void expect_exact(Metric metric, const Points& points, const Points& centroids,
                      std::size_t tile_rows = 333) {
        const Matrix rows = points.matrix();
        const CentringTransform centring(metric, centroids.matrix(), executor_);
        std::size_t next = 0;
        std::size_t wrong = 0;
        assigner({centring, executor_})
            ->list(tiles_of(rows, tile_rows),
                   [&](std::span<const Assignment> found, const auto& fetch) {
                       EXPECT_TRUE(std::ranges::equal(fetch().values,
                                                      rows.slice(next, found.size()).values));
                       for (const auto& [distance, cluster] : found) {
                           const Assignment expected =
                               brute_nearest(metric, rows.row(next++), centroids.matrix());
                           wrong += cluster != expected.cluster ||
                                    (cluster != kNoCluster && distance != expected.distance);
                       }
                   });
        EXPECT_EQ(next, rows.rows());
        EXPECT_EQ(wrong, 0);
    }

    Model fit(const Options& options, const Points& points, std::span<const float> initial = {},
              std::size_t tile_rows = 500, unsigned threads = 2) {
        ThreadExecutor executor(threads);
        const Matrix rows = points.matrix();
        Fit fit(options, rows.dimensions, initial);
        for (std::size_t first = 0; first < rows.rows(); first += tile_rows) {
            fit.admit(rows.slice(first, std::min(tile_rows, rows.rows() - first)), executor);
        }
        const std::vector<EncodedRef> tiles = tiles_of(rows, tile_rows);
        std::vector<Hint> all_hints(rows.rows());
        std::vector<std::span<Hint>> hints;
        for (std::size_t i = 0; hinted_ && i < tiles.size(); ++i) {
            hints.emplace_back(&all_hints[i * tile_rows],
                               tiles[i].bytes / sizeof(float) / rows.dimensions);
        }
        Accumulation& accumulation = fit.accumulation();
        for (passes_ = 0; fit.next_pass(executor); ++passes_) {
            const std::unique_ptr<Assigner> own =
                on_gpu() ? assigner(accumulation.task(executor)) : nullptr;
            accumulation.pass(own ? *own : accumulation.cpu_assigner(executor), {tiles, hints});
        }
        return fit.best();
    }

    static void expect_described(const Model& model, const Points& points) {
        const std::vector<double> cells =
            brute_cells(model.metric, points.matrix(), model.matrix());
        Model expected;
        Step{model.metric, model.matrix(), cells}.describe(expected);
        EXPECT_EQ(model.sizes, expected.sizes);
        EXPECT_NEAR(model.inertia, expected.inertia, 1e-10 * (expected.inertia + 1));
    }

    ThreadExecutor executor_{2};
    unsigned passes_ = 0;
    bool hinted_ = true;

private:
    testing::AlwaysContended time_slice_;
    std::vector<std::byte*> device_memory_;
};

constexpr std::array kMetrics{Metric::l2, Metric::cosine};

TEST_P(KMeans, AssignsAsAFloat64SearchDoesAtEverySize) {
    const auto check = [&] {
        for (const auto& [dimensions, k] : {std::pair(1U, 3U),
                                            {2U, 1U},
                                            {7U, 17U},
                                            {32U, 100U},
                                            {20U, 600U},
                                            {130U, 129U},
                                            {208U, 270U},
                                            {352U, 20U},
                                            {400U, 9U}}) {
            SCOPED_TRACE(concat(dimensions, " dimensions, k = ", k));
            const Points points = mixture({700, dimensions});
            for (const Metric metric : kMetrics) expect_exact(metric, points, points.head(k));
        }
    };
    on_gpu() ? check() : testing::on_each_instruction_set(check);
}

// A GPU has code of its own for each number of steps of 16 dimensions.
TEST_P(KMeans, AssignsRowsOfEveryShortLength) {
    for (std::uint32_t dimensions = 12; dimensions < 240; dimensions += 16) {
        const Points points = mixture({300, dimensions});
        expect_exact(Metric::l2, points, points.head(140));
    }
}

TEST_P(KMeans, AssignsExactlyWhereLowPrecisionCannotTell) {
    for (const Shape& shape :
         {Shape{900, 24, 5, 1e-6}, Shape{900, 24, 5, 1e-2}, Shape{900, 24, 5, 0.3, 1e6},
          Shape{900, 3, 5, 0.3, 0, 5e37}, Shape{900, 3, 5, 0.3, 0, 1e-41}}) {
        SCOPED_TRACE(concat(shape.spread, " ", shape.offset, " ", shape.scale));
        const Points points = mixture(shape);
        for (const Metric metric : kMetrics) expect_exact(metric, points, points.head(300));
    }
}

// Each row lies between two centroids, a few roundings from the middle.
TEST_P(KMeans, DecidesNearTiesAsTheOperatorDoes) {
    for (const std::uint32_t dimensions : {2U, 16U, 100U}) {
        const Points centroids = mixture({40, dimensions, 40});
        Points points = mixture({3000, dimensions, 1, 1, 0, 1e-7});
        for (std::size_t i = 0; i < points.values.size(); ++i) {
            const std::size_t row = i / dimensions;
            for (const std::size_t cluster : {row % 40, row / 40 % 40}) {
                points.values[i] += centroids.matrix().row(cluster)[i % dimensions] / 2;
            }
        }
        expect_exact(Metric::l2, points, centroids);
    }
}

TEST_P(KMeans, GivesATieToTheFirstCentroid) {
    Points grid{{}, 2};
    for (int i = 0; i < 1200; ++i)
        grid.values.insert(grid.values.end(), {1.0F + i % 7, 1.0F * (i % 11)});
    Points repeated{{}, 2};
    for (int i = 0; i < 1100; ++i)
        repeated.values.insert(repeated.values.end(), {2.0F + 2 * (i % 2), 2.0F * (i % 3)});
    for (const Metric metric : kMetrics) expect_exact(metric, grid, repeated);
}

TEST_P(KMeans, AssignsWildRowsAndZeroVectors) {
    Points points = mixture({600, 8});
    std::fill_n(&points.values[8 * 200], 8, 0);
    std::fill_n(&points.values[8 * 201], 8, 3e38F);
    std::fill_n(&points.values[8 * 202], 8, -1e-44F);
    points.values[8 * 203] = 1e4;
    Points centroids = points.head(150);
    for (const float far : {1.0F, 1e5F, -3e38F}) {
        centroids.values[0] = far;
        for (const Metric metric : kMetrics) expect_exact(metric, points, centroids);
    }
}

TEST_P(KMeans, TakesCentroidsAndTilesThatOutgrowAWorkspace) {
    const Points wide = mixture({150, 16000});
    expect_exact(Metric::l2, wide, wide.head(5), 65);
    const Points many = mixture({70000, 8, 1000});
    expect_exact(Metric::l2, many.head(200), many);
    const Points narrow = mixture({300000, 2});
    expect_exact(Metric::l2, narrow, narrow.head(2), 300000);
}

TEST_P(KMeans, SumsAsAPlainLoopDoesUnderEveryStrategy) {
    for (const auto& [shape, k] :
         {std::pair(Shape{20000, 5}, 4U), {Shape{1500, 70}, 500U}, {Shape{700, 450}, 3U}}) {
        Points points = mixture(shape);
        std::fill_n(points.values.rbegin(), shape.dimensions, 0);
        const Points centroids = points.head(k);
        const std::vector<EncodedRef> tiles = tiles_of(points.matrix(), 190);
        for (const Metric metric : kMetrics) {
            const std::vector<double> expected =
                brute_cells(metric, points.matrix(), centroids.matrix());
            const CentringTransform centring(metric, centroids.matrix(), executor_);
            for (const reduction::Strategy strategy : reduction::kStrategies) {
                Totals totals;
                totals.cells.resize(expected.size(), 0);
                const std::unique_ptr<Assigner> own = assigner({centring, executor_, strategy});
                own->sum({std::span(tiles).first(3)}, totals);
                own->sum({std::span(tiles).subspan(3)}, totals);
                own->flush(totals);
                for (std::size_t i = 0; i < expected.size(); ++i) {
                    ASSERT_NEAR(totals.cells[i], expected[i], 1e-11 * (1 + std::abs(expected[i])))
                        << name_of(strategy) << i;
                }
            }
        }
    }
}

TEST_P(KMeans, FollowsAPlainLloydToItsFixedPoint) {
    const Points points = mixture({2000, 6, 5, 1});
    for (const Metric metric : kMetrics) {
        Points expected = points.head(8);
        const Cells at = cells_for(expected.matrix());
        unsigned iterations = 0;
        for (std::vector<float> before; before != expected.values; ++iterations) {
            before = expected.values;
            const std::vector<double> cells =
                brute_cells(metric, points.matrix(), expected.matrix());
            for (std::size_t i = 0; i < before.size(); ++i) {
                const double* sum = &cells[at.sum(i / 6)];
                const double length = std::sqrt(std::inner_product(sum, sum + 6, sum, 0.0));
                expected.values[i] = static_cast<float>(
                    cells[i] / (metric == Metric::l2 ? cells[at.size(i / 6)] : length));
            }
        }
        const Model model = fit({.metric = metric, .k = 8, .max_iterations = 500, .tolerance = 0},
                                points, points.head(8).values);
        EXPECT_TRUE(model.converged);
        EXPECT_EQ(model.iterations, iterations);
        for (std::size_t i = 0; i < model.centroids.size(); ++i)
            ASSERT_NEAR(model.centroids[i], expected.values[i], 1e-6);
        expect_described(model, points);
    }
}

// With one thread the sums have one order, so a single wrong hint would show.
TEST_P(KMeans, GivesTheSameBitsWithHintsAsWithout) {
    if (on_gpu()) GTEST_SKIP() << "a GPU takes no hints";
    for (const auto& [shape, k] : {std::pair(Shape{3000, 2, 9, 1}, 7U),
                                   {Shape{1500, 3, 9, 1}, 300U},
                                   {Shape{2000, 40, 9, 1}, 20U},
                                   {Shape{500, 3, 9, 1, 1e6}, 20U},
                                   {Shape{500, 3, 9, 1, 0, 1e-12}, 20U},
                                   {Shape{500, 3, 9, 1, 0, 1e-30}, 20U},
                                   {Shape{500, 3, 9, 1, 0, 1e18}, 20U},
                                   {Shape{500, 3, 9, 1, 0, 1e37}, 20U}}) {
        const Points points = mixture(shape);
        for (const Metric metric : kMetrics) {
            const Options options{
                .metric = metric, .k = k, .max_iterations = 15, .restarts = 2, .tolerance = 0};
            hinted_ = false;
            const Model plain = fit(options, points, {}, 500, 1);
            hinted_ = true;
            const Model hinted = fit(options, points, {}, 500, 1);
            EXPECT_EQ(hinted.centroids, plain.centroids) << shape.scale << " " << k;
            EXPECT_EQ(hinted.inertia, plain.inertia);
        }
    }
}

TEST_P(KMeans, DescribesTheCentroidsThatItReturnsWhereverItStops) {
    const Points points = mixture({2000, 6, 5, 1});
    for (const std::uint32_t most : {0U, 1U, 3U}) {
        const Model model = fit({.k = 9, .max_iterations = most}, points);
        EXPECT_EQ(model.iterations, most);
        EXPECT_FALSE(model.converged);
        expect_described(model, points);
    }
    const Model tolerant = fit({.k = 9, .tolerance = 0.01}, points);
    EXPECT_TRUE(tolerant.converged);
    EXPECT_LT(tolerant.iterations, fit({.k = 9, .tolerance = 0}, points).iterations);
    expect_described(tolerant, points);
}

// The rows outnumber the sample.
TEST_P(KMeans, GivesASeedOneResultInAnyOrderTilesAndThreads) {
    const Points points = mixture({20000, 4, 30, 0.5});
    Points reversed{{}, 4};
    for (std::size_t i = points.matrix().rows(); i-- > 0;) {
        reversed.values.insert(reversed.values.end(), &points.values[4 * i],
                               &points.values[4 * i] + 4);
    }
    const Options options{.k = 20, .max_iterations = 4, .seed = 7};
    const Model model = fit(options, points, {}, 20000, 1);
    const auto check = [&] {
        const Model other = fit(options, reversed, {}, 777, 3);
        EXPECT_EQ(other.sizes, model.sizes);
        EXPECT_NEAR(other.inertia, model.inertia, 1e-9 * model.inertia);
    };
    on_gpu() ? check() : testing::on_each_instruction_set(check);
    EXPECT_NE(fit({.k = 20, .max_iterations = 4, .seed = 8}, points).sizes, model.sizes);
}

TEST(KMeansSeeding, GpuChoosesTheSeedsThatTheCpuDoes) {
    if (!TestGpu::get().device) GTEST_SKIP() << TestGpu::get().reason;
    Device& device = *TestGpu::get().device;
    auto* factory = TestGpu::get().library->function<GpuPotentialsFactory>(kGpuPotentialsFactory);
    ThreadExecutor executor(2);
    TimeSlice time_slice;
    for (const auto& [shape, k] : {std::pair<Shape, std::uint32_t>{{5, 1}, 5},
                                   {{1000, 3, 40}, 40},
                                   {{3333, 300, 200}, 150},
                                   {{250'000, 2, 9}, 9}}) {
        WeightedRows sample;
        append(sample.values, mixture(shape).matrix().values);
        for (std::size_t i = 0; i < shape.rows; ++i) sample.weights.push_back(1 + i % 7);
        const std::size_t bytes = gpu_seeding_bytes(shape.rows, shape.dimensions);
        std::byte* memory = device.reserve(bytes);
        const auto on_gpu = [&](const SeedingSample& own) {
            return std::unique_ptr<Potentials>(factory(own, device, time_slice, {memory, bytes}));
        };
        const Options options{.k = k, .seed = 3};
        EXPECT_EQ(choose_seeds_with(on_gpu, options, 1, sample, executor),
                  choose_seeds(options, 1, sample, executor));
        device.release(memory);
    }
}

TEST_P(KMeans, FindsSeparateClustersNearAMillionAsNearZero) {
    for (const double offset : {0.0, 1e6}) {
        const Model model = fit({.k = 40}, mixture({4000, 16, 40, 0.05, offset, 4}));
        EXPECT_EQ(model.sizes, std::vector<std::int64_t>(40, 100));
    }
}

TEST_P(KMeans, KeepsTheBestOfItsRestarts) {
    const Points points = mixture({600, 2, 30, 0.5});
    double least = fit({.k = 12}, points).inertia;
    const double first = least;
    for (std::uint32_t restarts = 2; restarts <= 8; restarts *= 2) {
        const Model model = fit({.k = 12, .restarts = restarts}, points);
        EXPECT_LE(model.inertia, least * (1 + 1e-12));
        least = model.inertia;
        expect_described(model, points);
    }
    EXPECT_LT(least, first * 0.999);
}

TEST_P(KMeans, ReseedsEmptyClustersWithTheFarthestDistinctRows) {
    const Points points{{0, 1, 2, 50, 90, 90, 90}, 1};
    const std::vector<float> initial{1, 1, -1000};
    const Model once = fit({.k = 3, .max_iterations = 1}, points, initial, 2);
    EXPECT_EQ(once.centroids[1], 90);
    EXPECT_EQ(once.centroids[2], 50);
    const Model model = fit({.k = 3}, points, initial, 2);
    EXPECT_EQ(model.sizes, (std::vector<std::int64_t>{3, 3, 1}));
    EXPECT_NEAR(model.inertia, 2, 1e-12);
}

TEST_P(KMeans, ReturnsTheDistinctRowsAtOnceIfTheyAreFewerThanK) {
    const Points points{{0, 1, -0.0F, 1, 2, 2, 4, 4, 0, 1, 0, 0}, 2};
    Model model = fit({.k = 1000, .restarts = 9}, points);
    EXPECT_EQ(passes_, 1);
    EXPECT_EQ(model.inertia, 0);
    std::ranges::sort(model.sizes);
    EXPECT_EQ(model.sizes, (std::vector<std::int64_t>{1, 1, 1, 3}));

    model = fit({.metric = Metric::cosine, .k = 3}, points);
    std::ranges::sort(model.sizes);
    EXPECT_EQ(model.sizes, (std::vector<std::int64_t>{2, 3}));
    EXPECT_TRUE(fit({.metric = Metric::cosine, .k = 3}, {{0, 0}, 2}).sizes.empty());
}

TEST_P(KMeans, LeavesNoClusterEmptyWhenDirectionsDifferOnlyByRounding) {
    Points points{{}, 3};
    for (int i = 1; i <= 200; ++i)
        points.values.insert(points.values.end(), {0.1F * i, 0.7F * i, 0.3F * i});
    const Model model = fit({.metric = Metric::cosine, .k = 8}, points);
    EXPECT_TRUE(model.converged);
    EXPECT_EQ(std::ranges::count(model.sizes, 0), 0);
    expect_described(model, points);
}

TEST_P(KMeans, KeepsACentroidWhoseDirectionsCancel) {
    const Model model = fit({.metric = Metric::cosine, .k = 1}, {{2, 0, -3, 0}, 2});
    EXPECT_EQ(std::abs(model.centroids[0]), 1);
    EXPECT_EQ(model.inertia, 2);
}

INSTANTIATE_TEST_SUITE_P(On, KMeans, ::testing::Values("cpu", "gpu"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace quarry::kmeans
