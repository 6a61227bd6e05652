// The tiles that a pass reads. Rows are sorted by class and cut into runs of one class each, so
// that counting a class is counting bits. Each word of the rows has a plane of its own.
#pragma once

#include "kernels/core/layout.h"
#include "kernels/core/mix.h"
#include "kernels/trees/keys.h"

namespace quarry::trees {

// One bit for each of 32 rows in each thread of a warp.
inline constexpr std::uint32_t kRunRows = 1024;

// The keys of all of a row's features.
inline constexpr std::uint32_t kMaxRowWords = 8192;

// It ends where the next begins.
struct Run {
    std::uint32_t first;
    std::uint32_t label;
};

// Its rows, its number of runs, the runs and one more, the planes, and a run's worth of zeros so
// that every run can be read whole.
class Tile {
public:
    QUARRY_PORTABLE explicit Tile(const std::byte* bytes)
        : words_(reinterpret_cast<const Word*>(bytes)) {}

    static constexpr std::size_t planes_at(std::size_t runs) { return 4 + 2 * runs; }
    static constexpr std::size_t words(std::size_t rows, std::size_t runs, std::size_t row_words) {
        return planes_at(runs) + rows * row_words + kRunRows;
    }

    QUARRY_PORTABLE std::uint32_t rows() const { return words_[0]; }
    QUARRY_PORTABLE std::uint32_t runs() const { return words_[1]; }
    QUARRY_PORTABLE Run run(std::uint32_t i) const {
        return {words_[2 + 2 * i], words_[3 + 2 * i]};
    }
    QUARRY_PORTABLE const Word* planes() const { return words_ + 4 + 2 * runs(); }

private:
    const Word* words_;
};

// A backend sends rows one after another, each with its class last. This many make a tile that
// fits even if each is a run.
constexpr std::uint32_t sent_tile_rows(std::size_t row_words) {
    return static_cast<std::uint32_t>((kMaxCopyBytes / sizeof(Word) - Tile::words(0, 0, 0)) /
                                      (row_words + 2));
}

// Some rows' words, by planes.
struct Planes {
    const Word* first;
    std::uint32_t stride;

    QUARRY_PORTABLE const Word* operator[](std::uint32_t plane) const {
        return first + std::size_t{plane} * stride;
    }
};

// Rows are chosen by this and never by their place, which the plan and the devices change.
struct RowHash {
    std::uint64_t seed;
    std::uint32_t words;

    QUARRY_PORTABLE std::uint64_t operator()(Planes planes, std::uint32_t row,
                                             std::uint32_t label) const {
        std::uint64_t hash = mix(seed, label);
        for (std::uint32_t i = 0; i < words; ++i) hash = mix(hash, planes[i][row]);
        return hash >> 1;  // so all ones can stand for no row
    }
};

}  // namespace quarry::trees
