// One instruction at work on one block.
#pragma once

#include "kernels/generate/machine.h"

namespace quarry::generate {

struct Step {
    const Instruction& instruction;
    std::string_view data;
    std::uint64_t first_row;
    std::size_t rows;
    Values out;
    std::array<Values, 3> in;
    Kind in_kind;  // of the first input

    // Calls body(i) for each row whose result is not NULL, and adds the row to its errors.
    template <typename Body>
    void each(const Body& body) const {
        const std::size_t count = rows;
        const bool* const nulls = out.nulls;
        std::size_t i = 0;
        try {
            if (nulls == nullptr) {
                for (; i < count; ++i) body(i);
            } else {
                for (; i < count; ++i) {
                    if (!nulls[i]) body(i);
                }
            }
        } catch (const Error& error) {
            throw RowError(error, instruction.column, static_cast<std::int64_t>(first_row + i));
        }
    }

    template <typename From, typename Function>
    void map(const Function& function) const {
        auto* results = out.as<decltype(function(From{}))>();
        const From* a = in[0].as<From>();
        each([&](std::size_t i) { results[i] = function(a[i]); });
    }
};

// The operations from `add` to `check`.
void calculate(const Step& step);

[[noreturn]] void throw_overflow();

}  // namespace quarry::generate
