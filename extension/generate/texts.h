// The generators of text and bytes.
#pragma once

#include "extension/generate/call.h"

namespace quarry::generate {

Term words(Call& call);
Term title(Call& call);
Term sentence(Call& call);
Term letters(Call& call);
Term bytes(Call& call);
Term pattern(Call& call);
Term regex(Call& call);
Term phone(Call& call);
Term uuid(Call& call);
Term uuid7(Call& call);
Term first_name(Call& call);
Term last_name(Call& call);
Term city(Call& call);
Term company(Call& call);
Term email(Call& call);

}  // namespace quarry::generate
