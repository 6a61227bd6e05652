// Some jobs answer for each row. The backend orders a tile whose buffer it has begun with plain
// float32 rows, and the job writes the answers further on in it.
#pragma once

#include "engine/protocol/messages.h"
#include "engine/protocol/wire.h"
#include "kernels/core/layout.h"

namespace quarry::protocol {

inline constexpr std::size_t kAnswersAt = kMaxCopyBytes;

inline std::size_t piped_tile_rows(std::uint32_t dimensions) {
    return std::min<std::size_t>(plain_tile_rows(dimensions * sizeof(float)), kMaxTileRows);
}

inline std::span<const float> piped_values(std::span<const std::byte> tile, std::size_t rows,
                                           std::uint32_t dimensions) {
    if (rows > piped_tile_rows(dimensions)) throw violation("a tile is too large");
    return {reinterpret_cast<const float*>(tile.data()), rows * dimensions};
}

}  // namespace quarry::protocol
