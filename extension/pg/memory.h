// C++ objects and PostgreSQL's memory contexts.
#pragma once

#include <memory>

#include "extension/pg/function.h"

namespace quarry::pg {

// Makes state that outlives a call. It is destroyed with the context, after an error too, so its
// destructor must not call PostgreSQL: release() then does nothing.
template <typename T, typename... Arguments>
T* make_in(MemoryContext context, Arguments&&... arguments) {
    auto* callback = static_cast<MemoryContextCallback*>(
        call(MemoryContextAlloc, context, sizeof(MemoryContextCallback)));
    T* object = new T(std::forward<Arguments>(arguments)...);
    callback->func = [](void* owned) {
        const bool outer = std::exchange(detail::abandoning, true);
        delete static_cast<T*>(owned);
        detail::abandoning = outer;
    };
    callback->arg = object;
    MemoryContextRegisterResetCallback(context, callback);
    return object;
}

// The one T of the expression that makes this call.
template <typename T>
T& kept_between_calls(const Call& call) {
    FmgrInfo& function = *call.info()->flinfo;
    if (function.fn_extra == nullptr) function.fn_extra = make_in<T>(function.fn_mcxt);
    return *static_cast<T*>(function.fn_extra);
}

// Makes a context the current one for as long as this lives.
class InContext {
public:
    explicit InContext(MemoryContext context) : outer_(MemoryContextSwitchTo(context)) {}
    InContext(const InContext&) = delete;
    InContext& operator=(const InContext&) = delete;
    ~InContext() { MemoryContextSwitchTo(outer_); }

private:
    MemoryContext outer_;
};

// A context for what PostgreSQL allocates on the way, such as detoasted values.
class Scratch {
public:
    Scratch()
        : context_(guard([] {
              return AllocSetContextCreate(CurrentMemoryContext, "quarry", ALLOCSET_DEFAULT_SIZES);
          })) {}
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() {
        release([&] { MemoryContextDelete(context_); });
    }

    // Empties the context, and makes it the current one for as long as this lives.
    class Use : InContext {
    public:
        explicit Use(const Scratch& scratch)
            : InContext((MemoryContextReset(scratch.context_), scratch.context_)) {}
    };

private:
    MemoryContext context_;
};

}  // namespace quarry::pg
