// A SELECT of some columns of a relation. PostgreSQL rewrites and plans it, so views, row security,
// partition pruning and privileges are its work. If the plan only scans tables, quarry reads their
// pages itself; otherwise the executor runs it.
#pragma once

#include "extension/pg/relation.h"
#include "extension/source/encoder.h"

extern "C" {
#include <executor/execdesc.h>
}

namespace quarry::source {

struct Select {
    Relation relation;
    std::vector<AttrNumber> columns;

    // The tables under it, which number the rows: see Source::parts().
    std::span<const pg::OpenRelation> parts;
    std::uint64_t id_base = 0;

    // Reads just this table, as a part of a parent that the caller has checked. As in a query on
    // the parent, its own privileges and policies then do not apply.
    bool as_partition = false;
};

// The rows of one heap table that pass some conditions, and expressions of each.
struct TableScan {
    Oid table = InvalidOid;
    List* conditions = NIL;
    List* targets = NIL;
    std::uint64_t id_base = 0;
    std::size_t shared_at = 0;  // its place in the memory of a parallel scan
    bool as_indexed = false;    // a row's id is that of its HOT chain's root, as in an index

    // For the leader only.
    // A further condition, in plain C, for a scan without workers. It gets a row and its id.
    std::function<bool(TupleTableSlot*, std::uint64_t)> test = nullptr;
    std::uint64_t bytes = 0;  // with its TOAST table
    bool temporary = false;

    void put(protocol::Writer& out) const;
    static TableScan get(protocol::Message& message);
};

// Nothing unless those are all that it does, and any process may evaluate their expressions. They
// are in the current memory context, and the caller's privileges have been checked.
std::optional<std::vector<TableScan>> table_scans(const Select& select);

// The same, but left to the executor's own nodes, which are started and never run. So their
// expressions may be any, subqueries too.
class StartedScans {
public:
    explicit StartedScans(const Select& select);
    StartedScans(const StartedScans&) = delete;
    StartedScans& operator=(const StartedScans&) = delete;
    ~StartedScans();

    // Sequential and bitmap scans. None unless those are all that the plan does.
    std::span<ScanState* const> scans() const { return scans_; }
    // Whether row security or a security barrier hides the rows that they leave out.
    bool hide_rows() const { return hide_rows_; }

private:
    QueryDesc* query_ = nullptr;
    std::vector<ScanState*> scans_;
    bool hide_rows_ = false;
};

// Under the statement's snapshot, in a parallel plan if the planner likes.
void run_select(const Select& select, const std::function<void(const Row&)>& receive);

}  // namespace quarry::source
