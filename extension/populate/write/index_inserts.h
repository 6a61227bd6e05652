// Inserts new rows into a table's indexes. B-trees get them in sorted batches, which reach each
// leaf once and keep the pages above it in the cache.
#pragma once

#include <vector>

#include "extension/pg/guard.h"

extern "C" {
#include <nodes/execnodes.h>
}

struct Tuplesortstate;

namespace quarry::populate {

// But for the constructor, methods raise PostgreSQL's errors.
class IndexInserts {
public:
    // The table's indexes must be open. `existing` is about how many rows it has. With too little
    // memory, nothing is sorted.
    IndexInserts(ResultRelInfo* table, EState* state, std::uint64_t existing, std::size_t memory);

    void add(HeapTuple tuple);
    // Inserts what is waiting.
    void flush();

private:
    struct Sorted {
        Relation index;
        IndexInfo* info;
        Tuplesortstate* batch = nullptr;
    };

    ResultRelInfo* table_;
    EState* state_;
    TupleTableSlot* row_;
    std::vector<Sorted> sorted_;
    std::size_t memory_;  // for each of those
    std::uint64_t existing_;
    std::uint64_t waiting_ = 0;
};

}  // namespace quarry::populate
