// The source of a match: tensors that are searched once for each batch of queries. Past work_mem
// they spill.
#pragma once

#include "extension/pg/spill.h"
#include "extension/search/scorer.h"

namespace quarry::search {

class TensorStore {
public:
    TensorStore();

    std::size_t size() const { return ends_.size() - 1; }

    // All rows are added before the first is read. One without values only takes up its number.
    void add(const Row& row);

    // It lasts until the next call. Reads up to `ahead` bytes of the rows that follow with it.
    Row at(std::size_t number, std::size_t ahead = 0);

    // With `keep`, the engine caches them for later searches, until release(). Once it has
    // them, it searches during `meanwhile`, which is otherwise not called.
    void send(Scorer& scorer, bool keep, const std::function<void()>& meanwhile);
    void release();

private:
    struct Segment {
        std::size_t first;
        TileShape shape;
    };

    TileShape build(std::size_t segment, pg::TileSink& sink);

    pg::TempFile file_;
    std::vector<char> held_;  // what follows the file's rows
    std::vector<std::uint64_t> ends_{0};
    std::vector<char> window_;
    std::uint64_t window_at_ = 0;

    protocol::IndexKey key_;
    std::vector<Segment> segments_;
    std::vector<std::size_t> oversized_;
    bool is_cached_ = false;
};

}  // namespace quarry::search
