// Gives each row of a table with rows per parent its parent and its line number.
#pragma once

#include <deque>

#include "extension/populate/target.h"

namespace quarry::populate {

class ChildLines {
public:
    // A parent's count is what the generator gives for its place among the parents, from 1.
    ChildLines(const Per& per, std::int64_t parents, std::uint64_t seed);

    std::int64_t total() const { return total_; }

    struct Line {
        std::uint64_t parent;
        std::int32_t number;
    };
    // Does nothing if that block has started. There must be so many lines left.
    void start_block(std::int64_t first_row, std::size_t rows);
    Line operator[](std::size_t row) const { return block_[row]; }
    // For a row that is rejected: a later one takes its line.
    void put_back(std::size_t row) { waiting_.push_back(block_[row]); }

private:
    Line next();

    std::unique_ptr<generate::Table> counts_;
    std::size_t counted_ = 0;  // parents in the block of counts
    std::size_t taken_ = 0;    // of those
    std::int32_t count_ = 0;
    Line last_{UINT64_MAX, 0};
    std::int64_t total_ = 0;

    std::optional<std::int64_t> first_row_;
    std::vector<Line> block_;
    std::deque<Line> waiting_;
};

}  // namespace quarry::populate
