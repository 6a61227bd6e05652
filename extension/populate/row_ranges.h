// Which of a load's rows go to which partition, told without making them. That is possible where
// the table is partitioned by ranges of columns that only ever grow, or shrink, with the row's
// number.
#pragma once

#include "extension/populate/rows.h"

namespace quarry::populate {

struct TableRange {
    generate::RowRange rows;
    Oid table;  // that holds rows; InvalidOid if there is none, or it cannot be told
};

class RowRanges {
public:
    // Looks up what the job's serials must start beyond.
    explicit RowRanges(const Job& job);

    const Whole& whole() const { return whole_; }

    // Whether a column is a serial of constants, in steps that its type keeps in order.
    bool is_steady(std::size_t column) const { return steady_[column]; }
    // Of such a column, in the current memory context.
    Datum value(std::size_t column, std::int64_t row) const;

    // Whether take_keys() covers every column that has a sequence, in so many rows.
    bool knows_keys(std::int64_t rows) const;
    // Takes the keys of these rows from their sequences. Returns whether no other session has drawn
    // any of the job's so far.
    bool take_keys(generate::RowRange rows) const;

    // All the job's rows, in order. Their tables are locked as an insert would.
    std::vector<TableRange> ranges() const;

private:
    void split(Oid oid, generate::RowRange rows, std::vector<TableRange>& found) const;
    std::optional<std::size_t> steady_key(Relation table) const;

    const Job& job_;
    Whole whole_;
    std::vector<bool> steady_;
};

}  // namespace quarry::populate
