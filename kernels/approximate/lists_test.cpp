#include <deque>
#include <future>
#include <numeric>
#include <thread>

#include "kernels/approximate/list_search.h"
#include "kernels/approximate/select.h"
#include "kernels/approximate/trainer.h"
#include "kernels/core/testing.h"
#include "kernels/search/codes.h"
#include "kernels/search/testing.h"

namespace quarry::approximate {
namespace {

using quarry::testing::normal;
using quarry::testing::Vectors;

constexpr std::uint32_t kDimensions = 48;
constexpr std::uint32_t kSegmentRows = 2000;

// Row i lies around centre i % topics. The seed of the centres names the mixture.
Vectors mixture(std::size_t rows, std::size_t topics, unsigned centres_seed, unsigned seed,
                std::uint32_t dimensions = kDimensions) {
    const Vectors centres = normal({topics, dimensions, centres_seed});
    Vectors vectors = normal({rows, dimensions, 100 + seed, 0, 0.7F});
    for (std::size_t i = 0; i < rows; ++i)
        std::ranges::transform(vectors[i], centres[i % topics], vectors.at(i).begin(), std::plus());
    return vectors;
}

using quarry::testing::TestGpu;

std::shared_ptr<std::byte> device_memory(std::size_t bytes) {
    Device& device = *TestGpu::get().device;
    return {device.reserve(bytes), [&device](std::byte* memory) { device.release(memory); }};
}

InvertedLists::Quantizer quantizer_for(Metric metric, const Vectors& rows) {
    return std::make_shared<search::CentringTransform>(
        metric, TileView({rows.dimensions, 128, 128}, std::as_bytes(std::span(rows.values)).data(),
                         nullptr));
}

std::size_t entries_of(const InvertedLists& lists) {
    return std::transform_reduce(lists.lists().begin(), lists.lists().end(), std::size_t{0},
                                 std::plus(), [](const auto& list) { return list.read()->rows; });
}

enum class On : std::uint8_t { cpu, gpu };

// An index in memory. A row's id is its place.
class Listed {
public:
    Listed(Metric metric, const Vectors& rows, On on = On::cpu, std::uint32_t lists = 0)
        : quantizer_(quantizer_for(metric, rows)) {
        if (lists == 0) lists = static_cast<std::uint32_t>(4 * std::sqrt(rows.size()));
        Trainer trainer({dimensions_, lists, rows.size(), 1, 64 * kMiB, curvature_of(metric)}, {});
        const std::vector<std::byte> codes = codes_of(rows.values);
        std::shared_ptr<std::byte> memory;
        if (on == On::gpu) {
            memory = device_memory(DeviceLabeller::bytes(trainer.device_limits()));
            trainer.set_gpu({*TestGpu::get().device,
                             TestGpu::get().library->function<GpuLabeller>(kGpuLabeller),
                             time_slice_, memory.get()});
        }
        labels.resize(rows.size());
        trainer.add_sample({codes.data(), rows.size(), dimensions_});
        for (std::size_t first = 0; first < rows.size(); first += kSegmentRows) {
            trainer.label(
                CodeArray{codes.data(), rows.size(), dimensions_}.slice(first, kSegmentRows),
                &labels[first], executor_);
        }
        model = trainer.finish(executor_);
        lists_ = std::make_unique<InvertedLists>(quantizer_, 1, Model::read(model, dimensions_));
        add(rows, labels);
    }

    void add(const Vectors& rows, std::span<const Labels> known = {}) {
        for (std::size_t first = 0; first < rows.size(); first += kSegmentRows) {
            const auto segment = static_cast<std::uint32_t>(tile_refs_.size());
            const TileShape shape{dimensions_, kSegmentRows, 0, 0, 0, {true, true}};
            TileBuilder tile(buffers_.emplace_back(shape.bytes()), dimensions_, kSegmentRows, 0,
                             shape.parts);
            std::vector<RowNote> notes;
            for (std::uint32_t slot = 0; slot < kSegmentRows; ++slot) {
                tile.add({std::uint64_t{segment} * kMaxTileRows + slot,
                          slot,
                          rows[first + slot],
                          {},
                          codes_of(rows[first + slot]).data()});
                notes.push_back({1, known.empty() ? Labels() : known[first + slot]});
            }
            tile_refs_.push_back({tile.view()});
            segments_.push_back({segment, SegmentTiles::kNone, true, 1, 1});
            removed_.emplace_back(ceil_div(kSegmentRows, 64U));
            lists_->update({segment, 0, 1, tile.view(), notes, {}, true}, executor_);
        }
    }

    // By their numbers in the order that they were added.
    void remove_if(const std::function<bool(std::size_t)>& is_gone) {
        for (std::uint32_t segment = 0; segment < tile_refs_.size(); ++segment) {
            std::vector<std::uint64_t> occupied(removed_[segment].size());
            for (std::uint32_t slot = 0; slot < kSegmentRows; ++slot)
                (is_gone(segment * kSegmentRows + slot) ? removed_[segment]
                                                        : occupied)[slot / 64] |= std::uint64_t{1}
                                                                                  << slot % 64;
            tile_refs_[segment].tile.set_removed(removed_[segment].data());
            segments_[segment].version = 2;
            lists_->update({segment, 1, 2, {}, {}, occupied, true}, executor_);
        }
    }

    struct Result {
        double recall;
        double share_read;
        std::size_t queries_on_cpu;
        std::uint64_t bytes_copied;
    };
    Result search(const Vectors& queries, std::uint32_t k, Effort effort = {}, On on = On::cpu) {
        const search::Spec spec{quantizer_->metric(), dimensions_, k};
        search::Ranking found(spec, {queries.values}, {});
        ListSearch search(found, effort);
        const IndexTiles tiles{tile_refs_, segments_, tile_refs_.size() * kSegmentRows};
        std::optional<ListsOnGpu> gpu;
        if (on == On::gpu)
            gpu.emplace(device_copy(tiles), TestGpu::get().library->function<GpuProber>(kGpuProber),
                        time_slice_);
        search.search(*lists_, tiles, executor_, gpu ? &*gpu : nullptr);
        search::Ranking truth(spec, {queries.values}, {});
        for (const TileRef& tile_ref : tile_refs_)
            truth.score_all(tile_ref.tile, 0, queries.size(), executor_);
        double hits = 0;
        for (std::size_t query = 0; query < queries.size(); ++query) {
            for (const Hit& right : truth.best(query).hits()) {
                const auto count = std::ranges::count(found.best(query).hits(), right.rank.id,
                                                      [](const Hit& hit) { return hit.rank.id; });
                EXPECT_LE(count, 1);
                hits += static_cast<double>(count);
            }
        }
        const auto count = static_cast<double>(queries.size());
        return {hits / count / k,
                static_cast<double>(search.rows_scanned()) / count / static_cast<double>(entries()),
                search.queries_on_cpu(), gpu ? gpu->lists.take_bytes_copied() : 0};
    }

    std::size_t entries() const { return entries_of(*lists_); }

    std::vector<std::byte> model;
    std::vector<Labels> labels;

private:
    DeviceLists& device_copy(const IndexTiles& tiles) {
        if (device_lists_ && device_lists_->update(tiles, executor_)) return *device_lists_;
        device_lists_ = std::make_unique<DeviceLists>(*lists_, tiles);
        device_memory_ = device_memory(device_lists_->bytes());
        device_lists_->set_memory(*TestGpu::get().device, device_memory_.get());
        EXPECT_TRUE(device_lists_->update(tiles, executor_));
        return *device_lists_;
    }

    std::vector<std::byte> codes_of(std::span<const float> values) const {
        std::vector<std::byte> codes(values.size() / dimensions_ * code_bytes(dimensions_) +
                                     kCodePadding);
        search::encode_rows(*quantizer_, values, codes.data());
        return codes;
    }

    quarry::testing::ThreadExecutor executor_{2};
    InvertedLists::Quantizer quantizer_;
    std::uint32_t dimensions_ = quantizer_->dimensions();
    std::unique_ptr<InvertedLists> lists_;
    std::deque<std::vector<std::byte>> buffers_;
    std::deque<std::vector<std::uint64_t>> removed_;
    std::vector<TileRef> tile_refs_;
    std::vector<SegmentTiles> segments_;
    TimeSlice time_slice_;
    std::unique_ptr<DeviceLists> device_lists_;
    std::shared_ptr<std::byte> device_memory_;
};

class ListsTest : public ::testing::TestWithParam<Metric> {
protected:
    static constexpr std::size_t kTopics = 50;
    static constexpr std::size_t kRows = 10'000;

    void expect_target(const Vectors& queries) {
        for (const std::uint32_t k : {4, 13, 112})
            EXPECT_GE(index_.search(queries, k).recall, 0.93) << "k = " << k;
    }

    Listed index_{GetParam(), mixture(kRows, kTopics, 1, 1)};
};

TEST_P(ListsTest, MeetTheTargetAndReadMoreForQueriesUnlikeTheRows) {
    const Vectors like = mixture(300, kTopics, 1, 2);
    const Vectors unlike = mixture(300, 300, 2, 3);
    expect_target(like);
    expect_target(unlike);
    EXPECT_LT(index_.search(like, 13).share_read, 0.04);
    EXPECT_GT(index_.search(unlike, 13).share_read, 2 * index_.search(like, 13).share_read);
    EXPECT_NEAR(index_.search(unlike, 13, {0.7}).recall, 0.77, 0.12);
    EXPECT_LT(index_.search(unlike, 13, {0.95, 2}).recall, 0.7);
}

TEST_P(ListsTest, MeetItOnceTheQueriesOwnTopicsAreGone) {
    EXPECT_EQ(index_.entries(), 2 * kRows);
    index_.remove_if([](std::size_t row) { return row % kTopics < kTopics / 2; });
    EXPECT_EQ(index_.entries(), kRows);
    expect_target(mixture(300, kTopics / 2, 1, 2));
}

TEST_P(ListsTest, MeetItForTopicsThatCameAfterTheTraining) {
    index_.add(mixture(kSegmentRows, 8, 2, 2));
    expect_target(mixture(300, 8, 2, 3));
}

// Returns the bytes that were copied to it. Its logarithms may differ in their last bit.
std::uint64_t expect_alike_on_a_gpu(Listed& index, const Vectors& queries, std::uint32_t k,
                                    Effort effort = {}) {
    const Listed::Result cpu = index.search(queries, k, effort);
    const Listed::Result gpu = index.search(queries, k, effort, On::gpu);
    EXPECT_NEAR(gpu.recall, cpu.recall, 0.001) << "k = " << k;
    EXPECT_NEAR(gpu.share_read / cpu.share_read, 1, 0.001) << "k = " << k;
    EXPECT_EQ(gpu.queries_on_cpu, 0) << "k = " << k;
    return gpu.bytes_copied;
}

TEST_P(ListsTest, AreSearchedAlikeOnAGpuAsTheyChange) {
    if (!TestGpu::get().device) GTEST_SKIP() << TestGpu::get().reason;
    const Vectors like = mixture(100, kTopics, 1, 2);
    const std::uint64_t whole = expect_alike_on_a_gpu(index_, like, 4);
    for (const std::uint32_t k : {13U, ProbeBatch::kMaxK})
        EXPECT_EQ(expect_alike_on_a_gpu(index_, mixture(100, 100, 2, 3), k), 0);
    expect_alike_on_a_gpu(index_, like, 13, {0.95, 2});

    index_.add(mixture(kSegmentRows, 8, 2, 2));
    EXPECT_LT(expect_alike_on_a_gpu(index_, mixture(100, 8, 2, 3), 13), whole * 3 / 4);
    index_.add(mixture(kRows, kTopics, 1, 4));
    EXPECT_GT(expect_alike_on_a_gpu(index_, like, 13), whole);
    index_.remove_if([](std::size_t row) { return row % kTopics < kTopics / 2; });
    EXPECT_LT(expect_alike_on_a_gpu(index_, mixture(100, kTopics / 2, 1, 2), 13), whole);
}

TEST_P(ListsTest, AreTrainedToTheSameBytesOnAGpu) {
    if (!TestGpu::get().device) GTEST_SKIP() << TestGpu::get().reason;
    for (const std::uint32_t dimensions : {3, 50, 390}) {
        Vectors rows = mixture(2 * kSegmentRows, 20, 1, 1, dimensions);
        Listed gpu(GetParam(), rows, On::gpu);
        const Listed cpu(GetParam(), rows);
        EXPECT_EQ(gpu.labels, cpu.labels) << dimensions;
        EXPECT_EQ(gpu.model, cpu.model) << dimensions;
        expect_alike_on_a_gpu(gpu, mixture(100, 20, 1, 2, dimensions), 10);
    }
}

INSTANTIATE_TEST_SUITE_P(By, ListsTest, ::testing::Values(Metric::cosine, Metric::l2, Metric::ip));

TEST(Lists, MeetTheTargetAmongNearDuplicates) {
    const Vectors originals = mixture(2000, 2000, 1, 1);
    Vectors rows = normal({8000, kDimensions, 5, 0, 0.02F});
    for (std::size_t i = 0; i < rows.size(); ++i)
        std::ranges::transform(rows[i], originals[i / 4], rows.at(i).begin(), std::plus());
    Listed index(Metric::cosine, rows);
    for (const std::uint32_t k : {4, 13})
        EXPECT_GE(index.search(mixture(400, 400, 2, 2), k).recall, 0.93);
}

// Signatures of segments that each have one row.
class LshTest : public ::testing::Test {
protected:
    static constexpr std::uint32_t kSegments = 600;

    LshTest() {
        for (std::uint32_t segment = 0; segment < kSegments; ++segment) {
            std::vector<std::byte> code(code_bytes(kDimensions) + kCodePadding);
            search::encode_rows(*quantizer_, rows_[segment], code.data());
            const TileShape shape{kDimensions, 1, 0, 0, 0, {true, true}};
            TileBuilder tile(buffers_.emplace_back(shape.bytes()), kDimensions, 1, 0, shape.parts);
            tile.add({segment, 0, rows_[segment], {}, code.data()});
            tile_refs_.push_back({tile.view()});
            segments_.push_back({segment, SegmentTiles::kNone, true, 1, 1});
        }
    }

    // Each later version replaces the row.
    void load(std::uint32_t segment, std::uint64_t version) {
        const std::array notes{RowNote{version, {}}};
        SerialExecutor executor;
        lists_.update({segment, 0, version, tile_refs_[segment].tile, notes, {}, true}, executor);
    }

    std::uint64_t nearest_to(std::uint32_t segment) {
        search::Ranking found({Metric::l2, kDimensions, 1}, {rows_[segment]}, {});
        SerialExecutor executor;
        ListSearch(found, {}).search(lists_, {tile_refs_, segments_, kSegments}, executor, nullptr);
        return found.best(0).hits().empty() ? kSegments : found.best(0).hits().front().rank.id;
    }

    Vectors rows_ = normal({kSegments, kDimensions, 1});
    InvertedLists::Quantizer quantizer_ = quantizer_for(Metric::l2, rows_);
    InvertedLists lists_{quantizer_, 1, 256};
    std::deque<std::vector<std::byte>> buffers_;
    std::vector<TileRef> tile_refs_;
    std::vector<SegmentTiles> segments_;
};

TEST_F(LshTest, AnUpdateWaitsOnlyForTheReadersOfItsOwnLists) {
    std::future<void> writer;
    const auto held = lists_.lists()[0].read();
    writer = std::async(std::launch::async, [&] { load(1, 1); });
    ASSERT_EQ(writer.wait_for(std::chrono::minutes(1)), std::future_status::ready);
    EXPECT_EQ(lists_.lists()[1].read()->rows, 1);
}

TEST_F(LshTest, SegmentsThatShareAListAreUpdatedBesideEachOtherAndBesideSearches) {
    ASSERT_GT(kSegments, lists_.lists().size());
    load(0, 1);
    {
        const auto reload_others = [&] {
            for (std::uint64_t version = 1; version <= 5; ++version) {
                for (std::uint32_t segment = 1; segment < kSegments; ++segment)
                    load(segment, version);
            }
        };
        const std::array writers{std::jthread(reload_others), std::jthread(reload_others)};
        for (int i = 0; i < 50; ++i) EXPECT_EQ(nearest_to(0), 0);
    }
    EXPECT_EQ(entries_of(lists_), kSegments);
    for (std::uint32_t segment = 0; segment < kSegments; segment += 7)
        EXPECT_EQ(nearest_to(segment), segment);
}

TEST(Lists, LeaveToTheCpuWhatAGpuHasNoRoomFor) {
    if (!TestGpu::get().device) GTEST_SKIP() << TestGpu::get().reason;
    Vectors rows = mixture(8000, 400, 1, 1);
    for (std::size_t i = 1; i < 900; ++i) std::ranges::copy(rows[0], rows.at(i).begin());
    Vectors queries = mixture(20, 20, 2, 2);
    std::ranges::copy(rows[0], queries.at(0).begin());

    Listed long_lists(Metric::l2, rows, On::cpu, 3);
    const Listed::Result tied = long_lists.search(queries, 10, {0.95, 3}, On::gpu);
    EXPECT_GE(tied.recall, 0.95);
    EXPECT_GE(tied.queries_on_cpu, 1);
    EXPECT_LE(tied.queries_on_cpu, 3);

    Listed distinct(Metric::l2, mixture(8000, 1, 1, 1, 4), On::cpu, 2);
    for (const std::uint32_t k : {10U, ProbeBatch::kMaxK})
        expect_alike_on_a_gpu(distinct, mixture(20, 20, 2, 2, 4), k, {0.95, 2});

    Listed short_lists(Metric::ip, mixture(8000, 8000, 1, 1), On::cpu, 4000);
    expect_alike_on_a_gpu(short_lists, queries, 10, {0.95, 500});
    const Listed::Result far = short_lists.search(queries, 10, {0.95, 3500}, On::gpu);
    EXPECT_GE(far.recall, 0.95);
    EXPECT_EQ(far.queries_on_cpu, queries.size());
}

TEST(Model, IsTheSameWithEveryInstructionSetAndRefusesDamage) {
    const Vectors rows = mixture(kSegmentRows, 20, 1, 1);
    std::vector<std::byte> bytes = Listed(Metric::l2, rows).model;
    quarry::testing::on_each_instruction_set(
        [&] { EXPECT_EQ(Listed(Metric::l2, rows).model, bytes); });
    EXPECT_EQ(Model::read(bytes, kDimensions).bytes(), bytes);
    EXPECT_EQ(Model::read(bytes, kDimensions).byte_count(), bytes.size());
    bytes.pop_back();
    EXPECT_THROW(Model::read(bytes, kDimensions), Error);
}

TEST(Selection, AgreesWithASort) {
    for (unsigned size = 0; size < 200; ++size) {
        std::vector<unsigned> sorted(size);
        std::iota(sorted.begin(), sorted.end(), 0);
        std::vector<unsigned> items = sorted;
        std::shuffle(items.begin(), items.end(), std::mt19937(size));
        std::vector<unsigned> selected = items;
        const unsigned count = size * 7919 % 101 * size / 100;
        select_least(std::span(selected), count);
        sort_least(std::span(items), count);
        EXPECT_TRUE(std::is_permutation(sorted.begin(), sorted.begin() + count, selected.begin()));
        EXPECT_TRUE(std::equal(sorted.begin(), sorted.begin() + count, items.begin()));
        EXPECT_TRUE(std::ranges::is_permutation(items, sorted));
    }
}

TEST(NormalQuantile, MatchesTheTables) {
    EXPECT_EQ(normal_quantile(0.2), 0);
    EXPECT_NEAR(normal_quantile(0.95), 1.645, 0.003);
    EXPECT_NEAR(normal_quantile(0.999), 3.090, 0.003);
}

}  // namespace
}  // namespace quarry::approximate
