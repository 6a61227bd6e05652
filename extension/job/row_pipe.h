// Sends rows to a job that answers for each, and hands out one tile's answers while the engine
// works on the next. The rows stay in the ring until then, and the caller's notes on them here.
#pragma once

#include <deque>

#include "engine/protocol/piped_rows.h"
#include "extension/job/tile_writer.h"
#include "kernels/vector/distance.h"

namespace quarry::client {

template <typename Note>
class RowPipe {
public:
    struct Shape {
        std::uint32_t dimensions;
        std::size_t answer_bytes;
    };

    // Called in the order of the rows. An answer is aligned as in an array of them.
    using Receive = std::function<void(Vector row, Note& note, std::span<const std::byte> answer)>;

    RowPipe(std::unique_ptr<EngineJob> job, Shape shape, Receive receive)
        : shape_(shape),
          receive_(std::move(receive)),
          job_(std::move(job)),
          tiles_(*job_, limits_for(shape),
                 [this](std::size_t, std::uint32_t rows) { order(rows); }) {}

    EngineJob& job() const { return *job_; }

    // The row must have the shape's dimensions.
    void add(Vector row, Note note) {
        tiles_.add(std::as_bytes(row));
        notes_.push_back(std::move(note));
    }

    // Hands out all the answers that are still to come.
    void drain() {
        tiles_.flush();
        while (!ordered_.empty()) take();
    }

private:
    static TileWriter::Limits limits_for(Shape shape) {
        const std::size_t rows = protocol::piped_tile_rows(shape.dimensions);
        return {protocol::kAnswersAt, rows, protocol::kAnswersAt + rows * shape.answer_bytes};
    }

    void order(std::uint32_t rows) {
        job_->order_tile(0, rows);
        ordered_.push_back(std::exchange(notes_, {}));
        if (ordered_.size() == protocol::kRingSlots) take();
    }

    void take() {
        const std::span<const std::byte> tile = job_->take_tile();
        const auto* row = reinterpret_cast<const float*>(tile.data());
        const std::byte* answer = &tile[protocol::kAnswersAt];
        for (Note& note : ordered_.front()) {
            receive_({row, shape_.dimensions}, note, {answer, shape_.answer_bytes});
            row += shape_.dimensions;
            answer += shape_.answer_bytes;
        }
        ordered_.pop_front();
    }

    Shape shape_;
    Receive receive_;
    std::unique_ptr<EngineJob> job_;
    TileWriter tiles_;
    std::vector<Note> notes_;
    std::deque<std::vector<Note>> ordered_;
};

}  // namespace quarry::client
