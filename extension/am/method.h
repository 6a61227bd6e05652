// The callbacks of the access method, one file for each phase.
#pragma once

#include "extension/pg/server.h"

extern "C" {
#include <access/amapi.h>
#include <access/genam.h>
}

namespace quarry::index {

// build.cpp
IndexBuildResult* build(Relation table, Relation index, IndexInfo* info);
void build_empty(Relation index);

// insert.cpp
bool insert(Relation index, Datum* values, bool* nulls, ItemPointer tid, Relation table,
            IndexUniqueCheck unique, bool unchanged, IndexInfo* info);

// vacuum.cpp
IndexBulkDeleteResult* bulk_delete(IndexVacuumInfo* info, IndexBulkDeleteResult* result,
                                   IndexBulkDeleteCallback is_dead, void* state);
IndexBulkDeleteResult* vacuum_cleanup(IndexVacuumInfo* info, IndexBulkDeleteResult* result);
// Whether the snapshot sees any of the rows that the index has a vector for.
bool has_vector(Relation table, Relation index, Snapshot snapshot);
// If VACUUM could remove every vector of the index, does that now, so that it takes another length.
void forget_dead_vectors(Relation table, Relation index);

// scan.cpp
IndexScanDesc begin_scan(Relation index, int keys, int order_keys);
void rescan(IndexScanDesc scan, ScanKey keys, int key_count, ScanKey order, int order_count);
bool get_tuple(IndexScanDesc scan, ScanDirection direction);
void end_scan(IndexScanDesc scan);

}  // namespace quarry::index
