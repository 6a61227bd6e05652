// Puts a program together. Whatever depends only on constants becomes a constant at once.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "kernels/generate/decimal.h"
#include "kernels/generate/distribution.h"
#include "kernels/generate/program.h"

namespace quarry::generate {

class Builder {
public:
    // Errors in the instructions that follow name this column.
    std::uint32_t column = 0;

    // Fills in the fields after the seed. For Kind::bytes, `capacity` is the longest value.
    Register add(Instruction instruction, std::string_view data = {}, std::size_t capacity = 0);

    Register whole(std::int64_t x) {
        return table(kNoRegister, std::span<const std::int64_t>(&x, 1));
    }
    Register real(double x) { return table(kNoRegister, std::span<const double>(&x, 1)); }
    Register decimal(Decimal x) { return table(kNoRegister, std::span<const Decimal>(&x, 1)); }
    Register text(std::string_view x) {
        return table(kNoRegister, std::span<const std::string_view>(&x, 1));
    }
    Register null(Kind kind);

    // The entry that `index` names, from 0.
    Register table(Register index, std::span<const std::int64_t> entries);
    Register table(Register index, std::span<const double> entries);
    Register table(Register index, std::span<const Decimal> entries);
    Register table(Register index, std::span<const std::string_view> entries);
    // Likewise, of registers of one kind.
    Register select(Register index, std::span<const Register> options);

    Register bucket(Register x, std::span<const double> bounds);
    Register mask(Register x, Register hide);

    Register join(Register a, Register b);

    // The operands are first brought to the wider of their kinds: whole, decimal, real.
    Register combine(Op op, Register a, Register b);
    // By Op::floor_divide or Op::floor_modulo, of a whole number.
    Register floor(Op op, Register x, std::int64_t unit);
    Register convert(Register x, Kind kind, Rounding rounding = Rounding::nearest);
    Register check(Register x, std::int64_t low, std::int64_t high, std::string_view type);

    // The parameters have the kinds of the signature. Constant ones are checked now.
    Register draw(Distribution distribution, std::span<const Register> parameters,
                  std::uint64_t seed);

    const Instruction& operator[](Register x) const { return program_.instructions[x]; }
    std::size_t capacity(Register x) const;
    bool is_null(Register x) const { return (*this)[x].op == Op::constant && (*this)[x].nullable; }

    // The value of a constant that is not NULL.
    template <typename T>
    std::optional<T> known(Register x) const {
        if ((*this)[x].op != Op::constant || is_null(x)) return std::nullopt;
        T value;
        std::memcpy(&value, data_of((*this)[x]).data(), sizeof value);
        return value;
    }
    std::optional<std::string> known_text(Register x) const;

    // Leaves out what the outputs do not need, and puts last what depends on an external step.
    Program finish(std::span<const Register> outputs) const;

private:
    std::string_view data_of(const Instruction& instruction) const {
        return std::string_view(program_.data).substr(instruction.data_at, instruction.data_bytes);
    }
    Register append(Instruction instruction, std::string_view data);
    Register fold(Instruction instruction, std::string_view data);

    Program program_;
};

}  // namespace quarry::generate
