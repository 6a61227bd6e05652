#include "kernels/core/duplicates.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace quarry {
namespace {

constexpr std::size_t kMinSetRows = 8;

std::uint64_t hash_of(std::span<const float> values) {
    return XXH3_64bits(values.data(), values.size_bytes());
}

// By a count of each row's first values, which spares most tiles a reading of all the others.
bool may_have_sets(const TileView& tile) {
    std::vector<std::uint8_t> counts(4 * std::size_t{kMaxTileRows});
    for (std::uint32_t row = 0; row < tile.rows(); ++row) {
        const auto start = tile.values(row).first(std::min(tile.dimensions(), 8U));
        if (++counts[hash_of(start) % counts.size()] == kMinSetRows) return true;
    }
    return false;
}

}  // namespace

std::shared_ptr<const Duplicates> Duplicates::find(const TileView& tile) {
    if (tile.codes_only() || tile.shape().ragged() || !may_have_sets(tile)) return nullptr;
    struct Hashed {
        std::uint64_t hash;
        std::uint64_t id;
        std::uint16_t row;
    };
    std::vector<Hashed> rows;
    for (std::uint32_t row = 0; row < tile.rows(); ++row) {
        if (!tile.is_removed(row))
            rows.push_back(
                {hash_of(tile.values(row)), tile.id(row), static_cast<std::uint16_t>(row)});
    }
    std::ranges::sort(rows, {}, [](const Hashed& own) { return std::pair(own.hash, own.id); });

    auto found = std::make_shared<Duplicates>();
    found->next_.resize(tile.rows(), kEnd);
    found->follows_.resize(tile.rows());
    for (std::size_t first = 0, end = 0; first < rows.size(); first = end) {
        const std::span<const float> values = tile.values(rows[first].row);
        const auto is_same = [&](const Hashed& other) {
            return other.hash == rows[first].hash &&
                   std::memcmp(tile.values(other.row).data(), values.data(), values.size_bytes()) ==
                       0;
        };
        for (end = first + 1; end < rows.size() && is_same(rows[end]);) ++end;
        if (end - first < kMinSetRows) continue;
        found->firsts_.push_back(rows[first].row);
        for (std::size_t i = first + 1; i < end; ++i) {
            found->next_[rows[i - 1].row] = rows[i].row;
            found->follows_[rows[i].row] = true;
        }
    }
    return found->firsts_.empty() ? nullptr : found;
}

std::uint32_t Duplicates::keep_firsts(std::span<std::uint64_t> mask) const {
    std::uint32_t cleared = 0;
    for (std::uint32_t row : firsts_) {
        while (row != kEnd && !has_bit(mask.data(), row)) row = next(row);
        while (row != kEnd && (row = next(row)) != kEnd) {
            cleared += has_bit(mask.data(), row) ? 1 : 0;
            mask[row / 64] &= ~(std::uint64_t{1} << row % 64);
        }
    }
    return cleared;
}

}  // namespace quarry
