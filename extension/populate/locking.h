// Locks that COPY would not take, and that make a load several times as fast. They last until the
// transaction ends.
#pragma once

#include "extension/pg/guard.h"

extern "C" {
#include <access/xact.h>
#include <storage/lmgr.h>
}

namespace quarry::populate {

enum class Locking : std::uint8_t {
    never,    // the load is over too soon to gain
    owned,    // on tables that are locked against everyone already
    briefly,  // also if the transaction ends with the statement
    always
};

inline bool may_lock(Relation table, Locking locking) {
    return locking == Locking::always || (locking == Locking::briefly && !IsTransactionBlock()) ||
           (locking != Locking::never &&
            (table->rd_islocaltemp || CheckRelationLockedByMe(table, AccessExclusiveLock, false)));
}

}  // namespace quarry::populate
