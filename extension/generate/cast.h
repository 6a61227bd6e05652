// Brings values to a column's type, as an assignment does. Failing that, text is read as input, and
// anything becomes JSON.
#pragma once

#include "extension/generate/storage.h"

extern "C" {
#include <nodes/execnodes.h>
}

namespace quarry::generate {

class Cast {
public:
    Cast() = default;  // changes nothing

    // Nothing if there is none. What it prepares lives in the current memory context.
    static std::optional<Cast> find(Oid type, std::int32_t modifier, const ColumnType& column);

    bool changes_nothing() const { return state_ == nullptr; }

    // NULLs go through it too, since a domain may forbid them. Raises PostgreSQL's errors.
    NullableDatum operator()(NullableDatum value) const;

private:
    ExprState* state_ = nullptr;
    ExprContext* context_ = nullptr;
};

}  // namespace quarry::generate
