// The conditions on one table's rows, and what is known so far of the rows that meet them.
#pragma once

#include "extension/pg/heap.h"
#include "extension/pg/payload.h"
#include "extension/search/pushdown.h"

namespace quarry::search {

// The lists are of clauses, in the order that they may be evaluated in.
struct Conditions {
    ScanState* node = nullptr;  // evaluates them; null if there are none
    List* all = NIL;
    List* pushed = NIL;           // those that the engine evaluates
    List* residual = NIL;         // those that an entry of the index may fail, apart from these
    PlanState* bitmap = nullptr;  // scans of other indexes, which find every row that passes

    // No row that fails them may be looked at in the order of distance.
    bool must_come_first = false;
    bool hide_rows = false;  // nor, likewise, one that fails those that the engine evaluates

    double rows = 0;  // the planner's estimates
    double bitmap_rows = 0;
};

class TableFilter {
public:
    enum class Stage : std::uint8_t {
        open,
        indexed,  // ids() has what other indexes found
        settled   // ids() has just the rows that are visible and pass
    };

    TableFilter(pg::HeapFetcher& heap, Relation table, Relation index,
                const Conditions& conditions);

    const Conditions& conditions() const { return conditions_; }
    Stage stage() const { return stage_; }
    const std::shared_ptr<const IdSet>& ids() const { return ids_; }
    const Condition& pushed();
    bool is_volatile() const { return is_volatile_; }

    // The values of the parameters that the conditions depend on. Nothing if those do not decide
    // which rows pass.
    std::optional<std::string> signature() const;
    // Forgets all that it knows.
    void reset();

    // For an entry of the index: the first by its id alone, and the second by its row.
    bool may_pass(std::uint64_t id) const { return !ids_ || ids_->contains(id); }
    bool passes(std::uint64_t id, TupleTableSlot* row);

    // The rest take it to a later stage.

    // Only if that is one B-tree, and finds no more than `most`. Returns how many it read.
    std::uint64_t try_btree(std::uint64_t most);
    void use_indexes();
    // A row that passes is in the fetcher when `visit`, if there is one, gets its id.
    void settle(const std::function<void(std::uint64_t id)>& visit = nullptr);
    // By a sequential scan, with further conditions.
    void settle_by_scan(List* more);

    // What the next stage, or such a scan, would take with vectors of this length.
    double narrowing_cost(double length) const;
    double scan_cost(List* more, double length) const;

private:
    bool holds(ExprState* conditions, TupleTableSlot* row) const;
    ExprState* prepared(List* conditions) const;
    void take(IdSet ids, Stage stage);

    pg::HeapFetcher& heap_;
    Relation table_;
    AttrNumber vector_column_;
    Conditions conditions_;
    Pushdown pushdown_;
    bool is_volatile_ = false;
    bool is_opaque_ = false;
    std::vector<std::pair<ExprState*, pg::Storage>> parameters_;
    ExprState* check_ = nullptr;
    ExprState* all_ = nullptr;

    Stage stage_ = Stage::open;
    std::shared_ptr<const IdSet> ids_;
    std::optional<Condition> pushed_;
    double bitmap_rows_ = 0;
    IdSet seen_;  // by volatile conditions; these are left out of the ids
};

}  // namespace quarry::search
