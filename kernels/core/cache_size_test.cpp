#include "kernels/core/cache_size.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "kernels/core/error.h"
#include "kernels/core/portable.h"

namespace quarry {
namespace {

class ListedCaches : public ::testing::Test {
protected:
    void TearDown() override { std::filesystem::remove_all(root_); }

    void add(const char* core, const char* sharers, const char* size) const {
        const std::filesystem::path cache = root_ / core / "cache/index3";
        std::filesystem::create_directories(cache);
        std::ofstream(cache / "shared_cpu_list") << sharers << "\n";
        std::ofstream(cache / "size") << size << "\n";
    }

    std::size_t bytes() const { return listed_cache_bytes(root_); }

private:
    std::filesystem::path root_ =
        std::filesystem::temp_directory_path() / concat("quarry-caches-", getpid());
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
