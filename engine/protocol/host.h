// What this process may use of the machine, within its control group's limits.
#pragma once

#include <cstdint>
#include <filesystem>

namespace quarry {

struct HostLimits {
    std::uint64_t bytes = 0;
    std::uint32_t cores = 0;
};

HostLimits host_limits();

// Lowers `machine` by the limits of the process's cgroup and its ancestors, in either version of
// cgroups. `root` stands for /.
HostLimits within_cgroups(HostLimits machine, const std::filesystem::path& root);

// How many more bytes the process may take and still leave a reserve to others, by the tightest of
// the machine's memory, its limit on commitments and the cgroups. Negative if the reserve is
// already in use. The file cache counts as free, since the kernel can reclaim it.
std::int64_t spare_memory(const std::filesystem::path& root);

}  // namespace quarry
