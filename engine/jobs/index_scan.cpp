#include "engine/jobs/index_scan.h"

#include <algorithm>
#include <numeric>

namespace quarry::engine {
namespace {

using protocol::Kind;

// Between requests the scan looks again for what other sessions have loaded.
constexpr std::size_t kSegmentsPerRequest = 16;
// Few, so that the processes of a parallel load end together.
constexpr std::size_t kSegmentsPerLoad = 4;
constexpr std::size_t kRowsPerRequest = 64 * kKiB;

std::shared_ptr<ScanProgress> leaders_scan(SharedJob& job) {
    const std::lock_guard lock(job.mutex);
    if (std::shared_ptr<ScanProgress> scan = job.scan.lock()) return scan;
    throw protocol::Disconnected();
}

}  // namespace

IndexScan::IndexScan(RunningJob& job, std::shared_ptr<ScanProgress> shared)
    : job_(job),
      list_job_(dynamic_cast<ListJob*>(&job.job())),
      cache_(job.cache()),
      shared_(std::move(shared)),
      filler_(job, *entry_, placement_) {}

IndexScan::IndexScan(RunningJob& job) : IndexScan(job, leaders_scan(job.shared())) {
    placement_ =
        job_.place(std::max(manifest_->rows, request_.rows_in_job), request_.mean_length, true);
    const std::optional<LayoutId> id = job_.job().layout_for(placement_);
    if (!id) throw protocol::Disconnected();  // The GPUs have changed, so the job starts again.
    cache_.with([&] { filler_.adopt_layout(*id, *manifest_); });
}

IndexScan::IndexScan(RunningJob& job, const protocol::ScanRequest& request)
    : IndexScan(job,
                std::make_shared<ScanProgress>(ScanProgress{request, job.cache().open(request)})) {
    std::unique_lock lock(job.shared().mutex);
    job.shared().scan = shared_;
    lock.unlock();
    // Rows that are newer than the backend's snapshot do no harm: it cannot see them.
    auto known = cache_.with([&] { return entry_->manifest; });
    if (known && known->version >= request.version) start(std::move(known));
}

void IndexScan::set_manifest(std::span<const protocol::SegmentState> segments) {
    auto manifest = std::make_shared<Manifest>();
    manifest->version = request_.version;
    manifest->segments.assign(segments.begin(), segments.end());
    for (const protocol::SegmentState& segment : segments) {
        if (segment.list != kCentroids) manifest->rows += segment.rows;
    }
    manifest->by_list.resize(segments.size());
    std::iota(manifest->by_list.begin(), manifest->by_list.end(), 0);
    std::ranges::stable_sort(manifest->by_list, {},
                             [&](std::uint32_t i) { return segments[i].list; });
    cache_.set_manifest(*entry_, manifest);
    start(std::move(manifest));
}

void IndexScan::start(std::shared_ptr<const Manifest> manifest) {
    manifest_ = std::move(manifest);
    placement_ =
        job_.place(std::max(manifest_->rows, request_.rows_in_job), request_.mean_length, true);
    const std::optional<LayoutId> id = job_.job().layout_for(placement_);
    if (!id) return;
    progress_.resize(manifest_->segments.size());

    cache_.with([&] {
        filler_.adopt_layout(*id, *manifest_);
        if (const auto& resident = entry_->resident;
            resident && list_job_ == nullptr && !request_.centroids &&
            resident->version == manifest_->version && resident->id_base == request_.id_base &&
            resident->layout == filler_.layout().get() && resident->gpus == placement_.gpus) {
            resident_ = resident;
        }
    });
    if (list_job_ == nullptr && !resident_) choose_all();
}

void IndexScan::choose_all() {
    for (std::uint32_t i = 0; i < progress_.size(); ++i) {
        if (request_.centroids || manifest_->segments[i].list != kCentroids) chosen_.push_back(i);
    }
    cache_.with([&] { filler_.make_way_for_values(chosen_); });
}

// Returns whether the job wants more.
bool IndexScan::choose_lists() {
    const auto lists =
        list_job_ != nullptr && !progress_.empty() ? list_job_->next_lists() : std::nullopt;
    if (!lists) return false;
    chosen_.clear();
    const auto list_of = [&](std::uint32_t i) { return manifest_->segments[i].list; };
    for (const std::uint32_t list : *lists) {
        for (const std::uint32_t i :
             std::ranges::equal_range(manifest_->by_list, list, {}, list_of)) {
            chosen_.push_back(i);
        }
    }
    std::ranges::sort(chosen_);
    cache_.with([&] { filler_.make_way_for_values(chosen_); });
    return true;
}

// Whether the cache has all that is needed to pass a segment, or to prepare it. Under the lock.
bool IndexScan::usable(std::size_t index) const {
    const Segment& segment = entry_->segments[index];
    if (progress_[index].done || segment.version < manifest_->segments[index].version) return false;
    if (!segment.base || !segment.base->view.codes_only()) return true;
    return !request_.whole_tiles && filler_.copy_of(*segment.base) != nullptr;
}

void IndexScan::accept(const protocol::SegmentRequest& answered, const TileView& tile,
                       std::span<const std::uint32_t> emptied) {
    if (answered.segment >= progress_.size() || progress_[answered.segment].done ||
        tile.dimensions() != request_.dimensions) {
        throw protocol::violation("a segment came unasked");
    }
    if (answered.since != 0) return filler_.store_change(answered, tile, emptied);

    ScanProgress::Segment& progress = progress_[answered.segment];
    if (const auto stored = filler_.store_whole(answered, tile)) {
        // Many tiles make a better pass than one.
        if (stored->with_values && progress.asked == 1) return;
        pass_now(answered.segment, tile, stored->copy);
    }
    progress.done = true;
}

void IndexScan::prepare(std::size_t index) {
    Segment segment =
        cache_.with([&] { return usable(index) ? entry_->segments[index] : Segment{}; });
    bool cached = true;
    Segment::for_tiles(segment, [&](TilePtr& tile) { cached &= filler_.prepare(index, tile); });
    if (cached) return;
    // The cache has no room for a copy. A codes-only tile is left to be asked for whole.
    if (segment.base && segment.base->view.codes_only()) return;
    Segment::for_tiles(segment, [&](const TilePtr& tile) {
        const EncodedTile* copy = filler_.copy_of(*tile);
        pass_now(index, tile->view,
                 copy != nullptr ? *copy : job_.encode(filler_.layout(), tile->view));
    });
    progress_[index].done = true;
}

void IndexScan::prepare_cached() {
    std::vector<std::pair<std::size_t, bool>> lacking;  // with whether only its place is amiss
    cache_.with([&] {
        filler_.refresh_layout();
        for (const std::uint32_t i : chosen_) {
            if (!usable(i)) continue;
            bool missing = false;
            bool misplaced = false;
            Segment::for_tiles(entry_->segments[i], [&](const TilePtr& tile) {
                const EncodedTile* copy = filler_.copy_of(*tile);
                missing |= copy == nullptr;
                misplaced |= copy != nullptr && copy->ref.on_device != placement_.on_gpu();
            });
            if (missing || misplaced) lacking.emplace_back(i, !missing);
        }
    });
    for (const auto& [index, only_misplaced] : lacking) {
        if (only_misplaced && filler_.gpus_full()) continue;
        job_.checkpoint();
        prepare(index);
    }
}

PlacedTileRef IndexScan::enter(std::size_t index, TileView tile, const EncodedTile& copy) {
    protocol::JobStats& stats = job_.stats();
    const bool resident = !filler_.moved(index) && progress_[index].asked == 0 &&
                          copy.ref.on_device == placement_.on_gpu();
    ++(resident ? stats.tiles_resident : stats.tiles_streamed);
    tile.set_list(manifest_->segments[index].list);
    if (tile.list() != kCentroids) stats.rows += tile.rows();
    tile.set_id_base(request_.id_base);
    return {{tile, copy.ref, &copy.metadata}, copy.gpu, copy.host.get()};
}

void IndexScan::pass_now(std::size_t index, const TileView& tile, const EncodedTile& copy) {
    const PlacedTileRef tile_ref = enter(index, tile, copy);
    job_.pass(filler_.layout(), assign_tiles(std::span(&tile_ref, 1), placement_.gpus));
}

void IndexScan::pass_cached() {
    auto scan = std::make_shared<ResidentScan>(manifest_->version, request_.id_base,
                                               filler_.layout().get(), placement_.gpus);
    std::vector<PlacedTileRef> tile_refs;
    std::vector<Wanted> origins;
    bool all_in_place = list_job_ == nullptr && !request_.centroids;
    const std::uint64_t changes = cache_.with([&] {
        for (const std::uint32_t i : chosen_) {
            const Segment& segment = entry_->segments[i];
            bool ready = usable(i);
            Segment::for_tiles(
                segment, [&](const TilePtr& tile) { ready = ready && filler_.copy_of(*tile); });
            all_in_place &= ready;
            if (!ready) continue;
            Segment::for_tiles(segment, [&](const TilePtr& tile) {
                const EncodedTile& copy = *filler_.copy_of(*tile);
                all_in_place &=
                    !tile->view.codes_only() && copy.ref.on_device == placement_.on_gpu();
                scan->rows += tile->view.rows();
                scan->pins.push_back(tile);
                tile_refs.push_back(enter(i, tile->view, copy));
                tile_refs.back().tile_ref.columns = tile->columns.get();
                origins.push_back({i, segment.version, {}});
            });
            progress_[i].done = true;
        }
        return entry_->changes;
    });
    scan->work_lists = assign_tiles(tile_refs, placement_.gpus);
    cache_.with([&] {
        if (all_in_place && entry_->changes == changes) entry_->resident = scan;
    });

    for (const auto& [tile_ref, rows] : job_.pass(filler_.layout(), scan->work_lists)) {
        Wanted& wanted = wanted_.emplace_back(origins[tile_ref]);
        wanted.slots.resize(kMaxTileRows);
        for (std::size_t row = 0; row < rows.size(); ++row) {
            if (rows[row]) wanted.slots.at(scan->pins[tile_ref]->view.slot(row)) = true;
        }
    }
}

void IndexScan::pass_resident() {
    const std::shared_ptr<const ResidentScan> scan = std::move(resident_);
    job_.stats().rows += scan->rows;
    job_.stats().tiles_resident += scan->pins.size();
    job_.pass(filler_.layout(), scan->work_lists);
    progress_.clear();
}

// Under the lock.
bool IndexScan::absent(std::size_t index) const {
    return progress_[index].asked == 0 && !progress_[index].done &&
           entry_->segments[index].version == 0;
}

std::uint64_t IndexScan::absent_bytes() const {
    std::uint64_t rows = 0;
    cache_.with([&] {
        for (const std::uint32_t i : chosen_) rows += absent(i) ? manifest_->segments[i].rows : 0;
    });
    return rows * request_.mean_length * sizeof(float);
}

void IndexScan::ask_for_absent(protocol::Channel& channel) {
    const auto segments = next_segments(Which::absent, kSegmentsPerLoad);
    channel.send(Kind::need_segments).put_array(std::span(segments));
}

std::vector<protocol::SegmentRequest> IndexScan::next_segments(Which which, std::size_t most) {
    std::vector<protocol::SegmentRequest> requests;
    cache_.with([&] {
        const auto first = static_cast<std::size_t>(
            std::ranges::lower_bound(chosen_, entry_->next_to_load) - chosen_.begin());
        for (std::size_t n = 0; n < chosen_.size() && requests.size() < most; ++n) {
            const std::size_t i = chosen_[(first + n) % chosen_.size()];
            if (which == Which::absent ? !absent(i) : progress_[i].done) continue;
            const std::uint64_t cached = entry_->segments[i].version;
            const std::uint64_t version = manifest_->segments[i].version;
            const bool change_will_do = progress_[i].asked++ == 0 && cached < version;
            requests.push_back({i, change_will_do ? cached : 0, std::max(version, cached)});
            entry_->next_to_load = i + 1;
        }
    });
    return requests;
}

std::vector<protocol::RowRequest> IndexScan::next_rows() {
    std::vector<protocol::RowRequest> requests;
    for (; !wanted_.empty() && requests.size() < kRowsPerRequest; wanted_.pop_front()) {
        const Wanted& wanted = wanted_.front();
        for (std::uint32_t slot = 0; slot < wanted.slots.size(); ++slot) {
            if (wanted.slots[slot]) requests.push_back({wanted.segment, slot, wanted.version});
        }
    }
    return requests;
}

// Returns whether anything is lacking.
bool IndexScan::ask(protocol::Channel& channel) {
    if (const auto rows = next_rows(); !rows.empty()) {
        channel.send(Kind::need_rows).put_array(std::span(rows));
        return true;
    }
    const auto segments = next_segments(Which::unpassed, kSegmentsPerRequest);
    if (segments.empty()) return false;
    const std::uint64_t absent = absent_bytes();
    channel.send(Kind::need_segments).put_array(std::span(segments)).put(absent);
    return true;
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
        const auto [scan, layout] = job.cache().with([&] {
            return std::pair(entry->resident, id ? (*entry->layouts)[*id].layout : nullptr);
        });
        if (!scan || scan->version < request.version || scan->layout != layout.get() ||
            scan->gpus != placement.gpus) {
            left.push_back(i);
            continue;
        }
        job.stats().rows += scan->rows;
        job.stats().tiles_resident += scan->pins.size();
        Joined& joined = by_layout[layout];
        joined.scans.push_back(scan);
        for (const WorkList& own : scan->work_lists) {
            auto all = std::ranges::find(joined.work_lists, own.gpu, &WorkList::gpu);
            if (all == joined.work_lists.end()) all = joined.work_lists.insert(all, {own.gpu});
            for (const TileRef& tile_ref : own.tile_refs) {
                all->origins.push_back(all->origins.size());  // Resident tiles get no marks.
                all->tile_refs.emplace_back(tile_ref).tile.set_id_base(request.id_base);
            }
        }
    }
    for (const auto& [layout, joined] : by_layout) job.pass(layout, joined.work_lists);
    return left;
}

bool IndexScan::advance(protocol::Channel& channel) {
    if (!manifest_) {
        channel.send(Kind::need_manifest);
        return false;
    }
    if (resident_) pass_resident();
    do {
        if (chosen_.empty()) continue;
        prepare_cached();
        pass_cached();
        if (ask(channel)) return false;
    } while (choose_lists());
    channel.send(Kind::scanned);
    return true;
}

}  // namespace quarry::engine
