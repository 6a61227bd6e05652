#include "kernels/itemsets/plan.h"

#include <numeric>

namespace quarry::itemsets {
namespace {

// Calls visit(path, shared, last_items) for each group in a range that has candidates. The first
// `shared` items of its path are those of the one before.
template <typename Visit>
void for_each_group(const Lattice& lattice, const Candidates& candidates, std::uint32_t first,
                    std::uint32_t end, const Visit& visit) {
    Path path(lattice, candidates.size() - 1);
    for (std::uint32_t group = first; group < end; ++group) {
        const std::span<const Rank> last_items = candidates.last_items(group);
        if (!last_items.empty()) visit(path, path.move_to(group), last_items);
    }
}

// A cell has a count and a last item. A group has at most a node of the trie for each other item.
constexpr std::size_t kCellBytes = sizeof(std::uint32_t) + sizeof(Rank);
constexpr std::size_t kNodeBytes = sizeof(std::uint32_t) + sizeof(Rank);

struct Survey {
    std::vector<bool> used;  // by rank
    std::size_t groups = 0;  // once the long ones are split
    std::size_t nodes = 0;   // of the trie, but for its leaves
    double probes = 0;
};

// Each basket that has a node's items comes to it, and there looks up those of its own that follow.
// The d items of a node cut a basket in d + 1 parts.
Survey survey(const Lattice& lattice, const Candidates& candidates, const Spec& spec,
              const Profile& profile, Executor& executor) {
    constexpr std::uint32_t kGroupsPerCheckpoint = 16384;
    Survey found{std::vector<bool>(lattice.front().size(), candidates.size() == 2)};
    const auto visit = [&](const Path& path, std::uint32_t shared,
                           std::span<const Rank> last_items) {
        found.groups += ceil_div<std::size_t>(last_items.size(), profile.most_group_cells);
        for (std::uint32_t depth = shared; depth < path.items().size(); ++depth) {
            found.used[path.items()[depth]] = true;
            found.probes += path.count(depth) * spec.basket_length / (depth + 2);
            ++found.nodes;
        }
        if (candidates.size() == 2) return;
        for (const Rank item : last_items) found.used[item] = true;
    };
    for (std::uint32_t first = 0, end = 0; first < candidates.groups(); first = end) {
        end = first + std::min(candidates.groups() - first, kGroupsPerCheckpoint);
        for_each_group(lattice, candidates, first, end, visit);
        executor.checkpoint();
    }
    return found;
}

}  // namespace

Plan::Plan(const Lattice& lattice, const Candidates& candidates, const Spec& spec,
           const Profile& profile, Executor& executor)
    : lattice_(lattice), candidates_(candidates), profile_(profile) {
    const Survey found = survey(lattice, candidates, spec, profile, executor);
    rows_ = static_cast<std::uint32_t>(std::ranges::count(found.used, true));
    for (std::uint32_t row = 0; const bool used : found.used) {
        row_of_rank_.push_back(used ? row++ : rows_);
    }

    const std::size_t cells = candidates.count();
    const std::size_t prefix = candidates.size() - 1;
    const std::size_t bytes = cells * kCellBytes + found.groups * prefix * kNodeBytes;
    const std::vector<std::uint32_t>& counts = lattice.front().counts;
    const Profile::Nanoseconds& cost = profile.nanoseconds;

    // Each slice reads all the baskets again.
    items_ = std::accumulate(counts.begin(), counts.end(), 0.0);
    const double reading = items_ * cost.item;
    const std::size_t list_slices = ceil_div(bytes, profile.slice_bytes);
    const std::size_t bitmap_slices = ceil_div(bytes, profile.bitmap_slice_bytes);
    const double by_lists = static_cast<double>(list_slices) * reading +
                            found.probes * (prefix == 1 ? cost.pair : cost.probe);
    const double by_bitmaps =
        static_cast<double>(bitmap_slices) * reading +
        static_cast<double>(cells + found.groups * prefix) * spec.baskets * cost.bit;

    if (rows_ <= profile.most_rows && spec.bitmaps.value_or(by_bitmaps < by_lists)) {
        constexpr std::uint32_t kBlockBaskets = 4096;  // about
        nanoseconds_ = by_bitmaps;
        folds_ = cells * (spec.baskets / kBlockBaskets + 1);
    } else {
        method_ = prefix == 1 ? Method::pairs : Method::trie;
        nanoseconds_ = by_lists;
        folds_ = static_cast<std::uint64_t>(found.probes) / prefix;
    }
    slice_bytes_ = (method_ == Method::bitmaps ? bitmap_slices : list_slices) * counts.size() *
                       sizeof(std::uint32_t) +
                   (method_ == Method::pairs ? 0 : bytes - cells * sizeof(std::uint32_t));
}

std::vector<Slice> Plan::cut(Executor& executor) const {
    std::vector<Slice> slices;
    for (std::uint32_t first = 0, end = 0; candidates_.first_of(first) < candidates_.count();
         first = end) {
        end = end_of_slice(first);
        const std::uint32_t first_cell = candidates_.first_of(first);
        Slice slice{method_,    candidates_.size(),
                    first_cell, candidates_.first_of(end) - first_cell,
                    {},         {},
                    {},         {}};
        if (method_ == Method::pairs) fill_pairs(slice, first, end);
        if (method_ == Method::trie) fill_trie(slice, first, end);
        if (method_ == Method::bitmaps) fill_bitmaps(slice, first, end);
        slice.starts.shrink_to_fit();
        slice.prefixes.shrink_to_fit();
        slices.push_back(std::move(slice));
        executor.checkpoint();
    }
    return slices;
}

std::uint32_t Plan::end_of_slice(std::uint32_t first) const {
    const std::size_t most =
        method_ == Method::bitmaps ? profile_.bitmap_slice_bytes : profile_.slice_bytes;
    std::uint32_t end = first;
    for (std::size_t bytes = 0; end < candidates_.groups() && bytes < most; ++end) {
        const std::size_t cells = candidates_.last_items(end).size();
        const auto groups = ceil_div<std::size_t>(cells, profile_.most_group_cells);
        bytes += cells * kCellBytes + groups * (candidates_.size() - 1) * kNodeBytes;
    }
    return end;
}

// The offsets wrap around below 0, and come back when the second item is added.
void Plan::fill_pairs(Slice& slice, std::uint32_t first, std::uint32_t end) const {
    slice.first_rank = first;
    slice.end_rank = end;
    slice.by_rank.resize(end);
    for (std::uint32_t rank = first; rank < end; ++rank) {
        slice.by_rank[rank] = candidates_.first_of(rank) - slice.first_cell - (rank + 1);
    }
}

void Plan::fill_trie(Slice& slice, std::uint32_t first, std::uint32_t end) const {
    struct Depth {
        std::vector<Rank> items;
        std::vector<std::uint32_t> starts;  // within the next depth
    };
    std::vector<Depth> depths(slice.size);
    for_each_group(lattice_, candidates_, first, end,
                   [&](const Path& path, std::uint32_t shared, std::span<const Rank> last_items) {
                       for (std::uint32_t depth = shared; depth + 1 < slice.size; ++depth) {
                           depths[depth].items.push_back(static_cast<Rank>(path.items()[depth]));
                           depths[depth].starts.push_back(
                               static_cast<std::uint32_t>(depths[depth + 1].items.size()));
                       }
                       depths.back().items.insert(depths.back().items.end(), last_items.begin(),
                                                  last_items.end());
                   });

    slice.by_rank.assign(row_of_rank_.size(), kNoNode);
    for (std::uint32_t node = 0; const Rank rank : depths.front().items) {
        slice.by_rank[rank] = node++;
    }
    for (const Depth& depth : depths) {
        slice.first_leaf = static_cast<std::uint32_t>(slice.items.size());
        slice.items.insert(slice.items.end(), depth.items.begin(), depth.items.end());
        for (const std::uint32_t start : depth.starts) {
            slice.starts.push_back(static_cast<std::uint32_t>(slice.items.size()) + start);
        }
    }
    slice.starts.push_back(static_cast<std::uint32_t>(slice.items.size()));
    slice.items.shrink_to_fit();
}

void Plan::fill_bitmaps(Slice& slice, std::uint32_t first, std::uint32_t end) const {
    slice.by_rank = row_of_rank_;
    slice.rows = rows_;
    slice.items.reserve(slice.cells);
    const auto row_of = [&](std::uint32_t rank) { return static_cast<Rank>(row_of_rank_[rank]); };
    for_each_group(
        lattice_, candidates_, first, end,
        [&](const Path& path, std::uint32_t /*shared*/, std::span<const Rank> last_items) {
            for (std::size_t done = 0; done < last_items.size();
                 done += profile_.most_group_cells) {
                slice.starts.push_back(static_cast<std::uint32_t>(slice.items.size() + done));
                std::ranges::transform(path.items(), std::back_inserter(slice.prefixes), row_of);
            }
            std::ranges::transform(last_items, std::back_inserter(slice.items), row_of);
        });
    slice.groups = static_cast<std::uint32_t>(slice.starts.size());
    slice.starts.push_back(slice.cells);
}

}  // namespace quarry::itemsets
