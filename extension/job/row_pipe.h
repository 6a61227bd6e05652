// Sends rows to a job that answers for each, and hands out one tile's answers while the engine
// works on the next. The rows stay in the ring until then, and the caller's notes on them here.
#pragma once

#include <deque>

#include "engine/protocol/piped_rows.h"
#include "extension/job/job.h"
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

    RowPipe(const char* job, const std::function<void(protocol::Writer&)>& put_arguments,
            Shape shape, Receive receive, Activity& activity)
        : shape_(shape), receive_(std::move(receive)), job_(job, put_arguments, activity) {}

    // The row must have the shape's dimensions.
    void add(Vector row, Note note) {
        if (notes_.empty()) {
            if (ordered_.size() == protocol::kRingSlots) take();
            tile_ = reinterpret_cast<float*>(job_.buffer(tile_bytes()).data());
        }
        copy_to(row, tile_ + notes_.size() * shape_.dimensions);
        notes_.push_back(std::move(note));
        if (notes_.size() == protocol::piped_tile_rows(shape_.dimensions)) order();
    }

    // Returns the job's own result.
    protocol::Message finish(protocol::JobStats& stats) {
        if (!notes_.empty()) order();
        while (!ordered_.empty()) take();
        return job_.finish(stats);
    }

private:
    std::size_t tile_bytes() const {
        return protocol::kAnswersAt +
               protocol::piped_tile_rows(shape_.dimensions) * shape_.answer_bytes;
    }

    void order() {
        job_.order_tile(0, static_cast<std::uint32_t>(notes_.size()));
        ordered_.push_back(std::exchange(notes_, {}));
    }

    void take() {
        const std::span<const std::byte> tile = job_.take_tile();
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
    EngineJob job_;
    float* tile_ = nullptr;
    std::vector<Note> notes_;
    std::deque<std::vector<Note>> ordered_;
};

}  // namespace quarry::client
