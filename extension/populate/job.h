// What a load is to write.
#pragma once

#include "extension/populate/key_stores.h"
#include "extension/populate/sequence_keys.h"

namespace quarry::populate {

// A load that is written in parts, which are to add up to what it would give in one.
struct Whole {
    generate::RowRange range;
    std::vector<std::optional<std::int64_t>> serial_bounds;  // for each column
};

// Its columns have their generators.
struct Job {
    const Target& target;
    const Rules& rules;
    std::int64_t rows = 0;
    bool or_fewer = false;      // if its keys have no room for so many
    std::int64_t existing = 0;  // rows that the table has
    std::optional<std::int64_t> first_row =
        std::nullopt;  // of a range that does not depend on those
    std::uint64_t seed = 0;
    const char* name = "populate";                            // a literal, for quarry.activity
    ParentRows parent_rows = {};                              // with those that are to come
    std::function<const Job*(Oid table)> job_of = {};         // if it is yet to be written
    const Whole* whole = nullptr;                             // if its range is a part of one
    std::string table = {};                                   // its key in a schema's `tables`
    std::shared_ptr<const ParentKeys> old_parents = nullptr;  // that get no rows per parent
    std::shared_ptr<SequenceKeys> sequences = std::make_shared<SequenceKeys>();
    std::shared_ptr<KeyStores> stores = std::make_shared<KeyStores>();
    bool frozen = false;  // as by COPY FREEZE

    // Whether every row is kept, so that any of them can be generated again from its number.
    bool remakeable = false;
    // Of rows per parent, if those are all that job's, and are taken by their numbers.
    const Job* numbered_parent = nullptr;
    bool parent_intact = false;  // whether nothing can have changed them since they were written

    generate::RowRange range() const { return {rows, first_row.value_or(existing + 1)}; }
};

// Precomputed keys are those of the rows that will be written, after the same rejections.
// Rows that are only counted take no numbers from a sequence.
// Remade rows are those of a remakeable job, and may be made in any order.
enum class Purpose : std::uint8_t { writing, precomputed, remade, counting };

}  // namespace quarry::populate
