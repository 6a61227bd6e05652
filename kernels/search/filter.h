// Which rows a search may return: those whose payloads meet a condition, and whose ids are in a
// set.
#pragma once

#include <map>
#include <memory>

#include "kernels/core/columns.h"
#include "kernels/core/layout.h"
#include "kernels/search/id_set.h"

namespace quarry::search {

// It has no NOT, so a test that SQL would leave unknown is simply false. By default it is true.
struct Condition {
    enum class Kind : std::uint8_t { all_of, any_of, test };

    Kind kind = Kind::all_of;
    std::vector<Condition> parts = {};

    // A key passes a test if an odd number of the edges, which ascend, are at or below it. So
    // {a, after(a)} is "= a", {b} is ">= b", and {""} is "IS NOT NULL".
    ColumnId column = {};
    std::vector<std::string> edges = {};
    bool passes_null = false;

    static std::string after(std::string key) { return std::move(key) + '\0'; }

    bool is_true() const { return kind == Kind::all_of && parts.empty(); }
    bool admits(std::string_view payload) const;

    friend bool operator==(const Condition&, const Condition&) = default;
};

// The ids of a table's rows share the bits from here on.
inline constexpr unsigned kTableShift = 48;
inline constexpr std::uint64_t kRowIdMask = (std::uint64_t{1} << kTableShift) - 1;

struct Filter {
    struct Table {
        Condition condition = {};
        std::shared_ptr<const IdSet> ids = nullptr;  // null for all
    };
    // The rows of any other table pass.
    std::map<std::uint64_t, Table> tables;

    std::size_t bytes() const {
        std::size_t sum = 0;
        for (const auto& [number, table] : tables)
            sum += table.ids ? table.ids->words().size_bytes() : 0;
        return sum;
    }

    bool admits(std::uint64_t id, std::string_view payload) const;

    // Sets the bits of the rows that pass and are not removed, clears the others, and returns how
    // many those are. `mask` has a word for every 64 rows.
    std::uint32_t mark(const TileRef& tile_ref, std::span<std::uint64_t> mask) const;
};

std::uint32_t count_marks(std::span<const std::uint64_t> mask);

using FilterPtr = std::shared_ptr<const Filter>;

// Queries that share a filter share its mask.
struct DistinctFilters {
    explicit DistinctFilters(std::span<const FilterPtr> all) {
        std::map<const Filter*, std::uint32_t> known;
        for (const FilterPtr& filter : all) {
            const auto [entry, is_new] =
                known.try_emplace(filter.get(), static_cast<std::uint32_t>(filters.size()));
            if (is_new) filters.push_back(filter);
            places.push_back(entry->second);
        }
    }

    std::vector<FilterPtr> filters;
    std::vector<std::uint32_t> places;  // of each of all, among those
};

}  // namespace quarry::search
