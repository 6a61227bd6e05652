// The generator profile(), which makes a column again from its planner statistics.
#pragma once

#include "extension/generate/call.h"

namespace quarry::generate {

inline constexpr Call::Names kProfileParameters{"common",     "shares",      "bounds", "n_distinct",
                                                "null_share", "correlation", "width"};

Term profile(Call& call);

}  // namespace quarry::generate
