// The generators of keys and other series, which follow the number of the row.
#pragma once

#include "extension/generate/call.h"

namespace quarry::generate {

Term serial(Call& call);
Term timeline(Call& call);
Term shuffle(Call& call);
Term scramble(Call& call);
Term key(Call& call);
Term reference(Call& call);
Term table_rows(Call& call);

}  // namespace quarry::generate
