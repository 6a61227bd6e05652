#include "kernels/search/shortlist.h"

#include <cmath>

#include "kernels/core/testing.h"

namespace quarry::search {
namespace {

// Finds nothing, and notes the blocks that it is given.
class RecordingScan final : public CoarseScan {
public:
    std::size_t scratch_bytes() const override { return SIZE_MAX; }
    std::size_t rows_per_score(std::size_t /*queries*/) const override { return 1; }
    BatchSizing begin(const CoarseScanTask& /*task*/) override { return {kBlockRows, 4, kMiB}; }
    std::unique_ptr<Feed> feed(std::span<const EncodedRef> copies, std::size_t bytes) override {
        return std::make_unique<HostFeed>(copies, bytes);
    }
    void load(std::span<const Run> /*runs*/) override {}
    void seed(Blocks blocks) override { seeded = blocks; }
    std::size_t scan(Blocks blocks) override {
        scanned.emplace_back(blocks.first, blocks.count);
        return 0;
    }
    void rewind(std::size_t /*held*/) override {}
    void drain(std::vector<Candidate>& /*candidates*/, std::span<float> /*limits*/) override {}
    void set_limits(std::span<const float> /*limits*/) override {}

    Blocks seeded{};
    std::vector<std::pair<std::uint32_t, std::uint32_t>> scanned;
};

TEST(Shortlist, TakesItsFirstLimitsFromRowsThatPassTheFilter) {
    constexpr std::uint32_t kRows = 32 * kBlockRows;
    constexpr std::uint32_t kStride = kRows / 64;
    const std::vector<float> values(kRows);
    const TileView tile({1, kRows, kRows}, std::as_bytes(std::span(values)).data(), nullptr);
    const std::array tile_refs{TileRef{tile}, TileRef{tile}};

    // The first row that passes is the last of block 3 of the second tile.
    std::vector<std::uint64_t> mask(std::size_t{2} * kStride);
    mask[kStride + 4 * kBlockRows / 64 - 1] = std::uint64_t{1} << 63;
    std::array<QueryTerms, 1> terms{};
    terms[0].mask = 0;
    const std::array limits{INFINITY};
    RecordingScan coarse;
    Shortlist shortlist(coarse,
                        {Precision::int8, 1, 0, 1, 0, kBlockRows, {}, terms, limits, mask, kStride},
                        [](auto /*candidates*/, auto /*limits*/) {});
    TimeSlice time_slice;
    SerialExecutor executor;
    shortlist.run(tile_refs, std::array{0U, 1U}, time_slice, executor);

    EXPECT_EQ(coarse.seeded.first, 35);
    EXPECT_EQ(coarse.scanned, (decltype(coarse.scanned){{35, 4}, {39, 20}, {59, 5}}));
}

}  // namespace
}  // namespace quarry::search
