// What the functions of aggregates share.
#pragma once

#include "extension/pg/function.h"

namespace quarry::pg {

// Where the state of the current group lives.
inline MemoryContext group_context(const Call& call) {
    MemoryContext context = nullptr;
    if (AggCheckCallContext(call.info(), &context) != 0) return context;
    throw Error(sqlstate::feature_not_supported, {"this function is only for use by an aggregate"});
}

}  // namespace quarry::pg
