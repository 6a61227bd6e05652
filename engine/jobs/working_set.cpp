#include "engine/jobs/working_set.h"

#include "engine/cache/patch.h"

namespace quarry::engine {
namespace {

IterativeJob& iterative(Job& job) {
    auto* found = dynamic_cast<IterativeJob*>(&job);
    if (found == nullptr) throw protocol::violation("a job of one pass keeps no tiles");
    return *found;
}

PlacedTileRef tile_ref_of(const OpaqueTile& tile, Gpu* gpu, HostBuffer* buffer) {
    const TileView rows({.capacity = tile.rows, .rows = tile.rows}, nullptr, nullptr);
    return {{rows, {tile.bytes.data(), tile.bytes.size(), gpu != nullptr}}, gpu, buffer};
}

KeptTiles& kept_tiles(SharedJob& shared) {
    const std::lock_guard lock(shared.mutex);
    if (!shared.kept) shared.kept = std::make_shared<KeptTiles>();
    return *shared.kept;
}

}  // namespace

WorkingSet::WorkingSet(RunningJob& running)
    : running_(running), job_(iterative(running.job())), kept_(kept_tiles(running.shared())) {}

// Kept tiles cannot be evicted. So a job takes at most three quarters of what other jobs have left,
// and the rest serves indexes, the state of jobs, and whoever comes next.
std::optional<Lease> WorkingSet::share(Gpu* gpu, std::size_t bytes) {
    Budget& all = gpu != nullptr ? gpu->kept() : running_.cache().kept();
    const std::size_t limit = (gpu != nullptr ? gpu->budget() : running_.cache().budget()).limit();
    const std::lock_guard lock(kept_.mutex);
    Budget& own = kept_.own.try_emplace(gpu, &all).first->second;
    const std::size_t others = std::min(limit, all.used() - own.used());
    if (own.used() + bytes > (limit - others) / 4 * 3) return std::nullopt;
    return own.overdraw(bytes);
}

std::optional<WorkingSet::Kept> WorkingSet::on_gpu(const OpaqueTile& tile) {
    for (std::size_t i = 0; i < placement_.gpus.size(); ++i) {
        Gpu* gpu = placement_.gpus[kept_.next_gpu++ % placement_.gpus.size()];
        std::optional<Lease> lease = share(gpu, tile.bytes.size());
        if (!lease) continue;
        Lease held = std::move(*lease);
        if (auto device = running_.cache().upload(*gpu, tile.bytes, {})) {
            const std::lock_guard lock(kept_.mutex);
            running_.stats().bytes_copied += tile.bytes.size();
            const std::span bytes(device->data(), tile.bytes.size());
            return Kept{
                {bytes, tile.rows, tile.reader}, gpu, nullptr, std::move(device), std::move(held)};
        }
    }
    return std::nullopt;
}

std::optional<WorkingSet::Kept> WorkingSet::on_host(const OpaqueTile& tile, Executor& executor) {
    std::optional<Lease> lease = share(nullptr, tile.bytes.size());
    if (!lease) return std::nullopt;
    Lease held = std::move(*lease);
    auto host = running_.cache().allocate(tile.bytes.size(), {});
    if (!host) return std::nullopt;
    copy_bytes(tile.bytes, host->bytes(), executor);
    return Kept{{host->bytes(), tile.rows, tile.reader},
                nullptr,
                std::move(host),
                nullptr,
                std::move(held)};
}

bool WorkingSet::keep(const OpaqueTile& tile, Executor& executor) {
    if (tile.rows == 0) return true;
    std::optional<Kept> kept = on_gpu(tile);
    if (!kept) kept = on_host(tile, executor);
    if (!kept) return false;
    const std::lock_guard lock(kept_.mutex);
    kept_.tiles.push_back(std::move(*kept));
    return true;
}

// A job starts on the host, and moves to the GPUs once it has shown enough work for them.
void WorkingSet::place() {
    if (placement_.on_gpu() || job_.recodes() != prepared_ || !job_.runs_on_gpus()) return;
    placement_ = running_.place(kept_.bytes / sizeof(float), 1, false);
}

void WorkingSet::count(const OpaqueTile& tile) {
    job_.admit(tile, running_);
    running_.stats().rows += tile.rows;
    kept_.bytes += tile.bytes.size();
    place();
}

HostBuffer& WorkingSet::staging() {
    if (!staging_) staging_ = running_.host_buffer(kMaxCopyBytes);
    return *staging_;
}

OpaqueTile WorkingSet::recode(const OpaqueTile& tile, HostBuffer& out) {
    const OpaqueTile recoded = job_.recode(tile, out.bytes());
    if (placement_.on_gpu()) out.pin(placement_.gpus.front()->device());
    return recoded;
}

protocol::TileFate WorkingSet::accept(protocol::OpaqueHeader header, std::span<std::byte> slot) {
    if (settled_) throw protocol::violation("a tile came after the first pass");
    const RunningJob::TakingIn taking_in(running_);
    OpaqueTile tile{slot.first(header.bytes), header.rows, header.reader};
    running_.stats().bytes_copied += header.bytes;
    if (prepared_) {
        tile = recode(tile, staging());
    } else {
        count(tile);
    }
    if (keep(tile, running_)) return {true, header};
    if (tile.bytes.data() != slot.data()) copy_to(tile.bytes, slot.data());
    ++kept_.spooled;
    return {false, {header.ring_slot, tile.rows, tile.bytes.size(), header.reader}};
}

// A marked row is one that the backend's snapshot sees. VACUUM cannot take it, so it is in the same
// slot of every later version of the segment.
void WorkingSet::accept_cached(const protocol::MaskRequest& request,
                               std::span<std::uint64_t> slots) {
    const Segment segment = running_.cache().find(request.key, request.segment);
    if (segment.version < request.version) return;
    std::vector<Row> rows;
    Segment::for_tiles(segment, [&](const TilePtr& tile) {
        for (std::uint32_t i = 0; !tile->view.codes_only() && i < tile->view.rows(); ++i) {
            if (!tile->view.is_removed(i) && protocol::is_marked(slots, tile->view.slot(i)))
                rows.push_back(tile->view.row(i));
        }
    });
    for (std::span<const Row> rest = rows; !rest.empty();) {
        const std::size_t row_bytes = rest.front().values.size_bytes();
        const auto some = rest.first(std::min(rest.size(), protocol::plain_tile_rows(row_bytes)));
        const std::span<std::byte> bytes = staging().bytes().first(some.size() * row_bytes);
        running_.run_ranges(some.size(), ceil_div(256 * kKiB, row_bytes),
                            [&](std::size_t begin, std::size_t end) {
                                for (std::size_t i = begin; i < end; ++i) {
                                    copy_to(std::as_bytes(some[i].values), &bytes[i * row_bytes]);
                                }
                            });
        if (placement_.on_gpu()) staging_->pin(placement_.gpus.front()->device());
        const OpaqueTile tile{bytes, static_cast<std::uint32_t>(some.size())};
        if (!keep(tile, running_)) return;
        count(tile);
        for (const Row& row : some) protocol::flip_mark(slots, row.slot);
        rest = rest.subspan(some.size());
    }
}

// Each thread recodes a tile into a buffer of its own. A tile that was kept has no spool to fall
// back on, so its recoded form is kept whatever the share.
void WorkingSet::recode_kept() {
    std::vector<Kept> rest = std::exchange(kept_.tiles, {});
    if (rest.empty()) return;
    const std::vector<std::unique_ptr<HostBuffer>> buffers =
        running_.host_buffers(kMaxCopyBytes, std::min<std::size_t>(running_.width(), rest.size()));
    while (!rest.empty()) {
        running_.checkpoint();
        std::vector<OpaqueTile> refused(std::min(buffers.size(), rest.size()));
        const std::size_t first = rest.size() - refused.size();
        running_.run(refused.size(), [&](std::size_t i) {
            const OpaqueTile tile = recode(rest[first + i].tile, *buffers[i]);
            rest[first + i] = {};
            if (SerialExecutor serial; !keep(tile, serial)) refused[i] = tile;
        });
        rest.resize(first);
        for (OpaqueTile& tile : refused) {
            if (tile.rows == 0) continue;
            std::shared_ptr<HostBuffer> host = running_.host_buffer(tile.bytes.size());
            copy_to(tile.bytes, host->bytes().data());
            tile.bytes = host->bytes();
            kept_.tiles.push_back({tile, nullptr, std::move(host)});
        }
    }
}

void WorkingSet::prepare(protocol::Message&& arguments) {
    if (job_.is_led()) return job_.prepare(std::move(arguments), running_);
    if (!job_.recodes() || prepared_ || settled_) throw protocol::violation("nothing to prepare");
    job_.prepare(std::move(arguments), running_);
    prepared_ = true;
    kept_.spooled = 0;
    place();
    recode_kept();
}

void WorkingSet::add_row_state(Kept& kept) {
    const std::size_t bytes = kept.tile.rows * job_.row_state_bytes();
    std::optional<Lease> lease =
        bytes > 0 && !placement_.on_gpu() ? share(nullptr, bytes) : std::nullopt;
    if (!lease) return;
    kept.row_state_buffer = running_.cache().allocate(bytes, {});
    if (!kept.row_state_buffer) return;
    std::ranges::fill(kept.row_state_buffer->bytes(), std::byte{});
    kept.row_state = kept.row_state_buffer->bytes();
    kept.share.absorb(std::move(*lease));
}

void WorkingSet::settle() {
    if (job_.recodes() != prepared_) throw protocol::violation("a job was not prepared");
    settled_ = true;
    place();
    job_.place(placement_);
    staging_ = nullptr;
    std::vector<PlacedTileRef> tile_refs;
    for (Kept& kept : kept_.tiles) {
        running_.checkpoint();
        if (auto moved = kept.host ? on_gpu(kept.tile) : std::nullopt) kept = std::move(*moved);
        add_row_state(kept);
        tile_refs.emplace_back(tile_ref_of(kept.tile, kept.gpu, kept.host.get()))
            .tile_ref.metadata = &kept.row_state;
        protocol::JobStats& stats = running_.stats();
        ++(kept.host && placement_.on_gpu() ? stats.tiles_streamed : stats.tiles_resident);
    }
    running_.stats().tiles_streamed += kept_.spooled;
    work_lists_ = assign_tiles(tile_refs, placement_.gpus, [&] { running_.checkpoint(); });
}

void WorkingSet::run_pass(std::span<const WorkList> work_lists) {
    running_.run_pass(nullptr, work_lists, [&](const PassInput& input) {
        job_.pass_tiles(input, running_);
        return RowMarks();
    });
}

bool WorkingSet::advance() {
    if (!settled_) settle();
    while (job_.next_pass(running_)) {
        running_.checkpoint();
        run_pass(work_lists_);
        if (kept_.spooled > 0) return false;
    }
    if (job_.is_led()) return true;
    work_lists_.clear();
    kept_.tiles.clear();
    return true;
}

// The running job picks the GPU for a single tile.
void WorkingSet::pass_spooled(const OpaqueTile& tile) {
    if (!settled_) throw protocol::violation("a spooled tile came before its pass");
    running_.stats().bytes_copied += tile.bytes.size();
    const WorkList work_list{placement_.on_gpu() ? placement_.gpus.front() : nullptr,
                             {tile_ref_of(tile, nullptr, nullptr).tile_ref},
                             {0}};
    run_pass(std::span(&work_list, 1));
}

}  // namespace quarry::engine
