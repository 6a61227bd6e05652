#include "kernels/approximate/signature.h"

#include <cmath>

#include "kernels/core/testing.h"
#include "kernels/search/testing.h"

namespace quarry::approximate {
namespace {

using quarry::testing::normal;
using quarry::testing::TestGpu;
using quarry::testing::Vectors;

Matrix matrix(const Vectors& vectors) { return {vectors.values, vectors.dimensions}; }

std::vector<Word> signed_here(const Planes& planes, const Vectors& rows) {
    SerialExecutor executor;
    std::vector<Word> words(rows.size() * planes.words());
    planes.sign(matrix(rows), words.data(), executor);
    return words;
}

// By the definition, for rows that need no scaling.
std::vector<Word> signed_plainly(const Planes& planes, const Vectors& rows) {
    std::vector<Word> words(rows.size() * planes.words());
    for (std::size_t row = 0; row < rows.size(); ++row) {
        for (std::size_t bit = 0; bit < planes.hashing().bits; ++bit) {
            const float* plane =
                planes.panel(bit / Planes::kPanelPlanes) + bit % Planes::kPanelPlanes;
            float sum = 0;
            for (std::size_t d = 0; d < rows.dimensions; ++d) {
                sum = std::fma(plane[d * Planes::kPanelPlanes], rows[row][d], sum);
            }
            words[row * planes.words() + bit / 32] |= Word{sum > 0} << bit % 32;
        }
    }
    return words;
}

// Each lies in its plane but for rounding, so that any other order of the sum would show.
Vectors rows_in_planes(const Planes& planes, std::size_t count) {
    Vectors rows = normal({count, planes.hashing().dimensions});
    for (std::size_t row = 0; row < count; ++row) {
        const std::size_t bit = row % std::min(planes.hashing().bits, Planes::kPanelPlanes);
        const float* plane = planes.panel(0) + bit;
        double sum = 0;
        for (std::size_t d = 1; d < rows.dimensions; ++d)
            sum += double{plane[d * Planes::kPanelPlanes]} * rows[row][d];
        rows.at(row)[0] = static_cast<float>(-sum / plane[0]);
    }
    return rows;
}

constexpr std::array<Hashing, 5> kHashings{
    {{1, 1, 1}, {2, 63, 7}, {3, 96, 33}, {4, 257, 300}, {5, 200, 16000}}};

TEST(Signatures, FollowTheirDefinitionWithEveryInstructionSet) {
    SerialExecutor executor;
    for (const Hashing& hashing : std::span(kHashings).first(4)) {
        const Planes planes(hashing, executor);
        const Vectors rows = rows_in_planes(planes, 57);
        const std::vector<Word> expected = signed_plainly(planes, rows);
        quarry::testing::on_each_instruction_set(
            [&] { EXPECT_EQ(signed_here(planes, rows), expected); });
    }
}

TEST(Signatures, AreTheSameOnAGpu) {
    const TestGpu& gpu = TestGpu::get();
    if (!gpu.device) GTEST_SKIP() << gpu.reason;
    gpu.device->resize_workspace(kMinWorkspaceBytes);
    SerialExecutor executor;
    for (const Hashing& hashing : kHashings) {
        const Planes planes(hashing, executor);
        Vectors rows = rows_in_planes(planes, hashing.dimensions > 1000 ? 65 : 301);
        for (float& value : rows.at(1)) value *= 1e-42F;
        for (float& value : rows.at(2)) value = std::copysign(3e38F, value);
        std::vector<Word> found(rows.size() * planes.words());
        gpu.library->function<GpuSigner>(kGpuSigner)(*gpu.device, planes, matrix(rows),
                                                     found.data());
        EXPECT_EQ(found, signed_here(planes, rows)) << hashing.bits << " bits";
    }
}

}  // namespace
}  // namespace quarry::approximate
