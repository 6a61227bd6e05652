#include "kernels/core/cache_size.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "kernels/core/portable.h"
#include "kernels/core/scratch_folder.h"

namespace quarry {
namespace {

class ListedCaches : public ::testing::Test {
protected:
    void add(const std::filesystem::path& core, const char* sharers, const char* size) const {
        root_.write(core / "cache/index3/shared_cpu_list", sharers);
        root_.write(core / "cache/index3/size", size);
    }

    std::size_t bytes() const { return listed_cache_bytes(root_.path()); }

private:
    testing::ScratchFolder root_;
};

TEST_F(ListedCaches, CountOnceHoweverManyCoresShareThem) {
    add("cpu0", "0-1", "32768K");
    add("cpu1", "0-1", "32768K");
    EXPECT_EQ(bytes(), 32 * kMiB);
    add("cpu2", "2,10", "98304K");
    add("cpu10", "2,10", "98304K");
    EXPECT_EQ(bytes(), 128 * kMiB);
}

TEST_F(ListedCaches, AreNoneWhereTheListIsMissingOrUnreadable) {
    EXPECT_EQ(bytes(), 0);
    add("cpu0", "", "32768K");
    add("cpu1", "1", "unknown");
    EXPECT_EQ(bytes(), 0);
}

}  // namespace
}  // namespace quarry
