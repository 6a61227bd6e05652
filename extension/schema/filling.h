// Runs the loads of a plan.
#pragma once

#include "extension/schema/plan.h"
#include "extension/schema/steps.h"

namespace quarry::schema {

void fill(Steps& steps, const Report& report);

}  // namespace quarry::schema
