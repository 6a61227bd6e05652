// The three ways in which generated rows enter a table. All give the same rows.
#pragma once

#include "extension/populate/write/foreign_checks.h"
#include "extension/populate/write/partitions.h"

namespace quarry::populate {

// What COPY does around its rows. Statements may nest, and must end in the reverse order.
class Statement {
public:
    // Fires the BEFORE STATEMENT triggers.
    explicit Statement(const ParseState& checked);

    EState* state() const { return state_; }
    ResultRelInfo* result() const { return result_; }
    // Opens a partition when it first gets a row. Raises PostgreSQL's errors.
    ResultRelInfo* partition_for(TupleTableSlot* row);

    // Fires all AFTER triggers that are not deferred.
    void end();

private:
    EState* state_;
    ResultRelInfo* result_ = nullptr;
    ModifyTableState* modify_ = nullptr;
    struct PartitionTupleRouting* routing_ = nullptr;
};

inline bool has_transition_table(const Target& target) {
    const TriggerDesc* triggers = target.relation()->trigdesc;
    return triggers != nullptr && triggers->trig_insert_new_table;
}

// Through COPY's machinery, which serves any target. Returns how many rows no trigger dropped.
std::uint64_t copy_rows(const Target& target, ParseState* checked, Rows& rows);

// A row at a time, with every trigger but those that `checks` replaces. It serves a table or a
// partitioned one that has no transition table, and returns the same.
std::uint64_t insert_rows(const Target& target, Statement& statement, const ForeignChecks& checks,
                          Rows& rows);

// Each row in a statement and a subtransaction of its own, so that one which is refused is left
// out. It gives up if the first hundred all are. Returns how many it wrote.
std::uint64_t insert_accepted_rows(const Job& job, const ParseState& checked);

// As whole pages. The first locks the tables that take them, and gives null if there may be none.
std::unique_ptr<Partitions> leaves_for_pages(const Job& job, const ForeignChecks& checks);
void write_pages(const Job& job, Partitions& partitions, Statement& statement, Rows& rows,
                 bool indexes);

}  // namespace quarry::populate
