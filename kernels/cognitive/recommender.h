// Collaborative filtering by nearest neighbours, over the rows that tokens are in.
//
// A token's peers are the tokens of its column, such as users. Each is as near as the cosine of
// their sets of items, with common items counting less. An item scores the share of the peers that
// have it, weighted by a power of their nearness.
#pragma once

#include <span>
#include <vector>

#include "kernels/cognitive/postings.h"
#include "kernels/core/executor.h"

namespace quarry::cognitive {

// The rows of each token of a column.
class ColumnPostings {
public:
    void add(std::span<const RowNumber> rows);

    std::size_t size() const { return ends_.size(); }
    std::span<const RowNumber> operator[](std::size_t token) const {
        return std::span(rows_).first(ends_[token]).subspan(token == 0 ? 0 : ends_[token - 1]);
    }
    RowNumber row_limit() const { return row_limit_; }  // above all its rows

private:
    std::vector<RowNumber> rows_;
    std::vector<std::size_t> ends_;
    RowNumber row_limit_ = 0;
};

// The score of an item that is in a row with the token, or in no row at all.
inline constexpr double kLeftOut = -1;

// By item. One that no near peer has gets 0.
std::vector<double> score_items(const ColumnPostings& peers, std::size_t token,
                                const ColumnPostings& items, Executor& executor);

}  // namespace quarry::cognitive
