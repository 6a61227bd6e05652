// A job that searches an index through its inverted lists, and so gets no pass over its tiles.
#pragma once

#include "engine/protocol/messages.h"
#include "kernels/approximate/inverted_lists.h"

namespace quarry::engine {

// Beside Job, whose pass() gets the rows that it has asked for.
class ListJob {
public:
    ListJob() = default;
    ListJob(const ListJob&) = delete;
    ListJob& operator=(const ListJob&) = delete;
    virtual ~ListJob() = default;

    // Whether a pass over the tiles on a GPU would be faster, so that it had better find nothing.
    virtual bool yields_to_gpu() const { return false; }

    // Returns the rows of codes-only tiles that it needs with their values. It is not called at all
    // if the cache has no room for the lists.
    virtual RowMarks probe(const approximate::InvertedLists& lists,
                           const approximate::IndexTiles& tiles, Executor& executor,
                           protocol::JobStats& stats) = 0;
};

}  // namespace quarry::engine
