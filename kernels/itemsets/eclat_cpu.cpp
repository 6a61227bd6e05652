#include <numeric>

#include "kernels/itemsets/eclat.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/itemsets/eclat_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::itemsets::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Intersects the first of some bitmaps with each later one. Those that keep `min_count` bits go to
// `out`, one after another, and their items to `next`.
void intersect(const std::uint64_t* bitmaps, std::span<const std::uint32_t> items,
               std::size_t words, std::uint32_t min_count, std::uint64_t* out, Level& next) {
    const hn::CappedTag<std::uint64_t, 8> tag;
    for (std::size_t i = 1; i < items.size(); ++i) {
        const std::uint64_t* other = bitmaps + i * words;
        auto sums = hn::Zero(tag);
        for (std::size_t word = 0; word < words; word += hn::Lanes(tag)) {
            const auto both = hn::And(hn::LoadU(tag, bitmaps + word), hn::LoadU(tag, other + word));
            hn::StoreU(both, tag, out + word);
            sums = hn::Add(sums, hn::PopulationCount(both));
        }
        const auto count = static_cast<std::uint32_t>(hn::GetLane(hn::SumOfLanes(tag, sums)));
        if (count < min_count) continue;
        next.last_items.push_back(items[i]);
        next.counts.push_back(count);
        out += words;
    }
}

}  // namespace quarry::itemsets::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::itemsets {
namespace {

HWY_EXPORT(intersect);

std::size_t bitmap_words(const Spec& spec) { return 8 * ceil_div<std::size_t>(spec.baskets, 512); }

}  // namespace

// With more baskets Apriori's threads and blocks win, and in sparse ones its pairs and tries.
bool Eclat::suits(const Spec& spec, std::span<const std::uint32_t> item_counts) {
    constexpr std::size_t kMaxBaskets = 16384;
    constexpr std::size_t kMaxItems = 256;
    constexpr std::size_t kMaxSparsity = 8;
    const std::size_t ones = std::reduce(item_counts.begin(), item_counts.end(), std::size_t{0});
    return spec.strategy == reduction::Strategy::automatic && spec.max_size > 2 &&
           spec.baskets <= kMaxBaskets && item_counts.size() > 2 &&
           item_counts.size() <= kMaxItems &&
           ones * kMaxSparsity >= item_counts.size() * spec.baskets;
}

std::size_t Eclat::bytes(const Spec& spec, std::size_t items) {
    return std::min<std::size_t>(items, kMaxSize) * items * bitmap_words(spec) *
           sizeof(std::uint64_t);
}

Eclat::Eclat(const Spec& spec, std::span<const std::uint32_t> item_counts)
    : spec_(spec), words_(bitmap_words(spec)), lattice_(kMaxSize), bitmaps_(kMaxSize) {
    lattice_.front() = single_items(item_counts);
    found_ = item_counts.size();
    bitmaps_.front().resize(item_counts.size() * words_);
}

void Eclat::add(const Baskets<Rank>& tile) {
    for (std::uint32_t basket = 0; basket < tile.size() && added_ < 64 * words_;
         ++basket, ++added_) {
        std::uint64_t* column = &bitmaps_.front()[added_ / 64];
        for (const Rank item : tile[basket]) column[item * words_] |= 1ULL << added_ % 64;
    }
}

// Adds all that begin with the siblings from `first` up to `end`, which have `size` items. A
// depth-first walk meets the itemsets of each size in their order in a Level.
bool Eclat::extend(std::uint32_t size, std::uint32_t first, std::uint32_t end,
                   const MayHold& may_hold, Executor& executor) {
    constexpr std::size_t kCheckpointIntersections = 1 << 17;
    if (size == spec_.max_size) return true;
    if (size == kMaxSize) return false;
    Level& next = lattice_[size];
    std::vector<std::uint64_t>& out = bitmaps_[size];
    if (out.size() < (end - first) * words_) out.resize((end - first) * words_);
    for (std::uint32_t node = first; node < end; ++node) {
        const std::uint32_t before = next.size();
        HWY_DYNAMIC_DISPATCH(intersect)
        (&bitmaps_[size - 1][(node - first) * words_],
         std::span(lattice_[size - 1].last_items).subspan(node, end - node), words_,
         spec_.min_count, out.data(), next);
        next.starts.push_back(next.size());
        found_ += next.size() - before;
        if (found_ > granted_) {
            granted_ = found_ + found_ / 8;
            if (!may_hold(granted_)) return false;
        }
        intersections_ += end - node;
        if (intersections_ > kCheckpointIntersections) {
            intersections_ = 0;
            executor.checkpoint();
        }
        if (next.size() > before && !extend(size + 1, before, next.size(), may_hold, executor))
            return false;
    }
    return true;
}

std::optional<Lattice> Eclat::search(const MayHold& may_hold, Executor& executor) {
    if (!extend(1, 0, lattice_.front().size(), may_hold, executor)) return std::nullopt;
    while (lattice_.back().size() == 0) lattice_.pop_back();
    return std::move(lattice_);
}

}  // namespace quarry::itemsets
#endif
