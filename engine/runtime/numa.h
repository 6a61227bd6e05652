// Keeps a GPU's thread and buffers on its own NUMA node. All of it is advice: where the system
// refuses, or has one node, nothing changes.
#pragma once

#include <sched.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

namespace quarry::engine {

struct NumaNode {
    int number = -1;  // none
    cpu_set_t cpus{};

    // The node of a PCI device, if the host has several. `root` stands for /.
    static NumaNode of_device(std::string_view bus_id, const std::filesystem::path& root = "/");
};

// While it lives, the calling thread runs on those of the node's CPUs that it was allowed before.
class NearNode {
public:
    explicit NearNode(const NumaNode& node);
    NearNode(const NearNode&) = delete;
    NearNode& operator=(const NearNode&) = delete;
    ~NearNode();

private:
    std::optional<cpu_set_t> before_;
};

// `pages` starts a page, and is not pinned yet. Returns whether the system agreed.
bool move_to_node(std::span<std::byte> pages, int node);

}  // namespace quarry::engine
