// Grouping more records than memory holds: partition them by hash, and take one share at a time.
#pragma once

#include <deque>

#include "extension/cognitive/columns.h"
#include "extension/pg/spill.h"

namespace quarry::cognitive {

using pg::bytes_of;
using pg::field_of;
using pg::take;

// What training plans with: maintenance_work_mem, unless more would only delay a cancel.
inline std::size_t working_bytes() {
    return std::clamp<std::size_t>(maintenance_work_mem * kKiB, kMiB, 512 * kMiB);
}

inline std::span<const std::uint32_t> take_words(std::string_view& record, std::size_t count) {
    return pg::take_array<std::uint32_t>(record, count);
}

// Numbered streams of records. All are added before the first is read.
class Partitions {
public:
    using Reader = pg::Spill::Stream::Reader;

    explicit Partitions(std::size_t count = 1, std::size_t chunk_bytes = 64 * kKiB) {
        const auto spill = std::make_shared<pg::Spill>(
            std::max(working_bytes() / 8, count * 4 * kKiB), chunk_bytes);
        while (streams_.size() < count) streams_.emplace_back(spill);
    }

    // Shares of records that take `bytes` in all, each of which fits in memory with a Dictionary.
    static Partitions for_hashing(std::uint64_t bytes) {
        constexpr std::uint64_t kMaxShares = 4096;
        return Partitions(std::min(bytes / (working_bytes() / 16) + 1, kMaxShares));
    }
    // Hashes rise from one share to the next.
    std::size_t share_of(std::uint64_t hash) const {
        return static_cast<std::size_t>(static_cast<__uint128_t>(hash) * size() >> 64);
    }

    std::size_t size() const { return streams_.size(); }
    const pg::Spill::Stream& operator[](std::size_t stream) const { return streams_[stream]; }

    void add(std::size_t stream, pg::Spill::Stream::Parts parts) { streams_[stream].add(parts); }

    template <typename Visit>
    void for_each(std::size_t stream, const Visit& visit) const {
        Reader reader(streams_[stream]);
        while (const std::optional<std::string_view> record = reader.next()) visit(*record);
    }

private:
    std::deque<pg::Spill::Stream> streams_;
};

}  // namespace quarry::cognitive
