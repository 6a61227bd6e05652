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

}  // namespace quarry
