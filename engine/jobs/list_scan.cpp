#include "engine/jobs/list_scan.h"

#include "engine/protocol/approximate.h"

namespace quarry::engine {
namespace {

// A scan gives up if the cache has lost the lists, or a segment, so many times under it.
constexpr unsigned kMaxLoads = 3;

// Of the copies in int8 and in fp16 that exact searches read, with their padding.
constexpr std::size_t kExactBytesPerValue = 4;

// An id, a slot and a short payload.
constexpr std::size_t kHeadBytes = 32;

}  // namespace

// What is kept goes by the cache's limit and not by what it holds now, so that a query's answer
// does not depend on other sessions.
bool ListScan::begin() {
    if (!manifest_->quantizer) return false;
    if (const ListJob::OnGpu wanted = list_job_.on_gpu(); wanted != ListJob::OnGpu::nothing) {
        gpus_ = job_.place(manifest_->rows, request_.dimensions, true).gpus;
        if (wanted == ListJob::OnGpu::tiles && !gpus_.empty()) return false;
    }
    job_.stats().used_gpu = false;
    const std::size_t room = cache_.budget().limit() / 8 * 7;
    const std::size_t least =
        kHeadBytes + approximate::InvertedLists::row_bytes(request_.dimensions, request_.bits);
    keeps_codes_ = manifest_->rows * (least + code_bytes(request_.dimensions)) <= room;
    return manifest_->rows * least <= room &&
           manifest_->segments.size() <= approximate::kMaxSegments;
}

bool ListScan::needs_model() {
    return models_ < kMaxLoads && !cache_.with([&] { return has_model(); });
}

void ListScan::set_model(protocol::Message& message) {
    const auto name = message.get<protocol::ModelName>();
    const auto seed = message.get<std::uint64_t>();
    const auto bytes = message.get_array<std::byte>();
    ++models_;
    if (bytes.empty() && request_.bits == 0) return;
    std::shared_ptr<CachedLists> lists(new CachedLists{
        name,
        request_.bits != 0
            ? approximate::InvertedLists(manifest_->quantizer, seed, request_.bits)
            : approximate::InvertedLists(manifest_->quantizer, seed,
                                         approximate::Model::read(bytes, request_.dimensions))});
    cache_.charge(*entry_, *lists);
    cache_.with([&] {
        if (entry_->lists && entry_->lists->model.version >= name.version) return;
        entry_->snapshot = nullptr;
        entry_->lists.swap(lists);
    });
}

std::uint64_t ListScan::cached_version(std::size_t segment) const {
    const Segment& cached = entry_->segments[segment];
    if (!entry_->lists || (cached.base && request_.whole_tiles && !cached.base->values)) return 0;
    if (cached.base && keeps_codes_ && !cached.base->codes && progress_[segment].asked == 0)
        return 0;
    return std::min(cached.version,
                    entry_->lists->lists.version(static_cast<std::uint32_t>(segment)));
}

// The lists have had the rows by now. A tile that has all that came is left as it is.
void ListScan::take_whole(const SegmentData& data, bool /*may_wait*/) {
    const std::size_t index = data.header.segment;
    ++job_.stats().tiles_streamed;
    const Segment cached = cache_.with([&] { return entry_->segments[index]; });
    if (!progress_[index].reloading && cached.version >= manifest_->segments[index].version &&
        data.tile.codes_only() && (!cached.base || cached.base->codes || !keeps_codes_))
        return;
    const Claim claim{entry_.get(), nullptr, Claim::For::lists};
    const std::shared_ptr<CachedTile> tile = cache_head(cache_, claim, data.tile);
    if (!tile) return;
    if (keeps_codes_ && data.tile.has_codes()) cache_codes(cache_, claim, *tile, data.tile, job_);
    if (!data.tile.codes_only()) cache_values(cache_, claim, *tile, data.tile, job_);
    install(cache_, *entry_, data.header, tile);
}

// Under the cache's lock. Null if anything is lacking.
std::shared_ptr<const Snapshot> ListScan::take_snapshot() {
    if (!has_model()) return nullptr;
    if (const auto& known = entry_->snapshot; known && known->version >= manifest_->version &&
                                              (known->has_all_values || !request_.whole_tiles))
        return known;
    auto snapshot = std::make_shared<Snapshot>(manifest_->version, entry_->lists);
    snapshot->segments.resize(progress_.size());
    for (std::uint32_t i = 0; i < progress_.size(); ++i) {
        if (lacks(i)) return nullptr;
        const Segment& segment = entry_->segments[i];
        const auto add = [&](const TilePtr& tile) {
            if (!tile) return approximate::SegmentTiles::kNone;
            snapshot->has_all_values &= tile->values != nullptr;
            snapshot->has_all_codes &= tile->view.has_codes();
            snapshot->tiles.push_back({tile, i, segment.version});
            snapshot->tile_refs.push_back({tile->view});
            return static_cast<std::uint32_t>(snapshot->tiles.size() - 1);
        };
        const TilePtr& base = segment.base;
        const bool is_dense =
            base && base->view.slot(base->view.rows() - 1) + 1 == base->view.rows();
        snapshot->segments[i] = {add(base), add(segment.recent), is_dense, segment.version,
                                 segment.base_version};
    }
    return entry_->snapshot = snapshot;
}

// Brings the copy up to date, or makes one on the GPU with the most room. Null if none has enough.
std::shared_ptr<CachedDeviceLists> ListScan::device_copy(CachedLists& lists,
                                                         const approximate::IndexTiles& tiles) {
    std::shared_ptr<CachedDeviceLists> copy = cache_.with([&] { return lists.on_device; });
    if (copy && copy->lists.update(tiles, job_)) return copy;
    cache_.with([&] { lists.on_device = nullptr; });
    copy = nullptr;

    Gpu& gpu = **std::ranges::max_element(gpus_, {}, [](Gpu* own) { return own->budget().room(); });
    copy = std::make_shared<CachedDeviceLists>(gpu, lists.lists, tiles);
    copy->memory = cache_.reserve(gpu, copy->lists.bytes(), {entry_.get()});
    if (!copy->memory) return nullptr;
    copy->lists.set_memory(gpu.device(), copy->memory->bytes().data());
    cache_.with([&] { lists.on_device = copy; });
    return copy->lists.update(tiles, job_) ? copy : nullptr;
}

RowMarks ListScan::probe(const Snapshot& snapshot, const approximate::IndexTiles& tiles) {
    CachedLists& lists = *snapshot.lists;
    protocol::JobStats& stats = job_.stats();
    if (!gpus_.empty() && snapshot.has_all_codes && lists.lists.model() != nullptr) {
        std::unique_lock lock(lists.device_mutex, std::defer_lock);
        for (const Timed timed(&Times::waiting); !lock.try_lock_for(std::chrono::milliseconds(20));)
            job_.checkpoint();
        if (const std::shared_ptr<CachedDeviceLists> copy = device_copy(lists, tiles)) {
            stats.used_gpu = true;
            stats.bytes_copied += copy->lists.take_bytes_copied();
            GpuTimeSlice time_slice(copy->gpu);
            const approximate::ListsOnGpu gpu{
                copy->lists,
                copy->gpu.library().function<approximate::GpuProber>(approximate::kGpuProber),
                time_slice,
                copy->lists.bytes() + kExactBytesPerValue * tiles.rows * request_.dimensions <=
                    copy->gpu.budget().limit()};
            return list_job_.probe({lists.lists, tiles, &gpu, job_, stats});
        }
    }
    return list_job_.probe({lists.lists, tiles, nullptr, job_, stats});
}

bool ListScan::pass() {
    const std::shared_ptr<const Snapshot> snapshot = cache_.with([&] { return take_snapshot(); });
    if (!snapshot) {
        return cache_.with([&] {
            return (!has_model() && models_ == kMaxLoads) ||
                   std::ranges::any_of(
                       progress_, [](const auto& segment) { return segment.asked >= kMaxLoads; });
        });
    }
    std::vector<TileRef> moved;
    if (request_.id_base != 0) moved = snapshot->tile_refs;
    for (TileRef& tile_ref : moved) tile_ref.tile.set_id_base(request_.id_base);
    protocol::JobStats& stats = job_.stats();
    stats.tiles_resident += snapshot->tiles.size() -
                            std::min<std::uint64_t>(snapshot->tiles.size(), stats.tiles_streamed);
    const approximate::IndexTiles tiles{request_.id_base != 0 ? moved : snapshot->tile_refs,
                                        snapshot->segments, manifest_->rows};
    want(probe(*snapshot, tiles), snapshot->tiles);
    return true;
}

}  // namespace quarry::engine
