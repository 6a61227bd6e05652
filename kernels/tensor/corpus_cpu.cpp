#include <array>
#include <atomic>
#include <bit>

#include "kernels/tensor/corpus.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tensor/corpus_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::tensor::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Makes the first probe for `groups` times 64 terms, and sets a bit for each that passes.
void probe_terms(const KeyTable& table, const std::uint32_t* terms, std::size_t groups,
                 std::uint64_t* passed) {
    const hn::CappedTag<std::uint32_t, 16> words;
    const hn::RebindToSigned<decltype(words)> indices;
    constexpr std::size_t kLanes = hn::MaxLanes(words);
    const int shift = 32 - static_cast<int>(table.filter_bits);
    const auto one = hn::Set(words, 1);
    for (std::size_t group = 0; group < groups; ++group, terms += 64) {
        std::uint64_t all = 0;
        HWY_UNROLL(8)
        for (std::size_t lane = 0; lane < 64; lane += kLanes) {
            if (lane % 16 == 0) __builtin_prefetch(terms + lane + 512);
            const auto bit = hn::ShiftRightSame(hn::LoadU(words, terms + lane), shift);
            const auto word =
                hn::GatherIndex(words, table.words, hn::BitCast(indices, hn::ShiftRight<5>(bit)));
            std::uint64_t some = 0;
            hn::StoreMaskBits(words, hn::TestBit(word, one << (bit & hn::Set(words, 31))),
                              reinterpret_cast<std::uint8_t*>(&some));
            all |= some << lane;
        }
        passed[group] = all;
    }
}

}  // namespace quarry::tensor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::tensor {

HWY_EXPORT(probe_terms);

namespace {

using search::Candidate;

class CpuKeySieve final : public KeySieve {
public:
    explicit CpuKeySieve(Executor& executor) : executor_(executor) {}

    std::size_t turn_bytes() const override { return std::size_t{executor_.width()} * 64 * kMiB; }

    std::unique_ptr<Feed> feed(std::span<const CopyRef> copies, std::size_t batch_bytes) override {
        return std::make_unique<HostFeed>(copies, batch_bytes);
    }

    void load(std::span<const search::Run> runs) override { runs_ = runs; }
    void ask(const KeyTable& table) override { table_ = table; }

    std::optional<std::span<const Candidate>> sift(const SiftStep& step) override {
        held_ = 0;
        const std::size_t grain = std::clamp(step.chunks.count / executor_.width() / 8, 1U, 8U);
        executor_.run_ranges(step.chunks.count, grain, [&](std::size_t begin, std::size_t end) {
            for (std::size_t i = begin; i < end && held_ <= kCapacity; ++i) {
                const auto number = static_cast<std::uint32_t>(step.chunks.first + i);
                const auto count = static_cast<std::uint32_t>(runs_.size());
                sift_chunk({search::run_of(runs_.data(), count, number), number, step.cosine},
                           step);
            }
        });
        if (held_ > kCapacity) return std::nullopt;
        return std::span(*kept_).first(held_);
    }

private:
    // Calls visit(position) for each term that passes the first probe, in order. The positions are
    // listed first, since a branch for each would be mispredicted.
    template <typename Visit>
    void for_survivors(const Chunk& chunk, const Visit& visit) const {
        constexpr std::uint32_t kStretch = 4096;
        std::array<std::uint64_t, kStretch / 64> passed;
        std::array<std::uint32_t, kStretch + 4> positions;
        const std::uint32_t end = chunk.starts[chunk.rows];
        for (std::uint32_t first = chunk.starts[0]; first < end; first += kStretch) {
            const std::uint32_t groups = ceil_div(std::min(kStretch, end - first), 64U);
            HWY_DYNAMIC_DISPATCH(probe_terms)(table_, chunk.terms + first, groups, passed.data());
            std::size_t count = 0;
            for (std::uint32_t group = 0; group < groups; ++group) {
                std::uint64_t bits = passed[group];
                do {
                    for (int i = 0; i < 3; ++i, bits &= bits - 1) {
                        positions[count] = first + 64 * group + std::countr_zero(bits | 1ULL << 63);
                        count += bits != 0 ? 1 : 0;
                    }
                } while (bits != 0);
            }
            for (std::size_t i = 0; i < count && positions[i] < end; ++i) visit(positions[i]);
        }
    }

    void sift_chunk(const Chunk& chunk, const SiftStep& step) {
        const std::size_t queries = table_.queries;
        std::array<std::uint32_t, std::size_t{kChunkRows} * kGroupQueries> sums;
        std::fill_n(sums.begin(), chunk.rows * queries, 0);
        std::uint32_t row = 0;
        for_survivors(chunk, [&](std::uint32_t position) {
            const std::uint32_t term = chunk.terms[position];
            if (!table_.passes(table_.words, term, 1)) return;
            while (chunk.starts[row + 1] <= position) ++row;
            table_.look_up(term, [&](std::uint32_t query, std::uint32_t amount) {
                sums[row * queries + query] += amount;
            });
        });

        // Listed here first, since threads would queue for the counter.
        std::array<Candidate, std::size_t{kChunkRows} * kGroupQueries> own;
        std::size_t count = 0;
        for (row = 0; row < chunk.rows; ++row) {
            for (std::uint32_t query = 0; query < queries; ++query) {
                step.judge(chunk, row, query, sums[row * queries + query],
                           [&](const Candidate& candidate) { own[count++] = candidate; });
            }
        }
        if (count == 0) return;
        const std::size_t at = held_.fetch_add(count);
        if (at + count <= kCapacity) std::copy_n(own.begin(), count, kept_->begin() + at);
    }

    Executor& executor_;
    std::span<const search::Run> runs_;
    KeyTable table_{};
    using Storage = std::array<Candidate, kCapacity>;
    std::unique_ptr<Storage> kept_ = std::make_unique_for_overwrite<Storage>();
    alignas(64) std::atomic<std::size_t> held_{0};  // apart from what the threads only read
};

}  // namespace

std::unique_ptr<KeySieve> make_cpu_key_sieve(Executor& executor) {
    return std::make_unique<CpuKeySieve>(executor);
}

}  // namespace quarry::tensor
#endif
