// Lays rows end to end in a job's ring, and sends each tile when it is full.
#pragma once

#include "extension/job/job.h"

namespace quarry::client {

class TileWriter {
public:
    struct Limits {
        std::size_t bytes;
        std::size_t rows = SIZE_MAX;
        std::size_t buffer_bytes = bytes;  // more, if the job writes into the tile too
    };
    using Send = std::function<void(std::size_t bytes, std::uint32_t rows)>;

    TileWriter(EngineJob& job, Limits limits, Send send)
        : job_(job), limits_(limits), send_(std::move(send)) {}

    // Where the next row goes. It counts only once it is committed.
    std::byte* reserve(std::size_t bytes) {
        if (used_ + bytes > limits_.bytes || rows_ == limits_.rows) flush();
        if (tile_ == nullptr) tile_ = job_.buffer(limits_.buffer_bytes).data();
        return tile_ + used_;
    }
    void commit(std::size_t bytes) {
        used_ += bytes;
        ++rows_;
    }

    void add(std::span<const std::byte> row) {
        copy_to(row, reserve(row.size()));
        commit(row.size());
    }

    void flush() {
        tile_ = nullptr;
        if (rows_ > 0) send_(std::exchange(used_, 0), std::exchange(rows_, 0));
    }

private:
    EngineJob& job_;
    Limits limits_;
    Send send_;
    std::byte* tile_ = nullptr;
    std::size_t used_ = 0;
    std::uint32_t rows_ = 0;
};

}  // namespace quarry::client
