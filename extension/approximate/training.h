// Keeps what an index learns from its rows up to date: its quantizer, and its lists.
#pragma once

#include "extension/storage/format.h"

namespace quarry::approximate {

inline constexpr std::uint64_t kMinQuantizedRows = 256;
// With fewer rows an exact search is as fast, and lists are made only if their number is given.
inline constexpr std::uint64_t kMinListedRows = 1000;

enum class Occasion : std::uint8_t { build, vacuum, insert };

// VACUUM trains the lists once a quarter of the rows have changed. An insert does so only for the
// first time, or if the index has more than doubled meanwhile, as in a bulk load. Neither waits for
// another training, or fails for want of the engine. `meta` is the first page as last seen.
void train_if_due(Relation index, const index::Meta& meta, Occasion occasion);

}  // namespace quarry::approximate
