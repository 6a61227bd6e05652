// Three ways to find the rows of a table that may pass some conditions. Ids are as in an index.
#pragma once

#include "extension/source/select.h"
#include "kernels/search/id_set.h"

namespace quarry::search {

// Whether a tree of bitmap scans is one scan of a B-tree, which can be stopped early.
bool is_btree_scan(const PlanState* bitmap);

// Nothing if there are more than `most`.
std::optional<IdSet> ids_in_btree(Relation table, PlanState* bitmap, std::uint64_t most);

IdSet ids_in_bitmap(Relation table, PlanState* bitmap);

// The visible rows that do pass, with parallel workers unless the scan has a test.
IdSet ids_in_heap(source::TableScan scan);

}  // namespace quarry::search
