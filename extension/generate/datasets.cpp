// Data sets for the mining functions: vectors, baskets and a chessboard. Forming a row costs more
// than making its values, so these are made in the backend.
#include <array>

#include "extension/client/activity.h"
#include "extension/generate/range.h"
#include "extension/generate/set.h"
#include "extension/pg/vectors.h"
#include "kernels/generate/baskets.h"
#include "kernels/generate/chessboard.h"
#include "kernels/generate/vectors.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <utils/array.h>
}

namespace quarry::generate {
namespace {

std::uint64_t seed_of(Datum seed) { return static_cast<std::uint64_t>(DatumGetInt64(seed)); }

// The first argument of each is `rows`, and the last `first_row`.
template <typename Maker>
class Dataset {
public:
    explicit Dataset(const pg::Call& call)
        : range_(row_count(call[0]), DatumGetInt64(call[call.info()->nargs - 1])),
          columns_(result_columns(call)),
          maker_(call) {
        activity_.begin("generating", static_cast<std::uint64_t>(range_.rows));
    }

    pg::Value next() {
        if (made_ == range_.rows) return std::nullopt;
        const std::int64_t row = range_.first + made_++;
        activity_.step();
        return maker_.make(columns_, row);
    }

private:
    RowRange range_;
    TupleDesc columns_;
    Maker maker_;
    std::int64_t made_ = 0;
    client::Activity activity_{Maker::kName, "generating"};
};

class VectorMaker {
public:
    static constexpr const char* kName = "generate_vectors";

    explicit VectorMaker(const pg::Call& call)
        : dimensions_(DatumGetInt32(call[1])),
          mixture_(checked_mixture(dimensions_, seed_of(call[2]), DatumGetInt32(call[3]),
                                   DatumGetFloat8(call[4]))) {}

    Datum make(TupleDesc columns, std::int64_t row) const {
        const pg::NewArray vector = pg::new_real_array(static_cast<std::size_t>(dimensions_));
        const std::uint32_t cluster =
            mixture_row(mixture_, static_cast<std::uint64_t>(row), vector.elements);
        std::array values{Int64GetDatum(row), UInt32GetDatum(cluster), vector.datum};
        std::array nulls{false, cluster == 0, false};
        return record(columns, values.data(), nulls.data());
    }

private:
    int dimensions_;
    Mixture mixture_;
};

class BasketMaker {
public:
    static constexpr const char* kName = "generate_baskets";

    explicit BasketMaker(const pg::Call& call)
        : baskets_({seed_of(call[3]), DatumGetInt32(call[1]), DatumGetFloat8(call[2]),
                    DatumGetInt32(call[4]), DatumGetFloat8(call[5])}) {}

    Datum make(TupleDesc columns, std::int64_t row) {
        const std::span<const std::int32_t> basket =
            baskets_.basket(static_cast<std::uint64_t>(row));
        items_.assign(basket.begin(), basket.end());
        const ArrayType* array =
            pg::call(construct_array, items_.data(), static_cast<int>(items_.size()), INT4OID, 4,
                     true, TYPALIGN_INT);
        std::array values{Int64GetDatum(row), PointerGetDatum(array)};
        std::array nulls{false, false};
        return record(columns, values.data(), nulls.data());
    }

private:
    Baskets baskets_;
    std::vector<Datum> items_;
};

class PointMaker {
public:
    static constexpr const char* kName = "generate_chessboard";

    explicit PointMaker(const pg::Call& call)
        : board_{seed_of(call[1]), DatumGetUInt32(call[2]), DatumGetFloat8(call[3])} {
        const int squares = DatumGetInt32(call[2]);
        if (squares < 1 || squares > Chessboard::kMaxSquares) {
            throw invalid(
                concat("squares must be from 1 to ", Chessboard::kMaxSquares, ", not ", squares));
        }
        if (!(board_.noise >= 0 && board_.noise <= 1)) {
            throw invalid(concat("noise must be from 0 to 1, not ", shown(board_.noise)));
        }
    }

    Datum make(TupleDesc columns, std::int64_t row) const {
        const Chessboard::Point point = board_(static_cast<std::uint64_t>(row));
        std::array values{Float4GetDatum(point.x), Float4GetDatum(point.y),
                          Int32GetDatum(point.label)};
        std::array nulls{false, false, false};
        return record(columns, values.data(), nulls.data());
    }

private:
    Chessboard board_;
};

}  // namespace

// quarry.generate_vectors(rows, dimensions, seed, clusters, spread, first_row)
QUARRY_FUNCTION(generate_vectors) { return stream_rows<Dataset<VectorMaker>>(call); }

// quarry.generate_baskets(rows, items, mean_size, seed, patterns, mean_pattern_size, first_row)
QUARRY_FUNCTION(generate_baskets) { return stream_rows<Dataset<BasketMaker>>(call); }

// quarry.generate_chessboard(rows, seed, squares, noise, first_row)
QUARRY_FUNCTION(generate_chessboard) { return stream_rows<Dataset<PointMaker>>(call); }

}  // namespace quarry::generate
