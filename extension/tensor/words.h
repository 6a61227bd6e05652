// The words of a text, whatever its script, case and Unicode form.
#pragma once

#include "kernels/tensor/text.h"

namespace quarry::tensor {

// From the server's encoding. See WordSplitter::finish.
std::string words_of(std::string_view text, WordSplitter::Hyphens hyphens, Progress& progress);

}  // namespace quarry::tensor
