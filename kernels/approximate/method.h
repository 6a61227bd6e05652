// What every layer knows of approximate indexes. Indexes store these numbers.
#pragma once

#include <array>
#include <cstdint>

namespace quarry::approximate {

enum class Method : std::uint32_t { exact = 0, lists = 1, lsh = 2 };

inline constexpr std::array kMethodNames{"exact", "lists", "lsh"};

inline constexpr std::uint32_t kMaxIndexBits = 1024;
inline constexpr std::uint32_t kMaxLists = 1U << 20;

// Lists are numbered from 1.
inline constexpr std::uint32_t kNoList = 0;

// A row's lists: that of its nearest centroid, and the one that it spills into.
struct Labels {
    std::uint32_t first = kNoList;
    std::uint32_t second = kNoList;

    friend bool operator==(const Labels&, const Labels&) = default;
};

// What an index says of a row, beside its tile.
struct RowNote {
    std::uint64_t stamp = 0;  // its segment's version once it had the row
    Labels labels = {};
};

// How far a search goes.
struct Effort {
    double target_recall = 0.95;
    std::uint32_t probes = 0;  // if not 0, this takes the place of the target

    bool exact() const { return probes == 0 && target_recall >= 1; }
};

}  // namespace quarry::approximate
