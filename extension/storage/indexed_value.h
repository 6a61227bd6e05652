// What an index would store for a row of its table: a column, or an expression's value.
#pragma once

#include <optional>

#include "extension/pg/function.h"

extern "C" {
#include <nodes/execnodes.h>
}

namespace quarry::index {

// It lives in the memory context that is current when it is made, and holds nothing else.
class IndexedValue {
public:
    explicit IndexedValue(Relation index);

    // In the current memory context. Nothing, too, for a row that a partial index leaves out.
    pg::Value of(TupleTableSlot* row) const;

private:
    AttrNumber column_;
    ExprContext* context_ = nullptr;
    ExprState* expression_ = nullptr;
    ExprState* predicate_ = nullptr;
};

// The length of the first vector that a snapshot sees, of those that belong in the index. It reads
// the table, so it does not depend on what the index holds.
std::optional<std::uint32_t> visible_length(Relation index, Snapshot snapshot);

}  // namespace quarry::index
