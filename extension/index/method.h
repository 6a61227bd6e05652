// The callbacks of the access method, one file for each phase.
#pragma once

#include "extension/pg/server.h"

extern "C" {
#include <access/amapi.h>
#include <access/genam.h>
}

namespace quarry::index {

// options.cpp
void define_options();
bytea* parse_options(Datum options, bool validate);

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

// scan.cpp
IndexScanDesc begin_scan(Relation index, int keys, int order_keys);
void rescan(IndexScanDesc scan, ScanKey keys, int key_count, ScanKey order, int order_count);
bool get_tuple(IndexScanDesc scan, ScanDirection direction);
void end_scan(IndexScanDesc scan);

}  // namespace quarry::index
