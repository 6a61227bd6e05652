// The CPU's side of a corpus: making a tile's copy, and the first pass over it.
#include <array>
#include <atomic>
#include <cfloat>

#include "kernels/tensor/corpus.h"
#include "kernels/tensor/sums.h"

namespace quarry::tensor {
namespace {

using search::Candidate;

// Terms that are worth waking a thread for: to place, and to look up.
constexpr std::size_t kSliceTerms = 32 * kKiB;
constexpr std::size_t kTaskKeys = kKiB;

// A unit beyond the range of float32 errs upward.
float narrowed_unit(double unit) {
    return unit > FLT_MAX ? HUGE_VALF : std::max(FLT_MIN, static_cast<float>(unit));
}

std::size_t terms_in(const TileView& tile) {
    std::size_t terms = 0;
    for (std::uint32_t row = 0; row < tile.rows(); ++row) {
        terms += view_of_row(tile.values(row)).size;
    }
    return terms;
}

// A counting sort. Rows hold their terms in the order of the buckets, so each thread takes a range
// of buckets, and a stretch of every row.
class Encoder {
public:
    Encoder(const TileView& tile, const KeyTile& head, std::byte* copy)
        : tile_(tile), head_(head), copy_(copy), scales_(tile.rows()) {}

    void run(std::size_t terms, Executor& executor) {
        executor.run_ranges(tile_.rows(), ceil_div(kSliceTerms * tile_.rows(), terms + 1) + 1,
                            [&](std::size_t begin, std::size_t end) {
                                for (std::size_t row = begin; row < end; ++row) measure(row);
                            });
        for (const bool cosine : {false, true}) {
            for (const float unit : std::span(units(cosine), tile_.rows())) {
                float& largest = head_.largest_unit[cosine ? 1 : 0];
                largest = std::max(largest, unit);
            }
        }
        std::memcpy(copy_, &head_, sizeof head_);
        buckets()[head_.bucket_count] = {0, static_cast<std::uint32_t>(terms)};
        const std::size_t slices =
            std::clamp<std::size_t>(terms / kSliceTerms, 1, executor.width());
        executor.run_ranges(head_.bucket_count, ceil_div<std::size_t>(head_.bucket_count, slices),
                            [&](std::size_t begin, std::size_t end) { fill(begin, end); });
    }

private:
    Bucket* buckets() const { return reinterpret_cast<Bucket*>(copy_ + KeyTile::kBucketsAt); }
    float* units(bool cosine) const {
        return reinterpret_cast<float*>(copy_ + head_.units_at(cosine));
    }

    void measure(std::size_t row) {
        const View view = view_of_row(tile_.values(row));
        double peak = 0;
        for (std::uint32_t i = 0; i < view.size; ++i) {
            peak = std::max(peak, std::abs(view.coefficients[i]));
        }
        const double unit = peak / posting::kMaxMagnitude;
        scales_[row] = posting::kMaxMagnitude / peak;
        units(false)[row] = view.size == 0 ? 0 : narrowed_unit(unit);
        units(true)[row] = view.size == 0 ? 0 : narrowed_unit(unit / std::sqrt(view.squared_norm));
    }

    void fill(std::size_t first_bucket, std::size_t end_bucket) const {
        const KeyTile head = head_;
        Bucket* const all = buckets();
        std::fill(all + first_bucket, all + end_bucket, Bucket{});
        std::vector<std::pair<std::uint32_t, std::uint32_t>> stretches(tile_.rows());
        std::uint32_t placed = 0;
        for (std::uint32_t row = 0; row < tile_.rows(); ++row) {
            const View view = view_of_row(tile_.values(row));
            const Hash* const from = std::partition_point(
                view.hashes, view.hashes + view.size,
                [&](Hash hash) { return head.bucket_of(key_of(hash)) < first_bucket; });
            auto i = static_cast<std::uint32_t>(from - view.hashes);
            placed += stretches[row].first = i;
            for (; i < view.size; ++i) {
                const std::uint32_t key = key_of(view.hashes[i]);
                if (head.bucket_of(key) >= end_bucket) break;
                all[head.bucket_of(key)].filter |= Bucket::bits_of(key);
                ++all[head.bucket_of(key)].first;
            }
            stretches[row].second = i;
        }
        for (std::size_t i = first_bucket; i < end_bucket; ++i)
            all[i].first = placed += all[i].first;
        for (std::uint32_t row = 0; row < tile_.rows(); ++row) place(row, stretches[row]);
    }

    // Of terms that share a bucket and a tag, the first gets the largest magnitude and the others
    // none, so that a weight counts at most 255 times.
    void place(std::uint32_t row, std::pair<std::uint32_t, std::uint32_t> stretch) const {
        const KeyTile head = head_;
        const View view = view_of_row(tile_.values(row));
        auto* const postings = reinterpret_cast<std::uint32_t*>(copy_ + head.postings_at());
        std::uint32_t* first = nullptr;
        std::uint64_t first_place = UINT64_MAX;
        for (std::uint32_t i = stretch.first; i < stretch.second; ++i) {
            const std::uint32_t key = key_of(view.hashes[i]);
            const auto below =
                static_cast<std::uint32_t>(std::abs(view.coefficients[i]) * scales_[row]);
            const std::uint32_t tag_and_row = head.tag_of(key) | row << 8;
            const std::uint32_t word = tag_and_row | std::min(below + 1, posting::kMaxMagnitude);
            const std::uint64_t own_place = std::uint64_t{head.bucket_of(key)} << 32 | tag_and_row;
            std::uint32_t* own = &postings[--buckets()[head.bucket_of(key)].first];
            if (first != nullptr && own_place == first_place) {
                *own = tag_and_row;
                *first = std::max(*first, word);
            } else {
                *(first = own) = word;
                first_place = own_place;
            }
        }
    }

    const TileView& tile_;
    KeyTile head_;
    std::byte* copy_;
    std::vector<double> scales_;
};

// One thread's sums for a pair of a tile and a query. They are zero between pairs.
class ScoreSums {
public:
    // Each stage runs over a batch without a branch, so that its cache misses overlap.
    void add(const KeyTileView& tile, std::span<const QueryKey> keys) {
        constexpr std::size_t kBatch = 128;
        if (tile.rows > zeroed_) std::fill_n(sums_.begin(), zeroed_ = tile.rows, 0);
        std::array<QueryKey, kBatch> survivors;
        for (std::size_t first = 0; first < keys.size(); first += kBatch) {
            std::size_t count = 0;
            for (const QueryKey& key : keys.subspan(first, std::min(kBatch, keys.size() - first))) {
                survivors[count] = key;
                count += tile.buckets[tile.bucket_of(key.key)].may_hold(key.key) ? 1 : 0;
            }
            for (const QueryKey& key : std::span(survivors).first(count)) {
                const Bucket* bucket = &tile.buckets[tile.bucket_of(key.key)];
                __builtin_prefetch(tile.postings + bucket[0].first);
                postings_ += bucket[1].first - bucket[0].first;
            }
            for (const QueryKey& key : std::span(survivors).first(count)) {
                if (is_dense(tile)) {
                    look_up<false>(tile, key);
                } else {
                    look_up<true>(tile, key);
                }
            }
        }
    }

    // Calls visit(row, sum) for each row whose sum reaches the threshold, and for some others.
    template <typename Visit>
    void empty(const KeyTileView& tile, float threshold, const Visit& visit) {
        const auto listed = std::span(rows_).first(std::exchange(touched_, 0));
        if (!is_dense(tile)) {
            for (const std::uint16_t row : listed) visit(row, std::exchange(sums_[row], 0));
        } else {
            const auto sums = std::span(sums_).first(tile.rows);
            const std::size_t count = list_reaching(sums, tile.units, threshold, rows_.data());
            for (const std::uint16_t row : std::span(rows_).first(count)) visit(row, sums_[row]);
            std::ranges::fill(sums, 0);
        }
        postings_ = 0;
    }

private:
    // Whether reading every sum, a vector at a time, beats listing the rows that have one.
    bool is_dense(const KeyTileView& tile) const { return postings_ > tile.rows / 16; }

    template <bool kLists>
    void look_up(const KeyTileView& tile, QueryKey key) {
        const Bucket* bucket = &tile.buckets[tile.bucket_of(key.key)];
        const std::uint32_t tag = tile.tag_of(key.key);
        std::size_t touched = touched_;
        for (const std::uint32_t word :
             std::span(tile.postings + bucket[0].first, tile.postings + bucket[1].first)) {
            const std::uint32_t row = posting::row(word);
            const std::uint32_t same = (word & posting::kTagMask) == tag ? ~0U : 0;
            const std::uint32_t amount = posting::magnitude(word) * key.weight & same;
            if constexpr (kLists) {
                rows_[touched] = static_cast<std::uint16_t>(row);
                touched += static_cast<std::size_t>(sums_[row] == 0) & (amount != 0 ? 1 : 0);
            }
            sums_[row] += amount;
        }
        touched_ = touched;
    }

    std::array<std::uint32_t, kMaxTileRows> sums_;
    std::array<std::uint16_t, kMaxTileRows + 1> rows_;
    std::size_t zeroed_ = 0;
    std::size_t touched_ = 0;
    std::size_t postings_ = 0;  // read for this pair
};

class CpuKeyScan final : public KeyScan {
public:
    explicit CpuKeyScan(Executor& executor) : executor_(executor) {}

    std::size_t slice_bytes() const override { return std::size_t{executor_.width()} * 128 * kMiB; }

    std::unique_ptr<Feed> feed(std::span<const EncodedRef> copies,
                               std::size_t batch_bytes) override {
        return std::make_unique<HostFeed>(copies, batch_bytes);
    }

    const std::uint64_t* load(std::span<const search::Run> runs, std::uint32_t /*most_rows*/,
                              std::span<const std::uint64_t> masks) override {
        runs_ = runs;
        return masks.data();
    }
    void ask(std::span<const QueryKey> keys) override { keys_ = keys; }

    std::optional<std::span<const Candidate>> scan(const ScanStep& step) override {
        held_ = 0;
        const std::size_t grain = ceil_div(kTaskKeys * step.queries, keys_.size() + step.queries);
        executor_.run_ranges(step.pairs, grain,
                             [&](std::size_t begin, std::size_t end) { scan(step, begin, end); });
        if (held_ > kCapacity) return std::nullopt;
        return std::span(*kept_).first(held_);
    }

private:
    void scan(const ScanStep& step, std::size_t begin, std::size_t end) {
        ScoreSums sums;
        // Listed here first, since threads would queue for the counter.
        std::array<Candidate, 256> own;
        std::size_t count = 0;
        const auto flush = [&] {
            const std::size_t at = held_.fetch_add(count);
            if (at + count <= kCapacity) std::copy_n(own.begin(), count, kept_->begin() + at);
            count = 0;
        };
        for (std::size_t i = begin; i < end && held_ <= kCapacity; ++i) {
            const auto pair = static_cast<std::uint32_t>(step.first_pair + i);
            const std::uint32_t query = pair % step.queries;
            const KeyTileView tile(runs_[pair / step.queries], step.cosine);
            // Here, reranking the rows in doubt costs no more than looking up the light keys would.
            const float slack = step.slacks[query];
            sums.add(tile,
                     keys_.first(step.first_light_keys[query]).subspan(step.first_keys[query]));
            sums.empty(tile, step.thresholds[query] - slack,
                       [&](std::uint32_t row, std::uint32_t sum) {
                           if (!step.passes(tile, row, query, sum, slack)) return;
                           own[count++] = ScanStep::candidate(tile, row, query, sum, slack);
                           if (count == own.size()) flush();
                       });
        }
        if (count > 0) flush();
    }

    Executor& executor_;
    std::span<const search::Run> runs_;
    std::span<const QueryKey> keys_;
    using Storage = std::array<Candidate, kCapacity>;
    std::unique_ptr<Storage> kept_ = std::make_unique_for_overwrite<Storage>();
    alignas(64) std::atomic<std::size_t> held_{0};  // apart from what the threads only read
};

}  // namespace

KeyTile KeyLayout::head_for(const TileView& tile, std::size_t terms) const {
    return {tile.rows(), static_cast<std::uint32_t>(terms / bucket_terms_ + 1), {}};
}

std::size_t KeyLayout::bytes(const TileView& tile) const {
    const std::size_t terms = terms_in(tile);
    return head_for(tile, terms).postings_at() + terms * sizeof(std::uint32_t);
}

std::any KeyLayout::encode(const TileView& tile, std::span<std::byte> copy,
                           Executor& executor) const {
    const std::size_t terms = terms_in(tile);
    Encoder(tile, head_for(tile, terms), copy.data()).run(terms, executor);
    QuantizerMetadata metadata{0};
    for (std::uint32_t row = 0; row < tile.rows(); ++row) {
        const View view = view_of_row(tile.values(row));
        if (view.size == 0) metadata.empty_rows.push_back(row);
        metadata.longest = std::max(metadata.longest, std::sqrt(view.squared_norm));
        if (tile.id(row) < tile.id(metadata.least_row)) metadata.least_row = row;
    }
    return metadata;
}

std::unique_ptr<KeyScan> make_cpu_key_scan(Executor& executor) {
    return std::make_unique<CpuKeyScan>(executor);
}

}  // namespace quarry::tensor
