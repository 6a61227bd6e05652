#include "engine/index_scan.h"

#include <algorithm>

namespace quarry::engine {
namespace {

using protocol::Kind;

// Between requests the scan looks again for what other sessions have loaded.
constexpr std::size_t kSegmentsPerRequest = 16;
constexpr std::size_t kRowsPerRequest = 64 * kKiB;

// A layout that was fitted to fewer rows than this is fitted anew once the index has grown
// fourfold.
constexpr std::uint64_t kSettledRows = 1024;

}  // namespace

IndexScan::IndexScan(RunningJob& job, const protocol::ScanRequest& request)
    : job_(job),
      cache_(job.cache()),
      request_(request),
      entry_(cache_.open(request.key, request.index)) {
    // Rows that are newer than the backend's snapshot do no harm: it cannot see them.
    auto known = cache_.with([&] { return entry_->manifest; });
    if (known && known->version >= request.version) start(std::move(known));
}

void IndexScan::set_manifest(std::span<const protocol::SegmentState> segments) {
    auto manifest = std::make_shared<Manifest>();
    manifest->version = request_.version;
    manifest->segments.assign(segments.begin(), segments.end());
    for (const protocol::SegmentState& segment : segments) manifest->rows += segment.rows;
    cache_.set_manifest(*entry_, manifest);
    start(std::move(manifest));
}

void IndexScan::start(std::shared_ptr<const Manifest> manifest) {
    manifest_ = std::move(manifest);
    placement_ = job_.place(manifest_->rows, request_.dimensions, true);
    const std::optional<LayoutId> id = job_.job().layout_for(placement_);
    if (!id) return;
    layout_id_ = *id;
    progress_.resize(manifest_->segments.size());

    cache_.with([&] {
        CacheEntry::Fitted& fitted = entry_->layouts[layout_id_];
        if (fitted.layout && fitted.rows < kSettledRows && manifest_->rows >= 4 * fitted.rows) {
            Cache::drop_copies(*entry_, std::exchange(fitted.layout, nullptr).get());
        }
        layout_ = fitted.layout;
        if (const auto& resident = entry_->resident;
            resident && resident->version == manifest_->version &&
            resident->id_base == request_.id_base && resident->layout == layout_.get() &&
            resident->gpus == placement_.gpus) {
            resident_ = resident;
            return;
        }

        // Bare tiles get their values back when there is room to spare.
        std::size_t spare = cache_.budget().room();
        for (std::size_t i = 0; spare >= 2 * kTileBufferBytes && i < progress_.size(); ++i) {
            Segment& segment = entry_->segments.at(i);
            if (!segment.base || !segment.base->view.bare()) continue;
            spare -= kTileBufferBytes;
            entry_->note_change();
            segment = {};
        }
    });
}

void IndexScan::ensure_layout(const TileView& sample) {
    if (layout_) return;
    const auto fitted = job_.job().fit_layout(layout_id_, sample);
    cache_.with([&] {
        CacheEntry::Fitted& shared = entry_->layouts[layout_id_];
        if (!shared.layout) shared = {fitted, manifest_->rows};
        layout_ = shared.layout;
    });
}

const Copy* IndexScan::copy_of(const CachedTile& tile) const {
    const Copy* copy = tile.find(layout_.get(), placement_.on_gpu());
    if (copy == nullptr || copy->gpu == nullptr) return copy;
    // A GPU that opened after this scan began is none of its own.
    return std::ranges::count(placement_.gpus, copy->gpu) > 0 ? copy : nullptr;
}

// Whether the cache has all that is needed to pass a segment, or to prepare it. Under the lock.
bool IndexScan::usable(std::size_t index) const {
    const Segment& segment = entry_->segments[index];
    if (progress_[index].done || segment.version < manifest_->segments[index].version) return false;
    if (!segment.base || !segment.base->view.bare()) return true;
    return !request_.whole_tiles && copy_of(*segment.base) != nullptr;
}

// Moves a copy that is on the host into the cache: onto a GPU if possible.
std::optional<Copy> IndexScan::keep(std::size_t index, const Copy& copy) {
    const std::span bytes(copy.ref.data, copy.ref.bytes);
    for (std::size_t i = 0; !gpus_full() && i < placement_.gpus.size(); ++i) {
        Gpu* gpu = placement_.gpus[(index + i) % placement_.gpus.size()];
        if (copy.ref.bytes <= gpu->budget().limit()) copy.host->pin(gpu->device());
        if (auto device = cache_.upload(*gpu, bytes, claim())) {
            gpu_refusals_ = 0;
            job_.stats().bytes_copied += bytes.size();
            progress_[index].moved = true;
            return Copy{layout_, copy.remarks, {device->data(), bytes.size(), true},
                        gpu,     nullptr,      device};
        }
    }
    ++gpu_refusals_;
    if (!job_.owns(copy)) return copy;
    const auto host = cache_.allocate(bytes.size(), claim());
    if (!host) return std::nullopt;
    copy_bytes(bytes, host->bytes(), job_);
    return Copy{layout_, copy.remarks, {host->bytes().data(), bytes.size()}, nullptr, host};
}

void IndexScan::accept(const protocol::SegmentRequest& answered, const TileView& tile,
                       std::span<const std::uint32_t> emptied) {
    if (answered.segment >= progress_.size() || progress_[answered.segment].done ||
        tile.dimensions() != request_.dimensions) {
        throw protocol::violation("a segment came unasked");
    }
    progress_[answered.segment].moved = true;
    if (answered.since == 0) return accept_whole(answered, tile);

    const Segment before = cache_.with([&] { return entry_->segments[answered.segment]; });
    if (before.version < answered.since || before.version >= answered.version) return;
    std::optional<Segment> after =
        apply_change(cache_, claim(), before, {answered.version, tile, emptied});
    cache_.change(*entry_, [&] {
        Segment& cached = entry_->segments[answered.segment];
        if (cached.version < answered.version) cached = after.value_or(Segment{});
    });
}

void IndexScan::accept_whole(const protocol::SegmentRequest& answered, const TileView& tile) {
    const std::size_t index = answered.segment;
    const auto install = [&](TilePtr base) {
        Segment segment{answered.version, std::move(base)};
        cache_.change(*entry_, [&] {
            if (entry_->segments[index].version <= segment.version) {
                std::swap(entry_->segments[index], segment);
            }
        });
    };
    if (tile.rows() == 0) {
        progress_[index].done = true;
        return install(nullptr);
    }

    ensure_layout(tile);
    const Copy fresh = job_.encode(layout_, tile);
    const std::shared_ptr<CachedTile> cached = cache_head(cache_, claim(), tile);
    const std::optional<Copy> kept = cached ? keep(index, fresh) : std::nullopt;
    if (kept) {
        cached->copies.push_back(*kept);
        cache_values(cache_, claim(), *cached, tile, job_);
        install(cached);
        // Many tiles make a better pass than one.
        if (cached->values && progress_[index].asked == 1) return;
    } else {
        job_.stats().rows_uncached += tile.rows();
    }
    pass_now(index, tile, kept ? *kept : fresh);
    progress_[index].done = true;
}

// Gives the tile a copy in the cache, or moves the one it has onto a GPU.
bool IndexScan::prepare_tile(std::size_t index, TilePtr& tile) {
    ensure_layout(tile->view);
    const Copy* had = copy_of(*tile);
    if (had != nullptr && (had->ref.on_device || !placement_.on_gpu())) return true;
    const std::optional<Copy> kept =
        keep(index, had != nullptr ? *had : job_.encode(layout_, tile->view));
    if (!kept) return false;
    if (had != nullptr && !kept->ref.on_device) return true;

    auto prepared = std::make_shared<CachedTile>(*tile);
    if (had != nullptr) {
        prepared->copies.erase(prepared->copies.begin() + (had - tile->copies.data()));
    }
    prepared->copies.push_back(*kept);
    cache_.change(*entry_, [&] {
        Segment::for_tiles(entry_->segments[index], [&](TilePtr& cached) {
            if (cached == tile) cached = prepared;
        });
    });
    tile = std::move(prepared);
    return true;
}

void IndexScan::prepare(std::size_t index) {
    Segment segment =
        cache_.with([&] { return usable(index) ? entry_->segments[index] : Segment{}; });
    bool cached = true;
    Segment::for_tiles(segment, [&](TilePtr& tile) { cached &= prepare_tile(index, tile); });
    if (cached) return;
    // The cache has no room for a copy. A bare tile is left to be asked for whole.
    if (segment.base && segment.base->view.bare()) return;
    Segment::for_tiles(segment, [&](const TilePtr& tile) {
        const Copy* copy = copy_of(*tile);
        pass_now(index, tile->view, copy != nullptr ? *copy : job_.encode(layout_, tile->view));
    });
    progress_[index].done = true;
}

void IndexScan::prepare_cached() {
    std::vector<std::pair<std::size_t, bool>> lacking;  // with whether only its place is amiss
    cache_.with([&] {
        if (!layout_) layout_ = entry_->layouts[layout_id_].layout;
        for (std::size_t i = 0; i < progress_.size(); ++i) {
            if (!usable(i)) continue;
            bool missing = false;
            bool misplaced = false;
            Segment::for_tiles(entry_->segments[i], [&](const TilePtr& tile) {
                const Copy* copy = copy_of(*tile);
                missing |= copy == nullptr;
                misplaced |= copy != nullptr && copy->ref.on_device != placement_.on_gpu();
            });
            if (missing || misplaced) lacking.emplace_back(i, !missing);
        }
    });
    for (const auto& [index, only_misplaced] : lacking) {
        if (only_misplaced && gpus_full()) continue;
        job_.checkpoint();
        prepare(index);
    }
}

PlacedPiece IndexScan::enter(std::size_t index, TileView tile, const Copy& copy) {
    protocol::JobStats& stats = job_.stats();
    const bool resident = !progress_[index].moved && copy.ref.on_device == placement_.on_gpu();
    ++(resident ? stats.tiles_resident : stats.tiles_streamed);
    stats.rows += tile.rows();
    tile.set_id_base(request_.id_base);
    return {{tile, copy.ref, &copy.remarks}, copy.gpu, copy.host.get()};
}

void IndexScan::pass_now(std::size_t index, const TileView& tile, const Copy& copy) {
    const PlacedPiece piece = enter(index, tile, copy);
    job_.pass(layout_, deal(std::span(&piece, 1), placement_.gpus));
}

void IndexScan::pass_cached() {
    auto scan = std::make_shared<ResidentScan>(manifest_->version, request_.id_base, layout_.get(),
                                               placement_.gpus);
    std::vector<PlacedPiece> pieces;
    std::vector<Wanted> origins;
    bool all_in_place = true;
    const std::uint64_t changes = cache_.with([&] {
        for (std::uint32_t i = 0; i < progress_.size(); ++i) {
            const Segment& segment = entry_->segments[i];
            bool ready = usable(i);
            Segment::for_tiles(segment,
                               [&](const TilePtr& tile) { ready = ready && copy_of(*tile); });
            all_in_place &= ready;
            if (!ready) continue;
            Segment::for_tiles(segment, [&](const TilePtr& tile) {
                const Copy& copy = *copy_of(*tile);
                all_in_place &= !tile->view.bare() && copy.ref.on_device == placement_.on_gpu();
                scan->rows += tile->view.rows();
                scan->pins.push_back(tile);
                pieces.push_back(enter(i, tile->view, copy));
                origins.push_back({i, segment.version, {}});
            });
            progress_[i].done = true;
        }
        return entry_->changes;
    });
    scan->hands = deal(pieces, placement_.gpus);
    cache_.with([&] {
        if (all_in_place && entry_->changes == changes) entry_->resident = scan;
    });

    for (const auto& [piece, rows] : job_.pass(layout_, scan->hands)) {
        Wanted& wanted = wanted_.emplace_back(origins[piece]);
        wanted.slots.resize(kMaxTileRows);
        for (std::size_t row = 0; row < rows.size(); ++row) {
            if (rows[row]) wanted.slots.at(scan->pins[piece]->view.slot(row)) = true;
        }
    }
}

void IndexScan::pass_resident() {
    const std::shared_ptr<const ResidentScan> scan = std::move(resident_);
    job_.stats().rows += scan->rows;
    job_.stats().tiles_resident += scan->pins.size();
    job_.pass(layout_, scan->hands);
    progress_.clear();
}

std::vector<protocol::SegmentRequest> IndexScan::next_segments() {
    std::vector<protocol::SegmentRequest> requests;
    cache_.with([&] {
        const std::size_t first = entry_->next_to_load;
        for (std::size_t n = 0; n < progress_.size() && requests.size() < kSegmentsPerRequest;
             ++n) {
            const std::size_t i = (first + n) % progress_.size();
            if (progress_[i].done) continue;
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

bool IndexScan::advance(protocol::Channel& channel) {
    if (!manifest_) {
        channel.send(Kind::need_manifest);
        return false;
    }
    if (resident_) {
        pass_resident();
    } else if (!progress_.empty()) {
        prepare_cached();
        pass_cached();
    }
    if (const auto rows = next_rows(); !rows.empty()) {
        channel.send(Kind::need_rows).put_array(std::span(rows));
        return false;
    }
    if (const auto segments = next_segments(); !segments.empty()) {
        channel.send(Kind::need_segments).put_array(std::span(segments));
        return false;
    }
    channel.send(Kind::scanned);
    return true;
}

}  // namespace quarry::engine
