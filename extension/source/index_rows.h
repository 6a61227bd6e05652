// The rows of a table that a new index is to hold, as its tuples: all of them, or a sample.
#pragma once

#include <functional>

#include "extension/client/activity.h"
#include "extension/pg/memory.h"
#include "extension/pg/relation.h"
#include "extension/source/encoder.h"
#include "extension/storage/tuple.h"

extern "C" {
#include <nodes/execnodes.h>
}

namespace quarry::index {

// A tuple lasts for one call, and the encoder may take its payload.
using TupleEncoder = source::EncoderOf<Tuple*>;

class IndexRows {
public:
    IndexRows(Relation table, Relation index, IndexInfo* info, client::Activity& activity)
        : table_(table), index_(index), info_(info), activity_(&activity) {}

    // A tuple lasts until this returns. All vectors have one length: deleted rows of another, or
    // with no valid vector, are left out.
    using Receive = std::function<void(Tuple&)>;

    // With parallel workers, if the encoder and the index allow.
    void feed(TupleEncoder& encoder);

    // For a QUARRY_WORKER. This takes the first of its arguments, and its encoder the others.
    explicit IndexRows(client::Worker& worker);
    Relation index() const { return index_; }
    void feed(client::Worker& worker, TupleEncoder& encoder);

    // That of a row that is alive now, if there is one. It is the length that all must have.
    std::optional<std::uint32_t> live_length();

    // Of the last feed(), as PostgreSQL counts them.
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
    double scan(std::byte* shared, TupleEncoder& encoder,
                const std::function<bool(std::uint64_t)>& advance);
    unsigned workers_wanted(const TupleEncoder& encoder);
    bool suits_live_rows(const TupleSource& dead);
    void deliver(const TupleSource& source, const Receive& receive);
    BlockNumber blocks() const;

    std::vector<pg::OpenRelation> opened_;  // by a worker
    Relation table_ = nullptr;
    Relation index_ = nullptr;
    IndexInfo* info_ = nullptr;
    client::Activity* activity_ = nullptr;  // null in a worker
    pg::Scratch row_memory_;
    std::uint32_t dimensions_ = 0;
    bool sought_live_vector_ = false;
    std::optional<std::uint32_t> live_length_;
    double table_rows_ = 0;
    std::optional<double> estimate_;
};

}  // namespace quarry::index
