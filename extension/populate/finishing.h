// What is done to the chosen generators together, once each column has one.
#pragma once

#include "extension/populate/choosing.h"

namespace quarry::populate {

// Orders times, satisfies the remaining CHECKs, and leaves some values NULL.
void finish_generators(Target& target, Rules& rules, const Job& job, const Columns& chosen,
                       Style style);

}  // namespace quarry::populate
