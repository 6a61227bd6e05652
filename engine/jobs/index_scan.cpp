#include "engine/jobs/index_scan.h"

#include "engine/jobs/list_scan.h"
#include "engine/jobs/reloads.h"
#include "engine/jobs/tile_scan.h"

namespace quarry::engine {
namespace {

using protocol::Kind;

// Between requests the scan looks again for what other sessions have loaded. Patches count less.
constexpr std::size_t kSegmentsPerRequest = 16;
constexpr std::size_t kPatchesPerSegment = 16;
// Few, so that the processes of a parallel load end together.
constexpr std::size_t kSegmentsPerLoad = 4;
constexpr std::size_t kRowsPerRequest = 64 * kKiB;

}  // namespace

std::unique_ptr<IndexScan> IndexScan::make(RunningJob& job, std::shared_ptr<ScanProgress> shared) {
    if (auto* list_job = dynamic_cast<ListJob*>(&job.job()))
        return std::make_unique<ListScan>(job, *list_job, std::move(shared));
    return std::make_unique<TileScan>(job, std::move(shared));
}

std::unique_ptr<IndexScan> IndexScan::open(RunningJob& job, const protocol::ScanRequest& request) {
    std::unique_ptr<IndexScan> scan =
        make(job, std::make_shared<ScanProgress>(request, job.cache().open(request)));
    std::unique_lock lock(job.shared().mutex);
    job.shared().scan = scan->shared_;
    lock.unlock();
    return scan;
}

std::unique_ptr<IndexScan> IndexScan::join(RunningJob& job) {
    std::unique_lock lock(job.shared().mutex);
    std::shared_ptr<ScanProgress> shared = job.shared().scan.lock();
    lock.unlock();
    if (!shared) throw protocol::Disconnected();
    std::unique_ptr<IndexScan> scan = make(job, std::move(shared));
    if (!scan->begin())
        throw protocol::Disconnected();  // The GPUs have changed, so the job starts again.
    return scan;
}

void IndexScan::set_manifest(protocol::Message& message) {
    auto manifest = std::make_shared<Manifest>();
    manifest->version = request_.version;
    manifest->segments = message.get_vector<protocol::SegmentState>();
    for (const protocol::SegmentState& segment : manifest->segments) manifest->rows += segment.rows;
    const auto metric = message.get<Metric>();
    if (const auto numbers = message.get_array<double>();
        numbers.size() == request_.dimensions + 1) {
        const auto known = cache_.with([&] { return entry_->manifest; });
        manifest->quantizer = known && known->quantizer
                                  ? known->quantizer
                                  : std::make_shared<search::CentringTransform>(metric, numbers);
    }
    cache_.set_manifest(*entry_, manifest);
    start(std::move(manifest));
}

void IndexScan::start(std::shared_ptr<const Manifest> manifest) {
    manifest_ = std::move(manifest);
    progress_.resize(manifest_->segments.size());
    shared_->value_credit = credit_for_job(job_.job().rows_to_rerank(), request_, manifest_->rows);
    is_over_ = !begin();
}

void IndexScan::accept(const SegmentData& data) {
    const std::size_t index = data.header.segment;
    if (index >= progress_.size() || data.tile.dimensions() != request_.dimensions)
        throw protocol::violation("a segment came unasked");
    if (data.header.since != 0) return apply_patch(cache_, *entry_, data);
    update_lists(cache_, *entry_, data, job_);
    if (data.tile.rows() == 0) {
        install(cache_, *entry_, data.header, nullptr);
        progress_[index].done = progress_[index].asked > 1;
    } else {
        take_whole(data, progress_[index].reloading || progress_[index].asked == 1);
    }
    progress_[index].reloading = false;
}

void IndexScan::want(const RowMarks& marks, std::span<const HeldTile> tiles) {
    std::uint64_t rows = 0;
    for (const auto& [marked, bits] : marks) {
        const TileView& tile = tiles[marked.tile].tile->view;
        const std::lock_guard lock(shared_->wanted_mutex);
        ScanProgress::Wanted& wanted = shared_->wanted[tiles[marked.tile].segment];
        wanted.version = tiles[marked.tile].version;
        for_each_bit(bits, [&](std::uint32_t row) {
            wanted.slots.at(tile.slot(row) / 64) |= std::uint64_t{1} << tile.slot(row) % 64;
            ++rows;
        });
    }
    if (rows > 0) cache_.with([&] { entry_->value_credit += credit_for_fetching(rows); });
}

// This and the next two are for use under the cache's lock.
bool IndexScan::absent(std::size_t segment) const {
    return progress_[segment].asked == 0 && lacks(segment) && cached_version(segment) == 0;
}

// Lists need the codes of a segment, whoever loads it.
TileParts IndexScan::parts_for(std::size_t segment, bool values) {
    TileParts parts = needed_parts();
    parts.codes |= entry_->lists != nullptr;
    const std::uint64_t rows = manifest_->segments[segment].rows;
    // The partitions of a table would take the room from each other.
    const auto room = [&] {
        return request_.family != 0 ? cache_.budget().room() : cache_.room_for(*entry_, 0);
    };
    if (!values && shared_->value_credit >= rows &&
        room() >= 2 * rows * request_.mean_length * sizeof(float)) {
        shared_->value_credit -= rows;
        values = true;
    }
    parts.values |= values;
    return parts;
}

std::vector<protocol::SegmentRequest> IndexScan::next_segments(Which which, std::size_t most) {
    std::vector<protocol::SegmentRequest> requests;
    std::size_t left = most * kPatchesPerSegment;
    for (std::size_t n = 0, first = entry_->next_to_load; n < progress_.size() && left > 0; ++n) {
        const std::size_t i = (first + n) % progress_.size();
        if (which == Which::absent ? !absent(i) : !lacks(i)) continue;
        const std::uint64_t cached = cached_version(i);
        const bool patch_will_do =
            progress_[i].asked++ == 0 && cached != 0 && cached < manifest_->segments[i].version;
        const TilePtr& base = entry_->segments[i].base;
        const bool replaces_values =
            base && base->values &&
            (!base->codes || entry_->segments[i].version < manifest_->segments[i].version);
        requests.push_back({i, patch_will_do ? cached : 0, parts_for(i, replaces_values)});
        left -= std::min(left, patch_will_do ? 1 : kPatchesPerSegment);
        entry_->next_to_load = i + 1;
    }
    return requests;
}

void IndexScan::ask_for_absent(protocol::Channel& channel) {
    const auto segments =
        cache_.with([&] { return next_segments(Which::absent, kSegmentsPerLoad); });
    channel.send(Kind::need_segments).put_array(std::span(segments));
}

bool IndexScan::ask_for_reloads(protocol::Channel& channel) {
    std::vector<protocol::SegmentRequest> requests;
    cache_.with([&] {
        for (const auto [segment, values] :
             choose_reloads(cache_, *entry_, shared_->value_credit, max_recent_bytes())) {
            if (segment >= progress_.size()) continue;
            progress_[segment].reloading = true;
            requests.push_back({segment, 0, parts_for(segment, values)});
        }
    });
    if (!requests.empty())
        channel.send(Kind::need_segments)
            .put_array<protocol::SegmentRequest>(requests)
            .put(std::uint64_t{0});
    return !requests.empty();
}

bool IndexScan::ask_for_rows(protocol::Channel& channel) {
    std::vector<protocol::RowRequest> requests;
    const std::lock_guard lock(shared_->wanted_mutex);
    for (auto& all = shared_->wanted; !all.empty() && requests.size() < kRowsPerRequest;
         all.erase(all.begin())) {
        const auto& [segment, wanted] = *all.begin();
        for_each_bit(wanted.slots, [&](std::uint32_t slot) {
            requests.push_back({segment, slot, wanted.version});
        });
    }
    if (!requests.empty()) channel.send(Kind::need_rows).put_array<protocol::RowRequest>(requests);
    return !requests.empty();
}

bool IndexScan::ask_for_segments(protocol::Channel& channel) {
    std::uint64_t absent_rows = 0;
    const auto requests = cache_.with([&] {
        auto next = next_segments(Which::lacking, kSegmentsPerRequest);
        for (std::size_t i = 0; !next.empty() && i < progress_.size(); ++i)
            absent_rows += absent(i) ? manifest_->segments[i].rows : 0;
        return next;
    });
    if (!requests.empty())
        channel.send(Kind::need_segments)
            .put_array(std::span(requests))
            .put(absent_rows * request_.mean_length * sizeof(float));
    return !requests.empty();
}

// A pass may lack a segment that another session has loaded by the time it would be asked for.
bool IndexScan::advance(protocol::Channel& channel) {
    if (!manifest_) {
        // Rows that are newer than the backend's snapshot do no harm: it cannot see them.
        auto known = cache_.with([&] { return entry_->manifest; });
        if (!known || known->version < request_.version) {
            const bool takes_changes = known && !std::exchange(has_asked_for_changes_, true);
            channel.send(Kind::need_manifest)
                .put(takes_changes ? known->version : std::uint64_t{0});
            return false;
        }
        start(std::move(known));
    }
    while (!is_over_) {
        if (needs_model()) {
            channel.send(Kind::need_model);
            return false;
        }
        if (!std::exchange(has_reloaded_, true) && ask_for_reloads(channel)) return false;
        is_over_ = pass();
        if (ask_for_rows(channel) || (!is_over_ && ask_for_segments(channel))) return false;
    }
    if (ask_for_rows(channel)) return false;
    channel.send(Kind::scanned);
    return true;
}

}  // namespace quarry::engine
