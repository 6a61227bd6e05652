#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>
#include <stdexcept>

#include "kernels/core/big_vector.h"
#include "kernels/search/coarse_scan.h"

#ifndef QUARRY_COARSE_SCAN_CPU_ONCE  // Highway reads this file again for each instruction set.
#define QUARRY_COARSE_SCAN_CPU_ONCE
namespace quarry::search {

inline constexpr std::uint32_t kQueriesAtOnce = 6;

// What the threads of a scan share.
struct CpuPass {
    // It fills a cache line, so that counting does not evict what the threads only read.
    struct alignas(64) Counter : std::atomic<std::size_t> {};

    Counter held{};
    CoarseScanTask task{};
    std::vector<float> limits;
    std::vector<std::uint32_t> slots;
    BigVector<Candidate> candidates;
    bool collect = false;

    std::uint64_t mask(std::uint32_t query, std::uint32_t tile, std::uint32_t row) const {
        return MaskView{task.masks.data(), task.mask_stride}.word(task.terms[query].mask, tile,
                                                                  row);
    }

    // Lowers its slot. Returns false if an earlier round has returned the row.
    bool offer(const Candidate& candidate, float norm, float row_error) {
        const QueryTerms& terms = task.terms[candidate.query];
        const float upper =
            upper_key(candidate.lower, task.curvature, norm, terms, row_error + terms.error);
        if (upper < terms.floor) return false;
        if (candidate.lower > terms.floor && upper < limits[candidate.query]) {
            std::atomic_ref slot(slots[(std::size_t{candidate.query} << task.slot_bits) +
                                       slot_of(candidate.tile, candidate.row, task.slot_bits)]);
            std::uint32_t least = slot.load(std::memory_order_relaxed);
            while (ordered(upper) < least &&
                   !slot.compare_exchange_weak(least, ordered(upper), std::memory_order_relaxed)) {
            }
        }
        return true;
    }

    // Many at once, since the threads contend for the counter.
    void keep(std::span<const Candidate> some) {
        if (some.empty() || !collect || held.load(std::memory_order_relaxed) > task.capacity)
            return;
        const std::size_t at = held.fetch_add(some.size(), std::memory_order_relaxed);
        if (at + some.size() <= task.capacity) copy_to(some, &candidates[at]);
    }
};

struct RowGroup {
    const std::byte* codes;
    std::uint32_t tile;
    std::uint32_t first_row;
};

}  // namespace quarry::search
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/search/coarse_scan_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::search::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// One lane is one row.
using Ints = hn::CappedTag<std::int32_t, 16>;
using Floats = hn::Rebind<float, Ints>;
using Sums = hn::Vec<Ints>;
constexpr std::size_t kLanes = hn::MaxLanes(Ints());

#if HWY_TARGET == HWY_SCALAR
using Pairs = std::array<int, 2>;
HWY_INLINE Pairs load_rows(const std::byte* at) {
    return {static_cast<std::int8_t>(at[0]), static_cast<std::int8_t>(at[1])};
}
HWY_INLINE Sums multiply_add(Pairs rows, std::int32_t query, Sums sums) {
    return hn::Add(sums, hn::Set(Ints(), rows[0] * static_cast<std::int16_t>(query) +
                                             rows[1] * (query >> 16)));
}
#else
using Shorts = hn::Repartition<std::int16_t, Ints>;
using Pairs = hn::Vec<Shorts>;
HWY_INLINE Pairs load_rows(const std::byte* at) {
    const hn::Rebind<std::int8_t, Shorts> bytes;
    return hn::PromoteTo(Shorts(), hn::LoadU(bytes, reinterpret_cast<const std::int8_t*>(at)));
}
HWY_INLINE Sums multiply_add(Pairs rows, std::int32_t query, Sums sums) {
    const Pairs both = hn::BitCast(Shorts(), hn::Set(Ints(), query));
#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX3_DL
    // Highway checks that this target has VNNI, but does not tell the compiler.
    asm("vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(rows.raw), "v"(both.raw));
    return sums;
#elif HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128
    Sums unused = sums;  // pmaddwd adds each pair by itself
    sums = hn::ReorderWidenMulAccumulate(Ints(), rows, both, sums, unused);
    // Or else GCC forms all the products first, and spills the sums: that halves the speed.
    asm volatile("" : "+v"(sums.raw));
    return sums;
#else
    Sums odd = hn::Zero(Ints());
    const Sums even = hn::ReorderWidenMulAccumulate(Ints(), rows, both, hn::Zero(Ints()), odd);
    return hn::Add(sums, hn::RearrangeToOddPlusEven(even, odd));
#endif
}
#endif

// What a group keeps for one vector of its rows, beside their codes.
class RowVector {
public:
    HWY_INLINE RowVector(const CpuPass& pass, const RowGroup& group, std::size_t lane)
        : group_(group), lane_(lane) {
        const std::uint32_t pairs = int8::pairs(pass.task.dimensions);
        norms = reinterpret_cast<const float*>(group.codes + int8::norms_at(pairs)) + lane;
        scales =
            reinterpret_cast<const std::uint32_t*>(group.codes + int8::scales_at(pairs)) + lane;
    }

    // Which rows are within a query's limit, if pairs that `dots` lacks add `rest` to their
    // cosines. This is most_cosine and lower_key, a vector at a time.
    HWY_INLINE hn::Mask<Floats> within(const CpuPass& pass, std::uint32_t query, Sums dots,
                                       float rest) const {
        const Floats f;
        const hn::Rebind<std::uint32_t, Ints> u;
        const QueryTerms& terms = pass.task.terms[query];
        const auto packed = hn::LoadU(u, scales);
        const auto step = hn::BitCast(f, hn::And(packed, hn::Set(u, 0xffff0000U)));
        const auto error =
            hn::Add(hn::BitCast(f, hn::ShiftLeft<16>(packed)), hn::Set(f, terms.error + rest));
        const auto cosine =
            hn::MulAdd(hn::ConvertTo(f, dots), hn::Mul(step, hn::Set(f, terms.step)), error);
        const auto norm = hn::LoadU(f, norms);
        const auto lower =
            hn::Mul(norm, hn::NegMulAdd(hn::Set(f, terms.weight), cosine,
                                        hn::Mul(hn::Set(f, pass.task.curvature), norm)));
        const auto near = hn::Le(lower, hn::Set(f, pass.limits[query]));
        if (terms.mask == MaskView::kNone || hn::AllFalse(f, near)) return near;
        const std::uint64_t bits = pass.mask(query, group_.tile, group_.first_row) >> lane_;
        return hn::And(near, hn::LoadMaskBits(f, reinterpret_cast<const std::uint8_t*>(&bits)));
    }

    const float* norms;
    const std::uint32_t* scales;

private:
    const RowGroup& group_;
    std::size_t lane_;
};

// Tests one vector of rows, starting at `lane` of the group, against one query.
HWY_INLINE void judge(CpuPass& pass, const RowGroup& group, std::size_t lane, std::uint32_t query,
                      const std::int32_t* dots) {
    const RowVector rows(pass, group, lane);
    const auto within = rows.within(pass, query, hn::LoadU(Ints(), dots), 0);
    if (HWY_LIKELY(hn::AllFalse(Floats(), within))) return;

    const QueryTerms& terms = pass.task.terms[query];
    std::array<std::int32_t, kLanes> passed{};
    hn::StoreU(hn::BitCast(Ints(), hn::VecFromMask(Floats(), within)), Ints(), passed.data());
    std::array<Candidate, kLanes> kept;
    std::size_t count = 0;
    for (std::size_t i = 0; i < kLanes; ++i) {
        if (passed[i] == 0) continue;
        const int8::Bound bound =
            int8::narrow(int8::most_cosine(dots[i], rows.scales[i], terms), rows.scales[i], terms);
        const float key = lower_key(pass.task.curvature, rows.norms[i], terms.weight, bound.cosine);
        const auto row = static_cast<std::uint32_t>(group.first_row + lane + i);
        const Candidate candidate{query, group.tile, row, key};
        if (key <= pass.limits[query] && pass.offer(candidate, rows.norms[i], bound.error))
            kept[count++] = candidate;
    }
    pass.keep(std::span(kept).first(count));
}

// A group against `Queries` queries, `Vectors` vectors of rows at a time, all sums in registers.
template <std::size_t Vectors, std::size_t Queries>
HWY_NOINLINE void scan_queries(CpuPass& pass, const RowGroup& group, const std::uint32_t* numbers) {
    const std::uint32_t pairs = int8::pairs(pass.task.dimensions);
    const std::size_t stage_pairs = int8::stage_pairs(pairs);
    const auto* rests = reinterpret_cast<const float*>(group.codes + int8::rests_at(pairs));
    std::array<const std::int32_t*, Queries> queries{};
    for (std::size_t i = 0; i < Queries; ++i) {
        queries[i] = reinterpret_cast<const std::int32_t*>(pass.task.codes.data()) +
                     std::size_t{numbers[i]} * int8::query_words(pairs);
    }
    for (std::size_t lane = 0; lane < int8::kGroupRows; lane += Vectors * kLanes) {
        std::array<Sums, Vectors * Queries> sums;
        HWY_UNROLL(24)
        for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = hn::Zero(Ints());
        const std::byte* at = group.codes + 2 * lane;
        bool hopeful = true;
        for (std::size_t pair = 0, stage = 0; hopeful; ++stage) {
            const std::size_t end = std::min<std::size_t>(pairs, pair + stage_pairs);
            for (; pair < end; ++pair, at += int8::kPairBytes) {
                std::array<Pairs, Vectors> rows;
                HWY_UNROLL(8)
                for (std::size_t v = 0; v < Vectors; ++v) rows[v] = load_rows(at + 2 * v * kLanes);
                HWY_UNROLL(24)
                for (std::size_t i = 0; i < sums.size(); ++i) {
                    sums[i] = multiply_add(rows[i % Vectors], queries[i / Vectors][pair], sums[i]);
                }
            }
            if (pair == pairs) break;
            hopeful = false;
            HWY_UNROLL(24)
            for (std::size_t i = 0; i < sums.size(); ++i) {
                if (hopeful) continue;
                const float rest =
                    rests[stage] * bits_as<float>(queries[i / Vectors][pairs + stage]);
                const RowVector rows(pass, group, lane + i % Vectors * kLanes);
                hopeful =
                    !hn::AllFalse(Floats(), rows.within(pass, numbers[i / Vectors], sums[i], rest));
            }
        }
        if (!hopeful) continue;
        // Apart from the sums, or GCC keeps those in memory.
        std::array<std::int32_t, Vectors * Queries * kLanes> dots;
        HWY_UNROLL(24)
        for (std::size_t i = 0; i < sums.size(); ++i)
            hn::StoreU(sums[i], Ints(), &dots[i * kLanes]);
        for (std::size_t i = 0; i < sums.size(); ++i) {
            judge(pass, group, lane + i % Vectors * kLanes, numbers[i / Vectors],
                  &dots[i * kLanes]);
        }
    }
}

void scan_group(CpuPass& pass, const RowGroup& group, std::span<const std::uint32_t> queries) {
    // The sums, the rows, a query and a product fill the 32 or 16 vector registers.
    constexpr std::size_t kVectors = kLanes == 16 ? 4 : 2;

    for (; queries.size() >= kQueriesAtOnce; queries = queries.subspan(kQueriesAtOnce)) {
        scan_queries<kVectors, kQueriesAtOnce>(pass, group, queries.data());
    }
    for (; queries.size() >= 2; queries = queries.subspan(2)) {
        scan_queries<4, 2>(pass, group, queries.data());
    }
    if (!queries.empty()) {
        scan_queries<std::min<std::size_t>(8, int8::kGroupRows / kLanes), 1>(pass, group,
                                                                             queries.data());
    }
}

}  // namespace quarry::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::search {

HWY_EXPORT(scan_group);

namespace {

class CpuCoarseScan final : public CoarseScan {
public:
    explicit CpuCoarseScan(Executor& executor) : executor_(executor) {}

    std::size_t scratch_bytes() const override { return SIZE_MAX; }
    std::size_t rows_per_score(std::size_t /*queries*/) const override { return 24; }

    BatchSizing begin(const CoarseScanTask& task) override {
        if (task.precision == Precision::fp16)
            throw std::logic_error("a coarse scan on the CPU got fp16");
        pass_.task = task;
        has_one_mask_ = task.has_one_mask();
        everyone_.resize(task.terms.size());
        std::iota(everyone_.begin(), everyone_.end(), 0);
        set_limits(task.limits);
        pass_.slots.assign(task.terms.size() << task.slot_bits, kEmptySlot);
        pass_.candidates.resize(task.capacity);
        pass_.held.store(0);
        // A thread does about 1e9 multiply-adds in 15 ms, or reads a fifth as many bytes.
        const std::size_t queries = std::max<std::size_t>(task.terms.size(), 5);
        return {.seed_rows = 512,
                .growth = 4,
                .batch_bytes = (std::size_t{executor_.width()} << 30) / queries,
                .least_rows = queries <= 16 ? 8192U : 0U};
    }

    std::unique_ptr<Feed> feed(std::span<const EncodedRef> copies,
                               std::size_t batch_bytes) override {
        return std::make_unique<HostFeed>(copies, batch_bytes);
    }

    void load(std::span<const Run> runs) override { runs_ = runs; }

    void seed(Blocks blocks) override { pass(blocks, false); }

    std::size_t scan(Blocks blocks) override {
        pass(blocks, true);
        return pass_.held;
    }

    void rewind(std::size_t held) override { pass_.held.store(held); }

    void drain(std::vector<Candidate>& candidates, std::span<float> limits) override {
        for (const Candidate& candidate :
             std::span(pass_.candidates.data(), pass_.held.exchange(0))) {
            if (candidate.lower <= pass_.limits[candidate.query]) candidates.push_back(candidate);
        }
        std::ranges::copy(pass_.limits, limits.begin());
    }

    void set_limits(std::span<const float> limits) override {
        pass_.limits.assign(limits.begin(), limits.end());
    }

private:
    // A task's queries stay in the L2 cache while each group of rows, in L1, meets them all.
    static constexpr std::size_t kTaskQueryBytes = 160 * kKiB;
    // Multiply-adds that are worth waking a thread for, and that keep the last task short.
    static constexpr std::size_t kTaskWork = std::size_t{1} << 19;

    void pass(Blocks blocks, bool collect) {
        pass_.collect = collect;
        const std::size_t queries = pass_.task.terms.size();
        const std::size_t dimensions = pass_.task.dimensions;
        const std::size_t task_queries = std::min(
            queries, round_up<std::size_t>(kTaskQueryBytes / (2 * dimensions), kQueriesAtOnce));
        const std::size_t query_tasks = ceil_div(queries, task_queries);
        const std::size_t task_blocks =
            ceil_div(kTaskWork, task_queries * std::max<std::size_t>(dimensions, 32) * kBlockRows);
        const std::size_t row_tasks = ceil_div<std::size_t>(blocks.count, task_blocks);
        executor_.run(query_tasks * row_tasks, [&](std::size_t task) {
            const auto rest = std::span(everyone_).subspan(task / row_tasks * task_queries);
            const std::size_t first = task % row_tasks * task_blocks;
            for (std::size_t i = first;
                 i < std::min<std::size_t>(first + task_blocks, blocks.count); ++i) {
                scan_block(blocks.first + static_cast<std::uint32_t>(i),
                           rest.first(std::min(rest.size(), task_queries)));
            }
        });
        executor_.run_ranges(queries, 256, [&](std::size_t begin, std::size_t end) {
            std::vector<std::uint32_t> below;
            for (std::size_t query = begin; query < end; ++query) tighten(query, below);
        });
    }

    void scan_block(std::uint32_t block, std::span<const std::uint32_t> queries) {
        const CoarseScanTask& task = pass_.task;
        const Run& run = run_of(runs_.data(), static_cast<std::uint32_t>(runs_.size()), block);
        const std::uint32_t own = block - run.first_block;
        const std::uint32_t first = own * kBlockRows;
        const std::uint32_t end = std::min(run.rows, first + kBlockRows);
        const std::size_t group_bytes = int8::group_bytes(int8::pairs(task.dimensions));
        for (std::uint32_t row = first; row < end; row += int8::kGroupRows) {
            const RowGroup group{run.codes + row / int8::kGroupRows * group_bytes, run.tile, row};
            if (task.masks.empty() || has_one_mask_) {
                if (pass_.mask(0, run.tile, row) != 0)
                    HWY_DYNAMIC_DISPATCH(scan_group)(pass_, group, queries);
            } else {
                scan_for_interested(group, queries);
            }
        }
    }

    // Leaves out the queries whose masks have none of the group's rows.
    void scan_for_interested(const RowGroup& group, std::span<const std::uint32_t> queries) {
        std::array<std::uint32_t, 8 * kQueriesAtOnce> some;
        while (!queries.empty()) {
            std::size_t count = 0;
            for (; !queries.empty() && count < some.size(); queries = queries.subspan(1)) {
                some[count] = queries.front();
                count += pass_.mask(queries.front(), group.tile, group.first_row) != 0 ? 1 : 0;
            }
            HWY_DYNAMIC_DISPATCH(scan_group)(pass_, group, std::span(some).first(count));
        }
    }

    void tighten(std::size_t query, std::vector<std::uint32_t>& below) {
        const CoarseScanTask& task = pass_.task;
        const std::uint32_t limit = ordered(pass_.limits[query]);
        below.clear();
        std::ranges::copy_if(
            std::span(pass_.slots)
                .subspan(query << task.slot_bits, std::size_t{1} << task.slot_bits),
            std::back_inserter(below), [&](std::uint32_t slot) { return slot < limit; });
        if (below.size() < task.k) return;
        const auto kth = below.begin() + (task.k - 1);
        std::ranges::nth_element(below, kth);
        pass_.limits[query] = unordered(*kth);
    }

    Executor& executor_;
    CpuPass pass_;
    std::span<const Run> runs_;
    std::vector<std::uint32_t> everyone_;
    bool has_one_mask_ = false;
};

}  // namespace

std::unique_ptr<CoarseScan> make_cpu_coarse_scan(Executor& executor) {
    return std::make_unique<CpuCoarseScan>(executor);
}

}  // namespace quarry::search
#endif
