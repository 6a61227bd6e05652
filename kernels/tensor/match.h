// The comparator for one pair of tensors. Each method gives the score that tensor.h defines.
#pragma once

#include <optional>

#include "kernels/tensor/tensor.h"

namespace quarry::tensor {

// Walks both lists of hashes, a vector of each at a time.
double match_by_merge(const View& a, const View& b);

// Tests each term of `probing` against the other's filter, and looks the survivors up.
double match_by_filter(const View& probing, const View& filtered);

// By whichever method is faster for this pair.
double match(const View& a, const View& b);

// Where a hash is in a tensor.
std::optional<std::uint32_t> find(const View& tensor, Hash hash);

}  // namespace quarry::tensor
