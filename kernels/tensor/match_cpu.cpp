#include <algorithm>
#include <array>
#include <utility>

#include "kernels/tensor/match.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tensor/match_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::tensor::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Hashes = hn::CappedTag<Hash, 8>;
using Reals = hn::Rebind<double, Hashes>;
constexpr std::size_t kLanes = hn::MaxLanes(Hashes());

// Each step compares a block of a with a block of b, all with all, and leaves the block that ends
// lower, so no branch depends on a hash. Each term of a batch of a gets its partner's coefficient,
// or zero, whose product changes no bit of the score.
double merge(const View& a, const View& b) {
    constexpr std::size_t kBatch = 256;
    const Hashes hashes;
    const Reals reals;
    HWY_ALIGN std::array<double, kBatch> partners;
    double score = 0;
    std::size_t i = 0;
    std::size_t j = 0;
    while (i + kLanes <= a.size && j + kLanes <= b.size) {
        const std::size_t begin = i;
        const std::size_t end = std::min(begin + kBatch, a.size / kLanes * kLanes);
        std::fill_n(partners.begin(), end - begin, 0.0);
        while (i < end && j + kLanes <= b.size) {
            const auto block = hn::LoadU(hashes, a.hashes + i);
            auto found = hn::Zero(reals);
            HWY_UNROLL(8)
            for (std::size_t lane = 0; lane < kLanes; ++lane) {
                const auto same = hn::Eq(block, hn::Set(hashes, b.hashes[j + lane]));
                found = hn::IfThenElse(hn::RebindMask(reals, same),
                                       hn::Set(reals, b.coefficients[j + lane]), found);
            }
            double* own = &partners[i - begin];
            hn::Store(hn::Or(found, hn::Load(reals, own)), reals, own);
            const Hash a_last = a.hashes[i + kLanes - 1];
            const Hash b_last = b.hashes[j + kLanes - 1];
            i += kLanes * static_cast<std::size_t>(a_last <= b_last);
            j += kLanes * static_cast<std::size_t>(b_last <= a_last);
        }
        for (std::size_t k = begin; k < end; ++k) {
            score = add_product(score, a.coefficients[k], partners[k - begin]);
        }
    }
    // The last step left a block behind, so no pair from here on has been compared.
    while (i < a.size && j < b.size) {
        const Hash x = a.hashes[i];
        const Hash y = b.hashes[j];
        if (x == y) score = add_product(score, a.coefficients[i], b.coefficients[j]);
        i += static_cast<std::size_t>(x <= y);
        j += static_cast<std::size_t>(y <= x);
    }
    return score;
}

}  // namespace quarry::tensor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::tensor {
namespace {

// The merge's time follows the larger tensor, and the filter's the smaller and how much of it is
// shared, which its first hashes sample. The costs are by match_bench, in terms merged.
bool filter_wins(const View& smaller, const View& larger) {
    constexpr std::uint32_t kTestCost = 4;
    constexpr std::uint32_t kLookupCost = 80;
    constexpr std::uint32_t kSample = 32;
    if (smaller.size * kTestCost >= larger.size) return false;
    if (smaller.size * (kTestCost + kLookupCost) < larger.size) return true;
    const std::uint32_t sampled = std::min(kSample, smaller.size);
    std::uint32_t passed = 0;
    for (const Hash hash : std::span(smaller.hashes, sampled))
        passed += larger.filter.may_hold(hash) ? 1 : 0;
    return smaller.size * (kTestCost + kLookupCost * passed / sampled) < larger.size;
}

constexpr int kRefinements = 3;
constexpr std::uint32_t kWindow = 8;

// Hashes are spread evenly, so a hash tells its place to within the square root of the size.
std::uint32_t guess(const View& tensor, Hash hash) { return (hash >> 32) * tensor.size >> 32; }

// The hash that is there instead tells the rest, to within the square root of the error.
std::uint32_t refine(const View& tensor, Hash hash, std::uint32_t at) {
    const auto top = [](Hash of) { return static_cast<std::int64_t>(of >> 32); };
    const std::int64_t size = tensor.size;
    const std::int64_t step = ((top(hash) - top(tensor.hashes[at])) * size + (1LL << 31)) >> 32;
    return static_cast<std::uint32_t>(std::min(std::max<std::int64_t>(at + step, 0), size - 1));
}

// The place of the first hash that is not less, or else the last place. Uneven hashes cost no more
// than a logarithm.
std::uint32_t locate(const View& tensor, Hash hash, std::uint32_t near) {
    const Hash* hashes = tensor.hashes;
    if (near >= kWindow / 2 && near + kWindow / 2 < tensor.size) {
        const std::uint32_t first = near - kWindow / 2;
        std::uint32_t less = 0;
        for (std::uint32_t i = 0; i < kWindow; ++i) less += hashes[first + i] < hash ? 1 : 0;
        if (less > 0 && less < kWindow) return first + less;
    }
    for (std::uint32_t reach = kWindow;; reach *= kWindow) {
        const std::uint32_t first = near - std::min(near, reach);
        const std::uint32_t last = std::min(near + reach, tensor.size - 1);
        if (first > 0 && hashes[first] > hash) continue;
        if (last + 1 < tensor.size && hashes[last] < hash) continue;
        return std::lower_bound(hashes + first, hashes + last, hash) - hashes;
    }
}

}  // namespace

HWY_EXPORT(merge);

double match_by_merge(const View& a, const View& b) {
    return a.size <= b.size ? HWY_DYNAMIC_DISPATCH(merge)(a, b) : HWY_DYNAMIC_DISPATCH(merge)(b, a);
}

// Each stage runs over a batch without a branch, so that its cache misses overlap.
double match_by_filter(const View& probing, const View& filtered) {
    constexpr std::uint32_t kBatch = 256;
    if (filtered.size == 0) return 0;
    std::array<std::uint32_t, kBatch> survivors{};
    std::array<std::uint32_t, kBatch> places;
    double score = 0;
    for (std::uint32_t begin = 0; begin < probing.size; begin += kBatch) {
        std::uint32_t count = 0;
        const auto test = [&](std::uint32_t term, std::uint32_t probe) {
            survivors[count] = term;
            count +=
                static_cast<std::uint32_t>(filtered.filter.passes(probing.hashes[term], probe));
        };
        for (std::uint32_t i = begin; i < std::min(begin + kBatch, probing.size); ++i) test(i, 0);
        for (std::uint32_t probe = 1; probe < Filter::kProbes; ++probe) {
            for (const std::uint32_t term : std::span(survivors).first(std::exchange(count, 0))) {
                test(term, probe);
            }
        }
        const auto hash = [&](std::uint32_t i) { return probing.hashes[survivors[i]]; };
        for (std::uint32_t i = 0; i < count; ++i) places[i] = guess(filtered, hash(i));
        for (int round = 0; round < kRefinements; ++round) {
            for (std::uint32_t i = 0; i < count; ++i)
                places[i] = refine(filtered, hash(i), places[i]);
        }
        for (std::uint32_t i = 0; i < count; ++i) places[i] = locate(filtered, hash(i), places[i]);
        for (std::uint32_t i = 0; i < count; ++i) {
            if (filtered.hashes[places[i]] != hash(i)) continue;
            score = add_product(score, probing.coefficients[survivors[i]],
                                filtered.coefficients[places[i]]);
        }
    }
    return score;
}

double match(const View& a, const View& b) {
    const auto [smaller, larger] =
        std::minmax(a, b, [](const View& x, const View& y) { return x.size < y.size; });
    return filter_wins(smaller, larger) ? match_by_filter(smaller, larger)
                                        : match_by_merge(smaller, larger);
}

std::optional<std::uint32_t> find(const View& tensor, Hash hash) {
    if (tensor.size == 0 || !tensor.filter.may_hold(hash)) return std::nullopt;
    std::uint32_t at = guess(tensor, hash);
    for (int round = 0; round < kRefinements; ++round) at = refine(tensor, hash, at);
    at = locate(tensor, hash, at);
    return tensor.hashes[at] == hash ? std::optional(at) : std::nullopt;
}

}  // namespace quarry::tensor
#endif
