// Gives each row of a table with rows per parent its parent and its line number.
#pragma once

#include <deque>

#include "extension/populate/target.h"

namespace quarry::populate {

class ChildLines {
public:
    // A parent's count is what the generator gives for its place among the parents, from 1.
    ChildLines(const Per& per, std::int64_t parents, std::uint64_t seed);

    std::int64_t total() const { return run_starts_.back(); }

    struct Line {
        std::uint64_t parent;
        std::int32_t number;
    };
    // How many lines come before those of this parent. Call seek() before any further block.
    std::int64_t lines_before(std::uint64_t parent);
    // Goes on after so many lines.
    void seek(std::int64_t lines);

    // Does nothing if that block has started. There must be so many lines left.
    void start_block(std::int64_t first_row, std::size_t rows);
    Line operator[](std::size_t row) const { return block_[row]; }
    std::span<const Line> block() const { return block_; }
    // For a row that is rejected: a later one takes its line.
    void put_back(std::size_t row) { waiting_.push_back(block_[row]); }

private:
    void count(std::size_t run);
    Line next();

    // Parents are counted in runs of one block.
    std::unique_ptr<generate::Table> counts_;
    std::uint64_t parents_;
    std::vector<std::int64_t> run_starts_{0};  // the lines before each run, and after the last
    std::size_t run_ = SIZE_MAX;
    std::vector<std::int64_t> starts_;  // likewise, for each parent of that run
    std::size_t at_ = 0;                // among those
    std::int64_t line_ = 0;

    std::optional<std::int64_t> first_row_;
    std::vector<Line> block_;
    std::deque<Line> waiting_;
};

}  // namespace quarry::populate
