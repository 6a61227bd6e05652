// A job that searches an index through its inverted lists, and so gets no pass over its tiles.
#pragma once

#include "engine/protocol/messages.h"
#include "kernels/approximate/list_search.h"

namespace quarry::engine {

// Beside Job, whose pass() gets the rows that it has asked for.
class ListJob {
public:
    ListJob() = default;
    ListJob(const ListJob&) = delete;
    ListJob& operator=(const ListJob&) = delete;
    virtual ~ListJob() = default;

    // What it had best read if it is placed on a GPU. For the tiles, the lists give it nothing.
    enum class OnGpu : std::uint8_t { nothing, lists, tiles };
    virtual OnGpu on_gpu() const = 0;

    struct Input {
        const approximate::InvertedLists& lists;
        const approximate::IndexTiles& tiles;
        const approximate::ListsOnGpu* gpu;  // null for the CPU
        Executor& executor;
        protocol::JobStats& stats;
    };
    // Returns the rows of codes-only tiles that it needs with their values. It is not called at all
    // if the cache has no room for the lists.
    virtual RowMarks probe(const Input& input) = 0;
};

}  // namespace quarry::engine
