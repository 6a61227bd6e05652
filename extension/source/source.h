// A relation as rows. Every job opens its input here, and reads what a SELECT by the caller would.
#pragma once

#include "extension/client/activity.h"
#include "extension/pg/relation.h"
#include "extension/shards/shard.h"
#include "extension/source/encoder.h"
#include "extension/source/select.h"

namespace quarry::source {

class Source {
public:
    explicit Source(Oid oid) : relation_(pg::open_table(oid)) {}

    Relation relation() const { return relation_.get(); }

    // Names the columns of a Row, and checks that the caller may read them. Call it before the
    // rest.
    void select(std::vector<AttrNumber> columns);

    // The tables that hold the rows: the relation itself, or its partitions and children. They are
    // in the order of their OIDs, and a row's id has its table's position above its TID.
    std::span<const pg::OpenRelation> parts() const { return parts_; }

    // The quarry indexes on a column that may stand in for a part. Under row security there are
    // none, since they have the hidden rows too.
    std::vector<pg::OpenRelation> indexes(std::size_t part, const pg::Column& column) const;
    // For a part whose rows the caller takes from such an index.
    void leave_out(std::size_t part) { left_out_.at(part) = true; }

    // Takes the shards out of the parts, for the caller to ask. Call it before parts().
    void take_shards();
    std::span<const shards::Shard> shards() const { return shards_; }

    Select whole() const { return {relation(), columns_, parts_}; }

    // Whether any rows are left for feed() or read().
    bool has_rows_to_scan() const;
    std::uint64_t estimated_rows() const;

    // With parallel workers, if the relation and the encoder allow. The activity counts the rows.
    void feed(Encoder& encoder, client::Activity* activity = nullptr) const;

    // Without workers of its own. A table's rows come in the order of its pages.
    void read(const std::function<void(const Row&)>& receive) const;

private:
    std::vector<Select> selects() const;

    pg::OpenRelation relation_;
    std::vector<AttrNumber> columns_;
    std::vector<pg::OpenRelation> parts_;
    std::vector<bool> left_out_;
    std::vector<shards::Shard> shards_;
};

// Reads the pages of tables, with parallel workers if the encoder allows, and does not finish it.
void scan_tables(std::span<TableScan> scans, Encoder& encoder,
                 const std::function<void(std::uint64_t rows)>& advance);

// For a QUARRY_WORKER, once its encoder has taken its own arguments: reads the worker's share.
void feed(client::Worker& worker, Encoder& encoder);

}  // namespace quarry::source
