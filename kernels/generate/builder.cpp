#include "kernels/generate/builder.h"

#include "kernels/generate/machine.h"

namespace quarry::generate {
namespace {

// These keep a program and its samplers under 20 MB.
constexpr std::size_t kMaxInstructions = 16384;
constexpr std::size_t kMaxDataBytes = 8 * kMiB;

template <typename T>
std::string_view bytes_of(std::span<const T> values) {
    return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

std::size_t width_of(Kind kind, std::size_t capacity) {
    if (kind == Kind::bytes) return round_up(Values::kLengthBytes + capacity, sizeof(float));
    return kind == Kind::decimal ? sizeof(Decimal) : sizeof(std::int64_t);
}

Instruction entry_of(Register index, Kind kind) {
    return {
        index == kNoRegister ? Op::constant : Op::table, kind, {index, kNoRegister, kNoRegister}};
}

// Whether the result depends on nothing but the inputs.
bool is_pure(Op op) { return op > Op::row && op <= Op::check; }

[[noreturn]] void too_large() {
    throw Error(
        sqlstate::program_limit_exceeded,
        {"the generators are too large",
         concat("Together they may have ", kMaxInstructions, " steps and ", kMaxDataBytes / kMiB,
                " MB of constants, and make ", Machine::kLargestRow / kMiB, " MB for a row.")});
}

Register append_to(Program& program, Instruction instruction, std::string_view data) {
    instruction.data_at = static_cast<std::uint32_t>(program.data.size());
    instruction.data_bytes = static_cast<std::uint32_t>(data.size());
    program.data += data;
    program.instructions.push_back(instruction);
    return static_cast<Register>(program.instructions.size() - 1);
}

}  // namespace

// Constants that end in a table or a parameter are never run, so many more may be built.
Register Builder::append(Instruction instruction, std::string_view data) {
    if (program_.instructions.size() >= 32 * kMaxInstructions ||
        program_.data.size() + data.size() > 4 * kMaxDataBytes) {
        too_large();
    }
    return append_to(program_, instruction, data);
}

Register Builder::fold(Instruction instruction, std::string_view data) {
    Program small;
    for (Register& input : instruction.inputs) {
        if (input != kNoRegister) input = append_to(small, (*this)[input], data_of((*this)[input]));
    }
    small.outputs = {append_to(small, instruction, data)};
    const Machine machine(std::move(small));
    const Lines lines = uninitialized_lines(machine.block_lines() + machine.scratch_lines());
    try {
        machine.run({0, 1, lines.get(), lines.get() + machine.block_lines()});
    } catch (const RowError& error) {
        throw Error(error.sqlstate(), error.text());
    }
    const Values value = machine.output(0, lines.get());
    if (value.is_null(0)) return null(instruction.kind);
    if (instruction.kind == Kind::bytes) return text(value.bytes(0));
    return add({Op::constant, instruction.kind}, {value.as<char>(), value.width});
}

Register Builder::add(Instruction instruction, std::string_view data, std::size_t capacity) {
    if (capacity > Machine::kLargestRow) too_large();
    instruction.width = static_cast<std::uint32_t>(width_of(instruction.kind, capacity));
    instruction.column = column;
    bool constant = is_pure(instruction.op);
    for (const Register input : instruction.inputs) {
        if (input == kNoRegister) continue;
        instruction.nullable |= (*this)[input].nullable;
        constant &= (*this)[input].op == Op::constant;
    }
    return constant ? fold(instruction, data) : append(instruction, data);
}

Register Builder::null(Kind kind) {
    return add({.kind = kind, .nullable = true}, std::string(width_of(kind, 0), '\0'));
}

Register Builder::table(Register index, std::span<const std::int64_t> entries) {
    return add(entry_of(index, Kind::whole), bytes_of(entries));
}

Register Builder::table(Register index, std::span<const double> entries) {
    return add(entry_of(index, Kind::real), bytes_of(entries));
}

Register Builder::table(Register index, std::span<const Decimal> entries) {
    return add(entry_of(index, Kind::decimal), bytes_of(entries));
}

Register Builder::table(Register index, std::span<const std::string_view> entries) {
    const std::size_t longest = std::ranges::max(entries, {}, &std::string_view::size).size();
    const std::size_t width = width_of(Kind::bytes, longest);
    if (entries.size() * width > kMaxDataBytes) too_large();
    std::string data(entries.size() * width, '\0');
    const Values values{reinterpret_cast<std::byte*>(data.data()), nullptr, width};
    for (std::size_t i = 0; i < entries.size(); ++i) {
        values.end(i, std::copy(entries[i].begin(), entries[i].end(), values.start(i)));
    }
    return add(entry_of(index, Kind::bytes), data, longest);
}

// Constants make one table. Every other option is then put in its place.
Register Builder::select(Register index, std::span<const Register> options) {
    const Kind kind = (*this)[options.front()].kind;
    std::size_t longest = 0;
    for (const Register option : options) {
        if ((*this)[option].op == Op::constant) longest = std::max(longest, capacity(option));
    }
    const std::size_t width = width_of(kind, longest);
    if (options.size() * width > kMaxDataBytes) too_large();
    std::string data(options.size() * width, '\0');
    for (std::size_t i = 0; i < options.size(); ++i) {
        if ((*this)[options[i]].op == Op::constant)
            copy_to(data_of((*this)[options[i]]), &data[i * width]);
    }
    Register result = add(entry_of(index, kind), data, longest);
    for (std::size_t i = 0; i < options.size(); ++i) {
        if ((*this)[options[i]].op == Op::constant && !is_null(options[i])) continue;
        result = add({Op::pick, kind, {index, options[i], result}, {static_cast<std::int64_t>(i)}},
                     {}, std::max(capacity(result), capacity(options[i])));
    }
    return result;
}

Register Builder::bucket(Register x, std::span<const double> bounds) {
    return add({Op::bucket, Kind::whole, {convert(x, Kind::real), kNoRegister, kNoRegister}},
               bytes_of(bounds));
}

Register Builder::mask(Register x, Register hide) {
    return add({.op = Op::mask,
                .kind = (*this)[x].kind,
                .inputs = {x, hide, kNoRegister},
                .nullable = true},
               {}, capacity(x));
}

Register Builder::join(Register a, Register b) {
    return add({Op::concat, Kind::bytes, {a, b, kNoRegister}}, {}, capacity(a) + capacity(b));
}

Register Builder::combine(Op op, Register a, Register b) {
    const auto either = [&](Kind kind) {
        return (*this)[a].kind == kind || (*this)[b].kind == kind;
    };
    const Kind kind = either(Kind::real)      ? Kind::real
                      : either(Kind::decimal) ? Kind::decimal
                                              : Kind::whole;
    return add({op, kind, {convert(a, kind), convert(b, kind), kNoRegister}});
}

Register Builder::floor(Op op, Register x, std::int64_t unit) {
    return add({op, Kind::whole, {x, kNoRegister, kNoRegister}, {unit}});
}

Register Builder::convert(Register x, Kind kind, Rounding rounding) {
    if ((*this)[x].kind == kind) return x;
    const Op op = kind == Kind::real    ? Op::to_real
                  : kind == Kind::whole ? Op::to_whole
                                        : Op::to_decimal;
    return add({op, kind, {x, kNoRegister, kNoRegister}, {static_cast<std::int64_t>(rounding)}});
}

Register Builder::check(Register x, std::int64_t low, std::int64_t high, std::string_view type) {
    return add({Op::check, Kind::whole, {x, kNoRegister, kNoRegister}, {low, high}}, type);
}

Register Builder::draw(Distribution distribution, std::span<const Register> parameters,
                       std::uint64_t seed) {
    Instruction instruction{Op::draw, signature(distribution).whole ? Kind::whole : Kind::real};
    instruction.numbers[2] = static_cast<std::int64_t>(distribution);
    instruction.seed = seed;
    Parameters constants{};
    for (std::size_t i = 0; i < parameters.size(); ++i) {
        const std::optional<std::uint64_t> bits = known<std::uint64_t>(parameters[i]);
        if (!bits) {
            copy_to(parameters, instruction.inputs.data());
            return add(instruction);
        }
        instruction.numbers[i] = bits_as<std::int64_t>(constants[i] = *bits);
    }
    [[maybe_unused]] const Sampler checked(distribution, constants, seed);
    return add(instruction);
}

std::size_t Builder::capacity(Register x) const { return (*this)[x].width - Values::kLengthBytes; }

std::optional<std::string> Builder::known_text(Register x) const {
    const std::optional<std::uint32_t> length = known<std::uint32_t>(x);
    if (!length) return std::nullopt;
    return std::string(data_of((*this)[x]).substr(Values::kLengthBytes, *length));
}

Program Builder::finish(std::span<const Register> outputs) const {
    std::vector<bool> needed(program_.instructions.size());
    for (const Register output : outputs) needed[output] = true;
    for (std::size_t i = needed.size(); i-- > 0;) {
        for (const Register input : program_.instructions[i].inputs) {
            if (needed[i] && input != kNoRegister) needed[input] = true;
        }
    }
    Program program;
    std::vector<Register> renamed(needed.size());
    std::vector<bool> late(needed.size());
    for (const bool external : {false, true}) {
        for (std::size_t i = 0; i < needed.size(); ++i) {
            if (!needed[i]) continue;
            Instruction instruction = program_.instructions[i];
            late[i] = instruction.op == Op::external;
            for (Register& input : instruction.inputs) {
                if (input == kNoRegister) continue;
                late[i] = late[i] || late[input];
                input = renamed[input];
            }
            if (late[i] == external)
                renamed[i] = append_to(program, instruction, data_of(instruction));
        }
    }
    if (program.instructions.size() > kMaxInstructions || program.data.size() > kMaxDataBytes) {
        too_large();
    }
    for (const Register output : outputs) program.outputs.push_back(renamed[output]);
    return program;
}

}  // namespace quarry::generate
