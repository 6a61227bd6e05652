#include "kernels/search/search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/search/shortlist.h"

namespace quarry::search {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// With 4 k slots, collisions put the limit at about the 1.15 k-th key. A few queries get more, so
// that their atomics spread over many cache lines.
std::size_t ideal_slots(std::size_t queries, std::size_t k) {
    return std::bit_ceil(std::max<std::size_t>(4 * k, queries <= 16 ? 1024 : 64));
}

// A pass keeps about 30 k candidates per query before the limits have settled.
std::size_t ideal_capacity(std::size_t queries, std::size_t k) {
    return std::max(std::clamp<std::size_t>(32 * k * queries, 128 * kKiB, 4 * kMiB),
                    queries * kBlockRows);
}

struct Memory {
    std::size_t host_bytes;
    std::size_t coarse_scan_bytes;
};

// How many queries go through a coarse scan together, and with what.
struct Sizes {
    std::size_t queries;
    std::size_t slots;
    std::size_t capacity;
};

Sizes fit(const Spec& spec, std::size_t queries, const Codes& codes, Memory memory) {
    // fp16 queries come in blocks, so a slice is all that is left or a whole number of blocks.
    const std::size_t unit = std::min<std::size_t>(queries, kBlockRows);
    const std::size_t slot_room =
        std::min(memory.host_bytes, memory.coarse_scan_bytes) / 8 / sizeof(std::uint32_t) / unit;
    const std::size_t slots = std::min(ideal_slots(queries, spec.k), std::bit_floor(slot_room));
    const auto capacity_for = [&](std::size_t count) {
        const std::size_t slot_bytes = count * slots * sizeof(std::uint32_t);
        const std::size_t coarse_scan_bytes =
            slot_bytes + codes.query_offset(count) + count * (sizeof(QueryTerms) + sizeof(float));
        if (slot_bytes > memory.host_bytes || coarse_scan_bytes > memory.coarse_scan_bytes) {
            return std::size_t{0};
        }
        return std::min((memory.host_bytes - slot_bytes) / kHostBytesPerCandidate,
                        (memory.coarse_scan_bytes - coarse_scan_bytes) / sizeof(Candidate));
    };
    std::size_t count = std::min(queries, kMaxCoarseScanQueries);
    while (count > unit && capacity_for(count) < count * kBlockRows) {
        count = (count - 1) / kBlockRows * kBlockRows;
    }
    if (capacity_for(count) < count * kBlockRows) throw std::length_error("no room for a search");
    return {count, slots, std::min(ideal_capacity(count, spec.k), capacity_for(count))};
}

// Enough for the masks of 16 million rows. More tiles than fit go through in several parts.
constexpr std::size_t kIdealMaskBytes = 2 * kMiB;

}  // namespace

// The queries from `first` to `end`, on their way through one pass.
struct Search::Slice {
    const Pass& pass;
    const CodedQueries& coded;
    const RowMasks* masks;  // null without filters
    RowMarks& wanted;
    float row_error;
    bool has_unscanned_rows;
    std::size_t first = 0;
    std::size_t end = 0;
    Sizes sizes = {};
};

std::size_t Search::pass_bytes() const {
    const std::size_t queries = std::min(ranking_.size(), kMaxCoarseScanQueries);
    const std::size_t k = ranking_.spec().k;
    return queries * ideal_slots(queries, k) * sizeof(std::uint32_t) +
           ideal_capacity(queries, k) * kHostBytesPerCandidate +
           std::max<std::size_t>(DistinctFilters(ranking_.filters()).filters.size(), 1) *
               kIdealMaskBytes;
}

std::shared_ptr<const CodedQueries> Search::coded_for(const Pass& pass) {
    const std::lock_guard lock(mutex_);
    if (codes_ != pass.codes) {
        coded_ = nullptr;
        coded_ = std::make_shared<CodedQueries>(
            pass.codes->encode_queries(ranking_.queries(), pass.executor));
        codes_ = pass.codes;
    }
    return coded_;
}

RowMarks Search::pass(const Pass& pass) {
    if (ranking_.filters().empty() && !RowMasks::skip_rows(pass.tile_refs))
        return pass_masked(pass, nullptr);
    const std::vector<FilterPtr> none(1);
    const auto filters = ranking_.filters().empty() ? std::span(none) : ranking_.filters();
    const std::size_t spare = std::min(pass.host_bytes - std::min(pass.host_bytes, kMinPassBytes),
                                       DistinctFilters(filters).filters.size() * kIdealMaskBytes);
    const std::size_t mask_bytes =
        std::min(std::max(spare, 256 * kKiB), pass.coarse.scratch_bytes() / 2);
    RowMarks wanted;
    Pass part = pass;
    part.host_bytes -= spare;
    for (std::size_t done = 0; done < pass.tile_refs.size(); done += part.tile_refs.size()) {
        const std::span<const TileRef> rest = pass.tile_refs.subspan(done);
        part.tile_refs = rest.first(RowMasks::tiles_within(mask_bytes, rest, filters));
        const RowMasks masks(part.tile_refs, filters, pass.coarse.rows_per_score(ranking_.size()),
                             pass.executor);
        for (auto& [tile, rows] : pass_masked(part, &masks))
            wanted[{done + tile.tile, tile.query}] = std::move(rows);
    }
    return wanted;
}

RowMarks Search::pass_masked(const Pass& pass, const RowMasks* masks) {
    RowMarks wanted;
    const std::shared_ptr<const CodedQueries> coded = coded_for(pass);
    Slice slice{pass, *coded, masks, wanted, 0, false};
    for (const TileRef& tile_ref : pass.tile_refs) {
        const QuantizerMetadata& metadata = metadata_of(tile_ref);
        slice.row_error = std::max(slice.row_error, metadata.error);
        slice.has_unscanned_rows |= !metadata.outliers.empty() || !metadata.blanks.empty();
    }
    const std::size_t mask_bytes = masks != nullptr ? masks->words().size_bytes() : 0;
    for (; slice.first < ranking_.size(); slice.first = slice.end) {
        slice.sizes = fit(ranking_.spec(), ranking_.size() - slice.first, *pass.codes,
                          {pass.host_bytes, pass.coarse.scratch_bytes() - mask_bytes});
        slice.end = slice.first + slice.sizes.queries;
        if (masks != nullptr) score_directly(slice);
        scan(slice);
    }
    return wanted;
}

float Search::limit(const Slice& slice, std::size_t query) const {
    const std::optional<Rank> worst = ranking_.best(query).worst();
    if (!worst || std::isnan(slice.coded.terms[query].weight)) return kInfinity;
    return slice.pass.codes->centring().limit(slice.coded.norms[query], worst->distance);
}

// Before the coarse scan, which then starts with the limits that these rows have set.
void Search::score_directly(Slice& slice) {
    const std::lock_guard lock(mutex_);
    std::vector<Candidate> candidates;
    for (std::uint32_t i = 0; i < slice.end - slice.first; ++i) {
        if (std::isnan(slice.coded.terms[slice.first + i].weight)) continue;
        for (const auto [tile, row] : slice.masks->scored_directly(slice.first + i)) {
            candidates.push_back({i, tile, row, -kInfinity});
            if (candidates.size() < slice.sizes.capacity) continue;
            rerank(slice, candidates);
            candidates.clear();
        }
    }
    if (!candidates.empty()) rerank(slice, candidates);
}

void Search::scan(Slice& slice) {
    const Codes& codes = *slice.pass.codes;
    std::vector<QueryTerms> terms;
    std::vector<float> limits;
    {
        const std::lock_guard lock(mutex_);
        for (std::size_t query = slice.first; query < slice.end; ++query) {
            QueryTerms& own = terms.emplace_back(slice.coded.terms[query]);
            own.error += slice.row_error;
            if (slice.masks != nullptr) own.mask = slice.masks->offset(query);
            if (const auto& after = ranking_.best(query).after();
                after && !std::isnan(own.weight)) {
                own.floor = codes.centring().limit(slice.coded.norms[query], after->distance);
            }
            limits.push_back(limit(slice, query));
        }
    }
    const CoarseScanTask task{
        .precision = codes.precision(),
        .dimensions = ranking_.spec().dimensions,
        .curvature = codes.centring().curvature(),
        .k = ranking_.spec().k,
        .slot_bits = static_cast<std::uint32_t>(std::countr_zero(slice.sizes.slots)),
        .capacity = static_cast<std::uint32_t>(slice.sizes.capacity),
        .codes = std::span(slice.coded.codes)
                     .subspan(codes.query_offset(slice.first), codes.query_offset(terms.size())),
        .terms = terms,
        .limits = limits,
        .masks = slice.masks != nullptr ? slice.masks->words() : std::span<const std::uint64_t>(),
        .mask_stride = slice.masks != nullptr ? slice.masks->stride() : 0};
    const auto lower_limits = [&](std::span<const Candidate> candidates, std::span<float> lowered) {
        const std::lock_guard lock(mutex_);
        rerank(slice, candidates);
        for (std::size_t i = 0; i < lowered.size(); ++i) {
            lowered[i] = std::min(lowered[i], limit(slice, slice.first + i));
        }
    };
    const Pass& pass = slice.pass;
    Shortlist shortlist(pass.coarse, task, StepSizer(slice.masks, slice.first, slice.end, task.k),
                        lower_limits);
    std::vector<std::uint32_t> all(slice.masks != nullptr ? 0 : pass.tile_refs.size());
    std::iota(all.begin(), all.end(), 0);
    shortlist.run(
        pass.tile_refs,
        slice.masks != nullptr ? slice.masks->tiles() : std::span<const std::uint32_t>(all),
        pass.time_slice, pass.executor);

    const std::lock_guard lock(mutex_);
    rerank_unscanned(slice, shortlist.limits());
}

MarkedTile Search::marked(std::size_t tile, std::size_t query) const {
    return {tile, ranking_.size() <= kMaxMarkedQueries ? query : 0};
}

void Search::rerank(Slice& slice, std::span<const Candidate> candidates) {
    for (const Candidate& candidate : candidates) {
        if (slice.pass.tile_refs[candidate.tile].tile.codes_only())
            mark(slice.wanted, marked(candidate.tile, slice.first + candidate.query),
                 candidate.row);
    }
    ranking_.score(
        slice.pass.tile_refs, candidates, slice.first,
        [&](std::size_t query) { return limit(slice, query); }, slice.pass.executor);
}

// Queries and rows that the centred space cannot hold took no part in the coarse scan. Such a query
// scores every row. Every query scores the outliers, and one that still lacks k numbers scores the
// blanks too, as does one that puts them first.
void Search::rerank_unscanned(Slice& slice, std::span<const float> limits) {
    const std::span<const TileRef> tile_refs = slice.pass.tile_refs;
    std::vector<Candidate> candidates;
    const auto add = [&](std::uint32_t query, std::uint32_t tile,
                         std::span<const std::uint32_t> rows) {
        for (const std::uint32_t row : rows) {
            if (slice.masks == nullptr || slice.masks->has(slice.first + query, tile, row)) {
                candidates.push_back({query, tile, row, -kInfinity});
            }
        }
        if (candidates.size() < slice.sizes.capacity) return;
        rerank(slice, candidates);
        candidates.clear();
    };
    for (std::uint32_t i = 0; i < limits.size(); ++i) {
        const std::size_t query = slice.first + i;
        const bool scanned = !std::isnan(slice.coded.terms[query].weight);
        if (scanned && !slice.has_unscanned_rows) continue;
        const Spec& spec = ranking_.spec();
        const bool wants_blanks = spec.nans == NanOrder::last
                                      ? limits[i] == kInfinity
                                      : !ranking_.best(query).is_too_far({spec.nan_distance(), 0});
        for (std::uint32_t tile = 0; tile < tile_refs.size(); ++tile) {
            const TileRef& tile_ref = tile_refs[tile];
            if (scanned) {
                add(i, tile, metadata_of(tile_ref).outliers);
                if (wants_blanks) add(i, tile, metadata_of(tile_ref).blanks);
            } else if (tile_ref.tile.codes_only()) {
                for (std::uint32_t row = 0; row < tile_ref.tile.rows(); ++row) {
                    if (!tile_ref.tile.is_removed(row))
                        mark(slice.wanted, marked(tile, query), row);
                }
            } else {
                ranking_.score_all(tile_ref.tile, query, query + 1, slice.pass.executor);
            }
        }
    }
    if (!candidates.empty()) rerank(slice, candidates);
}

}  // namespace quarry::search
