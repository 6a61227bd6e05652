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
// lower. Shared terms come out in ascending order, and no branch depends on a hash.
double merge(const View& a, const View& b) {
    constexpr std::size_t kBatch = 256;
    const Hashes hashes;
    const Reals reals;
    std::array<double, kBatch + kLanes> products;
    double score = 0;
    std::size_t i = 0;
    std::size_t j = 0;
    const auto whole_blocks = [&] { return i + kLanes <= a.size && j + kLanes <= b.size; };
    while (whole_blocks()) {
        std::size_t count = 0;
        do {
            const auto block = hn::LoadU(hashes, a.hashes + i);
            auto partners = hn::Zero(reals);
            HWY_UNROLL(8)
            for (std::size_t lane = 0; lane < kLanes; ++lane) {
                const auto same = hn::Eq(block, hn::Set(hashes, b.hashes[j + lane]));
                partners = hn::IfThenElse(hn::RebindMask(reals, same),
                                          hn::Set(reals, b.coefficients[j + lane]), partners);
            }
            count += hn::CompressStore(hn::Mul(hn::LoadU(reals, a.coefficients + i), partners),
                                       hn::Ne(partners, hn::Zero(reals)), reals, &products[count]);
            const Hash a_last = a.hashes[i + kLanes - 1];
            const Hash b_last = b.hashes[j + kLanes - 1];
            i += kLanes * static_cast<std::size_t>(a_last <= b_last);
            j += kLanes * static_cast<std::size_t>(b_last <= a_last);
        } while (count < kBatch && whole_blocks());
        for (std::size_t k = 0; k < count; ++k) score += products[k];
    }
    // One block is new, so no pair from here on has been compared.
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

// The filter wins once one tensor is this many times the size of the other. See match_bench.cpp.
constexpr std::uint32_t kFilterRatio = 8;

// Hashes are spread evenly, so a hash tells its place to within the square root of the size, and
// the hash that is there tells the rest to within the square root of that.
std::uint32_t guess(const View& tensor, Hash hash) {
    const std::int64_t size = tensor.size;
    const auto top = [](Hash of) { return static_cast<std::int64_t>(of >> 32); };
    std::int64_t at = top(hash) * size >> 32;
    for (int round = 0; round < 2; ++round) {
        at += ((top(hash) - top(tensor.hashes[at])) * size + (1LL << 31)) >> 32;
        at = std::clamp<std::int64_t>(at, 0, size - 1);
    }
    return static_cast<std::uint32_t>(at);
}

// Widens a window around the guess, so that uneven hashes cost no more than a logarithm.
std::optional<std::uint32_t> find_near(const View& tensor, Hash hash, std::uint32_t at) {
    for (std::uint32_t reach = 4;; reach *= 8) {
        std::uint32_t first = at - std::min(at, reach);
        const std::uint32_t last = std::min(at + reach, tensor.size) - 1;
        if (first > 0 && tensor.hashes[first] > hash) continue;
        if (last + 1 < tensor.size && tensor.hashes[last] < hash) continue;
        for (std::uint32_t count = last - first + 1; count > 1; count -= count / 2) {
            first += tensor.hashes[first + count / 2] <= hash ? count / 2 : 0;
        }
        return tensor.hashes[first] == hash ? std::optional(first) : std::nullopt;
    }
}

}  // namespace

HWY_EXPORT(merge);

double match_by_merge(const View& a, const View& b) { return HWY_DYNAMIC_DISPATCH(merge)(a, b); }

// Each stage runs over a batch without a branch, so that its cache misses overlap.
double match_by_filter(const View& probing, const View& filtered) {
    constexpr std::uint32_t kBatch = 512;
    if (filtered.size == 0) return 0;
    std::array<std::uint32_t, kBatch> survivors{};
    std::array<std::uint32_t, kBatch> guesses;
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
        for (std::uint32_t i = 0; i < count; ++i) {
            guesses[i] = guess(filtered, probing.hashes[survivors[i]]);
        }
        for (std::uint32_t i = 0; i < count; ++i) {
            const std::uint32_t term = survivors[i];
            if (const auto at = find_near(filtered, probing.hashes[term], guesses[i])) {
                score = add_product(score, probing.coefficients[term], filtered.coefficients[*at]);
            }
        }
    }
    return score;
}

double match(const View& a, const View& b) {
    if (a.size * kFilterRatio <= b.size) return match_by_filter(a, b);
    if (b.size * kFilterRatio <= a.size) return match_by_filter(b, a);
    return match_by_merge(a, b);
}

std::optional<std::uint32_t> find(const View& tensor, Hash hash) {
    if (tensor.size == 0 || !tensor.filter.may_hold(hash)) return std::nullopt;
    return find_near(tensor, hash, guess(tensor, hash));
}

}  // namespace quarry::tensor
#endif
