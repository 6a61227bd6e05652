// A relation's vectors and keys, read row by row.
#pragma once

#include <functional>
#include <span>

#include "extension/pg/relation.h"
#include "kernels/core/tile.h"
#include "kernels/vector/distance.h"

namespace quarry::pg {

struct VectorColumns {
    Column vector;
    Column key;
    Vector (*read_ragged)(Datum value) = nullptr;  // for a column that holds no vectors
    std::optional<Column> label = std::nullopt;
};

struct VectorScan {
    Relation relation;
    VectorColumns columns;

    // The tables that a scan of the relation reads. A row's id is then its TID under its table's
    // position here; with none, it is the row's place in the scan.
    std::span<const Oid> tables = {};
    std::uint64_t id_base = 0;
    bool as_partition = false;  // see Select
};

// A row's payload is its label, if there is one, and its key. NULL vectors are left out. An error
// that a vector causes, in `receive` too if it is a data_exception, names the row.
void read_vectors(const VectorScan& scan, const std::function<void(const Row&)>& receive);

struct PointScan {
    Relation relation;
    Column vector;
    std::optional<Column> key;
    bool as_partition = false;
};

// For jobs that need no ids, and that skip a vector with a NULL in it as they do a NULL vector.
// Returns how many rows were skipped. Errors name the row as above, if there is a key.
std::uint64_t read_points(const PointScan& scan,
                          const std::function<void(Vector, Value key)>& receive);

}  // namespace quarry::pg
