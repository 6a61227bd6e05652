#include "kernels/approximate/device_labeller.h"

#include <mutex>

namespace quarry::approximate {

// A model has fewer groups than lists, and a header that is much like its Calibration.
DeviceLabeller::Parts::Parts(const Limits& limits) {
    const std::size_t each = code_bytes(limits.dimensions);
    const std::size_t tile = tile_rows(limits.dimensions);
    BufferLayout layout;
    layout.add(2 * sizeof(Calibration) + std::size_t{2} * limits.lists * (each + sizeof(float)));
    rows = layout.add(tile * each);
    near = layout.add<NearLists>(tile);
    screens = layout.add<LabelBatch::Screen>(limits.points);
    points = layout.add<std::int16_t>(limits.points * round_up(limits.dimensions, 4U));
    marks = layout.add<std::uint64_t>(limits.points * ceil_div<std::size_t>(tile, 64));
    end = layout.bytes();
}

void DeviceLabeller::set_model(const Model& model) {
    const std::vector<std::byte> bytes = model.bytes();
    if (bytes.size() > parts_.rows) throw std::length_error("a model outgrew its GPU memory");
    gpu_.device.write(gpu_.memory, bytes);
    batch_.model = model.view(gpu_.memory);
}

void DeviceLabeller::set_points(std::span<const Point* const> points, float curvature) {
    const std::uint32_t dimensions = batch_.model.centroids.dimensions;
    std::vector<std::int16_t> integers;
    for (std::uint32_t first = 0; first < dimensions; first += 4) {
        for (const Point* point : points)
            std::ranges::copy(point->integers().subspan(first, 4), std::back_inserter(integers));
    }
    gpu_.device.write(gpu_.memory + parts_.points, std::as_bytes(std::span(integers)));
    screens_.clear();
    for (const Point* point : points) screens_.push_back({point->unit(), 0});
    batch_.curvature = curvature;
}

const DeviceLabeller::Found& DeviceLabeller::run(CodeArray rows, std::span<const float> limits) {
    std::byte* const memory = gpu_.memory;
    found_.near.resize(rows.size);
    found_.marks.resize(limits.size() * ceil_div<std::size_t>(rows.size, 64));
    if (rows.size == 0) return found_;
    for (std::size_t i = 0; i < limits.size(); ++i) screens_.at(i).limit = limits[i];
    gpu_.device.write(memory + parts_.screens, std::as_bytes(std::span(screens_)));
    gpu_.device.write(memory + parts_.rows, rows.bytes());

    batch_.rows = {memory + parts_.rows, rows.size, rows.dimensions};
    batch_.near = reinterpret_cast<NearLists*>(memory + parts_.near);
    batch_.screen_count = static_cast<std::uint32_t>(limits.size());
    batch_.screens = reinterpret_cast<const LabelBatch::Screen*>(memory + parts_.screens);
    batch_.points = reinterpret_cast<const std::int16_t*>(memory + parts_.points);
    batch_.marks = reinterpret_cast<std::uint8_t*>(memory + parts_.marks);
    {
        const std::lock_guard turn(gpu_.time_slice);
        gpu_.kernel(gpu_.device, batch_);
    }
    gpu_.device.read(memory + parts_.near, std::as_writable_bytes(std::span(found_.near)));
    gpu_.device.read(memory + parts_.marks, std::as_writable_bytes(std::span(found_.marks)));
    return found_;
}

}  // namespace quarry::approximate
