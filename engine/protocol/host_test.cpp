#include "engine/protocol/host.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "kernels/core/error.h"

namespace quarry {
namespace {

class Cgroups : public ::testing::Test {
protected:
    void TearDown() override { std::filesystem::remove_all(root_); }

    void write(const std::filesystem::path& path, const char* text) const {
        std::filesystem::create_directories((root_ / path).parent_path());
        std::ofstream(root_ / path) << text << "\n";
    }

    HostLimits limits() const { return within_cgroups({8000, 16}, root_); }

private:
    std::filesystem::path root_ =
        std::filesystem::temp_directory_path() / concat("quarry-cgroups-", getpid());
};

TEST_F(Cgroups, LeaveAnUnlimitedMachineAlone) {
    write("proc/self/cgroup", "0::/a");
    write("sys/fs/cgroup/a/memory.max", "max");
    write("sys/fs/cgroup/a/cpu.max", "max 100000");
    EXPECT_EQ(limits().bytes, 8000);
    EXPECT_EQ(limits().cores, 16);
}

TEST_F(Cgroups, TakeTheTightestAncestorInVersion2) {
    write("proc/self/cgroup", "0::/a/b");
    write("sys/fs/cgroup/a/memory.max", "3000");
    write("sys/fs/cgroup/a/b/memory.max", "5000");
    write("sys/fs/cgroup/a/b/cpu.max", "250000 100000");
    EXPECT_EQ(limits().bytes, 3000);
    EXPECT_EQ(limits().cores, 3);
}

TEST_F(Cgroups, ReadVersion1AsAContainerMountsIt) {
    write("proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc");
    write("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000");
    write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000");
    write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
    EXPECT_EQ(limits().bytes, 2000);
    EXPECT_EQ(limits().cores, 2);
}

}  // namespace
}  // namespace quarry
