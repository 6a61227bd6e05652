#include "kernels/kmeans/sample.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kernels/core/tile.h"
#include "kernels/kmeans/step.h"

namespace quarry::kmeans {
namespace {

constexpr std::uint64_t kNoDirection = UINT64_MAX;  // no row's hash, since those have 63 bits
constexpr std::size_t kMemberBytes = 96;

}  // namespace

std::uint64_t hash_values(std::span<const float> values, std::uint64_t seed) {
    return XXH3_64bits_withSeed(values.data(), values.size_bytes(), seed);
}

std::size_t Sample::bytes(std::uint64_t rows) const {
    return std::min<std::uint64_t>(rows, capacity_) *
               (2 * sizeof(float) * dimensions_ + kMemberBytes) +
           kMaxTileRows * sizeof(Candidate);
}

void Sample::offer(std::uint64_t hash, Vector row) {
    const bool full = members_.size() == capacity_;
    if (full && hash > hashes_.front()) return;
    const auto [member, fresh] = members_.try_emplace(hash, Member{members_.size(), 0});
    ++member->second.count;
    if (!fresh) return;
    if (full) {
        std::ranges::pop_heap(hashes_);
        member->second.place = members_.extract(hashes_.back()).mapped().place;
        hashes_.pop_back();
    } else {
        values_.resize(values_.size() + dimensions_);
    }
    hashes_.push_back(hash);
    std::ranges::push_heap(hashes_);
    make_centroid(metric_, row, {&values_[member->second.place * dimensions_], dimensions_});
}

std::vector<Sample::Candidate> Sample::candidates(Matrix rows, Executor& executor) const {
    std::vector<Candidate> all(rows.rows());
    for_row_ranges(
        executor, all.size(), 4 * dimensions_ + 64, [&](std::size_t begin, std::size_t end) {
            std::vector<float> plain(dimensions_);
            for (std::size_t i = begin; i < end; ++i) {
                const bool has_direction = make_centroid(metric_, rows.row(i), plain);
                all[i] = {has_direction ? hash_values(plain, seed_) >> 1 : kNoDirection, i};
            }
        });
    std::erase_if(all, [highest = highest_wanted_.load()](const Candidate& candidate) {
        return candidate.hash > highest;
    });
    return all;
}

void Sample::add(Matrix rows, std::span<const Candidate> candidates) {
    for (const auto& [hash, row] : candidates) offer(hash, rows.row(row));
    if (members_.size() == capacity_) highest_wanted_ = hashes_.front();
}

std::vector<Sample::HashCount> Sample::hash_counts() const {
    std::vector<HashCount> all;
    all.reserve(members_.size());
    for (const auto& [hash, member] : members_) all.push_back({hash, member.count});
    std::ranges::sort(all, {}, &HashCount::hash);
    return all;
}

WeightedRows Sample::take(Executor& executor) {
    WeightedRows rows;
    rows.values.reserve(values_.size());
    std::ranges::sort(hashes_);
    for (const std::uint64_t hash : std::exchange(hashes_, {})) {
        if (members_.size() % 1024 == 0) executor.checkpoint();
        const Member member = members_.extract(hash).mapped();
        append(rows.values, Matrix{values_, dimensions_}.row(member.place));
        rows.weights.push_back(static_cast<float>(member.count));
    }
    BigVector<float>().swap(values_);
    return rows;
}

}  // namespace quarry::kmeans
