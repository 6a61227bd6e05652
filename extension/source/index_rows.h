// The rows of a table that a new index is to hold, as its tuples: all of them, or a sample.
#pragma once

#include <functional>

#include "extension/client/activity.h"
#include "extension/pg/memory.h"
#include "extension/storage/tuple.h"

extern "C" {
#include <nodes/execnodes.h>
}

namespace quarry::index {

class TableScan {
public:
    TableScan(Relation table, Relation index, IndexInfo* info, client::Activity& activity)
        : table_(table), index_(index), info_(info), activity_(activity) {}

    // A tuple lasts until this returns. All vectors have one length: deleted rows of another, or
    // with no valid vector, are left out.
    using Receive = std::function<void(Tuple&)>;

    void read_all(const Receive& receive);

    // Of the last read_all(), as PostgreSQL counts them.
    double table_rows() const { return table_rows_; }

    // Of the rows that have a vector, from some of the blocks.
    double estimate_rows();

    // About `rows` of those, from at least a quarter as many blocks, so that the table's order
    // matters little. Each seed gives another sample.
    struct Sample {
        std::uint64_t rows;
        std::uint64_t seed;
    };
    void read_sample(const Sample& sample, const Receive& receive);

private:
    using Visit = std::function<void(const TupleSource&)>;

    void visit_blocks(const Sample& sample, const Visit& visit);  // of that many blocks
    bool suits_live_rows(const TupleSource& dead);
    void deliver(const TupleSource& source, const Receive& receive);
    BlockNumber blocks() const;

    Relation table_;
    Relation index_;
    IndexInfo* info_;
    client::Activity& activity_;
    pg::Scratch row_memory_;
    std::uint32_t dimensions_ = 0;
    bool sought_live_vector_ = false;
    double table_rows_ = 0;
    std::optional<double> estimate_;
};

}  // namespace quarry::index
