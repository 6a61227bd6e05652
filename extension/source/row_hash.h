// A random number for each row, by which rows are sampled.
#pragma once

#include "extension/pg/dictionary.h"
#include "extension/pg/spill.h"
#include "kernels/core/mix.h"

namespace quarry::source {

// Equal rows must not all be taken, or all be missed. So the hash of a row's values is mixed with
// how often they have come before, which the order of the rows does not change. Past a million
// different rows, a new one's place stands in for that count.
class RowHasher {
public:
    std::uint64_t operator()(std::uint64_t values_hash) {
        constexpr std::size_t kMaxCounted = 1 << 20;  // 30 MB
        ++rows_;
        const std::string_view key = pg::field_of(values_hash);
        const std::optional<std::uint32_t> code =
            repeats_.size() < kMaxCounted ? codes_.add(key) : codes_.find(key);
        if (!code) return mix(values_hash, rows_);
        if (*code == repeats_.size()) repeats_.push_back(0);
        return mix(values_hash, repeats_[*code]++);
    }

private:
    pg::Dictionary codes_;
    std::vector<std::uint32_t> repeats_;
    std::uint64_t rows_ = 0;
};

}  // namespace quarry::source
