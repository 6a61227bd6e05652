// The size of the processors' last-level cache.
#pragma once

#include <cstddef>
#include <string>

namespace quarry {

// Of all this machine's cores together. It is a guess where the machine does not tell.
std::size_t last_cache_bytes();

// The sum of the distinct third-level caches in a folder like /sys/devices/system/cpu, or 0.
std::size_t listed_cache_bytes(const std::string& processors);

}  // namespace quarry
