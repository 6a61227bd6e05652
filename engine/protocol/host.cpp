#include "engine/protocol/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <map>
#include <string>
#include <vector>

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

// A file whose lines are a name and a number, as /proc/meminfo and memory.stat are.
std::map<std::string, std::int64_t> read_fields(const fs::path& file) {
    std::map<std::string, std::int64_t> fields;
    std::ifstream lines(file);
    for (std::string name; lines >> name; lines.ignore(INT_MAX, '\n')) lines >> fields[name];
    return fields;
}

// The process's cgroups, with all their ancestors.
std::vector<fs::path> cgroups(const fs::path& root) {
    std::vector<fs::path> found;
    std::ifstream lines(root / "proc/self/cgroup");
    std::string number;
    std::string controllers;
    std::string path;
    while (std::getline(lines, number, ':') && std::getline(lines, controllers, ':') &&
           std::getline(lines, path)) {
        found.push_back(root / "sys/fs/cgroup" / controllers);
        for (const fs::path& part : fs::path(path).relative_path())
            found.push_back(found.back() / part);
    }
    return found;
}

std::uint64_t memory_limit(const fs::path& group, std::uint64_t least) {
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
        const std::int64_t bytes = read_numbers(group / name).first;
        if (bytes > 0) least = std::min(least, static_cast<std::uint64_t>(bytes));
    }
    return least;
}

// Version 1 has other files, and gives the counts that include a group's descendants other names.
std::int64_t memory_in_use(const fs::path& group) {
    std::map<std::string, std::int64_t> counts = read_fields(group / "memory.stat");
    const std::string prefix = counts.contains("total_active_file") ? "total_" : "";
    return read_numbers(group / (prefix.empty() ? "memory.current" : "memory.usage_in_bytes"))
               .first -
           counts[prefix + "active_file"] - counts[prefix + "inactive_file"];
}

// The reserve covers what others take before the next look, and leaves them some file cache.
std::int64_t spare_of(std::int64_t limit, std::int64_t in_use) {
    return limit - in_use - std::min<std::int64_t>(limit / 8, 4096 * kMiB);
}

void lower_by(const fs::path& group, HostLimits& limits) {
    limits.bytes = memory_limit(group, limits.bytes);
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
    for (const fs::path& group : cgroups(root)) lower_by(group, machine);
    return machine;
}

std::int64_t spare_memory(const fs::path& root) {
    constexpr std::int64_t kStrictOvercommit = 2;
    std::map<std::string, std::int64_t> kilobytes = read_fields(root / "proc/meminfo");
    if (!kilobytes.contains("MemAvailable:")) return INT64_MAX / 2;
    const auto bytes = [&](const char* name) { return kilobytes[name] * 1024; };
    const std::int64_t total = bytes("MemTotal:");
    std::int64_t spare = spare_of(total, total - bytes("MemAvailable:"));
    if (read_numbers(root / "proc/sys/vm/overcommit_memory").first == kStrictOvercommit)
        spare = std::min(spare, spare_of(bytes("CommitLimit:"), bytes("Committed_AS:")));
    for (const fs::path& group : cgroups(root)) {
        const auto limit = static_cast<std::int64_t>(memory_limit(group, total));
        if (limit < total) spare = std::min(spare, spare_of(limit, memory_in_use(group)));
    }
    return spare;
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
