#include "kernels/approximate/rabitq.h"

#include <numeric>

#include "kernels/approximate/point.h"
#include "kernels/core/testing.h"
#include "kernels/search/codes.h"
#include "kernels/search/testing.h"

namespace quarry::approximate {
namespace {

using quarry::testing::normal;
using quarry::testing::Vectors;

double product_of(Vector a, Vector b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

std::vector<float> rotated(const Rotation& rotation, Vector point) {
    std::vector<float> out(rotation.bits());
    std::vector<float> scratch;
    rotation.rotate(point, out, scratch);
    return out;
}

TEST(Rotation, KeepsProducts) {
    for (const std::uint32_t dimensions : {1, 7, 64, 100, 384, 1000}) {
        const Rotation rotation(dimensions, Rotation::whole_bits(dimensions), 3);
        const Vectors points = normal({2, dimensions});
        EXPECT_NEAR(product_of(rotated(rotation, points[0]), rotated(rotation, points[1])),
                    product_of(points[0], points[1]), 1e-4 * dimensions);
    }
}

TEST(Rotation, SpreadsASingleCoordinateOverAll) {
    for (const std::uint32_t dimensions : {64, 300, 384}) {
        std::vector<float> axis(dimensions);
        axis[5] = 1;
        const std::vector<float> out =
            rotated(Rotation(dimensions, Rotation::whole_bits(dimensions), 1), axis);
        EXPECT_LT(std::max(std::ranges::max(out), -std::ranges::min(out)),
                  5 / std::sqrt(dimensions));
    }
}

// The errors of the estimated keys, each over the deviation that is claimed for it.
std::vector<double> key_errors(std::uint32_t dimensions, std::uint32_t bits, float curvature) {
    constexpr std::size_t kRows = 1000;
    const Rotation rotation(dimensions, bits, 1);
    const BlockLayout layout{rotation.bits() / 8};
    const Vectors rows = normal({kRows, dimensions, 1, 0.5F});
    const Vectors query = normal({1, dimensions, 2, 0.5F});
    const std::vector<float> centroid(dimensions, 0.5F);
    std::vector<std::byte> blocks(ceil_div(kRows, BlockLayout::kRows) * layout.block_bytes());
    std::vector<std::uint8_t> own(layout.bytes_per_row);
    for (std::uint32_t row = 0; row < kRows; ++row) {
        const BitFactors factors = encode_bits(
            {rows[row], rotated(rotation, rows[row]), centroid, rotated(rotation, centroid)},
            curvature, own.data());
        std::byte* block = &blocks[row / BlockLayout::kRows * layout.block_bytes()];
        const std::size_t lane = row % BlockLayout::kRows;
        for (std::size_t byte = 0; byte < own.size(); ++byte)
            block[byte * BlockLayout::kRows + lane] = std::byte{own[byte]};
        std::memcpy(block + layout.bases_at() + 4 * lane, &factors.base, 4);
        std::memcpy(block + layout.scales_at() + 4 * lane, &factors.scale, 4);
        std::memcpy(block + layout.places_at() + 4 * lane, &row, 4);
    }
    QueryTable table;
    table.set(rotated(rotation, query[0]));
    std::vector<QueryTable::Estimate> estimates;
    table.scan({blocks.data(), kRows, 0, INFINITY}, estimates);

    const auto key = [&](Vector point) {
        return curvature * product_of(point, point) - product_of(point, query[0]);
    };
    const double reach =
        std::sqrt(product_of(query[0], query[0]) + (curvature == 0 ? 0 : 2 * key(centroid)));
    const double deviation = std::hypot(rotation.deviation() * reach, table.deviation());
    std::vector<double> errors;
    errors.reserve(estimates.size());
    for (const auto [lower, row, scale] : estimates)
        errors.push_back((key(centroid) + lower - key(rows[row])) / (scale * deviation));
    return errors;
}

TEST(RaBitQ, EstimatesKeysWithoutBiasAndWithinItsDeviation) {
    for (const auto& [dimensions, bits] :
         {std::pair(384U, 384U), {100, 112}, {100, 512}, {1000, 256}}) {
        for (const float curvature : {0.0F, 0.5F}) {
            SCOPED_TRACE(concat(dimensions, " dimensions, ", bits, " bits, h = ", curvature));
            const std::vector<double> errors = key_errors(dimensions, bits, curvature);
            ASSERT_EQ(errors.size(), 1000);
            EXPECT_NEAR(std::reduce(errors.begin(), errors.end()) / 1000, 0, 0.15);
            EXPECT_NEAR(
                std::sqrt(std::inner_product(errors.begin(), errors.end(), errors.begin(), 0.0) /
                          1000),
                0.95, 0.2);
        }
    }
}

TEST(RaBitQ, GivesTheSameEstimatesWithEveryInstructionSet) {
    const std::vector<double> expected = key_errors(300, 304, 0.5F);
    quarry::testing::on_each_instruction_set(
        [&] { EXPECT_EQ(key_errors(300, 304, 0.5F), expected); });
}

TEST(Point, MultipliesCodesAsFloatsDoWithEveryInstructionSet) {
    for (const std::uint32_t dimensions : {1U, 33U, 384U, kMaxDimensions}) {
        const Vectors rows = normal({7, dimensions, 1, 3});
        std::vector<std::byte> codes(rows.size() * code_bytes(dimensions) + kCodePadding,
                                     std::byte{127});
        for (std::size_t i = 0; i < rows.size(); ++i)
            search::encode_point(rows[i], &codes[i * code_bytes(dimensions)]);
        Point point(dimensions);
        point.set(rows[0]);
        quarry::testing::on_each_instruction_set([&] {
            std::vector<float> products(rows.size());
            point.products({codes.data(), rows.size(), dimensions}, products.data());
            for (std::size_t i = 0; i < rows.size(); ++i)
                EXPECT_NEAR(products[i] / product_of(rows[0], rows[i]), 1, 0.005);
        });
    }
}

}  // namespace
}  // namespace quarry::approximate
