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

// A machine of 8,000 kB, of which 5,000 are available. An eighth of each limit is the reserve.
class SpareMemory : public ::testing::Test {
protected:
    SpareMemory() {
        root.write("proc/meminfo",
                   "MemTotal: 8000 kB\nMemFree: 10 kB\nMemAvailable: 5000 kB\nHugePages_Total: 0\n"
                   "CommitLimit: 4000 kB\nCommitted_AS: 3900 kB");
    }

    std::int64_t spare() const { return spare_memory(root.path()); }

    testing::ScratchFolder root;
};

TEST_F(SpareMemory, IsWhatTheMachineHasAvailableLessTheReserve) {
    root.write("proc/sys/vm/overcommit_memory", "0");
    EXPECT_EQ(spare(), (5000 - 1000) * 1024);
}

TEST_F(SpareMemory, IsNegativeNearAStrictLimitOnCommitments) {
    root.write("proc/sys/vm/overcommit_memory", "2");
    EXPECT_EQ(spare(), (100 - 500) * 1024);
}

TEST_F(SpareMemory, CountsAnAncestorsFileCacheButNotItsSharedMemory) {
    root.write("proc/self/cgroup", "0::/a/b");
    root.write("sys/fs/cgroup/a/b/memory.max", "max");
    root.write("sys/fs/cgroup/a/memory.max", "80000");
    root.write("sys/fs/cgroup/a/memory.current", "79000");
    root.write("sys/fs/cgroup/a/memory.stat",
               "anon 9000\nfile 70000\nshmem 40000\ninactive_file 20000\nactive_file 10000");
    EXPECT_EQ(spare(), 1000 + 30000 - 10000);
}

TEST_F(SpareMemory, ReadsVersion1) {
    root.write("proc/self/cgroup", "4:memory:/docker/abc");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "80000");
    root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "79000");
    root.write("sys/fs/cgroup/memory/memory.stat",
               "inactive_file 1\nactive_file 1\ntotal_inactive_file 2000\ntotal_active_file 3000");
    EXPECT_EQ(spare(), 1000 + 5000 - 10000);
}

}  // namespace
}  // namespace quarry
