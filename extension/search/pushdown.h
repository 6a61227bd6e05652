// Conditions on an index's INCLUDE columns, which the engine evaluates.
#pragma once

#include <map>

#include "extension/pg/function.h"
#include "kernels/search/filter.h"

extern "C" {
#include <nodes/execnodes.h>
}

namespace quarry::search {

struct IncludedColumns {
    Index relation;  // the table's number in the Vars
    std::span<const int16> columns;

    static IncludedColumns of(Index relation, Relation index) {
        return {relation,
                std::span(index->rd_index->indkey.values, index->rd_index->indnatts).subspan(1)};
    }
};

// Plain C.
bool is_pushable(Node* clause, const IncludedColumns& included);

class Pushdown {
public:
    // All the clauses are pushable. The node's context evaluates what they compare columns with.
    Pushdown(List* clauses, const IncludedColumns& included, PlanState* node)
        : clauses_(clauses), included_(included), node_(node) {}

    // With the parameters as they are now.
    Condition evaluate();

private:
    Condition combine(List* clauses, Condition::Kind kind);
    Condition translate(Node* clause);
    pg::Value value_of(Node* expression);

    List* clauses_;
    IncludedColumns included_;
    PlanState* node_;
    std::map<Node*, ExprState*> states_;
};

}  // namespace quarry::search
