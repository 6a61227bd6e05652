// Making a tensor out of terms.
#pragma once

#include <memory_resource>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/tensor/progress.h"
#include "kernels/tensor/tensor.h"

namespace quarry::tensor {

struct Term {
    Hash hash;
    double coefficient;

    bool operator==(const Term&) const = default;
};

// Of a term's canonical text, in UTF-8.
Hash hash_of(std::string_view text);

// Adds up equal terms, in the order of their arrival. Its memory follows the distinct ones.
class Sum {
public:
    explicit Sum(std::pmr::memory_resource* memory = std::pmr::get_default_resource())
        : terms_(memory) {}

    // Puts off all sorting until this many terms have come.
    void expect(std::size_t terms);

    void add(Term term, Progress& progress) {
        if (terms_.size() >= settle_at_) settle(progress);
        terms_.emplace_back(term.hash, term.coefficient);
    }
    void add(const View& tensor, Progress& progress);

    // The terms so far, in any order and perhaps with repeats.
    std::span<const Term> unsettled() const { return terms_; }

    // The terms so far, by ascending hash and without those that are zero. Throws if there are more
    // than kMaxTerms, or if one is not finite.
    std::span<const Term> settle(Progress& progress);

    // The same, scaled to length 1.
    std::span<const Term> normalize(Progress& progress);

    // Settles, and gives each term the coefficient change(term).
    template <typename Change>
    void transform(const Change& change, Progress& progress) {
        settle(progress);
        for (Term& term : terms_) {
            term.coefficient = change(term);
            progress.spend();
        }
    }

    void clear() {
        terms_.clear();
        settle_at_ = kMinBatch;
    }

private:
    static constexpr std::size_t kMinBatch = 4096;

    std::pmr::vector<Term> terms_;
    std::size_t settle_at_ = kMinBatch;
};

// Writes settled terms to the stored_bytes() at `header`. Throws if their norm is out of range.
void store(std::span<const Term> terms, Header& header, Progress& progress);

// A tensor that owns its memory.
class Tensor {
public:
    // In any order.
    explicit Tensor(std::span<const Term> terms);

    View view() const { return view_of(*reinterpret_cast<const Header*>(bytes_.data())); }

private:
    std::vector<std::byte> bytes_;
};

}  // namespace quarry::tensor
