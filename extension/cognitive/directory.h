// Where each token of a model lies in its table, for calls that look up a good share of them.
#pragma once

#include "extension/pg/heap.h"
#include "kernels/core/big_vector.h"

namespace quarry::cognitive {

// A btree's descent is most of a lookup, and one scan of the table spares them all. It lists the
// rows that the active snapshot sees, and so serves only that snapshot.
class Directory {
public:
    // Nothing if the table is no heap, or its rows need more than `most_bytes` or are far more than
    // `expected_rows`.
    static std::optional<Directory> read(Relation table, AttrNumber token, double expected_rows,
                                         std::size_t most_bytes);

    // Fetches the token's row into a slot of the table, and returns whether there is one.
    bool fetch(Relation table, std::string_view token, TupleTableSlot* slot);

    std::size_t bytes() const {
        return cells_.size() * sizeof(std::uint64_t) + buffers_.size() * sizeof(Buffer);
    }

private:
    Directory(AttrNumber token, std::size_t cells) : token_(token), cells_(cells, 0) {}

    bool fetch_row(Relation table, ItemPointerData tid, TupleTableSlot* slot);
    std::optional<std::string_view> token_in(TupleTableSlot* slot) const;
    std::size_t first_cell(std::uint64_t hash) const;
    std::size_t after(std::size_t cell) const { return cell + 1 == cells_.size() ? 0 : cell + 1; }

    AttrNumber token_;
    BigVector<std::uint64_t> cells_;  // a TID under the top bits of its token's hash; 0 if empty
    std::vector<Buffer> buffers_;     // where each block last was
};

}  // namespace quarry::cognitive
