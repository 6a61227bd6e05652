#include "extension/pg/subtransaction.h"

extern "C" {
#include <access/xact.h>
#include <utils/resowner.h>
}

namespace quarry::pg {
namespace {

// The pending error lies in the subtransaction's memory. Raising it again copies it.
ErrorData* take_pending(MemoryContext lasting) {
    MemoryContext own = std::exchange(CurTransactionContext, lasting);
    try {
        call(ReThrowError, std::exchange(detail::pending_error, nullptr));
    } catch (const ServerError&) {
        CurTransactionContext = own;
    }
    return std::exchange(detail::pending_error, nullptr);
}

}  // namespace

ErrorData* attempt(const std::function<void()>& work) {
    MemoryContext context = CurrentMemoryContext;
    MemoryContext lasting = CurTransactionContext;
    ResourceOwner owner = CurrentResourceOwner;
    call(BeginInternalSubTransaction, nullptr);
    MemoryContextSwitchTo(context);
    ErrorData* error = nullptr;
    try {
        work();
        call(ReleaseCurrentSubTransaction);
    } catch (...) {
        detail::record_exception();
        error = take_pending(lasting);
        call(RollbackAndReleaseCurrentSubTransaction);
    }
    MemoryContextSwitchTo(context);
    CurrentResourceOwner = owner;
    for (const int kind : {ERRCODE_OPERATOR_INTERVENTION, ERRCODE_INSUFFICIENT_RESOURCES,
                           ERRCODE_TRANSACTION_ROLLBACK, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                           ERRCODE_SYSTEM_ERROR, ERRCODE_INTERNAL_ERROR}) {
        if (error != nullptr && ERRCODE_TO_CATEGORY(error->sqlerrcode) == kind) throw_on(error);
    }
    return error;
}

}  // namespace quarry::pg
