#include "kernels/tensor/sum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <utility>

#include "kernels/core/error.h"

namespace quarry::tensor {
namespace {

constexpr std::size_t kFewTerms = 24;
constexpr int kMaxRadixBits = 10;

void insertion_sort(std::span<Term> terms) {
    for (std::size_t i = 1; i < terms.size(); ++i) {
        const Term term = terms[i];
        std::size_t at = i;
        for (; at > 0 && terms[at - 1].hash > term.hash; --at) terms[at] = terms[at - 1];
        terms[at] = term;
    }
}

// A stable radix sort, from the highest bit in which the hashes differ. Each level takes at least
// five bits, so no choice of hashes makes it slow or deep.
void radix_sort(std::span<Term> terms, Term* scratch, Progress& progress) {
    if (terms.size() <= kFewTerms) return insertion_sort(terms);
    Hash differing = 0;
    for (const Term& term : terms) differing |= term.hash ^ terms[0].hash;
    if (differing == 0) return;
    const int bits = std::min<int>(std::bit_width(2 * terms.size()), kMaxRadixBits);
    const int shift = std::max<int>(std::bit_width(differing), bits) - bits;
    const std::size_t buckets = std::size_t{1} << bits;
    const auto bucket = [&](const Term& term) { return term.hash >> shift & (buckets - 1); };

    std::array<std::uint32_t, 1U << kMaxRadixBits> next;
    std::fill_n(next.begin(), buckets, 0);
    for (const Term& term : terms) ++next[bucket(term)];
    std::uint32_t fullest = 0;
    for (std::uint32_t i = 0, begin = 0; i < buckets; ++i) {
        fullest = std::max(fullest, next[i]);
        begin += std::exchange(next[i], begin);
    }
    for (const Term& term : terms) {
        scratch[next[bucket(term)]++] = term;
        progress.spend();
    }
    std::copy_n(scratch, terms.size(), terms.begin());
    // No term then moves far, and one pass mispredicts fewer branches than a call for each bucket.
    if (fullest <= kFewTerms) return insertion_sort(terms);
    for (std::uint32_t i = 0, begin = 0; i < buckets; begin = next[i++]) {
        if (next[i] - begin > 1)
            radix_sort(terms.subspan(begin, next[i] - begin), scratch, progress);
    }
}

void sort(std::span<Term> terms, Progress& progress) {
    if (std::ranges::is_sorted(terms, {}, &Term::hash)) return;
    const auto release = [&](Term* all) { std::allocator<Term>().deallocate(all, terms.size()); };
    const std::unique_ptr<Term, decltype(release)> scratch(
        std::allocator<Term>().allocate(terms.size()), release);
    radix_sort(terms, scratch.get(), progress);
}

}  // namespace

Hash hash_of(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

void Sum::expect(std::size_t terms) {
    terms_.reserve(terms);
    settle_at_ = std::max(settle_at_, terms);
}

void Sum::add(const View& tensor, Progress& progress) {
    for (std::uint32_t i = 0; i < tensor.size; ++i) {
        add({tensor.hashes[i], tensor.coefficients[i]}, progress);
        progress.spend();
    }
}

std::span<const Term> Sum::settle(Progress& progress) {
    sort(terms_, progress);
    std::size_t kept = 0;
    for (std::size_t i = 0; i < terms_.size();) {
        Term sum = terms_[i];
        for (++i; i < terms_.size() && terms_[i].hash == sum.hash; ++i) {
            sum.coefficient += terms_[i].coefficient;
        }
        if (!std::isfinite(sum.coefficient)) {
            throw Error(sqlstate::numeric_value_out_of_range,
                        {.message = "a term's coefficient is out of range for type float8",
                         .hint = "Use smaller weights or coefficients."});
        }
        if (sum.coefficient != 0) terms_[kept++] = sum;
        progress.spend();
    }
    terms_.resize(kept);
    if (kept > kMaxTerms) {
        throw Error(sqlstate::program_limit_exceeded,
                    {concat("a tensor holds at most ", kMaxTerms, " terms"),
                     concat("This one has reached ", kept, "."),
                     "quarry.tensor_match_agg matches any number of terms without storing them."});
    }
    settle_at_ = std::max(2 * kept, kMinBatch);
    return terms_;
}

std::span<const Term> Sum::normalize(Progress& progress) {
    double largest = 0;
    for (const Term& term : settle(progress))
        largest = std::max(largest, std::abs(term.coefficient));
    if (terms_.empty()) return terms_;
    // Dividing by a power of two first rounds nothing, and keeps the squares in range.
    const double unit = std::ldexp(1.0, std::ilogb(largest));
    double squares = 0;
    for (Term& term : terms_) {
        term.coefficient /= unit;
        squares += term.coefficient * term.coefficient;
    }
    const double length = std::sqrt(squares);
    for (Term& term : terms_) term.coefficient /= length;
    std::erase_if(terms_, [](const Term& term) { return term.coefficient == 0; });
    return terms_;
}

void store(std::span<const Term> terms, Header& header, Progress& progress) {
    progress.begin("storing", terms.size());
    const auto size = static_cast<std::uint32_t>(terms.size());
    header = {0, kFormatVersion, size, Filter::size_for(size), 0};
    auto* hashes = reinterpret_cast<Hash*>(&header + 1);
    auto* coefficients = reinterpret_cast<double*>(hashes + size);
    const std::span words(reinterpret_cast<std::uint32_t*>(coefficients + size),
                          header.filter_size);
    std::ranges::fill(words, 0);
    double squares = 0;
    for (const Term& term : terms) {
        *hashes++ = term.hash;
        *coefficients++ = term.coefficient;
        squares = add_product(squares, term.coefficient, term.coefficient);
        Filter::add(words, term.hash);
        progress.step();
    }
    header.squared_norm = squares;
    if (size == 0 || (squares >= 1e-300 && squares <= 1e300)) return;
    const auto magnitude = [](const Term& term) { return std::abs(term.coefficient); };
    throw Error(sqlstate::numeric_value_out_of_range,
                {"a tensor's length must be between 1e-150 and 1e150",
                 concat("Its largest coefficient is ",
                        std::ranges::max(terms, {}, magnitude).coefficient, "."),
                 "Scale the coefficients."});
}

Tensor::Tensor(std::span<const Term> terms) {
    Progress progress;
    Sum sum;
    for (const Term& term : terms) sum.add(term, progress);
    const std::span<const Term> settled = sum.settle(progress);
    bytes_.resize(stored_bytes(settled.size()));
    store(settled, *reinterpret_cast<Header*>(bytes_.data()), progress);
}

}  // namespace quarry::tensor
