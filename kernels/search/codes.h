// Rounds rows and queries to the low-precision layouts of bounds.h, and measures what that loses.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/core/big_vector.h"
#include "kernels/core/layout.h"
#include "kernels/search/bounds.h"
#include "kernels/search/centring.h"
#include "kernels/search/row_code.h"

namespace quarry::search {

// What Codes::encode says of a tile.
struct QuantizerMetadata {
    float error = 0;  // fp16: the largest of any row's direction
    // Rows that the copy marks as padding, and that a search must see to by itself.
    std::vector<std::uint32_t> outliers;
    std::vector<std::uint32_t> blanks;
};

inline const QuantizerMetadata& metadata_of(const TileRef& tile_ref) {
    return *std::any_cast<QuantizerMetadata>(tile_ref.metadata);
}

struct CodedQueries {
    BigVector<std::byte> codes;  // as bounds.h lays them out
    std::vector<QueryTerms> terms;
    std::vector<double> norms;
};

// Writes the codes of rows, each of code_bytes().
void encode_rows(const CentringTransform& centring, std::span<const float> rows, std::byte* codes);
// The same for a point that is already in the centred space.
void encode_point(std::span<const float> point, std::byte* code);

// The int8 copy is made from a tile's codes if it has them, so those must be of this transform.
class Codes final : public Layout {
public:
    Codes(CentringTransform centring, Precision precision)
        : centring_(std::move(centring)), precision_(precision) {}
    Codes(Metric metric, Precision precision, const TileView& sample)
        : Codes({metric, sample}, precision) {}

    const CentringTransform& centring() const { return centring_; }
    Precision precision() const { return precision_; }

    std::size_t bytes(const TileView& tile) const override;
    std::any encode(const TileView& tile, std::span<std::byte> copy,
                    Executor& executor) const override;

    CodedQueries encode_queries(std::span<const float> queries, Executor& executor) const;

    // Where query `index` starts in CodedQueries::codes; for fp16, a multiple of kBlockRows.
    std::size_t query_offset(std::size_t index) const;

private:
    QuantizerMetadata encode_int8(const TileView& tile, std::uint32_t first,
                                  std::byte* block) const;
    QuantizerMetadata encode_fp16(const TileView& tile, std::uint32_t first,
                                  std::byte* block) const;

    CentringTransform centring_;
    Precision precision_;
};

}  // namespace quarry::search
