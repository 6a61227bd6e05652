// The generators that draw from a distribution or among options, and those that adjust a draw.
#pragma once

#include "extension/generate/call.h"

namespace quarry::generate {

Term distribution(Call& call, Distribution which);
Term choice(Call& call);
Term nullable(Call& call);
Term clamp(Call& call);

}  // namespace quarry::generate
