#include "kernels/core/sticky_errors.h"

#include <gtest/gtest.h>

#include <fstream>

namespace quarry {
namespace {

TEST(StickyErrors, IncludeAllAfterWhichTheToolkitSaysToRelaunch) {
    std::ifstream header(QUARRY_CUDA_HOME "/include/driver_types.h");
    if (!header) GTEST_SKIP() << "the CUDA Toolkit is not installed";
    int fatal = 0;
    bool relaunch = false;
    for (std::string word; header >> word;) {
        if (word == "/**") relaunch = false;
        if (word.starts_with("relaunched")) relaunch = true;
        int number = 0;
        if (word != "=" || !relaunch || !(header >> number)) continue;
        EXPECT_TRUE(is_sticky(number)) << number;
        ++fatal;
    }
    EXPECT_GE(fatal, 9);
}

TEST(StickyErrors, LeaveOutLackOfMemory) { EXPECT_FALSE(is_sticky(2)); }

}  // namespace
}  // namespace quarry
