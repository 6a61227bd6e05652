// Quantiles of a stream, in bounded memory, that do not depend on its order.
//
// Values are counted in cells that share the leading bits of their order-preserving form, and cells
// are joined in pairs whenever there are too many. So the result is exact while the distinct values
// fit, and the final width is the least at which all do, whichever came first.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "kernels/core/portable.h"

namespace quarry::cognitive {

class Quantiles {
public:
    struct Cell {
        double low = 0;
        double high = 0;
        std::uint64_t count = 0;
    };

    explicit Quantiles(std::size_t most_cells) : most_cells_(most_cells) {}

    // The value must be finite.
    void add(double value) {
        value += 0.0;  // -0 is 0
        if (!closed_) return count({value, value, 1});
        const auto part = std::ranges::lower_bound(parts_, value, {}, &Quantiles::high_);
        if (part != parts_.end() && part->low_ <= value) part->add(value);
    }

    // During the first pass, takes in the cells() of others that saw some of the values.
    std::span<const Cell> cells() const { return slots_; }
    unsigned dropped_bits() const { return dropped_bits_; }
    void merge(std::span<const Cell> cells, unsigned dropped_bits) {
        if (dropped_bits > dropped_bits_) rehash(dropped_bits, slots_.size());
        for (const Cell& cell : cells) {
            if (cell.count > 0) count(cell);
        }
    }

    // Ends a pass over the values. Returns whether a cell is too full for so many bins, in which
    // case all values must be added again, and that cell is looked at more closely.
    bool end_pass(std::size_t bins) {
        std::uint64_t total = 0;
        for (const Cell& cell : slots_) total += cell.count;
        return close(total / (4 * bins));
    }

    std::size_t distinct_at_least() const { return sorted().size(); }

    // The least value of each bin, and then the greatest of all. Equal values share a bin, and a
    // value that fills more than one leaves the bins that it does not need to the others.
    std::vector<double> edges(std::size_t bins) const {
        const std::vector<Cell> cells = sorted();
        if (cells.empty()) return {};
        std::uint64_t left = 0;
        for (const Cell& cell : cells) left += cell.count;
        std::vector<double> edges;
        for (std::size_t next = 0; next < cells.size(); --bins) {
            edges.push_back(cells[next].low);
            const double share = static_cast<double>(left) / static_cast<double>(bins);
            const auto nearer = [&](std::uint64_t held) {
                return static_cast<double>(2 * held + cells[next].count) < 2 * share;
            };
            std::uint64_t held = cells[next++].count;
            while (next < cells.size() &&
                   (bins == 1 || (cells.size() - next >= bins && nearer(held)))) {
                held += cells[next++].count;
            }
            left -= held;
        }
        edges.push_back(cells.back().high);
        return edges;
    }

private:
    std::uint64_t key_of(double value) const {
        const auto bits = bits_as<std::uint64_t>(value);
        return (bits >> 63 != 0 ? ~bits : bits | std::uint64_t{1} << 63) >> dropped_bits_;
    }

    void place(const Cell& cell) {
        const std::uint64_t key = key_of(cell.low);
        const std::uint64_t hash = (key ^ key >> 32) * 0x9e3779b97f4a7c15 >> 32;
        for (std::size_t at = hash * slots_.size() >> 32;; at = (at + 1) & (slots_.size() - 1)) {
            Cell& slot = slots_[at];
            if (slot.count == 0) {
                slot = cell;
                ++used_;
                return;
            }
            if (key_of(slot.low) != key) continue;
            slot = {std::min(slot.low, cell.low), std::max(slot.high, cell.high),
                    slot.count + cell.count};
            return;
        }
    }

    void rehash(unsigned dropped_bits, std::size_t slots) {
        dropped_bits_ = dropped_bits;
        used_ = 0;
        for (const Cell& old : std::exchange(slots_, std::vector<Cell>(slots))) {
            if (old.count > 0) place(old);
        }
    }

    void count(const Cell& cell) {
        place(cell);
        while (used_ > most_cells_) rehash(dropped_bits_ + 1, slots_.size());
        if (3 * used_ > 2 * slots_.size()) rehash(dropped_bits_, 2 * slots_.size());
    }

    bool close(std::uint64_t fullest) {
        constexpr std::size_t kPartCells = 256;
        bool again = false;
        for (Quantiles& part : parts_) again |= part.close(fullest);
        if (closed_) return again;
        for (const Cell& cell : sorted()) {
            if (cell.count <= fullest || cell.low == cell.high) continue;
            Quantiles& part = parts_.emplace_back(kPartCells);
            part.low_ = cell.low;
            part.high_ = cell.high;
        }
        closed_ = true;
        return !parts_.empty();
    }

    // A part that has seen no value stands for nothing.
    std::vector<Cell> sorted() const {
        std::vector<Cell> cells;
        for (const Cell& cell : slots_) {
            if (cell.count == 0) continue;
            const auto part = std::ranges::lower_bound(parts_, cell.low, {}, &Quantiles::low_);
            if (part == parts_.end() || part->low_ != cell.low || part->used_ == 0) {
                cells.push_back(cell);
                continue;
            }
            const std::vector<Cell> finer = part->sorted();
            cells.insert(cells.end(), finer.begin(), finer.end());
        }
        std::ranges::sort(cells, {}, &Cell::low);
        return cells;
    }

    std::size_t most_cells_;
    std::vector<Cell> slots_ = std::vector<Cell>(16);
    std::size_t used_ = 0;
    unsigned dropped_bits_ = 0;
    bool closed_ = false;
    std::vector<Quantiles> parts_;  // of the cells that were too full, in order
    double low_ = 0;                // of such a cell
    double high_ = 0;
};

// The first and last bins take whatever lies beyond them.
inline std::size_t bin_of(std::span<const double> edges, double value) {
    const std::span<const double> inner = edges.subspan(1, edges.size() - 2);
    return static_cast<std::size_t>(std::ranges::upper_bound(inner, value) - inner.begin());
}

}  // namespace quarry::cognitive
