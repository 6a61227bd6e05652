#include "kernels/tensor/corpus.h"

#include <algorithm>
#include <cfloat>

#include "kernels/tensor/match.h"

namespace quarry::tensor {
namespace {

using search::Candidate;

// Long queries share a step with few others, so that it stays short.
constexpr std::size_t kGroupKeys = 16384;

// Streamed copies cross the link once for this many groups.
constexpr std::size_t kSliceGroups = 64;

// Thresholds are fixed within a step, and one over g times the rows seen keeps about g k of them.
constexpr std::size_t kGrowth = 32;
// Light keys let many more through.
constexpr std::size_t kGrowthWithLightKeys = 8;

// The first step has no threshold. Over one tile it would leave a lone query one so low that its
// later steps keep thousands of rows, and so cannot grow.
constexpr std::uint32_t kMinFirstPairs = 4;

// Covers the four roundings to float32 between a bound and a threshold, and those of a score.
constexpr double kSlack = 1e-6;

// The share of a threshold that light keys may stand for. More would let too many rows through.
constexpr double kLightShare = 0.5;

const KeyLayout::QuantizerMetadata& metadata_of(const TileRef& tile_ref) {
    return std::any_cast<const KeyLayout::QuantizerMetadata&>(*tile_ref.metadata);
}

}  // namespace

bool is_sound(Vector row) {
    if (row.size_bytes() < sizeof(Header)) return false;
    const auto& header = *reinterpret_cast<const Header*>(row.data());
    if (header.version != kFormatVersion || header.size > kMaxTerms ||
        header.filter_size != Filter::size_for(header.size) ||
        row.size_bytes() != stored_bytes(header.size)) {
        return false;
    }
    const View view = view_of(header);
    double squares = 0;
    bool ascending = true;
    for (std::uint32_t i = 0; i < view.size; ++i) {
        squares = add_product(squares, view.coefficients[i], view.coefficients[i]);
        ascending &= i == 0 || view.hashes[i - 1] < view.hashes[i];
    }
    return ascending && squares == view.squared_norm && (view.size == 0 || std::isnormal(squares));
}

double row_distance(Metric metric, Vector row, Vector query) {
    const View a = view_of_row(row);
    const View b = view_of_row(query);
    const double score = match(a, b);
    return metric == Metric::cosine ? cosine_distance(score, a.squared_norm, b.squared_norm)
                                    : 0 - score;
}

void CorpusSearch::form_groups(Executor& executor) {
    std::size_t keys = 0;
    for (std::size_t query = 0; query < ranking_.size(); ++query) {
        const std::size_t size = view_of_row(ranking_.query(query)).size;
        if (groups_.empty() || groups_.back().size == kGroupQueries || keys + size > kGroupKeys) {
            groups_.push_back({query, 0, size <= KeyScan::kMaxKeys});
            keys = 0;
        }
        ++groups_.back().size;
        keys += size;
    }
    units_.resize(ranking_.size());
    executor.run(groups_.size(), [&](std::size_t i) { weigh(groups_[i]); });
}

// A query's weights add up to 2^23, and at most 1 more for each key. So 255 times that fits a word.
void CorpusSearch::weigh(Group& group) {
    for (std::size_t number = group.first; group.scanned && number < group.first + group.size;
         ++number) {
        const View query = view_of_row(ranking_.query(number));
        double total = 0;
        for (std::uint32_t i = 0; i < query.size; ++i) total += std::abs(query.coefficients[i]);
        const double unit = total / (1U << 23);
        units_[number] = cosine() ? unit / std::sqrt(query.squared_norm) : unit;
        if (group.size == 1) group.keys.reserve(query.size);
        for (std::uint32_t i = 0; i < query.size; ++i) {
            const std::uint32_t key = key_of(query.hashes[i]);
            if (i == 0 || group.keys.back().key != key) group.keys.push_back({key, 0});
            group.keys.back().weight +=
                static_cast<std::uint32_t>(std::abs(query.coefficients[i]) / unit) + 1;
        }
        if (ranking_.spec().light_terms_are_common) {
            std::ranges::sort(std::span(group.keys).subspan(group.first_keys.back()),
                              std::greater(), &QueryKey::weight);
        }
        group.first_keys.push_back(static_cast<std::uint32_t>(group.keys.size()));
    }
}

// The least bound with which a row may still enter the query's ranking.
float CorpusSearch::threshold(std::size_t query) const {
    const std::optional<Rank> worst = ranking_.best(query).worst();
    if (!worst) return 0;
    const double score = cosine() ? 1 - worst->distance - 2 * DBL_EPSILON : -worst->distance;
    if (!(score > 0)) return 0;
    return static_cast<float>(std::min<double>(score / units_[query] * (1 - kSlack), FLT_MAX));
}

void CorpusSearch::pass(const Pass& pass) {
    if (const std::lock_guard lock(mutex_); groups_.empty()) form_groups(pass.executor);
    const std::vector<search::FilterPtr> none(1);
    const auto filters = ranking_.filters().empty() ? std::span(none) : ranking_.filters();
    Pass part = pass;
    for (std::span rest = pass.tile_refs; !rest.empty();
         rest = rest.subspan(part.tile_refs.size())) {
        part.tile_refs =
            rest.first(search::RowMasks::tiles_within(KeyScan::kMaxMaskBytes, rest, filters));
        pass_masked({part, search::RowMasks(part.tile_refs, filters, kMaxTileRows, pass.executor)});
    }
}

void CorpusSearch::pass_masked(MaskedPass pass) {
    for (std::size_t first = 0; first < groups_.size(); first += kSliceGroups) {
        const auto slice =
            std::span(groups_).subspan(first, std::min(kSliceGroups, groups_.size() - first));
        std::vector<std::uint32_t> strides(slice.size());
        std::ranges::transform(slice, strides.begin(), [](const Group& group) {
            return std::max(group.size, kMinFirstPairs);
        });
        for (std::span<const std::uint32_t> rest = pass.masks.tiles(); !rest.empty();) {
            const std::lock_guard lock(pass.time_slice);
            rest = rest.subspan(take_turn(pass, slice, rest, strides));
        }
    }
    const std::lock_guard lock(mutex_);
    for (const Group& group : groups_) {
        if (!group.scanned) {
            for (const TileRef& tile_ref : pass.tile_refs) {
                ranking_.score_all(tile_ref.tile, group.first, group.first + 1, pass.executor);
                pass.executor.credit(tile_ref.tile.rows());
            }
            continue;
        }
        for (std::size_t i = 0; i < group.size; ++i) add_strangers(pass, group.first + i);
    }
}

// Returns how many tiles are done: all, unless another job wants the processor.
std::size_t CorpusSearch::take_turn(MaskedPass& pass, std::span<const Group> groups,
                                    std::span<const std::uint32_t> rest,
                                    std::span<std::uint32_t> strides) {
    std::vector<EncodedRef> copies(rest.size());
    for (std::size_t i = 0; i < rest.size(); ++i) copies[i] = pass.tile_refs[rest[i]].copy;
    const std::unique_ptr<Feed> feed = pass.coarse.feed(
        copies, pass.coarse.slice_bytes() / ceil_div<std::size_t>(groups.size(), 4));
    std::vector<search::Run> runs;
    std::vector<std::size_t> row_ends;
    std::size_t next = 0;
    do {
        runs.clear();
        row_ends.clear();
        std::size_t rows = 0;
        std::uint32_t most_rows = 0;
        pass.longest = cosine() ? 1 : 0;
        for (const std::byte* copy : feed->next()) {
            if (!cosine())
                pass.longest =
                    std::max(pass.longest, metadata_of(pass.tile_refs[rest[next]]).longest);
            runs.push_back({copy, 0, rest[next]});
            row_ends.push_back(rows += pass.tile_refs[rest[next]].tile.rows());
            most_rows = std::max(most_rows, pass.tile_refs[rest[next++]].tile.rows());
        }
        bool loaded = false;
        for (std::size_t i = 0; i < groups.size(); ++i) {
            if (!groups[i].scanned) continue;
            if (!std::exchange(loaded, true)) {
                pass.loaded = {pass.coarse.load(runs, most_rows, pass.masks.words()),
                               pass.masks.stride()};
            }
            scan(pass, groups[i], row_ends, strides[i]);
            pass.executor.credit(rows * groups[i].size);
        }
    } while (next < rest.size() && !pass.time_slice.contended());
    return next;
}

// MaxScore: a query's lightest keys have the longest postings. By Cauchy-Schwarz they add no more
// to a bound than their length times the row's, which is the query's slack.
void CorpusSearch::find_light_keys(const Group& group, double longest, ScanStep& step) const {
    const double share = ranking_.spec().light_terms_are_common ? kLightShare : 0;
    for (std::uint32_t i = 0; i < group.size; ++i) {
        const double most = share * step.thresholds[i] / longest;
        std::uint32_t first = group.first_keys[i + 1];
        double squares = 0;
        for (; first > group.first_keys[i]; --first) {
            const double weight = group.keys[first - 1].weight;
            if (!(squares + weight * weight < most * most)) break;
            squares += weight * weight;
        }
        step.first_light_keys[i] = first;
        step.slacks[i] = static_cast<float>(
            squares == 0 ? 0 : std::sqrt(squares) * longest + step.thresholds[i] * kSlack);
    }
}

// The stride, in pairs, grows while steps keep few rows. When one keeps too many, as ties make it,
// it is repeated shorter: that costs time and never a row.
void CorpusSearch::scan(const MaskedPass& pass, const Group& group,
                        std::span<const std::size_t> row_ends, std::uint32_t& stride) {
    const std::size_t max_growth =
        ranking_.spec().light_terms_are_common ? kGrowthWithLightKeys : kGrowth;
    pass.coarse.ask(group.keys);
    std::vector<std::vector<Candidate>> waiting(group.size);
    const auto pairs = static_cast<std::uint32_t>(row_ends.size() * group.size);
    ScanStep step{0, 0, group.size, cosine(), {}, {}, {}, {}, {}, pass.loaded};
    for (std::uint32_t i = 0; i < group.size; ++i)
        step.mask_offsets[i] = pass.masks.offset(group.first + i);
    copy_to(group.first_keys, &step.first_keys[0]);
    while (step.first_pair < pairs) {
        pass.executor.checkpoint();
        step.pairs = std::min(stride, pairs - step.first_pair);
        // The next tiles may be far larger than those so far.
        if (const std::uint32_t done = step.first_pair / group.size; done > 0) {
            const auto tiles = static_cast<std::uint32_t>(
                std::ranges::upper_bound(row_ends, max_growth * row_ends[done - 1]) -
                row_ends.begin());
            step.pairs = std::min(step.pairs, std::max(tiles - done, 1U) * group.size);
        }
        {
            const std::lock_guard lock(mutex_);
            for (std::uint32_t i = 0; i < group.size; ++i) {
                step.thresholds[i] = threshold(group.first + i);
            }
        }
        find_light_keys(group, pass.longest, step);
        const std::optional<std::span<const Candidate>> kept = pass.coarse.scan(step);
        if (!kept) {
            stride = ceil_div(step.pairs, 4U);
            continue;
        }
        step.first_pair += step.pairs;
        const std::size_t growth = std::min(KeyScan::kCapacity / (kept->size() + 1), max_growth);
        stride = static_cast<std::uint32_t>(
            std::clamp<std::size_t>(step.pairs * growth, stride, UINT32_MAX));
        for (const Candidate& candidate : *kept) waiting[candidate.query].push_back(candidate);
        settle(pass, group, waiting, step.first_pair == pairs);
    }
}

// Each query's k highest bounds nearly settle its threshold. The other candidates wait, unless they
// are many: later steps mostly raise the threshold past them.
void CorpusSearch::settle(const Pass& pass, const Group& group,
                          std::span<std::vector<Candidate>> waiting, bool last) {
    const std::lock_guard lock(mutex_);
    const std::size_t k = ranking_.spec().k;
    std::size_t total = 0;
    for (std::uint32_t i = 0; i < group.size; ++i) {
        const float limit = -threshold(group.first + i);
        std::erase_if(waiting[i],
                      [&](const Candidate& candidate) { return candidate.lower > limit; });
        total += waiting[i].size();
    }
    const std::size_t most =
        total < KeyScan::kCapacity ? total + 1 : KeyScan::kCapacity / group.size;
    std::vector<Candidate> chosen;
    for (std::vector<Candidate>& own : waiting) {
        auto from = own.begin();
        if (!last && own.size() > k && own.size() < most) {
            from = own.end() - static_cast<std::ptrdiff_t>(k);
            std::ranges::nth_element(own, from, std::greater(), &Candidate::lower);
        }
        chosen.insert(chosen.end(), from, own.end());
        own.erase(from, own.end());
    }
    if (chosen.empty()) return;
    ranking_.score(
        pass.tile_refs, chosen, group.first, [&](std::size_t query) { return -threshold(query); },
        pass.executor);
}

// The coarse scan never keeps a row that shares no key with the query. All such rows score 0, or
// have no cosine, so their ids decide among them, and they count only when fewer than k rows do
// better.
void CorpusSearch::add_strangers(const MaskedPass& pass, std::size_t query) {
    const TopK& best = ranking_.best(query);
    const double blank = ranking_.spec().nan_distance();
    const bool empty = view_of_row(ranking_.query(query)).size == 0;
    const double distance = !cosine() ? 0 : empty ? blank : 1;
    const bool has_blanks = cosine() && !empty;
    if (best.is_too_far({distance, 0}) && (!has_blanks || best.is_too_far({blank, 0}))) return;

    std::vector<std::uint64_t> held;
    for (const Hit& hit : best.hits()) held.push_back(hit.rank.id);
    std::ranges::sort(held);
    for (const std::uint32_t number : pass.masks.tiles()) {
        const TileView& tile = pass.tile_refs[number].tile;
        const KeyLayout::QuantizerMetadata& metadata = metadata_of(pass.tile_refs[number]);
        const auto add = [&](std::uint32_t row, double own_distance) {
            if (best.wants({own_distance, tile.id(row)}) && pass.masks.has(query, number, row) &&
                !std::ranges::binary_search(held, tile.id(row))) {
                ranking_.score_row(query, tile.row(row));
            }
        };
        const auto blanks =
            std::span(metadata.empty_rows).first(has_blanks ? metadata.empty_rows.size() : 0);
        for (const std::uint32_t row : blanks) add(row, blank);
        if (best.is_too_far({distance, tile.id(metadata.least_row)})) continue;
        pass.executor.checkpoint();
        for (std::uint32_t row = 0; row < tile.rows(); ++row) {
            if (!std::ranges::binary_search(blanks, row)) add(row, distance);
        }
    }
}

}  // namespace quarry::tensor
