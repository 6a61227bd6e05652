// A job that reads only some lists of an index, and may choose them by what it has read so far.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace quarry::engine {

// Beside Job. Each tile tells its list, also one of rows that the job has asked for.
class ListJob {
public:
    ListJob() = default;
    ListJob(const ListJob&) = delete;
    ListJob& operator=(const ListJob&) = delete;
    virtual ~ListJob() = default;

    // Called before the first tile, and again when all of the last lists have been passed. No list
    // may be named twice. Nothing ends the scan.
    virtual std::optional<std::span<const std::uint32_t>> next_lists() = 0;
};

}  // namespace quarry::engine
