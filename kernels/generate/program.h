// A table's columns, compiled: a list of instructions, each of which makes one value for every row
// from the row's number and the values of earlier instructions. It is plain data, so that a backend
// and the engine can both run it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace quarry::generate {

// How a value is held: as int64, float64, Decimal, or a uint32 length and that many bytes.
enum class Kind : std::uint8_t { whole, real, decimal, bytes };

// Inputs are a, b and c, and the numbers m, n and o. A result is NULL where an input is, except for
// `pick`.
enum class Op : std::uint8_t {
    constant,  // the data; NULL if the instruction is nullable
    row,       // the row's number
    table,     // entry a of the data
    bucket,    // how many of the data's ascending reals are at most a
    mask,      // a, or NULL where b is not 0
    pick,      // b where a is m, else c
    concat,    // the bytes of a, then those of b

    add,  // these six take two numbers of the result's kind
    subtract,
    multiply,
    divide,
    least,
    greatest,
    remainder,     // of whole numbers, with the sign of a
    floor_divide,  // a by m
    floor_modulo,

    to_real,
    to_single,   // the nearest float32
    to_whole,    // by Rounding m
    to_decimal,  // by Rounding m, and to precision n and scale o unless n is 0
    check,       // a, which must be from m to n; the data names the type that holds it

    draw,     // from Distribution o, with parameters a and b or, without inputs, m and n
    permute,  // a, from m to m + n - 1, to another of those; each b has its own order
    digit,    // the data, a Digit, for each row
    spell,    // a, by the data, a packed Spelling

    words,     // a of them, with capitals if m is not 0
    sentence,  // of a words
    regex,     // a match of the data, a packed Regex
    letters,   // a of them
    pattern,   // the data
    email,     // for the names a and b
    phone,
    uuid,    // of version 4, or of version 7 for a, in microseconds from 1970
    bytes,   // a of them
    vector,  // m floats, from a Mixture of n clusters whose spread has the bits o

    external,  // what the program's owner computes as its step m, from outputs that come before
};

// An instruction's place in the list stands for its values.
using Register = std::uint32_t;
inline constexpr Register kNoRegister = UINT32_MAX;

struct Instruction {
    Op op = Op::constant;
    Kind kind = Kind::whole;
    std::array<Register, 3> inputs{kNoRegister, kNoRegister, kNoRegister};
    std::array<std::int64_t, 3> numbers{};
    std::uint64_t seed = 0;
    std::uint32_t width = 0;  // bytes for each row
    std::uint32_t column = 0;
    std::uint32_t data_at = 0;
    std::uint32_t data_bytes = 0;
    bool nullable = false;
};

struct Program {
    std::vector<Instruction> instructions;
    std::string data;
    std::vector<Register> outputs;
};

}  // namespace quarry::generate
