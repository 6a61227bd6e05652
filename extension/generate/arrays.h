// The generators of vectors, arrays and ranges.
#pragma once

#include "extension/generate/call.h"

namespace quarry::generate {

Term vector(Call& call);
Term array_of(Call& call);
Term period(Call& call);

bool is_array(const Term& term);
Term array(const Terms& terms, Register length, std::vector<Term> elements);

}  // namespace quarry::generate
