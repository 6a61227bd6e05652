#include "extension/pg/guard.h"

#include <cstdio>
#include <cstring>
#include <new>

namespace quarry::pg::detail {
namespace {

// The context must outlive the destructors that run before the error is raised again.
void keep_error() {
    MemoryContextSwitchTo(CurTransactionContext != nullptr ? CurTransactionContext
                                                           : TopMemoryContext);
    pending_error = CopyErrorData();
    FlushErrorState();
}

// The texts are never formats: users' values in them stay text.
void report(int level, const char* state, const char* message, const char* detail,
            const char* hint) {
    guard([&] {
        ereport(level, errcode(MAKE_SQLSTATE(state[0], state[1], state[2], state[3], state[4])),
                errmsg_internal("%s", message), *detail != 0 ? errdetail_internal("%s", detail) : 0,
                *hint != 0 ? errhint("%s", hint) : 0);
    });
}

void report_current() {
    try {
        throw;
    } catch (const Error& error) {
        pg::report(ERROR, error);
    } catch (const std::bad_alloc&) {
        report(ERROR, sqlstate::out_of_memory, "out of memory", "", "");
    } catch (const std::exception& error) {
        report(ERROR, sqlstate::internal_error, error.what(), "", "");
    } catch (...) {
        report(ERROR, sqlstate::internal_error, "quarry failed for an unknown reason", "", "");
    }
}

}  // namespace

// PG_TRY, but safe against an exception that passes through it.
void run_guarded(void (*function)(void*), void* argument) {
    if (pending_error != nullptr) throw ServerError();
    struct Stacks {
        sigjmp_buf* exceptions = PG_exception_stack;
        ErrorContextCallback* contexts = error_context_stack;

        ~Stacks() {
            PG_exception_stack = exceptions;
            error_context_stack = contexts;
        }
    };
    {
        const Stacks outer;
        sigjmp_buf target;
        if (sigsetjmp(target, 0) == 0) {
            PG_exception_stack = &target;
            function(argument);
            return;
        }
    }
    keep_error();
    throw ServerError();
}

void record_exception() noexcept {
    try {
        if (pending_error == nullptr) report_current();
    } catch (const ServerError&) {
        return;  // It is pending now.
    }
}

void raise_pending() { ReThrowError(std::exchange(pending_error, nullptr)); }

}  // namespace quarry::pg::detail

void quarry::pg::name_subject(std::string_view subject) noexcept {
    ErrorData& error = *detail::pending_error;
    const int kind = ERRCODE_TO_CATEGORY(error.sqlerrcode);
    if (kind != ERRCODE_DATA_EXCEPTION && kind != ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION &&
        kind != ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION &&
        kind != ERRCODE_FEATURE_NOT_SUPPORTED) {
        return;
    }
    const std::size_t bytes = subject.size() + std::strlen(error.message) + sizeof ": ";
    if (!AllocSizeIsValid(bytes)) return;
    auto* message = static_cast<char*>(
        MemoryContextAllocExtended(error.assoc_context, bytes, MCXT_ALLOC_NO_OOM));
    if (message == nullptr) return;
    std::snprintf(message, bytes, "%.*s: %s", static_cast<int>(subject.size()), subject.data(),
                  error.message);
    error.message = message;
    error.cursorpos = 0;  // It would point into the caller's statement.
}

void quarry::pg::report(int level, const Error& error) {
    detail::report(level, error.sqlstate().c_str(), error.what(), error.text().detail.c_str(),
                   error.text().hint.c_str());
}

void quarry::pg::notice(const std::string& message, const char* hint) {
    guard([&] {
        ereport(NOTICE, errmsg_internal("%s", message.c_str()),
                hint != nullptr ? errhint("%s", hint) : 0);
    });
}
