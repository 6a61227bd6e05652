// The part of a column's text that PostgreSQL's own evaluator runs.
#pragma once

#include "extension/generate/encoder.h"

namespace quarry::generate {

class SqlExpression {
public:
    // Takes a raw parse tree with $1, $2 and on, of these types. Throws if it would run a user's
    // code, read a table, or differ from one call to the next. What it prepares lives in the
    // current memory context.
    SqlExpression(const Node* tree, std::span<const Oid> parameters);

    Oid type() const { return type_; }
    std::int32_t modifier() const { return modifier_; }

    // The results are in the current memory context. Returns the bytes that they take there, and
    // stops early once those pass `most_bytes`.
    std::size_t evaluate(std::span<const Datums> parameters, std::size_t rows,
                         const Values& results, std::size_t most_bytes) const;

private:
    ExprState* state_ = nullptr;
    ExprContext* context_ = nullptr;
    Oid type_ = InvalidOid;
    std::int32_t modifier_ = -1;
    int16 bytes_ = 0;
    bool by_value_ = false;
};

// That a CASE would give them.
Oid common_type(std::span<const Oid> types);

}  // namespace quarry::generate
