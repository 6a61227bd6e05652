#include "kernels/core/build.h"

namespace quarry {

const char* const kBuild = QUARRY_BUILD;

}  // namespace quarry
