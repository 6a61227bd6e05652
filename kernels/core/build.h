#pragma once

namespace quarry {

// The extension, the engine and the CUDA module share structs, so each refuses a partner whose
// build differs. The Makefile derives this from the version and from all their sources.
extern const char* const kBuild;

}  // namespace quarry
