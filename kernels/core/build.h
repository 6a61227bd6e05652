#pragma once

namespace quarry {

// The extension, the engine and the CUDA module share structs, so each refuses a partner whose
// build differs. The Makefile derives this from the version and the headers that they share.
extern const char* const kBuild;

}  // namespace quarry
