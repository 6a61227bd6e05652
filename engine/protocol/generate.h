// What a backend says to have rows generated, and how they come back.
#pragma once

#include <algorithm>

#include "engine/protocol/wire.h"
#include "kernels/generate/machine.h"

namespace quarry::generate {

// Arguments: whether `auto` should take a GPU, and the Program. It fills tiles, and has no result.
inline constexpr const char* kGenerateJob = "generate";

inline void put_program(protocol::Writer& out, const Program& program) {
    out.put_array<Instruction>(program.instructions)
        .put_text(program.data)
        .put_array<Register>(program.outputs);
}

inline Program get_program(protocol::Message& in) {
    return {in.get_vector<Instruction>(), std::string(in.get_text()), in.get_vector<Register>()};
}

// A tile is this and then blocks. A block that fails ends it; the backend makes that one itself,
// and so meets the error at its own row.
struct alignas(Line) TileHead {
    std::uint64_t good_blocks;
};

// As many blocks as have 4 MB of values in all, which bounds the tile and the job's memory.
inline std::size_t blocks_per_tile(const Machine& machine) {
    const std::size_t lines = 1 + machine.block_lines() + machine.scratch_lines();
    return std::clamp<std::size_t>(4 * kMiB / sizeof(Line) / lines, 1, 1024);
}

inline std::size_t tile_bytes(const Machine& machine) {
    return sizeof(TileHead) + blocks_per_tile(machine) * machine.block_lines() * sizeof(Line);
}

}  // namespace quarry::generate
