#include "engine/jobs/cache_filler.h"

#include <algorithm>

namespace quarry::engine {
namespace {

// A layout that was fitted to fewer rows than this is fitted anew once the index has grown
// fourfold.
constexpr std::uint64_t kSettledRows = 1024;

}  // namespace

void CacheFiller::adopt_layout(LayoutId id, const Manifest& manifest) {
    layout_id_ = id;
    rows_ = manifest.rows;
    moved_.resize(manifest.segments.size());
    FittedLayout& fitted = (*entry_.layouts)[id];
    if (!fitted.quantizer && fitted.rows < kSettledRows && rows_ >= 4 * fitted.rows)
        fitted.layout = nullptr;
    if (!fitted.layout && manifest.quantizer) {
        if (auto layout = job_.job().layout_of_codes(id, *manifest.quantizer))
            fitted = {std::move(layout), rows_, manifest.quantizer};
    }
    takes_codes_ =
        fitted.quantizer && manifest.quantizer &&
        (fitted.quantizer == manifest.quantizer || *fitted.quantizer == *manifest.quantizer);
    take_up(fitted.layout);
}

void CacheFiller::take_up(const std::shared_ptr<const Layout>& layout) {
    layout_ = layout;
    const std::shared_ptr<const Layout> before =
        std::exchange(entry_.encoded_by[layout_id_], layout);
    if (before && before != layout) Cache::drop_copies(entry_, before.get());
}

void CacheFiller::refresh_layout() {
    if (!layout_) take_up((*entry_.layouts)[layout_id_].layout);
}

void CacheFiller::ensure_layout(const TileView& sample) {
    if (layout_) return;
    const auto fitted = job_.job().fit_layout(layout_id_, sample);
    cache_.with([&] {
        FittedLayout& shared = (*entry_.layouts)[layout_id_];
        if (!shared.layout) shared = {fitted, rows_};
        take_up(shared.layout);
    });
}

const EncodedTile* CacheFiller::copy_of(const CachedTile& tile) const {
    const EncodedTile* copy = tile.find(layout_.get(), placement_.on_gpu());
    if (copy == nullptr || copy->gpu == nullptr) return copy;
    // A GPU that opened after this scan began is none of its own.
    return std::ranges::count(placement_.gpus, copy->gpu) > 0 ? copy : nullptr;
}

// Moves a copy that is on the host into the cache: onto a GPU if possible.
std::optional<EncodedTile> CacheFiller::keep(std::size_t segment, const EncodedTile& copy) {
    const std::span bytes(copy.ref.data, copy.ref.bytes);
    for (std::size_t i = 0; !gpus_full() && i < placement_.gpus.size(); ++i) {
        Gpu* gpu = placement_.gpus[(segment + i) % placement_.gpus.size()];
        if (copy.ref.bytes <= gpu->budget().limit()) copy.host->pin(gpu->device());
        if (auto device = cache_.upload(*gpu, bytes, claim())) {
            gpu_refusals_ = 0;
            job_.stats().bytes_copied += bytes.size();
            moved_[segment] = true;
            return EncodedTile{layout_, copy.metadata, {device->data(), bytes.size(), true},
                               gpu,     nullptr,       device};
        }
    }
    ++gpu_refusals_;
    if (!job_.owns(copy)) return copy;
    const auto host = cache_.allocate(bytes.size(), claim());
    if (!host) return std::nullopt;
    copy_bytes(bytes, host->bytes(), job_);
    return EncodedTile{layout_, copy.metadata, {host->bytes().data(), bytes.size()}, nullptr, host};
}

EncodedTile CacheFiller::encode(TileView tile) {
    ensure_layout(tile);
    if (!takes_codes_) tile.drop_codes();
    return job_.encode(layout_, tile);
}

CacheFiller::Stored CacheFiller::store_whole(const SegmentData& data) {
    const TileView& tile = data.tile;
    moved_[data.header.segment] = true;
    const EncodedTile fresh = encode(tile);
    const std::shared_ptr<CachedTile> cached = cache_head(cache_, claim(), tile);
    const bool whole_only = cached && !cached->may_be_codes_only();
    if (whole_only) cache_values(cache_, claim(), *cached, tile, job_);
    const bool has_room = cached && (!whole_only || cached->values);
    const std::optional<EncodedTile> kept =
        has_room ? keep(data.header.segment, fresh) : std::nullopt;
    if (!kept) {
        job_.stats().rows_uncached += tile.rows();
        return {fresh, nullptr};
    }
    cached->copies.push_back(*kept);
    if (tile.has_codes() && cache_.with([&] { return entry_.lists != nullptr; }))
        cache_codes(cache_, {&entry_, nullptr, Claim::For::values}, *cached, tile, job_);
    if (!whole_only && !tile.codes_only()) cache_values(cache_, claim(), *cached, tile, job_);
    install(cache_, entry_, data.header, cached);
    return {*kept, cached};
}

bool CacheFiller::prepare(std::size_t segment, TilePtr& tile) {
    const EncodedTile* had = copy_of(*tile);
    if (had != nullptr && (had->ref.on_device || !placement_.on_gpu())) return true;
    const std::optional<EncodedTile> kept =
        keep(segment, had != nullptr ? *had : encode(tile->view));
    if (!kept) return false;
    if (had != nullptr && !kept->ref.on_device) return true;

    auto prepared = std::make_shared<CachedTile>(*tile);
    if (had != nullptr) {
        prepared->copies.erase(prepared->copies.begin() + (had - tile->copies.data()));
    }
    prepared->copies.push_back(*kept);
    cache_.change(entry_, [&] {
        if (TilePtr& cached = entry_.segments[segment].base; cached == tile) cached = prepared;
    });
    tile = std::move(prepared);
    return true;
}

}  // namespace quarry::engine
