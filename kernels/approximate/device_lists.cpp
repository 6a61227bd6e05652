#include "kernels/approximate/device_lists.h"

#include <algorithm>

#include "kernels/approximate/probe_query.h"
#include "kernels/core/big_vector.h"

namespace quarry::approximate {
namespace {

// For the queries and the hits of one launch, which then takes some tens of milliseconds.
constexpr std::size_t kBatchBytes = 24 * kMiB;
constexpr std::size_t kMaxBatchQueries = 12'288;

// The kernel may read a block's last bits in whole groups of 16 bytes.
constexpr std::size_t kBlockPadding = 16 * BlockLayout::kRows;

constexpr std::size_t with_spare(std::size_t count) { return count + count / 8 + 1; }

std::size_t blocks_of(const InvertedLists::List& list) {
    return ceil_div<std::size_t>(list.rows, BlockLayout::kRows);
}

void pack(const ProbeQuery& query, BlockLayout layout, std::span<std::byte> out) {
    const QueryTable::View view = query.table().view();
    PackedQuery header{query.point().unit(), query.point().square(),    view.step,
                       view.offset,          query.table().deviation(), 0};
    const std::span table = out.subspan(sizeof header, PackedQuery::table_bytes(layout));
    std::ranges::fill(table, std::byte{});
    for (std::size_t bit = 0; bit < 8; ++bit) {
        for (std::size_t byte = 0; byte < layout.bytes_per_row; ++byte) {
            const std::int8_t level = query.table().levels()[bit * layout.bytes_per_row + byte];
            table[PackedQuery::table_place(byte, bit)] = static_cast<std::byte>(level);
            header.least_sum += std::min<int>(level, 0);
        }
    }
    std::memcpy(out.data(), &header, sizeof header);
    const std::span point = out.subspan(sizeof header + table.size());
    std::memcpy(point.data(), query.point().integers().data(), point.size());
}

// Calls task(i) for each i below count, with a checkpoint after each `slice` for each thread.
template <typename Task>
void run_in_slices(Executor& executor, std::size_t count, std::size_t slice, const Task& task) {
    for (std::size_t first = 0; first < count; first += slice * executor.width()) {
        executor.checkpoint();
        executor.run(std::min(slice * executor.width(), count - first),
                     [&](std::size_t i) { task(first + i); });
    }
}

}  // namespace

DeviceLists::DeviceLists(const InvertedLists& lists, const IndexTiles& tiles)
    : lists_(lists),
      slots_(tile_rows(lists.quantizer().dimensions())),
      extents_(lists.model()->lists()),
      list_copies_(extents_.size()),
      segment_copies_(with_spare(tiles.segments.size())) {
    {
        const std::shared_lock lock = lists.read();
        for (const InvertedLists::List& list : lists.lists())
            max_blocks_ += with_spare(blocks_of(list));
    }
    max_blocks_ = with_spare(max_blocks_);
    const std::size_t slots = segment_copies_.size() * slots_;
    const auto after = [](std::size_t end) { return round_up<std::size_t>(end, 256); };
    parts_.extents = after(lists.model()->bytes().size());
    parts_.blocks = after(parts_.extents + extents_.size() * sizeof(ListExtent));
    parts_.states =
        after(parts_.blocks + max_blocks_ * lists.layout().block_bytes() + kBlockPadding);
    parts_.codes = after(parts_.states + slots * sizeof(SlotState));
    parts_.batch = after(parts_.codes + slots * code_bytes(lists.quantizer().dimensions()));
    parts_.end = parts_.batch + std::clamp(parts_.batch / 8, kMiB, kBatchBytes);
}

template <typename Range>
void DeviceLists::write(std::size_t at, const Range& items) {
    const std::span bytes = std::as_bytes(std::span(items));
    device_->write(memory_ + at, bytes);
    bytes_copied_ += bytes.size();
}

void DeviceLists::set_memory(Device& device, GpuProber* prober, std::byte* memory) {
    device_ = &device;
    prober_ = prober;
    memory_ = memory;
    write(0, lists_.model()->bytes());
}

// A list that has outgrown its room moves to the end.
bool DeviceLists::update_list(std::size_t list) {
    const std::shared_lock lock = lists_.read();
    const InvertedLists::List& own = lists_.lists()[list];
    ListCopy& copy = list_copies_[list];
    if (copy.changes == own.changes) return true;
    if (blocks_of(own) > copy.blocks) {
        const std::size_t blocks = with_spare(blocks_of(own));
        const std::size_t first = used_blocks_.fetch_add(blocks);
        if (first + blocks > max_blocks_) return false;
        extents_[list].first_block = static_cast<std::uint32_t>(first);
        copy.blocks = static_cast<std::uint32_t>(blocks);
    }
    has_new_extents_ = true;
    write(parts_.blocks + extents_[list].first_block * lists_.layout().block_bytes(), own.blocks);
    extents_[list].rows = own.rows;
    copy.changes = own.changes;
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
            const std::shared_lock lock = lists_.read();
            for (std::uint32_t row = 0; row < tile.rows(); ++row) {
                if (tile.is_removed(row)) continue;
                const auto place =
                    static_cast<std::uint32_t>(segment * kMaxTileRows) + tile.slot(row);
                states.at(tile.slot(row)) =
                    lists_.is_new(place) ? SlotState::new_row : SlotState::filled;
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
    {
        const std::shared_lock lock = lists_.read();
        for (std::size_t list = 0; list < list_copies_.size(); ++list) {
            if (list_copies_[list].changes != lists_.lists()[list].changes) changed.push_back(list);
        }
    }
    std::atomic<bool> fits = true;
    run_in_slices(executor, changed.size(), 64, [&](std::size_t i) {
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
    run_in_slices(executor, changed.size(), 4,
                  [&](std::size_t i) { update_segment(tiles, changed[i]); });
    segments_ = std::max(segments_, tiles.segments.size());
    return true;
}

std::vector<std::size_t> DeviceLists::probe(const Batch& batch, const Take& take) {
    const search::Ranking& ranking = batch.ranking;
    Executor& executor = batch.executor;
    const ListsView view{lists_.model()->view(memory_),
                         lists_.layout(),
                         lists_.curvature(),
                         reinterpret_cast<const ListExtent*>(memory_ + parts_.extents),
                         memory_ + parts_.blocks,
                         static_cast<std::uint32_t>(segments_),
                         slots_,
                         reinterpret_cast<const SlotState*>(memory_ + parts_.states),
                         memory_ + parts_.codes};

    // The batch's memory holds the count of hits, and then the arrays in the order of their fields.
    const std::size_t each = PackedQuery::bytes(view.layout, ranking.spec().dimensions);
    const std::size_t room = parts_.end - parts_.batch - sizeof(PackedQuery);
    const std::size_t usual_hits = 2 * batch.rule.k + 32;
    const std::size_t most =
        std::min(kMaxBatchQueries, room / (each + sizeof(Probed) + usual_hits * sizeof(ProbeHit)));
    const std::size_t slice = ceil_div(ranking.size(), ceil_div(ranking.size(), most));
    BigVector<std::byte> packed(sizeof(PackedQuery) + slice * each);
    std::fill_n(packed.begin(), sizeof(PackedQuery), std::byte{});
    std::byte* const start = memory_ + parts_.batch;
    auto* const probed_at = reinterpret_cast<Probed*>(start + packed.size());
    ProbeBatch launch{
        view,
        batch.rule,
        batch.max_rows,
        0,
        start + sizeof(PackedQuery),
        probed_at,
        reinterpret_cast<std::uint32_t*>(start),
        static_cast<std::uint32_t>((room - slice * (each + sizeof(Probed))) / sizeof(ProbeHit)),
        reinterpret_cast<ProbeHit*>(probed_at + slice)};
    const auto read = [&](const void* from, auto& items) {
        device_->read(static_cast<const std::byte*>(from),
                      std::as_writable_bytes(std::span(items)));
    };

    std::vector<std::size_t> unsettled;
    for (std::size_t first = 0; first < ranking.size(); first += slice) {
        executor.checkpoint();
        launch.size = static_cast<std::uint32_t>(std::min(slice, ranking.size() - first));
        executor.run_ranges(launch.size, 32, [&](std::size_t begin, std::size_t end) {
            ProbeQuery query(lists_);
            for (std::size_t i = begin; i < end; ++i) {
                const std::span out(&packed[sizeof(PackedQuery) + i * each], each);
                if (query.set(ranking.query(first + i))) {
                    pack(query, view.layout, out);
                } else {
                    const PackedQuery none{NAN, 0, 0, 0, 0, 0};
                    std::memcpy(out.data(), &none, sizeof none);
                }
            }
        });
        device_->write(start, std::span(packed).first(sizeof(PackedQuery) + launch.size * each));

        std::vector probed(launch.size, Probed{0, Probed::kUnsettled, 0, 0});
        if (const std::lock_guard turn(batch.time_slice); prober_(*device_, launch))
            read(launch.probed, probed);
        std::size_t count = 0;
        for (std::size_t i = 0; i < probed.size(); ++i) {
            if (probed[i].hits == Probed::kUnsettled) {
                unsettled.push_back(first + i);
            } else {
                count = std::max<std::size_t>(count, probed[i].first_hit + probed[i].hits);
            }
        }
        BigVector<ProbeHit> hits(count);
        read(launch.hits, hits);
        const std::size_t grain = ceil_div<std::size_t>(256, batch.rule.k);
        run_in_slices(executor, ceil_div(probed.size(), grain), 64, [&](std::size_t range) {
            for (std::size_t i = range * grain; i < std::min(probed.size(), (range + 1) * grain);
                 ++i) {
                if (const Probed& own = probed[i]; own.hits != Probed::kUnsettled)
                    take(first + i, own, std::span(hits).subspan(own.first_hit, own.hits));
            }
        });
    }
    return unsettled;
}

}  // namespace quarry::approximate
