#include "engine/protocol/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

#include "kernels/core/portable.h"

namespace quarry {
namespace {

namespace fs = std::filesystem;

// The first two numbers of a file. "max", -1 and a missing file all leave zeros.
std::pair<std::int64_t, std::int64_t> read_numbers(const fs::path& file) {
    std::pair<std::int64_t, std::int64_t> numbers;
    std::ifstream(file) >> numbers.first >> numbers.second;
    return numbers;
}

void lower_by(const fs::path& group, HostLimits& limits) {
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
        const std::int64_t bytes = read_numbers(group / name).first;
        if (bytes > 0) limits.bytes = std::min(limits.bytes, static_cast<std::uint64_t>(bytes));
    }
    const std::pair version_1(read_numbers(group / "cpu.cfs_quota_us").first,
                              read_numbers(group / "cpu.cfs_period_us").first);
    for (const auto& [quota, period] : {read_numbers(group / "cpu.max"), version_1}) {
        if (quota <= 0 || period <= 0) continue;
        limits.cores = static_cast<std::uint32_t>(
            std::min<std::int64_t>(limits.cores, ceil_div(quota, period)));
    }
}

}  // namespace

HostLimits within_cgroups(HostLimits machine, const fs::path& root) {
    std::ifstream groups(root / "proc/self/cgroup");
    std::string number;
    std::string controllers;
    std::string path;
    while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
           std::getline(groups, path)) {
        fs::path group = root / "sys/fs/cgroup" / controllers;
        lower_by(group, machine);
        for (const fs::path& part : fs::path(path).relative_path()) {
            lower_by(group /= part, machine);
        }
    }
    return machine;
}

HostLimits host_limits() {
    cpu_set_t allowed;
    const long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : sysconf(_SC_NPROCESSORS_ONLN);
    const auto bytes = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    return within_cgroups({bytes, static_cast<std::uint32_t>(std::max(cores, 1L))}, "/");
}

}  // namespace quarry
