// A program's blocks of rows, in order. They are the same wherever they are made, so the engine is
// only ever a way to get them sooner.
#pragma once

#include <memory>

#include "extension/generate/range.h"
#include "extension/job/job.h"
#include "kernels/generate/machine.h"

namespace quarry::generate {

class Blocks {
public:
    // `job` is a literal, for quarry.activity. Without one, the blocks are made here and unseen.
    Blocks(Program program, RowRange range, const char* job);

    // Goes to the next block, and returns how many rows it has: 0 at the end. Throws RowError.
    std::size_t next();

    // Runs the block's external steps, and all that waits for them. Throws RowError.
    void complete(const Machine::External& external);

    // Goes on after so many rows of the range. Up to an `end`, it makes the blocks itself, and then
    // pauses.
    void seek(std::uint64_t rows, std::optional<std::uint64_t> end);

    // After the end: adds so many rows to the range.
    void extend(std::int64_t rows);

    // Of the current block.
    Outputs outputs() const {
        return {machine_, machine_.has_external_steps() ? own_.get() : block_};
    }
    std::uint64_t first_row() const { return row(made_ - rows_); }

    const Machine& machine() const { return machine_; }

private:
    std::uint64_t row(std::uint64_t offset) const { return first_row_ + offset; }
    bool engine_pays() const;
    bool gpu_pays() const;
    const Line* from_engine();
    void order_tiles();
    void finish();

    Machine machine_;
    std::uint64_t first_row_;
    std::uint64_t total_;
    std::uint64_t made_ = 0;  // the current block included
    std::optional<std::uint64_t> pause_;
    std::size_t rows_ = 0;
    const Line* block_ = nullptr;
    Lines own_;

    std::optional<client::Activity> activity_;
    std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
    protocol::JobOptions options_;
    double row_time_;

    std::unique_ptr<client::EngineJob> job_;
    bool engine_given_up_ = false;
    std::uint64_t ordered_ = 0;
    std::uint64_t tile_end_ = 0;  // these two count rows, like made_
    std::uint64_t good_end_ = 0;
};

}  // namespace quarry::generate
