// A job that passes over its tiles again and again. It supplies the pass and the stopping rule, and
// WorkingSet does the rest.
#pragma once

#include "engine/jobs/job.h"

namespace quarry::engine {

// Up to kMaxCopyBytes in a layout that only the feature knows, aligned to 8 bytes or better.
struct OpaqueTile {
    std::span<const std::byte> bytes;
    std::uint32_t rows = 0;
    std::size_t reader = 0;  // see OpaqueHeader
};

// For `auto`, intensity() counts the work of all passes on each four bytes of a tile.
class IterativeJob : public Job {
public:
    // Sees each tile once, on the host, as it arrives. The sessions of parallel workers call this
    // at the same time.
    virtual void admit(const OpaqueTile& /*tile*/, Resources& /*resources*/) {}

    // For a job whose layout depends on all the rows. After the last tile its backend sends further
    // arguments to prepare(). Then recode() rewrites each tile once, into kMaxCopyBytes at `out`,
    // and the passes read only that. Several threads call it at once. A tile that is left without
    // rows is dropped.
    virtual bool recodes() const { return false; }
    virtual void prepare(protocol::Message&& /*arguments*/, Resources& /*resources*/) {}
    virtual OpaqueTile recode(const OpaqueTile& tile, std::span<std::byte> /*out*/) { return tile; }

    // For a job that its backend leads, a step at a time. prepare() gets each step's order, the
    // passes follow, and then this answers it. The tiles stay until the job ends.
    virtual bool is_led() const { return false; }
    virtual void put_partial_result(protocol::Writer& /*out*/) {}

    virtual bool runs_on_gpus() const { return true; }

    // Tells which processors all the passes will run on.
    virtual void place(const Placement& /*placement*/) {}

    // Bytes for each row that the job would like to keep from one pass on the CPU to the next. They
    // start as zeros, and row_state_of() finds them. A tile has none if it is spooled, or if memory
    // is short.
    virtual std::size_t row_state_bytes() const { return 0; }
    static std::span<std::byte> row_state_of(const TileRef& tile_ref) {
        const auto* row_state = std::any_cast<std::span<std::byte>>(tile_ref.metadata);
        return row_state != nullptr ? *row_state : std::span<std::byte>();
    }

    // Called before the first pass and after each. Returns whether there is to be another.
    virtual bool next_pass(Resources& resources) = 0;

    // Takes some of the tiles, in any order; a pass is as many calls as it takes to see each once.
    // A tile's `copy` is a tile's bytes, and its `tile` tells only rows(). All calls are for the
    // CPU or all for GPUs, and with several GPUs one thread for each calls this at once.
    virtual void pass_tiles(const PassInput& input, Resources& resources) = 0;
};

}  // namespace quarry::engine
