#include "kernels/search/codes.h"

#include <numeric>

#include "kernels/core/testing.h"
#include "kernels/search/testing.h"

namespace quarry::search {
namespace {

using quarry::testing::normal;
using quarry::testing::Vectors;
using Doubles = std::vector<double>;

double dot(const Doubles& a, const Doubles& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Doubles unit(Doubles vector) {
    const double length = std::sqrt(dot(vector, vector));
    for (double& value : vector) value /= length > 0 ? length : 1;
    return vector;
}

// One row's int8 copy, for the inner product, whose transform keeps directions as they are.
class CodedRow {
public:
    explicit CodedRow(Vector row)
        : dimensions_(static_cast<std::uint32_t>(row.size())),
          direction_(unit({row.begin(), row.end()})) {
        std::vector<std::byte> buffer(TileShape{dimensions_, 1}.bytes());
        TileBuilder builder(buffer, dimensions_, 1);
        builder.add({.values = row});
        codes_ = std::make_unique<Codes>(Metric::ip, Precision::int8, builder.view());
        copy_.resize(codes_->bytes(builder.view()));
        codes_->encode(builder.view(), copy_, executor_);
        std::memcpy(&scales_, &copy_[int8::scales_at(int8::pairs(dimensions_))], sizeof scales_);
    }

    // At this angle from the row, leaning exactly the way that rounding has moved it.
    std::vector<float> worst_query(double angle) const {
        Doubles lost = direction_;
        for (std::size_t i = 0; i < lost.size(); ++i)
            lost[i] -= double{int8::step(scales_)} * code(i);
        const double along = dot(lost, direction_);
        for (std::size_t i = 0; i < lost.size(); ++i) lost[i] -= along * direction_[i];
        lost = unit(lost);
        std::vector<float> query(dimensions_);
        for (std::size_t i = 0; i < query.size(); ++i) {
            query[i] =
                static_cast<float>(std::cos(angle) * direction_[i] + std::sin(angle) * lost[i]);
        }
        return query;
    }

    // How far the true cosine lies from the middle of its interval, where 1 is either end.
    double strain(Vector query) {
        const CodedQueries coded = codes_->encode_queries(query, executor_);
        const QueryTerms& terms = coded.terms[0];
        int sum = 0;
        for (std::size_t i = 0; i < dimensions_; ++i) {
            sum += code(i) * reinterpret_cast<const std::int16_t*>(coded.codes.data())[i];
        }
        const float cosine = int8::most_cosine(sum, scales_, terms);
        const int8::Bound bound = int8::narrow(cosine, scales_, terms);
        const double error = bound.error + terms.error;
        return std::abs(bound.cosine - error -
                        dot(direction_, unit({query.begin(), query.end()}))) /
               error;
    }

private:
    int code(std::size_t i) const {
        return static_cast<std::int8_t>(copy_[i / 2 * int8::kPairBytes + i % 2]);
    }

    SerialExecutor executor_;
    std::uint32_t dimensions_;
    Doubles direction_;
    std::unique_ptr<Codes> codes_;
    std::vector<std::byte> copy_;
    std::uint32_t scales_ = 0;
};

// Rows are dense, sparse, or ruled by one coordinate, which puts the error along them.
Vectors rows_of_every_kind(std::uint32_t dimensions) {
    Vectors rows = normal({dimensions < 1000 ? 60U : 6U, dimensions, dimensions});
    for (std::size_t row = 0; row < rows.size(); row += 3) {
        rows.at(row + 1)[0] *= 1000;
        std::ranges::fill(rows.at(row + 2).subspan(std::min(dimensions, 3U)), 0);
    }
    return rows;
}

TEST(Codes, BoundTheCosineOfTheWorstQueryAtEveryAngleWithLittleToSpare) {
    quarry::testing::on_each_instruction_set([] {
        for (const std::uint32_t dimensions : {1, 2, 7, 64, 300, 16000}) {
            const Vectors rows = rows_of_every_kind(dimensions);
            double most = 0;
            for (std::size_t row = 0; row < rows.size(); ++row) {
                CodedRow coded(rows[row]);
                for (const double angle : {0.0, 1e-4, 0.01, 0.1, 0.4, 1.0, 1.57, 2.7, 3.1415}) {
                    most = std::max({most, coded.strain(coded.worst_query(angle)),
                                     coded.strain(coded.worst_query(-angle))});
                }
            }
            EXPECT_LE(most, 1) << dimensions;
            EXPECT_GT(most, 0.8) << dimensions;
        }
    });
}

TEST(Codes, NeverOutgrowTheRoomForOneCopy) {
    for (std::uint32_t dimensions = 1; dimensions <= kMaxDimensions; ++dimensions) {
        for (const Precision precision : {Precision::int8, Precision::fp16}) {
            ASSERT_LE(tile_rows(dimensions) / kBlockRows * block_bytes(precision, dimensions),
                      kMaxCopyBytes)
                << dimensions;
        }
    }
}

}  // namespace
}  // namespace quarry::search
