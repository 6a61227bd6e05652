// The k best matches in a corpus for a batch of queries. Rows and queries are stored tensors, held
// as ragged values. Metric::ip ranks by the negated score, and Metric::cosine by the operator <=>.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "kernels/core/time_slice.h"
#include "kernels/search/ranking.h"
#include "kernels/search/row_masks.h"
#include "kernels/tensor/corpus_keys.h"
#include "kernels/tensor/tensor.h"

namespace quarry::tensor {

inline View view_of_row(Vector row) {
    return view_of(*reinterpret_cast<const Header*>(row.data()));
}

// The view must be that of a stored tensor.
inline Vector as_row(const View& stored) {
    return {reinterpret_cast<const float*>(reinterpret_cast<const Header*>(stored.hashes) - 1),
            stored_bytes(stored.size) / sizeof(float)};
}

// Whether bytes that were read from a file are a tensor that is safe to score.
bool is_sound(Vector row);

double row_distance(Metric metric, Vector row, Vector query);

// Makes the copies of corpus_keys.h.
class KeyLayout final : public Layout {
public:
    struct QuantizerMetadata {
        std::uint32_t least_row;  // the one with the least id
        std::vector<std::uint32_t> empty_rows = {};
        double longest = 0;  // the greatest length of a row
    };

    // Four terms to a bucket give the filter 8 bits a term. More change nothing but the time.
    explicit KeyLayout(std::size_t bucket_terms = 4) : bucket_terms_(bucket_terms) {}

    std::size_t bytes(const TileView& tile) const override;
    std::any encode(const TileView& tile, std::span<std::byte> copy,
                    Executor& executor) const override;

private:
    KeyTile head_for(const TileView& tile, std::size_t terms) const;

    std::size_t bucket_terms_;
};

// The part of a search that differs between processors.
class KeyScan {
public:
    // A step keeps at most this many. One pair of a tile and a query always fits.
    static constexpr std::uint32_t kCapacity = 65536;

    // This many keys and these masks fit the least workspace of a GPU.
    static constexpr std::size_t kMaxMaskBytes = 2 * kMiB;
    static constexpr std::size_t kMaxKeys = 512 * kKiB;

    KeyScan() = default;
    KeyScan(const KeyScan&) = delete;
    KeyScan& operator=(const KeyScan&) = delete;
    virtual ~KeyScan() = default;

    // The copies that it gets through in a turn, for a few groups of queries.
    virtual std::size_t slice_bytes() const = 0;
    virtual std::unique_ptr<Feed> feed(std::span<const EncodedRef> copies,
                                       std::size_t batch_bytes) = 0;

    // What both are given must last until the next such call. The first returns where the masks are
    // for a ScanStep.
    virtual const std::uint64_t* load(std::span<const search::Run> runs, std::uint32_t most_rows,
                                      std::span<const std::uint64_t> masks) = 0;
    virtual void ask(std::span<const QueryKey> keys) = 0;

    // The candidates, in any order and until the next call; nothing if they were too many.
    virtual std::optional<std::span<const search::Candidate>> scan(const ScanStep& step) = 0;
};

std::unique_ptr<KeyScan> make_cpu_key_scan(Executor& executor);

using GpuKeyScanFactory = KeyScan*(Device& device);
inline constexpr const char* kGpuKeyScanFactory = "quarry_gpu_key_scan";

// Memory that a search holds for a query of `length` values, apart from long payloads: the query,
// and its keys.
constexpr std::size_t state_bytes_per_query(std::size_t length, std::uint32_t k) {
    return 2 * length * sizeof(float) + kKiB + std::size_t{k} * sizeof(Hit);
}

class CorpusSearch {
public:
    static constexpr std::size_t kPassBytes = 4 * KeyScan::kCapacity * sizeof(search::Candidate);

    CorpusSearch(const search::Spec& spec, search::QueryList queries, std::span<const Rank> after)
        : ranking_(spec, std::move(queries), after, row_distance) {}

    search::Ranking& ranking() { return ranking_; }
    const search::Ranking& ranking() const { return ranking_; }

    struct Pass {
        std::span<const TileRef> tile_refs;  // with their values, and copies in the KeyLayout
        KeyScan& coarse;
        TimeSlice& time_slice;
        Executor& executor;
    };

    // Threads may call this at once, each with its own coarse scan.
    void pass(const Pass& pass);

private:
    // Adjacent queries that share a pass.
    struct Group {
        std::size_t first;
        std::uint32_t size;
        bool scanned;  // all but a query of more than kMaxKeys terms
        std::vector<QueryKey> keys = {};
        std::vector<std::uint32_t> first_keys = {0};
    };

    void form_groups(Executor& executor);
    void weigh(Group& group);
    // A pass over as many tiles as have room for their masks.
    struct MaskedPass : Pass {
        const search::RowMasks& masks;
        search::MaskView loaded = {};
        double longest = 0;  // of the loaded rows, or 1 under the cosine
    };

    void pass_masked(MaskedPass pass);
    std::size_t take_turn(MaskedPass& pass, std::span<const Group> groups,
                          std::span<const std::uint32_t> rest, std::span<std::uint32_t> strides);
    void scan(const MaskedPass& pass, const Group& group, std::span<const std::size_t> row_ends,
              std::uint32_t& stride);
    void find_light_keys(const Group& group, double longest, ScanStep& step) const;
    void settle(const Pass& pass, const Group& group,
                std::span<std::vector<search::Candidate>> waiting, bool last);
    void add_strangers(const MaskedPass& pass, std::size_t query);
    float threshold(std::size_t query) const;
    bool cosine() const { return ranking_.spec().metric == Metric::cosine; }

    std::mutex mutex_;  // guards the ranking, and the forming of groups
    search::Ranking ranking_;
    std::vector<Group> groups_;
    std::vector<double> units_;  // of each query's weights
};

}  // namespace quarry::tensor
