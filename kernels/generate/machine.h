// Runs a program, one instruction at a time over a block of rows.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kernels/generate/distribution.h"
#include "kernels/generate/program.h"
#include "kernels/generate/values.h"

namespace quarry::generate {

// A value that could not be made.
class RowError : public Error {
public:
    RowError(const Error& cause, std::uint32_t column, std::int64_t row)
        : Error(cause), column(column), row(row) {}

    std::uint32_t column;
    std::int64_t row;
};

// Memory for a block or for scratch values.
struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
};

using Lines = std::unique_ptr<Line[]>;  // NOLINT(modernize-avoid-c-arrays)
inline Lines uninitialized_lines(std::size_t count) { return Lines(new Line[count]); }

struct Step;

// Any number of threads may run one machine at once.
class Machine {
public:
    // All the values of one row, the intermediate ones too.
    static constexpr std::size_t kLargestRow = 2 * kMiB;

    // Throws if a row is too large.
    explicit Machine(Program program);

    const Program& program() const { return program_; }

    // A block holds the outputs for this many rows.
    std::size_t block_rows() const { return block_rows_; }
    std::size_t block_lines() const { return block_lines_; }
    std::size_t scratch_lines() const { return scratch_lines_; }

    // Those of the draws whose parameters are the same in every row. Another processor can make
    // their values ahead.
    std::span<const Sampler> samplers() const { return samplers_; }

    struct Run {
        std::uint64_t first_row;
        std::size_t rows;
        Line* block;
        Line* scratch;
        // The first sampler's values for these rows, if they were made ahead, and how far on each
        // further one's are.
        const std::uint64_t* drawn = nullptr;
        std::size_t drawn_stride = 0;
    };
    // Up to the first external step. Throws RowError.
    void run(const Run& run) const { execute(run, 0, first_external_, {}); }

    // Runs the rest. Of the first part it needs only the block, so that may have run elsewhere.
    using External = std::function<void(const Step&)>;
    void resume(const Run& run, const External& external) const {
        execute(run, first_external_, places_.size(), external);
    }
    bool has_external_steps() const { return first_external_ < places_.size(); }

    // Not to be written to.
    Values output(std::size_t number, const Line* block) const;

private:
    struct Place {
        bool in_block = false;
        std::size_t data_line = 0;
        std::size_t nulls_line = 0;
    };

    Values values(Register of, Line* lines) const;
    void execute(const Run& run, std::size_t begin, std::size_t end,
                 const External& external) const;

    Program program_;
    std::vector<Place> places_;
    std::vector<Sampler> samplers_;
    std::size_t first_external_ = 0;
    std::size_t block_rows_ = 0;
    std::size_t block_lines_ = 0;
    std::size_t scratch_lines_ = 0;
};

// The outputs of a block that has run.
struct Outputs {
    const Machine& machine;
    const Line* block;

    Values operator[](std::size_t number) const { return machine.output(number, block); }
};

}  // namespace quarry::generate
