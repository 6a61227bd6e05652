#include "kernels/search/search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/search/shortlist.h"

namespace quarry::search {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// With 4 k slots, collisions put the limit at about the 1.15 k-th key. A few queries get more, so
// that their atomics spread over many cache lines.
std::size_t ideal_slots(std::size_t queries, std::size_t k) {
    return std::bit_ceil(std::max<std::size_t>(4 * k, queries <= 16 ? 1024 : 64));
}

// A pass keeps about 30 k candidates per query before the limits have reranked.
std::size_t ideal_capacity(std::size_t queries, std::size_t k) {
    return std::max(std::clamp<std::size_t>(32 * k * queries, 128 * kKiB, 4 * kMiB),
                    queries * kBlockRows);
}

struct Memory {
    std::size_t host_bytes;
    std::size_t coarse_scan_bytes;
    std::size_t lists_per_query;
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
            slot_bytes + codes.query_offset(count) +
            count * (sizeof(QueryTerms) + sizeof(float) +
                     memory.lists_per_query * sizeof(std::uint32_t));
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

// From the rows of runs to those of the tiles that they are part of.
std::vector<Candidate> in_tile_refs(std::span<const Candidate> candidates,
                                    const Labelled& labelled) {
    std::vector<Candidate> moved(candidates.begin(), candidates.end());
    for (Candidate& candidate : moved) {
        const Labelled::Place start = labelled.starts[candidate.tile];
        candidate.tile = start.tile_ref;
        candidate.row += start.row;
    }
    return moved;
}

}  // namespace

// The queries from `first` to `end`, on their way through one pass.
struct Search::Slice {
    const Pass& pass;
    const CodedQueries& coded;
    RowMarks& wanted;
    float row_error;
    bool has_unscanned_rows;
    std::size_t first = 0;
    std::size_t end = 0;
    Sizes sizes = {};
    std::optional<Labelled> labelled = std::nullopt;
};

std::size_t Search::pass_bytes() const {
    const std::size_t queries = std::min(ranking_.size(), kMaxCoarseScanQueries);
    const std::size_t k = ranking_.spec().k;
    return queries * ideal_slots(queries, k) * sizeof(std::uint32_t) +
           ideal_capacity(queries, k) * kHostBytesPerCandidate;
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
    RowMarks wanted;
    const std::shared_ptr<const CodedQueries> coded = coded_for(pass);
    Slice slice{pass, *coded, wanted, 0, false};
    for (const TileRef& tile_ref : pass.tile_refs) {
        const QuantizerMetadata& metadata = metadata_of(tile_ref);
        slice.row_error = std::max(slice.row_error, metadata.error);
        slice.has_unscanned_rows |= !metadata.outliers.empty() || !metadata.blanks.empty();
    }
    if (!ranking_.label().empty()) slice.labelled.emplace(pass.tile_refs, ranking_.label());
    for (; slice.first < ranking_.size(); slice.first = slice.end) {
        slice.sizes = fit(ranking_.spec(), ranking_.size() - slice.first, *pass.codes,
                          {pass.host_bytes, pass.coarse.scratch_bytes(),
                           pass.routes != nullptr ? pass.routes->lists_per_query() : 0});
        slice.end = slice.first + slice.sizes.queries;
        scan(slice);
    }
    return wanted;
}

float Search::limit(const Slice& slice, std::size_t query) const {
    const std::optional<Rank> worst = ranking_.best(query).worst();
    if (!worst || std::isnan(slice.coded.terms[query].weight)) return kInfinity;
    return slice.pass.codes->centring().limit(slice.coded.norms[query], worst->distance);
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
            if (const auto& after = ranking_.best(query).after();
                after && !std::isnan(own.weight)) {
                own.floor = codes.centring().limit(slice.coded.norms[query], after->distance);
            }
            limits.push_back(limit(slice, query));
        }
    }
    std::vector<std::uint32_t> members;
    std::vector<ProbingQueries> probing_queries;
    if (slice.pass.routes != nullptr) {
        probing_queries = slice.pass.routes->probing_queries(slice.pass.tile_refs, slice.first,
                                                             slice.end, members);
        if (members.empty()) return;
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
        .probing_queries = probing_queries,
        .members = members};
    Shortlist shortlist(slice.pass.coarse, task, [&](auto candidates, std::span<float> lowered) {
        const std::lock_guard lock(mutex_);
        if (slice.labelled) {
            rerank(slice, in_tile_refs(candidates, *slice.labelled));
        } else {
            rerank(slice, candidates);
        }
        for (std::size_t i = 0; i < lowered.size(); ++i) {
            lowered[i] = std::min(lowered[i], limit(slice, slice.first + i));
        }
    });
    shortlist.run(slice.labelled ? slice.labelled->runs : slice.pass.tile_refs,
                  slice.pass.time_slice, slice.pass.executor);

    const std::lock_guard lock(mutex_);
    rerank_unscanned(slice, shortlist.limits());
}

void Search::rerank(Slice& slice, std::span<const Candidate> candidates) {
    for (const Candidate& candidate : candidates) {
        const TileView& tile = slice.pass.tile_refs[candidate.tile].tile;
        if (!tile.codes_only()) continue;
        slice.wanted.try_emplace(candidate.tile, tile.rows()).first->second[candidate.row] = true;
    }
    ranking_.score(
        slice.pass.tile_refs, candidates, slice.first,
        [&](std::size_t query) { return limit(slice, query); }, slice.pass.executor);
}

// Queries and rows that the centred space cannot hold took no part in the coarse scan. Such a query
// scores every row. Every query scores the outliers, and one that still lacks k numbers scores the
// blanks too. Nor did the rows with the label whose blocks have others.
void Search::rerank_unscanned(Slice& slice, std::span<const float> limits) {
    const std::span<const TileRef> tile_refs = slice.pass.tile_refs;
    std::vector<Candidate> candidates;
    const auto add = [&](std::uint32_t query, std::uint32_t tile,
                         std::span<const std::uint32_t> rows) {
        for (const std::uint32_t row : rows) {
            if (ranking_.admits(tile_refs[tile].tile, row)) {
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
        if (scanned && slice.labelled) {
            for (const auto& [tile, rows] : slice.labelled->strays) add(i, tile, rows);
        }
        if (scanned && !slice.has_unscanned_rows) continue;
        for (std::uint32_t tile = 0; tile < tile_refs.size(); ++tile) {
            const TileRef& tile_ref = tile_refs[tile];
            const Routes* routes = slice.pass.routes;
            if (routes != nullptr && !routes->leads(query, tile_ref.tile)) continue;
            if (scanned) {
                add(i, tile, metadata_of(tile_ref).outliers);
                if (limits[i] == kInfinity) add(i, tile, metadata_of(tile_ref).blanks);
            } else if (tile_ref.tile.codes_only()) {
                slice.wanted[tile].assign(tile_ref.tile.rows(), true);
            } else {
                ranking_.score_all(tile_ref.tile, query, query + 1, slice.pass.executor);
            }
        }
    }
    if (!candidates.empty()) rerank(slice, candidates);
}

}  // namespace quarry::search
