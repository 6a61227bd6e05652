#include "kernels/core/cache_size.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "kernels/core/portable.h"

namespace quarry {

std::size_t listed_cache_bytes(const std::string& processors) {
    std::map<std::string, std::size_t> kibibytes;  // by the cores that share a cache
    std::error_code ignored;
    for (const auto& core : std::filesystem::directory_iterator(processors, ignored)) {
        std::ifstream sharers(core.path() / "cache/index3/shared_cpu_list");
        std::ifstream size(core.path() / "cache/index3/size");
        if (std::string cores; sharers >> cores) size >> kibibytes[cores];
    }
    std::size_t bytes = 0;
    for (const auto& cache : kibibytes) bytes += cache.second * kKiB;
    return bytes;
}

// The C library comes second. On AMD's processors it counts the whole package, of which a virtual
// machine may have an eighth.
std::size_t last_cache_bytes() {
    static const std::size_t bytes = [] {
        const std::size_t listed = listed_cache_bytes("/sys/devices/system/cpu");
        if (listed > 0) return listed;
        const long told = sysconf(_SC_LEVEL3_CACHE_SIZE);
        return told > 0 ? static_cast<std::size_t>(told) : 32 * kMiB;
    }();
    return bytes;
}

}  // namespace quarry
