// The one way to go on after a PostgreSQL error.
#pragma once

#include <functional>

#include "extension/pg/guard.h"

namespace quarry::pg {

// Runs the work in a subtransaction. If it fails, that is rolled back and the error is returned, to
// last as long as the transaction. An error that is no fault of the work's, such as a cancellation
// or a deadlock, is thrown on.
ErrorData* attempt(const std::function<void()>& work);

[[noreturn]] inline void throw_on(ErrorData* error) {
    detail::pending_error = error;
    throw ServerError();
}

}  // namespace quarry::pg
