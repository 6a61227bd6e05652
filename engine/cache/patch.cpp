#include "engine/cache/patch.h"

#include <algorithm>

namespace quarry::engine {
namespace {

using protocol::RowNote;

// With room for so many times the rows. Null if the cache has none.
std::shared_ptr<GrowingTile> build(Cache& cache, const Claim& claim, std::span<const Row> rows,
                                   TileShape shape, std::uint32_t times) {
    for (const Row& row : rows) {
        shape.capacity += times;
        shape.payload_bytes += times * static_cast<std::uint32_t>(row.payload.size());
        if (shape.ragged())
            shape.ragged_room += times * static_cast<std::uint32_t>(row.values.size());
    }
    CachedTile tile;
    tile.head = cache.allocate(shape.head_bytes(), claim);
    if (shape.parts.values) tile.values = cache.allocate(shape.value_bytes(), claim);
    if (shape.parts.codes) tile.codes = cache.allocate(shape.codes_bytes(), claim);
    if (!tile.head || (shape.parts.values && !tile.values) || (shape.parts.codes && !tile.codes))
        return nullptr;

    const auto bytes = [](const auto& buffer) {
        return buffer ? buffer->bytes() : std::span<std::byte>();
    };
    TileBuilder builder({bytes(tile.values), bytes(tile.head), bytes(tile.codes)}, shape.dimensions,
                        shape.capacity, shape.ragged_room);
    for (const Row& row : rows) builder.add(row);
    return std::make_shared<GrowingTile>(GrowingTile{std::move(tile), builder});
}

std::shared_ptr<CachedTile> current_tile(Cache& cache, const GrowingTile* growing) {
    if (growing == nullptr) return nullptr;
    auto tile = std::make_shared<CachedTile>(growing->parts);
    tile->view = growing->builder.view();
    tile->columns = std::make_shared<ColumnCache>(
        [&budget = cache.budget(), lease = std::make_shared<Lease>()](std::size_t bytes) {
            lease->absorb(budget.overdraw(bytes));
        });
    return tile;
}

// Returns false if it has no room for them all, or has already grown past `latest`.
bool append(GrowingTile& tile, const TileView& latest, std::span<const Row> rows) {
    if (tile.builder.shape().rows != latest.rows()) return false;
    for (const Row& row : rows) {
        if (!tile.builder.fits(row) || (latest.has_codes() && row.code == nullptr)) return false;
        tile.builder.add(row);
    }
    return true;
}

// Marks the rows of a base whose slots are no longer among those `kept`.
TilePtr without_emptied(const TilePtr& base, const protocol::SlotMarks& kept) {
    auto removed = base->removed ? *base->removed
                                 : std::vector<std::uint64_t>(ceil_div(base->view.rows(), 64U));
    std::uint32_t count = base->removed_rows;
    for (std::uint32_t row = 0; row < base->view.rows(); ++row) {
        if (protocol::is_marked(kept, base->view.slot(row)) || has_bit(removed.data(), row))
            continue;
        protocol::flip_mark(removed, row);
        ++count;
    }
    if (count == base->removed_rows) return base;
    if (count == base->view.rows()) return nullptr;
    auto tile = std::make_shared<CachedTile>(*base);
    tile->removed = std::make_shared<std::vector<std::uint64_t>>(std::move(removed));
    tile->removed_rows = count;
    tile->update_view();
    if (tile->duplicates) tile->duplicates = Duplicates::find(tile->view);
    tile->update_view();
    return tile;
}

// Nothing if the cache has no room.
std::optional<Segment> patched(Cache& cache, const CacheEntry& entry, Segment segment,
                               const SegmentData& patch) {
    std::vector<Row> rows;
    std::vector<RowNote> notes;
    for (std::uint32_t i = 0; i < patch.tile.rows(); ++i) {
        if (patch.notes[i].stamp <= segment.version) continue;
        rows.push_back(patch.tile.row(i));
        notes.push_back(patch.notes[i]);
    }
    protocol::SlotMarks kept{};
    const bool empties = !patch.occupied.empty();
    if (empties) {
        copy_to(patch.occupied, kept.data());
        for (const Row& row : rows) kept.at(row.slot / 64) &= ~(std::uint64_t{1} << row.slot % 64);
        if (segment.base) segment.base = without_emptied(segment.base, kept);
        segment.stable_since = patch.header.version;
    }
    segment.version = patch.header.version;
    const TilePtr before = segment.recent;
    if (before && !empties && append(*segment.recent_rows, before->view, rows)) {
        std::ranges::copy(notes, std::back_inserter(segment.recent_rows->notes));
    } else {
        for (std::uint32_t i = 0; before && i < before->view.rows(); ++i) {
            if (empties && !protocol::is_marked(kept, before->view.slot(i))) continue;
            rows.push_back(before->view.row(i));
            notes.push_back(segment.recent_rows->notes[i]);
        }
        const TileShape shape{.dimensions = patch.tile.dimensions(),
                              .parts = {true, std::ranges::all_of(rows, &Row::code)}};
        segment.recent_rows =
            rows.empty() ? nullptr
                         : build(cache, {&entry, nullptr, Claim::For::patch}, rows, shape, 2);
        if (segment.recent_rows) segment.recent_rows->notes = std::move(notes);
    }
    segment.recent = current_tile(cache, segment.recent_rows.get());
    return segment.recent || rows.empty() ? std::optional(std::move(segment)) : std::nullopt;
}

// Returns false if the segment is no longer `before`. What it replaces is freed by the caller.
bool replace(Cache& cache, CacheEntry& entry, std::size_t index, const Segment& before,
             const Segment& after) {
    return cache.with([&] {
        Segment& cached = entry.segments[index];
        if (cached.version != before.version || cached.base != before.base) return false;
        if (after.base == before.base) {
            entry.snapshot = nullptr;
        } else {
            entry.note_change();
        }
        cached = after;
        entry.may_be_untidy |= after.recent || (after.base && after.base->removed);
        return true;
    });
}

Segment segment_of(Cache& cache, CacheEntry& entry, std::size_t index) {
    return cache.with([&] {
        if (index >= entry.segments.size()) entry.segments.resize(index + 1);
        return entry.segments[index];
    });
}

}  // namespace

SegmentData SegmentData::read(const protocol::SegmentUpdate& header, protocol::Message& message,
                              std::span<const std::byte> ring_slot) {
    const auto notes = message.get_array<RowNote>();
    const auto occupied = message.get_array<std::uint64_t>();
    const auto buffer = ring_slot.empty() ? message.get_array<std::byte>() : ring_slot;
    const TileShape& shape = header.shape;
    if (shape.rows > shape.capacity || shape.rows > tile_rows(shape.dimensions) ||
        shape.dimensions > kMaxDimensions || shape.bytes() > buffer.size() ||
        (header.since != 0 && notes.size() != shape.rows) ||
        occupied.size() > protocol::SlotMarks().size()) {
        throw protocol::violation("a tile lies outside its buffer");
    }
    const TileView tile(shape, buffer);
    if (!tile.codes_only() && tile.values().size_bytes() > shape.value_bytes())
        throw protocol::violation("a tile's rows lie outside it");
    return {header, tile, notes, occupied};
}

void copy_bytes(std::span<const std::byte> from, std::span<std::byte> to, Executor& executor) {
    executor.run_ranges(from.size(), kMiB, [&](std::size_t begin, std::size_t end) {
        copy_to(from.subspan(begin, end - begin), &to[begin]);
    });
}

std::shared_ptr<CachedTile> cache_head(Cache& cache, const Claim& claim, const TileView& rows) {
    std::vector<Row> all(rows.rows());
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = rows.row(i);
    return current_tile(cache, build(cache, claim, all,
                                     {.dimensions = rows.dimensions(), .parts = {false, false}}, 1)
                                   .get());
}

void cache_values(Cache& cache, Claim claim, CachedTile& tile, const TileView& rows,
                  Executor& executor) {
    claim.purpose = Claim::For::values;
    tile.values =
        cache.allocate(round_up(rows.values().size_bytes(), sizeof(std::uint64_t)), claim);
    if (!tile.values) return;
    copy_bytes(std::as_bytes(rows.values()), tile.values->bytes(), executor);
    tile.duplicates = Duplicates::find(rows);
    tile.update_view();
}

void cache_codes(Cache& cache, const Claim& claim, CachedTile& tile, const TileView& rows,
                 Executor& executor) {
    const std::size_t bytes = rows.rows() * code_bytes(rows.dimensions());
    tile.codes = cache.allocate(bytes + kCodePadding, claim);
    if (!tile.codes) return;
    copy_bytes({rows.code(0), bytes}, tile.codes->bytes(), executor);
    tile.update_view();
}

// Inserts that came while the segment was being read stay in a recent tile.
void install(Cache& cache, CacheEntry& entry, const protocol::SegmentUpdate& whole, TilePtr base) {
    const Segment loaded{whole.version, std::move(base), nullptr,
                         nullptr,       whole.version,   whole.version};
    const std::lock_guard lock(entry.patching);
    while (true) {
        const Segment before = segment_of(cache, entry, whole.segment);
        if (before.stable_since > whole.version) return;
        std::optional<Segment> after = loaded;
        if (before.version > whole.version && before.recent) {
            after = patched(cache, entry, loaded,
                            {{whole.segment, whole.version, before.version, 0, {}},
                             before.recent->view,
                             before.recent_rows->notes});
        }
        if (!after) return;
        after->version = std::max(after->version, before.version);
        if (replace(cache, entry, whole.segment, before, *after)) return;
    }
}

void update_lists(Cache& cache, CacheEntry& entry, const SegmentData& data, Executor& executor) {
    const std::shared_ptr<CachedLists> cached = cache.with([&] { return entry.lists; });
    if (!cached ||
        (data.tile.rows() > 0 && (!data.tile.has_codes() || data.notes.size() != data.tile.rows())))
        return;
    const protocol::SegmentUpdate& header = data.header;
    cached->lists.update(
        {static_cast<std::uint32_t>(header.segment), header.since, header.version, data.tile,
         data.notes, data.occupied, header.labelled_by == cached->model.id},
        executor);
    cache.charge(entry, *cached);
}

void apply_patch(Cache& cache, CacheEntry& entry, const SegmentData& patch) {
    const std::lock_guard lock(entry.patching);
    SerialExecutor executor;
    update_lists(cache, entry, patch, executor);
    while (true) {
        const Segment before = segment_of(cache, entry, patch.header.segment);
        if (before.version < patch.header.since || before.version >= patch.header.version) return;
        if (replace(cache, entry, patch.header.segment, before,
                    patched(cache, entry, before, patch).value_or(Segment{})))
            return;
    }
}

void apply_changes(Cache& cache, protocol::Message& message) {
    const EntryPtr entry = cache.find(message.get<protocol::IndexKey>());
    const auto since = message.get<std::uint64_t>();
    const auto version = message.get<std::uint64_t>();
    const auto known = entry ? cache.with([&] { return entry->manifest; }) : nullptr;
    if (!known || known->version < since || known->version >= version) return;

    auto manifest = std::make_shared<Manifest>(*known);
    manifest->version = version;
    for (const auto& [segment, state] : message.get_array<protocol::SegmentChange>()) {
        if (segment >= manifest->segments.size()) manifest->segments.resize(segment + 1);
        protocol::SegmentState& own = manifest->segments[segment];
        if (state.version <= own.version) continue;
        manifest->rows = manifest->rows - own.rows + state.rows;
        own = state;
    }
    while (!message.exhausted())
        apply_patch(cache, *entry,
                    SegmentData::read(message.get<protocol::SegmentUpdate>(), message, {}));
    cache.set_manifest(*entry, manifest);
}

}  // namespace quarry::engine
