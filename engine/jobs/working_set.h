// Keeps the tiles of an iterative job, and takes the job through its passes.
//
// A tile is kept on a GPU or else on the host. One that fits neither is refused: its backend spools
// it, and sends it again in each pass.
#pragma once

#include <vector>

#include "engine/jobs/running_job.h"

namespace quarry::engine {

// The sessions of a job's workers add to these too. They have all finished before the first pass.
struct KeptTiles {
    struct Kept {
        OpaqueTile tile;
        Gpu* gpu = nullptr;
        std::shared_ptr<HostBuffer> host = nullptr;
        std::shared_ptr<DeviceBuffer> device = nullptr;
        Lease share = {};
        std::shared_ptr<HostBuffer> row_state_buffer = nullptr;
        std::any row_state = {};
    };

    std::mutex mutex;
    std::map<Gpu*, Budget> own;  // by place, with null for the host; each counts into its total
    std::vector<Kept> tiles;
    std::atomic<std::uint64_t> bytes{0};
    std::atomic<std::uint64_t> spooled{0};
    std::atomic<std::size_t> next_gpu{0};
};

class WorkingSet {
public:
    explicit WorkingSet(RunningJob& running);

    // `slot` is the ring's buffer that holds the tile. A recoded tile that is refused replaces it.
    protocol::TileFate accept(protocol::OpaqueHeader header, std::span<std::byte> slot);

    // Makes tiles of plain float32 rows from those of a cached segment that `slots` marks, and
    // clears their marks. The backend supplies the rest.
    void accept_cached(const protocol::MaskRequest& request, std::span<std::uint64_t> slots);

    void prepare(protocol::Message&& arguments);

    // Runs passes until the job wants no more, which it returns true for, or until a pass lacks
    // only the spooled tiles. Those then go to pass_spooled().
    bool advance();
    void pass_spooled(const OpaqueTile& tile);
    void put_partial_result(protocol::Writer& out) { job_.put_partial_result(out); }

private:
    using Kept = KeptTiles::Kept;

    bool keep(const OpaqueTile& tile, Executor& executor);
    std::optional<Kept> on_gpu(const OpaqueTile& tile);
    std::optional<Kept> on_host(const OpaqueTile& tile, Executor& executor);
    std::optional<Lease> share(Gpu* gpu, std::size_t bytes);
    OpaqueTile recode(const OpaqueTile& tile, HostBuffer& out);
    void recode_kept();
    HostBuffer& staging();
    void count(const OpaqueTile& tile);
    void place();
    void add_row_state(Kept& kept);
    void settle();
    void run_pass(std::span<const WorkList> work_lists);

    RunningJob& running_;
    IterativeJob& job_;
    Placement placement_;
    KeptTiles& kept_;
    std::vector<WorkList> work_lists_;
    std::unique_ptr<HostBuffer> staging_;
    bool prepared_ = false;
    bool settled_ = false;
};

}  // namespace quarry::engine
