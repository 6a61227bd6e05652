#include "kernels/itemsets/candidates.h"

#include <numeric>

namespace quarry::itemsets {
namespace {

// The children of some consecutive nodes.
struct Part {
    std::vector<std::uint32_t> ends;
    std::vector<Rank> items;
    std::vector<std::uint32_t> counts;
};

// Calls make(first, end) on threads for ranges of nodes, and joins the parts in their order.
template <typename Item, typename Make>
void gather(Executor& executor, std::uint32_t nodes, std::uint32_t grain, const Make& make,
            const Growth& growth, std::vector<std::uint32_t>& starts, std::vector<Item>& items,
            std::vector<std::uint32_t>* counts) {
    std::vector<Part> parts(8 * executor.width());
    starts.reserve(std::size_t{nodes} + 1);
    for (std::size_t done = 0; done < nodes; done += parts.size() * grain) {
        executor.checkpoint();
        const std::size_t batch = std::min(nodes - done, parts.size() * grain);
        executor.run_ranges(batch, grain, [&](std::size_t first, std::size_t end) {
            parts[first / grain] = make(static_cast<std::uint32_t>(done + first),
                                        static_cast<std::uint32_t>(done + end));
        });
        for (const Part& part : std::span(parts).first(ceil_div<std::size_t>(batch, grain))) {
            growth(items.size() + part.items.size());
            for (const std::uint32_t end : part.ends) {
                starts.push_back(static_cast<std::uint32_t>(items.size()) + end);
            }
            items.insert(items.end(), part.items.begin(), part.items.end());
            if (counts != nullptr) {
                counts->insert(counts->end(), part.counts.begin(), part.counts.end());
            }
        }
    }
}

// Keeps those of the items from `first` on that `allowed` has too. Both ascend.
void intersect(std::vector<Rank>& items, std::size_t first,
               std::span<const std::uint32_t> allowed) {
    std::size_t kept = first;
    auto other = std::ranges::lower_bound(allowed, items[first]);
    for (std::size_t i = first; i < items.size() && other != allowed.end();) {
        const Rank item = items[i];
        items[kept] = item;
        kept += item == *other ? 1 : 0;
        i += item <= *other ? 1 : 0;
        other += item >= *other ? 1 : 0;
    }
    items.resize(kept);
}

// X + y is a candidate if, for each x in X, y extends X - x. Leaving out the last item of X gives
// its parent, so y starts as the last item of any later sibling.
Part extend(const Lattice& lattice, std::uint32_t first, std::uint32_t end) {
    const Level& level = lattice.back();
    const auto size = static_cast<std::uint32_t>(lattice.size());
    Path path(lattice, size);

    // without[d][x] is the node of the path's first d + 1 items less the one at x, for d < known.
    std::array<std::array<std::uint32_t, kMaxSize>, kMaxSize> without{};
    std::uint32_t known = 1;

    Part part;
    for (std::uint32_t node = first; node < end; ++node) {
        known = std::clamp(path.move_to(node), 1U, known);
        const std::size_t at = part.items.size();
        part.items.insert(part.items.end(), level.last_items.begin() + node + 1,
                          level.last_items.begin() + level.starts[path.node(size - 2) + 1]);
        for (; known < size && part.items.size() > at; ++known) {
            for (std::uint32_t x = 0; x < known; ++x) {
                without[known][x] =
                    lattice[known - 1].child(without[known - 1][x], path.items()[known]);
            }
            without[known][known] = path.node(known - 1);
        }
        for (std::uint32_t x = 0; x + 1 < size && part.items.size() > at; ++x) {
            intersect(part.items, at, level.items_after(without[size - 1][x]));
        }
        part.ends.push_back(static_cast<std::uint32_t>(part.items.size()));
    }
    return part;
}

// Groups of pairs are far longer than the later ones.
std::uint32_t grain_for(std::uint32_t size) { return size == 2 ? 16 : size == 3 ? 128 : 512; }

}  // namespace

Candidates::Candidates(const Lattice& lattice, Executor& executor, const Growth& growth)
    : size_(static_cast<std::uint32_t>(lattice.size()) + 1) {
    const std::uint32_t nodes = lattice.back().size();
    if (size_ == 2) {
        growth(std::uint64_t{nodes} * (nodes - 1) / 2);
        last_items_.resize(nodes);
        std::iota(last_items_.begin(), last_items_.end(), 0);
        for (std::uint32_t item = 0; item < nodes; ++item) {
            starts_.push_back(starts_.back() + nodes - 1 - item);
        }
        return;
    }
    const auto make = [&](std::uint32_t first, std::uint32_t end) {
        return extend(lattice, first, end);
    };
    gather(executor, nodes, grain_for(size_), make, growth, starts_, last_items_, nullptr);
}

Level Candidates::frequent(Counts& counts, std::uint32_t min_count, Executor& executor,
                           const Growth& growth) const {
    const auto make = [&](std::uint32_t first, std::uint32_t end) {
        std::vector<std::uint32_t> cells(starts_[end] - starts_[first]);
        counts.read(starts_[first], cells);
        Part part;
        for (auto cell = cells.begin(); first < end; ++first) {
            for (const Rank item : last_items(first)) {
                const std::uint32_t count = *cell++;
                if (count < min_count) continue;
                part.items.push_back(item);
                part.counts.push_back(count);
            }
            part.ends.push_back(static_cast<std::uint32_t>(part.items.size()));
        }
        return part;
    };
    Level level;
    gather(executor, groups(), grain_for(size_), make, growth, level.starts, level.last_items,
           &level.counts);
    level.last_items.shrink_to_fit();
    level.counts.shrink_to_fit();
    return level;
}

}  // namespace quarry::itemsets
