// How a processor is to count one level: the cheaper method, and the slices for it.
#pragma once

#include "kernels/itemsets/candidates.h"
#include "kernels/itemsets/counting.h"
#include "kernels/itemsets/spec.h"

namespace quarry::itemsets {

class Plan {
public:
    // Takes no memory to speak of until cut().
    Plan(const Lattice& lattice, const Candidates& candidates, const Spec& spec,
         const Profile& profile, Executor& executor);

    Method method() const { return method_; }
    std::uint32_t rows() const { return rows_; }

    // Estimates: in all, and for each item of each basket.
    std::uint64_t folds() const { return folds_; }
    double folds_per_item() const { return static_cast<double>(folds_) / items_; }
    double nanoseconds_per_item() const { return nanoseconds_ / items_; }

    std::size_t slice_bytes() const { return slice_bytes_; }  // at most
    std::vector<Slice> cut(Executor& executor) const;

private:
    std::uint32_t end_of_slice(std::uint32_t first) const;
    void fill_pairs(Slice& slice, std::uint32_t first, std::uint32_t end) const;
    void fill_trie(Slice& slice, std::uint32_t first, std::uint32_t end) const;
    void fill_bitmaps(Slice& slice, std::uint32_t first, std::uint32_t end) const;

    const Lattice& lattice_;
    const Candidates& candidates_;
    Profile profile_;
    std::vector<std::uint32_t> row_of_rank_;
    std::uint32_t rows_ = 0;
    Method method_ = Method::bitmaps;
    double items_ = 0;  // in all baskets
    double nanoseconds_ = 0;
    std::uint64_t folds_ = 0;
    std::size_t slice_bytes_ = 0;
};

}  // namespace quarry::itemsets
