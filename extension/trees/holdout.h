// The rows that a fit keeps out, to score its tree on. They are set aside while the source is read,
// so no second reading can mix them with the others.
#pragma once

#include "extension/pg/payload.h"
#include "extension/pg/spill.h"
#include "extension/source/encoder.h"
#include "extension/source/row_hash.h"

namespace quarry::trees {

class Holdout {
public:
    // A row has values of these types. It is chosen by a hash of the last `keys` of them or, with
    // none, of them all.
    Holdout(double share, std::uint64_t seed, std::span<const Oid> types, std::size_t keys);

    // Keeps the row, if it is one of the share.
    bool takes(const source::Row& row);

    void read(const std::function<void(const source::Row&)>& receive) const;

private:
    double share_;
    std::uint64_t seed_;
    std::vector<pg::Storage> storage_;
    std::size_t kept_;  // of a row's values
    source::RowHasher hasher_;
    pg::Spill::Stream values_;
};

}  // namespace quarry::trees
