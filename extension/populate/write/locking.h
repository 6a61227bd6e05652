// Locks that COPY would not take, and that make a load several times as fast. They last until the
// transaction ends.
#pragma once

#include "extension/pg/guard.h"

extern "C" {
#include <access/xact.h>
#include <nodes/params.h>
#include <storage/lmgr.h>
}

namespace quarry::populate {

enum class Locking : std::uint8_t {
    never,    // the load is over too soon to gain
    owned,    // on tables that are locked against everyone already
    briefly,  // on any, since the transaction ends with the statement
    always
};

// Whether the client's own statement made this call, and is its transaction. Every procedural
// language, and SPI, puts itself on the stack of error contexts, where a client's statement has
// only its parameters.
inline bool ends_with_statement() {
    for (const ErrorContextCallback* caller = error_context_stack; caller != nullptr;
         caller = caller->previous) {
        if (caller->callback != ParamsErrorCallback) return false;
    }
    return !IsTransactionBlock() && (MyXactFlags & XACT_FLAGS_PIPELINING) == 0;
}

inline bool may_lock(Relation table, Locking locking) {
    return locking == Locking::always || locking == Locking::briefly ||
           (locking != Locking::never &&
            (table->rd_islocaltemp || CheckRelationLockedByMe(table, AccessExclusiveLock, false)));
}

}  // namespace quarry::populate
