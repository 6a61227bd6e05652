// Signatures in the backend: for inserts, queries and lsh_signature.
#pragma once

#include <vector>

#include "kernels/approximate/signature.h"

namespace quarry::approximate {

// Of one or more vectors. The session keeps the planes that it used last.
std::vector<Word> signatures(std::span<const float> values, const Hashing& hashing);

}  // namespace quarry::approximate
