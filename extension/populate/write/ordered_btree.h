// Builds a B-tree without a sort, from a heap whose keys ascend. Any number of processes each make
// the leaves for a slice of the heap, and the leader then puts the upper levels on them. All the
// functions raise PostgreSQL's errors.
#pragma once

#include <atomic>
#include <optional>

#include "extension/pg/guard.h"

extern "C" {
#include <storage/condition_variable.h>

struct BulkWriteState;
}

namespace quarry::populate {

// Whether the index has integers and times alone, which ascend on the table's first page.
bool looks_ordered(Relation table, Relation index);

// It may lie in shared memory. The index's file must be empty, and no other transaction may have
// rows in the table.
class OrderedBuild {
public:
    OrderedBuild(Relation table, Relation index);

    // Takes slices until none is left.
    void write_leaves(Relation table, Relation index);
    bool is_taken() const { return taken_ >= heap_pages_; }

    // For the leader, once all processes have returned from that. Returns the number of entries, or
    // nothing if a key is out of order after all: the file is then spoilt.
    std::optional<std::uint64_t> finish(Relation index);

private:
    void write_slice(Relation table, Relation index, std::uint64_t begin);
    BlockNumber take_blocks(Relation index, std::uint64_t begin, BlockNumber count);

    BlockNumber heap_pages_;
    BlockNumber slice_pages_;
    BulkWriteState* sync_ = nullptr;  // in the leader's memory
    std::atomic<std::uint64_t> taken_ = 0;
    std::atomic<std::uint64_t> placed_ = 0;  // the slice that starts here has its turn
    std::atomic<BlockNumber> leaves_ = 0;
    std::atomic<std::uint64_t> entries_ = 0;
    std::atomic<bool> out_of_order_ = false;
    ConditionVariable changed_{};
};

}  // namespace quarry::populate
