#include "engine/protocol/host.h"

#include <gtest/gtest.h>

#include "kernels/core/scratch_folder.h"

namespace quarry {
namespace {

HostLimits limits_under(const testing::ScratchFolder& root) {
    return within_cgroups({8000, 16}, root.path());
}

TEST(Cgroups, LeaveAnUnlimitedMachineAlone) {
    const testing::ScratchFolder root;
    root.write("proc/self/cgroup", "0::/a");
    root.write("sys/fs/cgroup/a/memory.max", "max");
    root.write("sys/fs/cgroup/a/cpu.max", "max 100000");
    EXPECT_EQ(limits_under(root).bytes, 8000);
    EXPECT_EQ(limits_under(root).cores, 16);
}

TEST(Cgroups, TakeTheTightestAncestorInVersion2) {
    const testing::ScratchFolder root;
    root.write("proc/self/cgroup", "0::/a/b");
    root.write("sys/fs/cgroup/a/memory.max", "3000");
    root.write("sys/fs/cgroup/a/b/memory.max", "5000");
    root.write("sys/fs/cgroup/a/b/cpu.max", "250000 100000");
    EXPECT_EQ(limits_under(root).bytes, 3000);
    EXPECT_EQ(limits_under(root).cores, 3);
}

TEST(Cgroups, ReadVersion1AsAContainerMountsIt) {
    const testing::ScratchFolder root;
    root.write("proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
    EXPECT_EQ(limits_under(root).bytes, 2000);
    EXPECT_EQ(limits_under(root).cores, 2);
}

}  // namespace
}  // namespace quarry
