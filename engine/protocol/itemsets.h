// What a backend says to the job of this feature, and what it gets back.
#pragma once

#include "engine/protocol/wire.h"
#include "kernels/itemsets/lattice.h"

namespace quarry::itemsets {

// An iterative job over tiles of codes. It opens without arguments, and is prepared with a
// Spec, the count of each rank, and for each reader the Rank of each of its codes. Result: a
// Lattice.
inline constexpr const char* kItemsetsJob = "itemsets";

inline void put_lattice(protocol::Writer& out, const Lattice& lattice) {
    for (const Level& level : lattice) {
        out.put_array(std::span(level.starts))
            .put_array(std::span(level.last_items))
            .put_array(std::span(level.counts));
    }
}

inline Lattice get_lattice(protocol::Message& message) {
    const auto next = [&] { return message.get_vector<std::uint32_t>(); };
    Lattice lattice;
    while (!message.exhausted()) lattice.push_back({next(), next(), next()});
    return lattice;
}

}  // namespace quarry::itemsets
