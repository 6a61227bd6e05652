// A bit for the hash of each key in a B-tree. Reading the whole index for it is quicker than
// looking up many new keys, most of which it then shows to be absent.
#pragma once

#include <vector>

#include "extension/pg/guard.h"

extern "C" {
#include <utils/snapshot.h>
}

namespace quarry::populate {

// All functions raise PostgreSQL's errors.
class IndexSummary {
public:
    // Whether equal keys have equal bytes, and the index is small beside so many lookups.
    static bool pays(Relation index, std::int64_t existing, std::int64_t lookups);

    // Has every key that the snapshot sees.
    void read(Relation table, Relation index, Snapshot snapshot, std::int64_t existing);

    // True until it is read.
    bool may_have(const Datum* values, const bool* nulls) const;

private:
    std::size_t bit_of(const Datum* values, const bool* nulls) const;

    Relation index_ = nullptr;
    std::vector<bool> bits_;
};

}  // namespace quarry::populate
