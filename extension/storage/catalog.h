// What the catalogs say of quarry indexes.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "extension/pg/relation.h"
#include "kernels/vector/distance.h"

namespace quarry::index {

// In the order of their operators' strategy numbers.
inline constexpr std::array kMetrics{Metric::cosine, Metric::l2, Metric::ip};

bool is_quarry_index(Relation index);
Metric metric_of(Relation index);

// What a session knows of an index, until its catalog rows change.
struct Memo {
    std::uint64_t family = 0;         // see ScanRequest
    bool is_current = false;          // see is_outdated()
    std::uint64_t version = 0;        // at its last search
    bool searched = false;            // by the engine
    std::uint64_t uncached_rows = 0;  // that the cache had no room for, last time
};
// It lasts until the next call that may read the catalogs.
Memo& memo_of(Relation index);

// Nothing but vectors and tensors gets into an index.
bool holds_tensors(Relation index);
bool holds_pgvectors(Relation index);

// The valid quarry indexes on a column of a table or a partitioned table.
std::vector<pg::OpenRelation> indexes_on(Relation table, AttrNumber column);

// Whether the index has every row that the statement's snapshot sees: what the planner would check.
bool covers_table(Relation table, Relation index);
std::vector<pg::OpenRelation> covering_indexes(Relation table, AttrNumber column);

// For an answer that depends on every row of the table, as a sequential scan's does. Call it before
// the index is read. A row that is in the table and not yet in the index is then found by its
// writer, which checks the index's predicate locks last.
void begin_whole_scan(Relation table, Relation index);
void count_scan(Relation index);  // for pg_stat

// The position of a table's column among the INCLUDE columns.
std::optional<int> included_position(Relation index, AttrNumber column);

// Whether the user may read the indexed column of every row, and so may learn how many there are.
bool may_count_rows(Relation index);

// An index that a user named, and the indexes that hold its rows: itself, or its partitions.
struct NamedIndex {
    pg::OpenRelation index;
    std::vector<pg::OpenRelation> leaves;
};

// `check` sees the index before its partitions are locked.
NamedIndex open_named_index(Oid oid, void (*check)(Relation index));

}  // namespace quarry::index
