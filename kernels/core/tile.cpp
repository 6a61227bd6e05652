#include "kernels/core/tile.h"

#include <stdexcept>

namespace quarry {
namespace {

TileBuilder::Memory split(std::span<std::byte> buffer, const TileShape& shape) {
    if (shape.bytes() > buffer.size()) throw std::length_error("a tile outgrew its buffer");
    return {buffer.first(shape.value_bytes()), buffer.subspan(shape.value_bytes())};
}

template <typename T>
void put(std::span<std::byte> head, std::size_t array_at, std::size_t index, T value) {
    std::memcpy(head.data() + array_at + index * sizeof value, &value, sizeof value);
}

}  // namespace

TileBuilder::TileBuilder(Memory memory, std::uint32_t dimensions, std::uint32_t capacity)
    : memory_(memory), shape_{dimensions, capacity} {}

TileBuilder::TileBuilder(std::span<std::byte> buffer, std::uint32_t dimensions,
                         std::uint32_t capacity)
    : TileBuilder(split(buffer, {dimensions, capacity}), dimensions, capacity) {}

std::span<float> TileBuilder::next_values() const {
    if (!fits(0)) throw std::length_error("a tile outgrew its buffer");
    auto* values = reinterpret_cast<float*>(memory_.values.data());
    return {values + std::size_t{shape_.rows} * shape_.dimensions, shape_.dimensions};
}

void TileBuilder::add(const Row& row) {
    if (!fits(row.extra.size())) throw std::length_error("a tile outgrew its buffer");
    if (!row.values.empty() && !memory_.values.empty()) {
        if (row.values.size() != shape_.dimensions) throw std::length_error("a ragged tile");
        copy_to(row.values, next_values().data());
    }
    copy_to(row.extra, reinterpret_cast<char*>(memory_.head.data()) + shape_.head_bytes());
    shape_.extra_bytes += static_cast<std::uint32_t>(row.extra.size());
    put(memory_.head, 0, shape_.rows, row.id);
    put(memory_.head, shape_.slots_at(), shape_.rows, row.slot);
    put(memory_.head, shape_.ends_at(), shape_.rows, shape_.extra_bytes);
    ++shape_.rows;
}

}  // namespace quarry
