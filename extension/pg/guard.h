// The boundary between exceptions and longjmp.
//
// ereport(ERROR) jumps, and may pass only frames of plain data. So C++ calls PostgreSQL through
// guard(), which turns an error into an exception, and PostgreSQL calls C++ through entry(), which
// turns any exception back. A PostgreSQL error cannot be handled on the way: only the abort of the
// transaction releases the locks that it left held.
#pragma once

#include <exception>
#include <type_traits>
#include <utility>

#include "extension/pg/server.h"
#include "kernels/core/error.h"

namespace quarry::pg {

// Thrown for a PostgreSQL error. It is no std::exception, so that no handler takes it by accident.
struct ServerError {};

namespace detail {
inline ErrorData* pending_error = nullptr;
inline bool abandoning = false;  // see make_in

void run_guarded(void (*function)(void*), void* argument);
void record_exception() noexcept;
[[noreturn]] void raise_pending();
}  // namespace detail

// Runs code that may raise a PostgreSQL error. No object with a destructor may live inside it.
template <typename Function>
auto guard(Function function) {
    using Result = decltype(function());
    if constexpr (std::is_void_v<Result>) {
        detail::run_guarded([](void* own) { (*static_cast<Function*>(own))(); }, &function);
    } else {
        static_assert(std::is_trivially_destructible_v<Result>);
        Result result{};
        guard([&] { result = function(); });
        return result;
    }
}

// Calls one function of PostgreSQL.
template <typename Function, typename... Arguments>
auto call(Function* function, Arguments... arguments) {
    return guard([&] { return function(arguments...); });
}

// Runs C++ on behalf of PostgreSQL.
template <typename Function>
auto entry(const Function& function) -> decltype(function()) {
    try {
        if constexpr (std::is_void_v<decltype(function())>) {
            function();
            if (detail::pending_error == nullptr) return;
        } else {
            auto result = function();
            if (detail::pending_error == nullptr) return result;
        }
    } catch (...) {
        detail::record_exception();
    }
    detail::raise_pending();
}

// For destructors. After a PostgreSQL error it does nothing, since the abort releases everything.
// An error of its own is raised by the next guard() or at the end of the entry().
template <typename Function>
void release(const Function& function) noexcept {
    if (detail::abandoning) return;
    try {
        guard(function);
    } catch (...) {
        detail::record_exception();
    }
}

// For a handler of ServerError that throws it on: puts "SUBJECT: " before the message of an error
// about a value or about syntax.
void name_subject(std::string_view subject) noexcept;

void report(int level, const Error& error);
void notice(const std::string& message, const char* hint = nullptr);

inline void check_interrupts() {
    if (INTERRUPTS_PENDING_CONDITION()) guard([] { CHECK_FOR_INTERRUPTS(); });
}

}  // namespace quarry::pg
