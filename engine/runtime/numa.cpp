#include "engine/runtime/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <fstream>
#include <string>
#include <vector>

namespace quarry::engine {
namespace {

// The kernel's lists, such as "0-3,8". A missing file is an empty one.
cpu_set_t read_list(const std::filesystem::path& path) {
    cpu_set_t set{};
    std::ifstream file(path);
    for (unsigned first = 0; file >> first; file.ignore()) {
        unsigned last = first;
        if (file.peek() == '-') file.ignore() >> last;
        for (unsigned i = first; i <= last && i < CPU_SETSIZE; ++i) CPU_SET(i, &set);
    }
    return set;
}

}  // namespace

NumaNode NumaNode::of_device(std::string_view bus_id, const std::filesystem::path& root) {
    const std::filesystem::path nodes = root / "sys/devices/system/node";
    if (const cpu_set_t online = read_list(nodes / "online"); CPU_COUNT(&online) < 2) return {};
    std::string name(bus_id);  // CUDA writes it in capitals
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    int number = -1;
    if (!(std::ifstream(root / "sys/bus/pci/devices" / name / "numa_node") >> number) ||
        number < 0) {
        return {};
    }
    return {number, read_list(nodes / ("node" + std::to_string(number)) / "cpulist")};
}

NearNode::NearNode(const NumaNode& node) {
    cpu_set_t allowed;
    if (node.number < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    cpu_set_t near;
    CPU_AND(&near, &allowed, &node.cpus);
    if (sched_setaffinity(0, sizeof near, &near) == 0) before_ = allowed;
}

NearNode::~NearNode() {
    if (before_) sched_setaffinity(0, sizeof *before_, &*before_);
}

bool move_to_node(std::span<std::byte> pages, int node) {
    if (node < 0) return false;
    constexpr std::size_t kBits = 8 * sizeof(unsigned long);
    const auto number = static_cast<std::size_t>(node);
    std::vector<unsigned long> mask(number / kBits + 1);
    mask.back() = 1UL << number % kBits;
    return syscall(SYS_mbind, pages.data(), pages.size(), MPOL_PREFERRED, mask.data(),
                   mask.size() * kBits + 1, MPOL_MF_MOVE) == 0;
}

}  // namespace quarry::engine
