#include "engine/cache/rebuild.h"

#include <algorithm>

namespace quarry::engine {
namespace {

// The recent tile is rebuilt at every insert, and the base when the recent one passes this.
constexpr std::size_t kMaxRecentBytes = 512 * kKiB;

std::size_t value_count(std::span<const Row> rows) {
    std::size_t count = 0;
    for (const Row& row : rows) count += row.values.size();
    return count;
}

std::shared_ptr<CachedTile> build(Cache& cache, const Claim& claim, std::span<const Row> rows,
                                  std::uint32_t dimensions, bool with_values) {
    TileShape shape{dimensions, static_cast<std::uint32_t>(rows.size())};
    for (const Row& row : rows)
        shape.payload_bytes += static_cast<std::uint32_t>(row.payload.size());

    if (shape.ragged()) shape.ragged_room = static_cast<std::uint32_t>(value_count(rows));

    auto tile = std::make_shared<CachedTile>();
    tile->head = cache.allocate(shape.head_bytes(), claim);
    if (tile->head && with_values) tile->values = cache.allocate(shape.value_bytes(), claim);
    if (!tile->head || (with_values && !tile->values)) return nullptr;

    TileBuilder builder(
        {with_values ? tile->values->bytes() : std::span<std::byte>(), tile->head->bytes()},
        dimensions, shape.capacity, shape.ragged_room);
    for (const Row& row : rows) builder.add(row);
    tile->view = builder.view();
    tile->columns = std::make_shared<ColumnCache>(
        [&budget = cache.budget(), lease = std::make_shared<Lease>()](std::size_t bytes) {
            lease->absorb(budget.overdraw(bytes));
        });
    return tile;
}

std::vector<Row> rows_of(const TileView& tile) {
    std::vector<Row> rows(tile.rows());
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = tile.row(i);
    return rows;
}

}  // namespace

void copy_bytes(std::span<const std::byte> from, std::span<std::byte> to, Executor& executor) {
    executor.run_ranges(from.size(), kMiB, [&](std::size_t begin, std::size_t end) {
        copy_to(from.subspan(begin, end - begin), &to[begin]);
    });
}

std::shared_ptr<CachedTile> cache_head(Cache& cache, const Claim& claim, const TileView& rows) {
    return build(cache, claim, rows_of(rows), rows.dimensions(), false);
}

void cache_values(Cache& cache, Claim claim, CachedTile& tile, const TileView& rows,
                  Executor& executor) {
    claim.for_values = true;
    tile.values = cache.allocate(tile.view.shape().value_bytes(), claim);
    if (!tile.values) return;
    copy_bytes(std::as_bytes(rows.values()), tile.values->bytes(), executor);
    tile.view = {tile.view.shape(), tile.values->bytes().data(), tile.head->bytes().data()};
}

std::optional<Segment> apply_change(Cache& cache, const Claim& claim, const Segment& segment,
                                    const SegmentChange& change) {
    std::vector<bool> changed(kMaxTileRows);
    for (const std::uint32_t slot : change.emptied) changed.at(slot) = true;
    for (std::uint32_t i = 0; i < change.written.rows(); ++i) {
        changed.at(change.written.slot(i)) = true;
    }

    std::vector<Row> rows = rows_of(change.written);
    const auto keep_unchanged = [&](const TileView& tile) {
        for (std::uint32_t i = 0; i < tile.rows(); ++i) {
            if (!changed[tile.slot(i)]) rows.push_back(tile.row(i));
        }
    };
    if (segment.recent) keep_unchanged(segment.recent->view);

    const std::uint32_t dimensions = change.written.dimensions();
    bool new_base = !segment.base || value_count(rows) * sizeof(float) > kMaxRecentBytes;
    for (std::uint32_t i = 0; !new_base && i < segment.base->view.rows(); ++i) {
        new_base = changed[segment.base->view.slot(i)];
    }
    if (new_base && segment.base) {
        if (segment.base->view.codes_only()) return std::nullopt;
        keep_unchanged(segment.base->view);
    }

    const TilePtr tile = rows.empty() ? nullptr : build(cache, claim, rows, dimensions, true);
    if (!tile && !rows.empty()) return std::nullopt;
    return new_base ? Segment{change.version, tile} : Segment{change.version, segment.base, tile};
}

}  // namespace quarry::engine
