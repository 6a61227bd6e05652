// One table of a search, with its plan's expressions.
#pragma once

#include "extension/planner/scan_plan.h"
#include "extension/planner/score.h"

namespace quarry::planner {

class TableNode {
public:
    TableNode(CustomScanState* node, int flags);

    CustomScanState* state() const { return node_; }
    const ScanPlan& plan() const { return plan_; }
    const search::Conditions& conditions() const { return conditions_; }
    List* bounds() const { return bounds_; }

    // Opens the index when it is first needed. Rows get this number above their TID.
    search::ScannedTable& open(std::uint64_t number);
    search::ScannedTable* opened() { return table_ ? &*table_ : nullptr; }
    void close();

    // With the parameters as they are now. bind() forgets what was known of the rows that pass if
    // they may be others, and returns the filter's signature.
    std::optional<std::string> bind();
    search::ScanRequest request();
    // Widens the request's bound to this table's. Returns false if no row can be within that.
    bool widen(search::ScanRequest& request, const search::BestValue& best, bool is_first);

    // Lets rows come from the index alone, if it has all that they need.
    void allow_index_only();
    // Whether all that it evaluates before a search can be evaluated for a later outer row.
    bool can_prefetch() const;

    // Of the row in the slot.
    TupleTableSlot* project();
    // For EvalPlanQual.
    bool recheck(TupleTableSlot* row);

private:
    class Table final : public search::ScannedTable {
    public:
        Table(TableNode& node, std::uint64_t number);

        void begin_row() override;
        std::optional<double> measure() override { return node_.measure(heap.row()); }
        bool is_within_bounds(std::optional<double> own) override {
            return node_.is_within_bounds(own, heap.row());
        }
        void set_value(std::optional<double> own) override { node_.set_value(own); }

    private:
        TableNode& node_;
    };

    struct Limit {
        Arithmetic score;
        ScanPlan::BoundKind kind;
        ExprState* value;
        bool is_float4;
    };

    void prepare();
    List* with_known_value(List* expressions) const;
    pg::Value evaluate(ExprState* expression) const;
    std::optional<double> measure(TupleTableSlot* row) const;
    bool is_within_bounds(std::optional<double> value, TupleTableSlot* row) const;
    void set_value(std::optional<double> value) const;

    CustomScanState* node_;
    ExprContext* context_;
    ScanPlan plan_;
    Node* call_;
    search::Conditions conditions_;
    List* bounds_ = NIL;
    List* outputs_ = NIL;  // and the bounds, with the call's value in the place of the call

    ExprState* all_state_ = nullptr;
    ExprState* bounds_state_ = nullptr;
    ExprState* call_state_ = nullptr;
    ExprState* query_ = nullptr;
    ExprState* offset_ = nullptr;
    ExprState* count_ = nullptr;
    std::vector<Limit> limits_;

    std::optional<Table> table_;
    std::optional<std::string> signature_;
};

}  // namespace quarry::planner
