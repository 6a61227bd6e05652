#include "kernels/approximate/device_lists.h"

#include <algorithm>

namespace quarry::approximate {
namespace {

// With so much memory for a batch, a launch takes some tens of milliseconds.
constexpr std::size_t kBatchBytes = 24 * kMiB;

constexpr std::size_t with_spare(std::size_t count) { return count + count / 8 + 1; }

std::size_t blocks_of(const InvertedLists::List& list) {
    return ceil_div<std::size_t>(list.rows, BlockLayout::kRows);
}

}  // namespace

DeviceLists::DeviceLists(const InvertedLists& lists, const IndexTiles& tiles)
    : lists_(lists),
      slots_(tile_rows(lists.quantizer().dimensions())),
      extents_(lists.model()->lists()),
      list_copies_(extents_.size()),
      segment_copies_(with_spare(tiles.segments.size())) {
    for (const auto& list : lists.lists()) max_blocks_ += with_spare(blocks_of(*list.read()));
    max_blocks_ = with_spare(max_blocks_);
    const std::size_t slots = segment_copies_.size() * slots_;
    BufferLayout layout;
    layout.add(lists.model()->byte_count());
    parts_.extents = layout.add<ListExtent>(extents_.size());
    parts_.blocks = layout.add(max_blocks_ * lists.layout().block_bytes());
    parts_.states = layout.add<SlotState>(slots);
    parts_.codes = layout.add(slots * code_bytes(lists.quantizer().dimensions()));
    parts_.batch = layout.add(std::clamp(layout.bytes() / 8, kMiB, kBatchBytes));
    parts_.end = layout.bytes();
}

template <typename Range>
void DeviceLists::write(std::size_t at, const Range& items) {
    const std::span bytes = std::as_bytes(std::span(items));
    device_->write(memory_ + at, bytes);
    bytes_copied_ += bytes.size();
}

void DeviceLists::set_memory(Device& device, std::byte* memory) {
    device_ = &device;
    memory_ = memory;
    write(0, lists_.model()->bytes());
}

// A list that has outgrown its room moves to the end.
bool DeviceLists::update_list(std::size_t list) {
    const auto own = lists_.lists()[list].read();
    ListCopy& copy = list_copies_[list];
    if (copy.changes == own->changes) return true;
    if (blocks_of(*own) > copy.blocks) {
        const std::size_t blocks = with_spare(blocks_of(*own));
        const std::size_t first = used_blocks_.fetch_add(blocks);
        if (first + blocks > max_blocks_) return false;
        extents_[list].first_block = static_cast<std::uint32_t>(first);
        copy.blocks = static_cast<std::uint32_t>(blocks);
    }
    has_new_extents_ = true;
    write(parts_.blocks + extents_[list].first_block * lists_.layout().block_bytes(), own->blocks);
    extents_[list].rows = own->rows;
    copy.changes = own->changes;
    return true;
}

// Each run of consecutive slots is one copy, unless the slots between them may be overwritten.
void DeviceLists::write_codes(const TileView& tile, std::size_t first_slot, bool may_fill_gaps) {
    const std::size_t each = code_bytes(tile.dimensions());
    const std::size_t at = parts_.codes + first_slot * each;
    if (may_fill_gaps) {
        std::vector<std::byte> codes((tile.slot(tile.rows() - 1) + 1) * each);
        for (std::uint32_t row = 0; row < tile.rows(); ++row)
            std::copy_n(tile.code(row), each, &codes[tile.slot(row) * each]);
        return write(at, codes);
    }
    for (std::uint32_t first = 0, end = 0; first < tile.rows(); first = end) {
        for (++end; end < tile.rows() && tile.slot(end) == tile.slot(end - 1) + 1;) ++end;
        write(at + tile.slot(first) * each, std::span(tile.code(first), tile.code(end)));
    }
}

void DeviceLists::update_segment(const IndexTiles& tiles, std::size_t segment) {
    const SegmentTiles& own = tiles.segments[segment];
    SegmentCopy& copy = segment_copies_[segment];
    std::vector states(slots_, SlotState::empty);
    for (const std::uint32_t number : {own.base, own.recent}) {
        if (number == SegmentTiles::kNone) continue;
        const TileView& tile = tiles.tile_refs[number].tile;
        {
            const auto segments = lists_.segments().read();
            for (std::uint32_t row = 0; row < tile.rows(); ++row) {
                if (tile.is_removed(row)) continue;
                const auto place =
                    static_cast<std::uint32_t>(segment * kMaxTileRows) + tile.slot(row);
                states.at(tile.slot(row)) =
                    segments->is_new(place) ? SlotState::new_row : SlotState::filled;
            }
        }
        if (number == own.recent || own.base_version != copy.base_version)
            write_codes(tile, segment * slots_, number == own.base && !own.is_dense);
    }
    write(parts_.states + segment * slots_, states);
    copy = {own.version, own.base_version};
}

bool DeviceLists::update(const IndexTiles& tiles, Executor& executor) {
    if (tiles.segments.size() > segment_copies_.size()) return false;
    std::vector<std::size_t> changed;
    for (std::size_t list = 0; list < list_copies_.size(); ++list) {
        if (list_copies_[list].changes != lists_.lists()[list].read()->changes)
            changed.push_back(list);
    }
    std::atomic<bool> fits = true;
    executor.run_slices(changed.size(), {1, 64}, [&](std::size_t i, std::size_t /*end*/) {
        if (fits && !update_list(changed[i])) fits = false;
    });
    if (!fits) return false;
    if (has_new_extents_) write(parts_.extents, extents_);
    has_new_extents_ = false;

    // A scan that is older than the copy leaves it as it is.
    changed.clear();
    for (std::size_t segment = 0; segment < tiles.segments.size(); ++segment) {
        if (tiles.segments[segment].version > segment_copies_[segment].version)
            changed.push_back(segment);
    }
    executor.run_slices(changed.size(), {1, 4}, [&](std::size_t i, std::size_t /*end*/) {
        update_segment(tiles, changed[i]);
    });
    segments_ = std::max(segments_, tiles.segments.size());
    return true;
}

ListsView DeviceLists::view() const {
    return {lists_.model()->view(memory_),
            lists_.layout(),
            lists_.curvature(),
            reinterpret_cast<const ListExtent*>(memory_ + parts_.extents),
            memory_ + parts_.blocks,
            static_cast<std::uint32_t>(segments_),
            slots_,
            reinterpret_cast<const SlotState*>(memory_ + parts_.states),
            memory_ + parts_.codes};
}

}  // namespace quarry::approximate
