#include "kernels/tensor/linkage.h"

#include "kernels/tensor/text.h"

namespace quarry::tensor {
namespace {

// Terms do not name their column, since real records often have a value in the wrong one.
void gather_terms(std::string_view record, const TermCounts& counts, Sum& squares,
                  Progress& progress) {
    squares.clear();
    for (std::size_t end = 0; (end = record.find(kColumnEnd)) != record.npos;
         record.remove_prefix(end + 1)) {
        add_terms(record.substr(0, end), kRecord, squares, progress);
    }
    for (const Term& term : squares.unsettled()) counts.prefetch(term.hash);
}

}  // namespace

std::size_t TermCounts::place_of(Hash hash) const {
    hash = std::max<Hash>(hash, 1);
    for (std::size_t at = hash;; ++at) {
        const Slot& slot = slots_[at &= slots_.size() - 1];
        if (slot.hash == hash || slot.hash == 0) return at;
    }
}

TermCounts::Counts& TermCounts::insert(Hash hash, Progress& progress) {
    if (3 * ++used_ > 2 * slots_.size()) {
        for (const Slot& old : std::exchange(slots_, BigVector<Slot>(2 * slots_.size()))) {
            if (old.hash != 0) slots_[place_of(old.hash)] = old;
            progress.spend();
        }
    }
    Slot& slot = slots_[place_of(hash)];
    slot.hash = std::max<Hash>(hash, 1);
    return slot.counts;
}

// A term that comes again in a record finds that record as its last holder, so none need be sorted.
bool TermCounts::add(std::string_view record, Side side, Progress& progress) {
    gather_terms(record, *this, terms_, progress);
    if (terms_.unsettled().empty()) return false;
    const std::uint32_t number = records_[side]++;
    for (const Term& term : terms_.unsettled()) {
        Slot& slot = slots_[place_of(term.hash)];
        auto& [records, holders] = slot.hash != 0 ? slot.counts : insert(term.hash, progress);
        const bool is_first = records[side] == 0;
        records[side] += is_first || holders[1] != number ? 1 : 0;
        holders = {is_first ? number : holders[0], number};
        progress.spend();
    }
    return true;
}

RecordWeigher::RecordWeigher(const TermCounts& counts, Shared shared)
    : counts_(counts), shared_(shared) {
    while (weights_.size() < std::min(counts.records(TermCounts::source), 65536U))
        weights_.push_back(weight_of(weights_.size()));
}

double RecordWeigher::weight_of(std::uint64_t having) const {
    if (having < weights_.size()) return weights_[having];
    return inverse_frequency(static_cast<double>(having),
                             static_cast<double>(counts_.records(TermCounts::queries)) +
                                 counts_.records(TermCounts::source));
}

bool RecordWeigher::is_shared(const TermCounts::Counts& counts) const {
    const auto [in_queries, in_source] = counts.records;
    if (shared_ == Shared::by_both_sides) return std::min(in_queries, in_source) > 0;
    return in_source > 1 || shared_ == Shared::all;
}

View RecordWeigher::weigh(std::string_view record, Progress& progress) {
    gather_terms(record, counts_, squares_, progress);
    kept_.clear();
    double total = 0;
    for (const auto& [hash, square] : squares_.settle(progress)) {
        const TermCounts::Counts& counts = counts_[hash];
        const double coefficient =
            std::sqrt(square) * weight_of(std::uint64_t{counts.records[0]} + counts.records[1]);
        total += coefficient * coefficient;
        if (is_shared(counts)) kept_.emplace_back(hash, coefficient);
        progress.spend();
    }
    const double scale = 1 / std::sqrt(total);
    for (Term& term : kept_) term.coefficient *= scale;
    stored_.resize(stored_bytes(kept_.size()) / sizeof(double));
    auto& header = *reinterpret_cast<Header*>(stored_.data());
    store(kept_, header, progress);
    return view_of(header);
}

Guesses RecordWeigher::guesses() const {
    constexpr std::uint32_t kRare = 8;
    using Vote = std::pair<std::uint32_t, std::uint32_t>;  // how many, and for which record
    std::array<Vote, 32> votes{};
    std::size_t size = 0;
    for (const Term& term : kept_) {
        const TermCounts::Counts& counts = counts_[term.hash];
        const std::uint32_t having = counts.records[TermCounts::source];
        if (having > kRare) continue;
        for (const std::uint32_t holder : counts.holders) {
            const auto cast = std::span(votes).first(size);
            const auto found = std::ranges::find(cast, holder, &Vote::second);
            if (found != cast.end()) {
                found->first += kRare / having;
            } else if (size < votes.size()) {
                votes[size++] = {kRare / having, holder};
            }
        }
    }
    std::partial_sort(votes.begin(), votes.begin() + 2, votes.end(), std::greater());
    return {size > 0 ? votes[0].second : UINT32_MAX, size > 1 ? votes[1].second : UINT32_MAX};
}

}  // namespace quarry::tensor
