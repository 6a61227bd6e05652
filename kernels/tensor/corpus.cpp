#include "kernels/tensor/corpus.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <numeric>

#include "kernels/tensor/match.h"

namespace quarry::tensor {
namespace {

using search::Candidate;

// A group's filter has 64 bits for a key, and so stays within 32 kB: a core's first cache.
constexpr std::size_t kGroupKeys = 4096;
constexpr std::uint32_t kLeastFilterBits = 17;

// Streamed copies cross the link once for this many groups.
constexpr std::size_t kSliceGroups = 64;

// Thresholds are fixed within a step, and one over g times the rows seen keeps about g k of them.
constexpr std::uint32_t kFirstStride = KeySieve::kCapacity / kGroupQueries / kChunkRows;
constexpr std::size_t kGrowth = 32;

// Covers the four roundings to float32 between a bound and a threshold, and those of a score.
constexpr double kSlack = 1e-6;

std::uint32_t log2_ceil(std::size_t count) {
    return static_cast<std::uint32_t>(std::countr_zero(std::bit_ceil(count)));
}

std::uint32_t key_of_hash(Hash hash) { return key_of(static_cast<std::uint32_t>(hash >> 32)); }

// The first row of each chunk, and the first term of each row.
struct Outline {
    std::vector<std::uint32_t> firsts{0};
    std::vector<std::uint32_t> starts{0};

    explicit Outline(const TileView& tile) {
        for (std::uint32_t row = 0; row < tile.rows(); ++row) {
            starts.push_back(starts.back() + view_of_row(tile.values(row)).size);
            const std::uint32_t first = firsts.back();
            if (row - first == kChunkRows ||
                (row > first && starts.back() - starts[first] > kChunkTerms)) {
                firsts.push_back(row);
            }
        }
        firsts.push_back(tile.rows());
    }

    KeyTileCounts counts() const {
        return {firsts.back(), static_cast<std::uint32_t>(firsts.size() - 1)};
    }
};

// Of terms that share a key, the first gets the largest magnitude and the others none, so that a
// weight counts at most 255 times. Returns the unit.
double encode_row(const View& row, std::uint32_t* terms) {
    double peak = 0;
    for (std::uint32_t i = 0; i < row.size; ++i)
        peak = std::max(peak, std::abs(row.coefficients[i]));
    const double scale = kLowByte / peak;
    for (std::uint32_t i = 0, first = 0; i < row.size; ++i) {
        const auto below = static_cast<std::uint32_t>(std::abs(row.coefficients[i]) * scale);
        const std::uint32_t key = terms[i] = key_of_hash(row.hashes[i]);
        if (key != key_of(terms[first])) first = i;
        terms[first] = std::max(terms[first], key | std::min(below + 1, kLowByte));
    }
    return peak / kLowByte;
}

// A unit beyond the range of float32 errs upward.
std::uint32_t unit_bits(double unit) {
    return bits_as<std::uint32_t>(unit > FLT_MAX ? HUGE_VALF
                                                 : std::max(FLT_MIN, static_cast<float>(unit)));
}

const KeyLayout::Remarks& remarks_of(const Piece& piece) {
    return std::any_cast<const KeyLayout::Remarks&>(*piece.remarks);
}

}  // namespace

bool is_sound(Vector row) {
    if (row.size_bytes() < sizeof(Header)) return false;
    const auto& header = *reinterpret_cast<const Header*>(row.data());
    if (header.version != kFormatVersion || header.size > kMostTerms ||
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

std::size_t KeyLayout::bytes(const TileView& tile) const {
    const Outline outline(tile);
    return (outline.counts().terms_at() + outline.starts.back() + KeyTileCounts::kPadding) *
           sizeof(std::uint32_t);
}

std::any KeyLayout::encode(const TileView& tile, std::span<std::byte> copy,
                           Executor& executor) const {
    const Outline outline(tile);
    const KeyTileCounts counts = outline.counts();
    auto* words = reinterpret_cast<std::uint32_t*>(copy.data());
    std::uint32_t* terms = words + counts.terms_at();
    std::fill(words, terms, 0);
    std::fill_n(terms + outline.starts.back(), KeyTileCounts::kPadding, 0);
    std::memcpy(words, &counts, sizeof counts);
    copy_to(outline.firsts, words + KeyTileCounts::kChunksAt);
    copy_to(outline.starts, words + counts.starts_at());
    executor.run(counts.chunks, [&](std::size_t chunk) {
        for (std::uint32_t row = outline.firsts[chunk]; row < outline.firsts[chunk + 1]; ++row) {
            const View view = view_of_row(tile.values(row));
            if (view.size == 0) continue;
            const double unit = encode_row(view, terms + outline.starts[row]);
            words[counts.units_at(true) + row] = unit_bits(unit / std::sqrt(view.squared_norm));
            words[counts.units_at(false) + row] = unit_bits(unit);
        }
    });
    Remarks remarks{counts.chunks, 0};
    for (std::uint32_t row = 1; row < tile.rows(); ++row) {
        if (tile.id(row) < tile.id(remarks.least_row)) remarks.least_row = row;
    }
    return remarks;
}

void CorpusSearch::form_groups(Executor& executor) {
    std::size_t keys = 0;
    for (std::size_t query = 0; query < ranking_.size(); ++query) {
        const std::size_t size = view_of_row(ranking_.query(query)).size;
        if (groups_.empty() || groups_.back().size == kGroupQueries || keys + size > kGroupKeys) {
            groups_.push_back({query, 0});
            keys = 0;
        }
        ++groups_.back().size;
        keys += size;
    }
    units_.resize(ranking_.size());
    executor.run(groups_.size(), [&](std::size_t i) { build_table(groups_[i]); });
}

// A query's weights add up to 2^23, and at most 1 more for each key. So 255 times that fits a word.
void CorpusSearch::build_table(Group& group) {
    std::vector<std::pair<std::uint32_t, std::uint32_t>> entries;
    for (std::uint32_t number = 0; number < group.size; ++number) {
        const View query = view_of_row(ranking_.query(group.first + number));
        if (query.size > KeySieve::kMostKeys) return;
        double total = 0;
        for (std::uint32_t i = 0; i < query.size; ++i) total += std::abs(query.coefficients[i]);
        const double unit = total / (1U << 23);
        units_[group.first + number] = cosine() ? unit / std::sqrt(query.squared_norm) : unit;
        for (std::uint32_t i = 0; i < query.size; ++i) {
            const std::uint32_t entry = key_of_hash(query.hashes[i]) | number;
            if (i == 0 || entries.back().first != entry) entries.emplace_back(entry, 0);
            entries.back().second +=
                static_cast<std::uint32_t>(std::abs(query.coefficients[i]) / unit) + 1;
        }
    }
    if (group.size > 1) std::ranges::sort(entries);

    const std::uint32_t key_bits = log2_ceil(entries.size());
    KeyTable& table = group.table;
    table.queries = group.size;
    table.filter_bits = filter_bits_.value_or(std::clamp(key_bits + 6, kLeastFilterBits, 24U));
    table.bucket_bits = std::max(key_bits, 10U);
    table.size = table.entries_at() + 2 * static_cast<std::uint32_t>(entries.size());
    group.words.resize(table.size);
    table.words = group.words.data();
    const auto buckets =
        std::span(group.words).first(table.entries_at()).subspan(table.filter_words());
    for (std::size_t at = table.entries_at(); const auto& [entry, weight] : entries) {
        for (std::uint32_t probe = 0; probe < KeyTable::kProbes; ++probe) {
            const std::uint32_t bit = table.bit(entry, probe);
            group.words[bit / 32] |= 1U << bit % 32;
        }
        ++buckets[(entry >> (32 - table.bucket_bits)) + 1];
        group.words[at++] = entry;
        group.words[at++] = weight;
    }
    std::partial_sum(buckets.begin(), buckets.end(), buckets.begin());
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
    for (std::size_t first = 0; first < groups_.size(); first += kSliceGroups) {
        const auto slice =
            std::span(groups_).subspan(first, std::min(kSliceGroups, groups_.size() - first));
        std::vector<std::uint32_t> strides(slice.size(), kFirstStride);
        for (std::size_t done = 0; done < pass.pieces.size();) {
            const std::lock_guard lock(pass.turn);
            done = take_turn(pass, slice, done, strides);
        }
    }
    const std::lock_guard lock(mutex_);
    for (const Group& group : groups_) {
        if (group.words.empty()) {
            for (const Piece& piece : pass.pieces) {
                ranking_.score_all(piece.tile, group.first, group.first + 1, pass.executor);
                pass.executor.credit(piece.tile.rows());
            }
            continue;
        }
        for (std::size_t i = 0; i < group.size; ++i) add_strangers(pass, group.first + i);
    }
}

// Returns how many pieces are done: all, unless another job wants the processor.
std::size_t CorpusSearch::take_turn(const Pass& pass, std::span<const Group> groups,
                                    std::size_t first, std::span<std::uint32_t> strides) {
    std::vector<CopyRef> copies(pass.pieces.size() - first);
    std::ranges::transform(pass.pieces.subspan(first), copies.begin(), &Piece::copy);
    const std::unique_ptr<Feed> feed =
        pass.sieve.feed(copies, pass.sieve.turn_bytes() / ceil_div<std::size_t>(groups.size(), 4));
    std::vector<search::Run> runs;
    std::size_t next = first;
    do {
        runs.clear();
        std::uint32_t chunks = 0;
        std::size_t rows = 0;
        for (const std::byte* copy : feed->next()) {
            runs.push_back({copy, chunks, static_cast<std::uint32_t>(next)});
            rows += pass.pieces[next].tile.rows();
            chunks += remarks_of(pass.pieces[next++]).chunks;
        }
        pass.sieve.load(runs);
        for (std::size_t i = 0; i < groups.size(); ++i) {
            if (groups[i].words.empty()) continue;
            sift(pass, groups[i], chunks, strides[i]);
            pass.executor.credit(rows * groups[i].size);
        }
    } while (next < pass.pieces.size() && !pass.turn.contended());
    return next;
}

// The stride, in chunks, grows while steps keep few rows. When one keeps too many, as ties make it,
// it is repeated shorter: that costs time and never a row.
void CorpusSearch::sift(const Pass& pass, const Group& group, std::uint32_t chunks,
                        std::uint32_t& stride) {
    pass.sieve.ask(group.table);
    std::vector<std::vector<Candidate>> waiting(group.size);
    for (std::uint32_t done = 0; done < chunks;) {
        pass.executor.checkpoint();
        SiftStep step{{done, std::min(stride, chunks - done)}, cosine(), {}};
        {
            const std::lock_guard lock(mutex_);
            for (std::uint32_t i = 0; i < group.size; ++i) {
                step.thresholds[i] = threshold(group.first + i);
            }
        }
        const std::optional<std::span<const Candidate>> kept = pass.sieve.sift(step);
        if (!kept) {
            stride = ceil_div(step.chunks.count, 4U);
            continue;
        }
        done += step.chunks.count;
        const std::size_t growth = std::min(KeySieve::kCapacity / (kept->size() + 1), kGrowth);
        stride = static_cast<std::uint32_t>(
            std::clamp<std::size_t>(step.chunks.count * growth, stride, UINT32_MAX));
        for (const Candidate& candidate : *kept) waiting[candidate.query].push_back(candidate);
        settle(pass, group, waiting, done == chunks);
    }
}

// Each query's k highest bounds nearly settle its threshold. The other candidates wait, unless they
// are many: later steps mostly raise the threshold past them.
void CorpusSearch::settle(const Pass& pass, const Group& group,
                          std::span<std::vector<Candidate>> waiting, bool last) {
    const std::lock_guard lock(mutex_);
    const std::size_t k = ranking_.spec().k;
    std::vector<Candidate> chosen;
    for (std::uint32_t i = 0; i < group.size; ++i) {
        std::vector<Candidate>& own = waiting[i];
        const float limit = -threshold(group.first + i);
        std::erase_if(own, [&](const Candidate& candidate) { return candidate.lower > limit; });
        auto from = own.begin();
        if (!last && own.size() > k && own.size() < KeySieve::kCapacity / group.size) {
            from = own.end() - static_cast<std::ptrdiff_t>(k);
            std::ranges::nth_element(own, from, std::greater(), &Candidate::lower);
        }
        chosen.insert(chosen.end(), from, own.end());
        own.erase(from, own.end());
    }
    if (chosen.empty()) return;
    ranking_.score(
        pass.pieces, chosen, group.first, [&](std::size_t query) { return -threshold(query); },
        pass.executor);
}

// The sieve never keeps a row that shares no key with the query. All such rows score 0, or have no
// cosine, so their ids decide among them, and they count only when fewer than k rows do better.
void CorpusSearch::add_strangers(const Pass& pass, std::size_t query) {
    const TopK& best = ranking_.best(query);
    const bool empty = view_of_row(ranking_.query(query)).size == 0;
    const auto wanted = [&](std::uint64_t id) {
        if (!cosine()) return best.wants({0, id});
        return (!empty && best.wants({1, id})) || best.wants({std::nan(""), id});
    };
    const auto hopeless = [&](std::uint64_t least_id) {
        const std::optional<Rank> worst = best.worst();
        return worst && *worst < Rank{!cosine() ? 0 : empty ? std::nan("") : 1, least_id};
    };
    if (hopeless(0)) return;

    std::vector<std::uint64_t> held;
    for (const Piece& piece : pass.pieces) {
        if (hopeless(piece.tile.id(remarks_of(piece).least_row))) continue;
        if (held.empty()) {
            for (const Hit& hit : best.hits()) held.push_back(hit.rank.id);
            std::ranges::sort(held);
        }
        pass.executor.checkpoint();
        for (std::uint32_t row = 0; row < piece.tile.rows(); ++row) {
            const std::uint64_t id = piece.tile.id(row);
            if (wanted(id) && !std::ranges::binary_search(held, id)) {
                ranking_.score_row(query, piece.tile.row(row));
            }
        }
    }
}

}  // namespace quarry::tensor
