#include "kernels/search/step_sizer.h"

#include "kernels/core/testing.h"

namespace quarry::search {
namespace {

constexpr std::uint32_t kTileBlocks = 32;
constexpr std::uint32_t kTileRows = kTileBlocks * kBlockRows;
constexpr std::uint32_t kBlocks = 3 * kTileBlocks;
constexpr BatchSizing kSizing{.seed_rows = kBlockRows, .growth = 4, .batch_bytes = kMiB};

// A row's id is its number.
FilterPtr with_blocks(std::initializer_list<Blocks> ranges) {
    auto ids = std::make_shared<IdSet>();
    for (const auto [first, count] : ranges) {
        for (std::uint32_t row = 0; row < count * kBlockRows; ++row)
            ids->add(first * kBlockRows + row);
    }
    ids->seal();
    return std::make_shared<Filter>(Filter{{{0, {{}, ids}}}});
}

// Where each step ends, for a query with each filter and k = 64. The seed has four blocks.
std::vector<std::uint32_t> ends_of_steps(const std::vector<FilterPtr>& filters) {
    std::vector<std::vector<std::byte>> buffers;
    std::vector<TileRef> tile_refs;
    std::vector<Run> runs;
    for (std::uint32_t tile = 0; tile < kBlocks / kTileBlocks; ++tile) {
        TileBuilder builder(buffers.emplace_back(TileShape{1, kTileRows}.bytes()), 1, kTileRows);
        for (std::uint32_t row = 0; row < kTileRows; ++row)
            builder.add({tile * kTileRows + row, 0, std::array{1.0F}, {}});
        tile_refs.push_back({builder.view()});
        runs.push_back({nullptr, tile * kTileBlocks, tile, kTileRows});
    }
    SerialExecutor executor;
    const RowMasks masks(tile_refs, filters, kMaxTileRows, executor);
    StepSizer steps(&masks, 0, filters.size(), 64);
    EXPECT_EQ(steps.seed(runs, {0, kBlocks}, kSizing).count, 4);

    std::vector<std::uint32_t> ends;
    for (std::uint32_t end = 0; end < kBlocks; ends.push_back(end))
        end += steps.step(runs, {end, kBlocks - end}, kSizing).count;
    return ends;
}

using Ends = std::vector<std::uint32_t>;

TEST(StepSizer, TakesFourTimesTheRowsSeen) { EXPECT_EQ(ends_of_steps({nullptr}), (Ends{16, 96})); }

// Without a limit, a step keeps all its rows, and 4 k rows are two blocks.
TEST(StepSizer, CountsOnlyRowsThatPassTheFilter) {
    EXPECT_EQ(ends_of_steps({with_blocks({{30, 66}})}), (Ends{32, 40, 80, 96}));
    EXPECT_EQ(ends_of_steps({with_blocks({{0, 1}, {40, 56}})}), (Ends{43, 63, 96}));
}

// Two queries may keep 8 k rows between them.
TEST(StepSizer, StartsAgainWhereAnotherFiltersRowsBegin) {
    EXPECT_EQ(ends_of_steps({with_blocks({{0, 32}}), with_blocks({{32, 64}})}),
              (Ends{32, 36, 68, 96}));
}

}  // namespace
}  // namespace quarry::search
