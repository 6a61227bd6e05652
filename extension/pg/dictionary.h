// Strings of bytes, numbered from 0 in the order that they come.
#pragma once

#include <numeric>
#include <optional>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "extension/pg/guard.h"

namespace quarry::pg {

inline std::uint64_t hash_of(std::string_view bytes, std::uint64_t seed = 0) {
    return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

// Its keys lie end to end, so arrays of words stay aligned among their like.
class Dictionary {
public:
    std::uint32_t size() const { return static_cast<std::uint32_t>(starts_.size() - 1); }
    std::size_t bytes() const {
        return keys_.size() + (starts_.size() + slots_.size()) * sizeof(std::uint64_t);
    }

    std::string_view operator[](std::uint32_t code) const {
        return {keys_.data() + starts_[code], starts_[code + 1] - starts_[code]};
    }

    std::optional<std::uint32_t> find(std::string_view key) const {
        const std::uint32_t code = slots_[place_of(key, short_hash(key))].code;
        return code == kFree ? std::nullopt : std::optional(code);
    }

    // A new key gets the code size().
    std::uint32_t add(std::string_view key) {
        const std::uint32_t hash = short_hash(key);
        Slot& slot = slots_[place_of(key, hash)];
        if (slot.code != kFree) return slot.code;
        slot = {hash, size()};
        keys_.insert(keys_.end(), key.begin(), key.end());
        starts_.push_back(keys_.size());
        if (std::size_t{2} * size() > slots_.size()) grow();
        return size() - 1;
    }

    // Cheap enough for every row, unless it has grown.
    void clear() {
        keys_.clear();
        starts_.resize(1);
        slots_.assign(kFirstSlots, {});
    }

    // The codes that `wanted` takes, by the hash that partitioned their keys. That order does not
    // depend on the order of the records, nor on the number of shares.
    template <typename Wanted>
    std::vector<std::uint32_t> by_hash(std::uint64_t seed, const Wanted& wanted) const {
        std::vector<Hashed> hashed;
        for (std::uint32_t code = 0; code < size(); ++code) {
            if (wanted(code)) hashed.emplace_back(hash_of((*this)[code], seed), code);
        }
        sort_hashed(hashed);
        std::vector<std::uint32_t> codes;
        codes.reserve(hashed.size());
        for (const auto& entry : hashed) codes.push_back(entry.second);
        return codes;
    }

private:
    static constexpr std::uint32_t kFree = UINT32_MAX;
    static constexpr std::size_t kFirstSlots = 16;

    using Hashed = std::pair<std::uint64_t, std::uint32_t>;  // a hash and a code

    struct Slot {
        std::uint32_t hash = 0;
        std::uint32_t code = kFree;
    };

    static std::uint32_t short_hash(std::string_view key) {
        return static_cast<std::uint32_t>(hash_of(key));
    }

    // Hashes are spread evenly over their range, so a counting sort leaves few to compare.
    void sort_hashed(std::vector<Hashed>& all) const {
        if (all.size() < 2) return;
        const auto [low, high] = std::ranges::minmax(all);
        const std::uint64_t width = (high.first - low.first) / all.size() + 1;
        const auto bucket_of = [&, least = low.first](const Hashed& one) {
            return (one.first - least) / width;
        };
        std::vector<std::uint32_t> ends(all.size() + 1);
        for (const Hashed& one : all) ++ends[bucket_of(one) + 1];
        std::partial_sum(ends.begin(), ends.end(), ends.begin());
        for (const Hashed& one : std::vector(all)) {
            check_interrupts();
            all[ends[bucket_of(one)]++] = one;
        }
        for (std::uint32_t begin = 0; const std::uint32_t end : ends) {
            check_interrupts();
            std::sort(all.begin() + std::exchange(begin, end), all.begin() + end,
                      [&](const Hashed& a, const Hashed& b) {
                          return a.first != b.first ? a.first < b.first
                                                    : (*this)[a.second] < (*this)[b.second];
                      });
        }
    }

    std::size_t place_of(std::string_view key, std::uint32_t hash) const {
        for (std::size_t at = hash;; ++at) {
            const Slot slot = slots_[at &= slots_.size() - 1];
            if (slot.code == kFree || (slot.hash == hash && (*this)[slot.code] == key)) return at;
        }
    }

    void grow() {
        for (const Slot old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
            if (old.code == kFree) continue;
            std::size_t at = old.hash;
            while (slots_[at &= slots_.size() - 1].code != kFree) ++at;
            slots_[at] = old;
        }
    }

    std::vector<char> keys_;
    std::vector<std::size_t> starts_{0};
    std::vector<Slot> slots_ = std::vector<Slot>(kFirstSlots);  // at most half full
};

}  // namespace quarry::pg
