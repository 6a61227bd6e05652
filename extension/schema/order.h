// The order in which a plan fills its tables: parents first, and cycles opened where that costs
// least.
#pragma once

#include "extension/schema/steps.h"

namespace quarry::schema {

// Of those that have no place in the order yet.
std::set<const Step*> ancestors(const Steps& steps, const Step& step);

// Also marks the keys that refer ahead, and the tables whose keys those need beforehand.
void put_in_order(Steps& steps);

}  // namespace quarry::schema
