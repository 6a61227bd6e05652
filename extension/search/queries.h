// The left side of a join, read once and handed out in batches.
#pragma once

#include <string>
#include <vector>

#include "extension/search/corpus.h"
#include "kernels/core/big_vector.h"

namespace quarry::search {

struct QueryBatch {
    BigVector<float> values;
    std::vector<std::size_t> ends;
    std::vector<std::string> keys;  // as payloads

    QueryList list() const { return {values, ends}; }

    void add(const Row& row) {
        append(values, row.values);
        ends.push_back(values.size());
        keys.emplace_back(row.payload);
    }
};

// Keeps one batch's worth in memory, and spills if there is more.
class Queries {
public:
    // `on_first` gets the dimensions of the first row, which all others must have.
    Queries(const Readable& from, const std::function<void(std::uint32_t)>& on_first,
            client::Activity& activity);

    // From any supply of rows, whose payloads are their keys.
    using Supply = std::function<void(const std::function<void(const Row&)>&)>;
    Queries(const Supply& supply, bool ragged, const std::function<void(std::uint32_t)>& on_first,
            client::Activity& activity);

    std::uint64_t size() const { return size_; }
    std::uint32_t dimensions() const { return dimensions_; }

    std::size_t mean_length() const { return ceil_div(values_, size_); }

    // As many as one job takes. Empty at the end.
    QueryBatch next(const Spec& spec);

private:
    void add(const Row& row);
    void spill();

    std::uint64_t size_ = 0;
    std::uint64_t values_ = 0;
    std::uint32_t dimensions_ = 0;
    QueryBatch held_;
    std::size_t held_bytes_ = 0;
    std::size_t most_bytes_;
    RowSpool spool_;
    bool started_ = false;
};

}  // namespace quarry::search
