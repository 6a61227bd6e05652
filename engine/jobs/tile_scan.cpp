#include "engine/jobs/tile_scan.h"

#include <algorithm>

#include "engine/jobs/reloads.h"

namespace quarry::engine {
namespace {

// The recent rows are no part of the bases' pass, so that searches of different versions share it.
void pass_recent(RunningJob& job, const TilePtr& recent, std::uint64_t id_base) {
    TileView tile = recent->view;
    tile.set_id_base(id_base);
    job.stats().rows += tile.rows();
    job.pass_fetched(tile);
}

// An entry's resident scan with the recent tiles that complete it, if all are as new as a manifest.
struct WholeIndex {
    // Under the cache's lock.
    WholeIndex(const CacheEntry& entry, const Manifest& manifest, const Layout* layout,
               const Placement& placement) {
        if (!entry.resident || entry.resident->layout != layout ||
            entry.resident->gpus != placement.gpus)
            return;
        for (std::size_t i = 0; i < entry.segments.size(); ++i) {
            const Segment& segment = entry.segments[i];
            if (i < manifest.segments.size() && segment.version < manifest.segments[i].version)
                return;
            if (segment.recent) recents.push_back(segment.recent);
        }
        bases = entry.resident;
    }

    std::shared_ptr<const ResidentScan> bases;  // null if they are not
    std::vector<TilePtr> recents;
};

}  // namespace

bool TileScan::begin() {
    placement_ =
        job_.place(std::max(manifest_->rows, request_.rows_in_job), request_.mean_length, true);
    const std::optional<LayoutId> id = job_.job().layout_for(placement_);
    if (id) cache_.with([&] { filler_.adopt_layout(*id, *manifest_); });
    return id.has_value();
}

TileParts TileScan::needed_parts() const {
    return {request_.whole_tiles || !filler_.takes_codes(), filler_.takes_codes()};
}

// Every search scores all the recent rows from their values, on the CPU.
std::size_t TileScan::max_recent_bytes() const {
    const std::size_t bytes = manifest_->rows * request_.mean_length * sizeof(float);
    return placement_.on_gpu() ? kMinRecentBytes
                               : std::clamp(bytes / 256, kMinRecentBytes, kMaxRecentBytes);
}

// Whether the cache has all that is needed to pass a segment, or to prepare it. Under the lock.
bool TileScan::usable(std::size_t index) const {
    const Segment& segment = entry_->segments[index];
    if (progress_[index].done || segment.version < manifest_->segments[index].version) return false;
    if (!segment.base || segment.base->values) return true;
    return !request_.whole_tiles && (filler_.copy_of(*segment.base) != nullptr ||
                                     (segment.base->codes && filler_.takes_codes()));
}

// Many tiles make a better pass than one.
void TileScan::take_whole(const SegmentData& data, bool may_wait) {
    const auto index = static_cast<std::uint32_t>(data.header.segment);
    const CacheFiller::Stored stored = filler_.store_whole(data);
    const bool is_usable = stored.tile && (stored.tile->values || !request_.whole_tiles);
    if (progress_[index].reloading || (may_wait && is_usable)) return;
    pass_now({std::make_shared<CachedTile>(CachedTile{data.tile, nullptr, nullptr, nullptr}), index,
              data.header.version},
             stored.copy);
}

void TileScan::prepare(std::uint32_t index) {
    Segment segment =
        cache_.with([&] { return usable(index) ? entry_->segments[index] : Segment{}; });
    if (!segment.base || filler_.prepare(index, segment.base)) return;
    // The cache has no room for a copy.
    const EncodedTile* copy = filler_.copy_of(*segment.base);
    pass_now({segment.base, index, segment.version},
             copy != nullptr ? *copy : filler_.encode(segment.base->view));
    if (segment.recent) pass_recent(job_, segment.recent, request_.id_base);
}

void TileScan::prepare_cached() {
    std::vector<std::pair<std::uint32_t, bool>> lacking;  // with whether only its place is amiss
    cache_.with([&] {
        filler_.refresh_layout();
        for (std::uint32_t i = 0; i < progress_.size(); ++i) {
            if (!usable(i) || !entry_->segments[i].base) continue;
            const EncodedTile* copy = filler_.copy_of(*entry_->segments[i].base);
            if (copy == nullptr || copy->ref.on_device != placement_.on_gpu())
                lacking.emplace_back(i, copy != nullptr);
        }
    });
    for (const auto& [index, only_misplaced] : lacking) {
        if (only_misplaced && filler_.gpus_full()) continue;
        job_.checkpoint();
        prepare(index);
    }
}

PlacedTileRef TileScan::enter(std::size_t index, TileView tile, const EncodedTile& copy) {
    const bool resident = !filler_.moved(index) && copy.ref.on_device == placement_.on_gpu();
    ++(resident ? job_.stats().tiles_resident : job_.stats().tiles_streamed);
    tile.set_id_base(request_.id_base);
    return {{tile, copy.ref, &copy.metadata}, copy.gpu, copy.host.get()};
}

void TileScan::pass_now(const HeldTile& held, const EncodedTile& copy) {
    const PlacedTileRef tile_ref = enter(held.segment, held.tile->view, copy);
    job_.stats().rows += held.tile->live_rows();
    want(job_.pass(filler_.layout(), assign_tiles(std::span(&tile_ref, 1), placement_.gpus)),
         {&held, 1});
    progress_[held.segment].done = true;
}

void TileScan::pass_cached() {
    auto scan =
        std::make_shared<ResidentScan>(request_.id_base, filler_.layout().get(), placement_.gpus);
    std::vector<PlacedTileRef> tile_refs;
    std::vector<TilePtr> recents;
    bool all_in_place = true;
    const std::uint64_t changes = cache_.with([&] {
        all_in_place = entry_->segments.size() == progress_.size();
        for (std::uint32_t i = 0; i < progress_.size(); ++i) {
            const Segment& segment = entry_->segments[i];
            const EncodedTile* copy = segment.base ? filler_.copy_of(*segment.base) : nullptr;
            if (!usable(i) || (segment.base && copy == nullptr)) {
                all_in_place = false;
                continue;
            }
            progress_[i].done = true;
            if (segment.recent) recents.push_back(segment.recent);
            if (copy == nullptr) continue;
            all_in_place &= copy->ref.on_device == placement_.on_gpu();
            scan->has_all_values &= segment.base->values != nullptr;
            scan->rows += segment.base->live_rows();
            scan->tiles.push_back({segment.base, i, segment.version});
            tile_refs.push_back(enter(i, segment.base->view, *copy));
            tile_refs.back().tile_ref.columns = segment.base->columns.get();
        }
        return entry_->changes;
    });
    scan->work_lists = assign_tiles(tile_refs, placement_.gpus);
    cache_.with([&] {
        if (all_in_place && entry_->changes == changes) entry_->resident = scan;
    });
    job_.stats().rows += scan->rows;
    want(job_.pass(filler_.layout(), scan->work_lists), scan->tiles);
    for (const TilePtr& recent : recents) pass_recent(job_, recent, request_.id_base);
}

bool TileScan::pass_resident() {
    const WholeIndex whole = cache_.with(
        [&] { return WholeIndex(*entry_, *manifest_, filler_.layout().get(), placement_); });
    if (!whole.bases || whole.bases->id_base != request_.id_base ||
        (request_.whole_tiles && !whole.bases->has_all_values))
        return false;
    job_.stats().rows += whole.bases->rows;
    job_.stats().tiles_resident += whole.bases->tiles.size();
    want(job_.pass(filler_.layout(), whole.bases->work_lists), whole.bases->tiles);
    for (const TilePtr& recent : whole.recents) pass_recent(job_, recent, request_.id_base);
    return true;
}

// Where only patches are lacking, they are waited for, so that the bases still make one pass.
bool TileScan::pass() {
    const auto is_done = &ScanProgress::Segment::done;
    if (std::ranges::none_of(progress_, is_done)) {
        if (pass_resident()) return true;
        const bool awaits_patch = cache_.with([&] {
            for (std::size_t i = 0; i < progress_.size(); ++i) {
                const std::uint64_t cached = entry_->segments[i].version;
                if (progress_[i].asked == 0 && cached != 0 &&
                    cached < manifest_->segments[i].version)
                    return true;
            }
            return false;
        });
        if (awaits_patch) return false;
    }
    prepare_cached();
    pass_cached();
    return std::ranges::all_of(progress_, is_done);
}

std::vector<std::uint32_t> pass_resident_indexes(RunningJob& job,
                                                 std::span<const protocol::ScanRequest> requests) {
    struct Joined {
        std::vector<std::shared_ptr<const ResidentScan>> scans;
        std::vector<WorkList> work_lists;
    };
    std::map<std::shared_ptr<const Layout>, Joined> by_layout;
    std::vector<std::uint32_t> left;
    for (std::uint32_t i = 0; i < requests.size(); ++i) {
        const protocol::ScanRequest& request = requests[i];
        const Placement placement = job.place(request.rows_in_job, request.mean_length, true);
        const std::optional<LayoutId> id = job.job().layout_for(placement);
        const EntryPtr entry = job.cache().open(request);
        std::shared_ptr<const Layout> layout;
        const std::optional<WholeIndex> whole =
            job.cache().with([&]() -> std::optional<WholeIndex> {
                if (!id || !entry->manifest || entry->manifest->version < request.version ||
                    is_untidy(*entry))
                    return std::nullopt;
                layout = (*entry->layouts)[*id].layout;
                return WholeIndex(*entry, *entry->manifest, layout.get(), placement);
            });
        if (!whole || !whole->bases || !whole->bases->has_all_values) {
            left.push_back(i);
            continue;
        }
        for (const TilePtr& recent : whole->recents) pass_recent(job, recent, request.id_base);
        job.stats().rows += whole->bases->rows;
        job.stats().tiles_resident += whole->bases->tiles.size();
        Joined& joined = by_layout[layout];
        joined.scans.push_back(whole->bases);
        for (const WorkList& own : whole->bases->work_lists) {
            auto all = std::ranges::find(joined.work_lists, own.gpu, &WorkList::gpu);
            if (all == joined.work_lists.end()) all = joined.work_lists.insert(all, {own.gpu});
            for (const TileRef& tile_ref : own.tile_refs) {
                all->origins.push_back(all->origins.size());  // Tiles with values get no marks.
                all->tile_refs.emplace_back(tile_ref).tile.set_id_base(request.id_base);
            }
        }
    }
    for (const auto& [layout, joined] : by_layout) job.pass(layout, joined.work_lists);
    return left;
}

}  // namespace quarry::engine
