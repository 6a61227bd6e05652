// The part of a training that multiplies every row, on a GPU. It computes the same bits as the CPU,
// so an index is the same whichever processor has built it.
#pragma once

#include "kernels/approximate/model.h"
#include "kernels/core/device.h"
#include "kernels/core/time_slice.h"

namespace quarry::approximate {

// What the GPU reads and writes for a tile of rows. All the pointers are to device memory.
struct LabelBatch {
    struct Screen {
        float unit;   // of its point
        float limit;  // a row is marked if its key is less
    };

    ModelView model;
    CodeArray rows;
    NearLists* near;  // of the regular rows

    float curvature;
    std::uint32_t screen_count;
    const Screen* screens;
    const std::int16_t* points;  // [4 dimensions][screen][4]
    std::uint8_t* marks;         // [screen][row], in whole words of 64 bits
};

// Exported by the CUDA module.
using GpuLabeller = void(Device&, const LabelBatch&);
inline constexpr const char* kGpuLabeller = "quarry_gpu_label";

class DeviceLabeller {
public:
    struct Limits {
        std::uint32_t dimensions;
        std::uint32_t lists;
        std::size_t points;
    };
    static std::size_t bytes(const Limits& limits) { return Parts(limits).end; }

    struct Gpu {
        Device& device;
        GpuLabeller* kernel;
        TimeSlice& time_slice;
        std::byte* memory;
    };
    DeviceLabeller(const Gpu& gpu, const Limits& limits) : gpu_(gpu), parts_(limits) {}

    void set_model(const Model& model);
    // The trial queries, whose neighbours among the rows are wanted.
    void set_points(std::span<const Point* const> points, float curvature);

    struct Found {
        std::vector<NearLists> near;
        std::vector<std::uint64_t> marks;  // [point][row]
    };
    // Takes up to a tile of rows, and a limit for each point's keys or none at all.
    const Found& run(CodeArray rows, std::span<const float> limits = {});

private:
    // Where each begins in the memory, after the model.
    struct Parts {
        explicit Parts(const Limits& limits);
        std::size_t rows, near, screens, points, marks, end;
    };

    Gpu gpu_;
    Parts parts_;
    LabelBatch batch_{};
    std::vector<LabelBatch::Screen> screens_;
    Found found_;
};

}  // namespace quarry::approximate
