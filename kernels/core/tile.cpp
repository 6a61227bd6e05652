#include "kernels/core/tile.h"

#include <stdexcept>

namespace quarry {
namespace {

TileShape empty_shape(std::uint32_t dimensions, std::uint32_t capacity, std::size_t ragged_room,
                      TileParts parts) {
    return {dimensions,
            capacity,
            0,
            0,
            dimensions == kRagged ? static_cast<std::uint32_t>(ragged_room) : 0,
            parts};
}

TileBuilder::Memory split(std::span<std::byte> buffer, const TileShape& shape) {
    if (shape.bytes() > buffer.size()) throw std::length_error("a tile outgrew its buffer");
    TileBuilder::Memory memory{{}, buffer.subspan(shape.value_bytes() + shape.codes_bytes())};
    if (shape.parts.values) memory.values = buffer.first(shape.value_bytes());
    if (shape.parts.codes) memory.codes = buffer.subspan(shape.value_bytes(), shape.codes_bytes());
    return memory;
}

template <typename T>
void put(std::span<std::byte> head, std::size_t array_at, std::size_t index, T value) {
    std::memcpy(head.data() + array_at + index * sizeof value, &value, sizeof value);
}

}  // namespace

TileBuilder::TileBuilder(Memory memory, std::uint32_t dimensions, std::uint32_t capacity,
                         std::size_t ragged_room)
    : memory_(memory),
      shape_(empty_shape(dimensions, capacity, ragged_room,
                         {memory.values.data() != nullptr, memory.codes.data() != nullptr})) {}

TileBuilder::TileBuilder(std::span<std::byte> buffer, std::uint32_t dimensions,
                         std::uint32_t capacity, std::size_t ragged_room, TileParts parts)
    : TileBuilder(split(buffer, empty_shape(dimensions, capacity, ragged_room, parts)), dimensions,
                  capacity, ragged_room) {}

std::span<float> TileBuilder::next_values(std::size_t length) const {
    if (shape_.ragged() ? length % 2 != 0 : length != shape_.dimensions) {
        throw std::length_error("a row does not suit its tile");
    }
    if ((values_ + length) * sizeof(float) > memory_.values.size()) {
        throw std::length_error("a tile outgrew its buffer");
    }
    return {reinterpret_cast<float*>(memory_.values.data()) + values_, length};
}

void TileBuilder::add(const Row& row) {
    if (!fits(row)) throw std::length_error("a tile outgrew its buffer");
    if (!row.values.empty() && !memory_.values.empty()) {
        float* place = next_values(row.values.size()).data();
        if (place != row.values.data()) copy_to(row.values, place);
    }
    if (shape_.parts.codes && row.code != nullptr && row.code != next_code())
        std::memcpy(next_code(), row.code, code_bytes(shape_.dimensions));
    values_ += shape_.ragged() ? row.values.size() : shape_.dimensions;
    if (shape_.ragged()) {
        put(memory_.head, shape_.value_ends_at(), shape_.rows, static_cast<std::uint32_t>(values_));
    }
    copy_to(row.payload, reinterpret_cast<char*>(memory_.head.data()) + shape_.head_bytes());
    shape_.payload_bytes += static_cast<std::uint32_t>(row.payload.size());
    put(memory_.head, 0, shape_.rows, row.id);
    put(memory_.head, shape_.slots_at(), shape_.rows, row.slot);
    put(memory_.head, shape_.ends_at(), shape_.rows, shape_.payload_bytes);
    ++shape_.rows;
}

}  // namespace quarry
