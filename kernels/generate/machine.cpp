#include "kernels/generate/machine.h"

#include <optional>

#include "kernels/generate/permutation.h"
#include "kernels/generate/regex.h"
#include "kernels/generate/spelling.h"
#include "kernels/generate/step.h"
#include "kernels/generate/text.h"
#include "kernels/generate/vectors.h"

namespace quarry::generate {
namespace {

// A block's values stay in the second-level cache, and are enough to spread each instruction's
// fixed cost.
constexpr std::size_t kBlockBytes = 256 * kKiB;
constexpr std::size_t kMaxBlockRows = 1024;
// The values of an external step may be of any size.
constexpr std::size_t kMaxExternalRows = 256;

bool has_sampler(const Instruction& instruction) {
    return instruction.op == Op::draw && instruction.inputs[0] == kNoRegister;
}

void copy_value(const Step& step, std::size_t row, const Values& from, std::size_t from_row) {
    const std::size_t bytes = step.instruction.kind == Kind::bytes
                                  ? Values::kLengthBytes + from.bytes(from_row).size()
                                  : from.width;
    if (bytes == sizeof(std::uint64_t)) {
        std::memcpy(step.out.at(row), from.at(from_row), sizeof(std::uint64_t));
    } else {
        std::memcpy(step.out.at(row), from.at(from_row), bytes);
    }
}

void find_nulls(const Step& step) {
    bool* nulls = step.out.nulls;
    if (nulls == nullptr) return;
    const Op op = step.instruction.op;
    std::fill_n(nulls, step.rows, op == Op::constant);
    for (const Values& input : std::span(step.in).first(op == Op::pick ? 1 : step.in.size())) {
        if (input.nulls == nullptr) continue;
        for (std::size_t i = 0; i < step.rows; ++i) nulls[i] |= input.nulls[i];
    }
}

void look_up(const Step& step) {
    const Values entries{reinterpret_cast<std::byte*>(const_cast<char*>(step.data.data())), nullptr,
                         step.out.width};
    const std::int64_t* index = step.in[0].as<std::int64_t>();
    if (index == nullptr && step.instruction.kind <= Kind::real) {
        std::uint64_t bits = 0;
        std::memcpy(&bits, entries.data, sizeof bits);
        std::fill_n(step.out.as<std::uint64_t>(), step.rows, bits);
        return;
    }
    step.each(
        [&](std::size_t i) { copy_value(step, i, entries, index == nullptr ? 0 : index[i]); });
}

void find_buckets(const Step& step) {
    const auto bound = [&](std::size_t i) {
        double x = 0;
        std::memcpy(&x, &step.data[i * sizeof x], sizeof x);
        return x;
    };
    step.map<double>([&](double x) {
        std::size_t passed = 0;
        for (std::size_t left = step.data.size() / sizeof x; left > 0; left /= 2) {
            passed += bound(passed + left / 2) <= x ? left - left / 2 : 0;
        }
        return static_cast<std::int64_t>(passed);
    });
}

void pick(const Step& step) {
    step.each([&](std::size_t i) {
        const Values& chosen =
            step.in[step.in[0].as<std::int64_t>()[i] == step.instruction.numbers[0] ? 1 : 2];
        step.out.set_null(i, chosen.is_null(i));
        if (!chosen.is_null(i)) copy_value(step, i, chosen, i);
    });
}

void draw_varying(const Step& step) {
    const auto distribution = static_cast<Distribution>(step.instruction.numbers[2]);
    std::optional<Sampler> sampler;
    Parameters last{};
    step.each([&](std::size_t i) {
        const Parameters parameters{
            step.in[0].as<std::uint64_t>()[i],
            step.in[1].data == nullptr ? 0 : step.in[1].as<std::uint64_t>()[i]};
        if (!sampler || parameters != last) {
            sampler.emplace(distribution, last = parameters, step.instruction.seed);
        }
        step.out.as<std::uint64_t>()[i] = sampler->draw(step.first_row + i);
    });
}

void check_drawn(const Step& step) {
    if (step.instruction.kind != Kind::real) return;
    const double* values = step.out.as<double>();
    step.each([&](std::size_t i) {
        if (!std::isfinite(values[i])) throw_overflow();
    });
}

void permute(const Step& step) {
    const auto low = static_cast<std::uint64_t>(step.instruction.numbers[0]);
    const auto size = static_cast<std::uint64_t>(step.instruction.numbers[1]);
    Permutation permutation(size, step.instruction.seed);
    const auto* rounds = step.in[1].as<std::uint64_t>();
    std::uint64_t round = 0;
    step.each([&](std::size_t i) {
        const std::uint64_t x = step.in[0].as<std::uint64_t>()[i];
        if (rounds != nullptr && rounds[i] != round) {
            round = rounds[i];
            permutation = Permutation(size, step.instruction.seed + round * kMixStep);
        }
        if (x - low >= size) {
            throw Error(sqlstate::invalid_parameter_value,
                        {.message = "shuffle has run out of values, since rows were passed over",
                         .hint = "Widen its range."});
        }
        step.out.as<std::uint64_t>()[i] = low + permutation(x - low);
    });
}

void read_digits(const Step& step) {
    Digit digit{};
    std::memcpy(&digit, step.data.data(), sizeof digit);
    digit.read(static_cast<std::int64_t>(step.first_row),
               {step.out.as<std::uint64_t>(), step.rows});
}

void spell(const Step& step) {
    const Spelling spelling = Spelling::unpacked(step.data);
    step.each([&](std::size_t i) {
        step.out.end(i, spelling.write(step.in[0].as<std::uint64_t>()[i], step.out.start(i)));
    });
}

void match(const Step& step) {
    const Regex regex = Regex::unpacked(step.data);
    step.each([&](std::size_t i) {
        random::Sequence random({step.instruction.seed, random::Stream::text, step.first_row + i});
        step.out.end(i, regex.write(random, step.out.start(i)));
    });
}

void join(const Step& step) {
    step.each([&](std::size_t i) {
        char* const middle = std::ranges::copy(step.in[0].bytes(i), step.out.start(i)).out;
        step.out.end(i, std::ranges::copy(step.in[1].bytes(i), middle).out);
    });
}

void make_vectors(const Step& step) {
    const auto [dimensions, clusters, spread] = step.instruction.numbers;
    const Mixture mixture{step.instruction.seed, static_cast<std::uint32_t>(clusters),
                          static_cast<float>(bits_as<double>(spread))};
    step.each([&, dimensions = static_cast<std::size_t>(dimensions)](std::size_t i) {
        const std::span vector(reinterpret_cast<float*>(step.out.start(i)), dimensions);
        mixture_row(mixture, step.first_row + i, vector);
        step.out.end(i, step.out.start(i) + vector.size_bytes());
    });
}

char* write_text(const Step& step, std::size_t i) {
    const std::uint64_t row = step.first_row + i;
    random::Sequence random({step.instruction.seed, random::Stream::text, row});
    char* out = step.out.start(i);
    switch (step.instruction.op) {
        case Op::words:
            return (step.instruction.numbers[0] == 0 ? write_words : write_title)(
                random, step.in[0].as<std::uint64_t>()[i], out);
        case Op::sentence:
            return write_sentence(random, step.in[0].as<std::uint64_t>()[i], out);
        case Op::letters:
            return write_letters(random, step.in[0].as<std::uint64_t>()[i], out);
        case Op::pattern:
            return write_pattern(random, step.data, out);
        case Op::email:
            return write_email(random, step.in[0].bytes(i), step.in[1].bytes(i), row, out);
        case Op::phone:
            return write_phone(random, out);
        case Op::uuid:
            return step.in[0].data == nullptr
                       ? write_uuid(random, out)
                       : write_uuid7(random, step.in[0].as<std::uint64_t>()[i], out);
        default:
            return write_bytes(random, step.in[0].as<std::uint64_t>()[i], out);
    }
}

void run_step(const Step& step) {
    switch (step.instruction.op) {
        case Op::constant:
        case Op::table:
            return look_up(step);
        case Op::row:
            return step.each(
                [&](std::size_t i) { step.out.as<std::uint64_t>()[i] = step.first_row + i; });
        case Op::bucket:
            return find_buckets(step);
        case Op::mask:
            return step.each([&](std::size_t i) {
                step.out.set_null(i, step.in[1].as<std::int64_t>()[i] != 0);
                copy_value(step, i, step.in[0], i);
            });
        case Op::pick:
            return pick(step);
        case Op::concat:
            return join(step);
        case Op::regex:
            return match(step);
        case Op::draw:
            return draw_varying(step);
        case Op::permute:
            return permute(step);
        case Op::digit:
            return read_digits(step);
        case Op::spell:
            return spell(step);
        case Op::vector:
            return make_vectors(step);
        case Op::words:
        case Op::sentence:
        case Op::letters:
        case Op::pattern:
        case Op::email:
        case Op::phone:
        case Op::uuid:
        case Op::bytes:
            return step.each([&](std::size_t i) { step.out.end(i, write_text(step, i)); });
        default:
            return calculate(step);
    }
}

}  // namespace

Machine::Machine(Program program)
    : program_(std::move(program)), places_(program_.instructions.size()) {
    std::size_t row_bytes = 1;
    for (const Instruction& instruction : program_.instructions) {
        row_bytes += instruction.width + 1;
        if (!has_sampler(instruction)) continue;
        const auto [m, n, distribution] = instruction.numbers;
        samplers_.emplace_back(static_cast<Distribution>(distribution),
                               Parameters{bits_as<std::uint64_t>(m), bits_as<std::uint64_t>(n)},
                               instruction.seed);
    }
    if (row_bytes > kLargestRow) {
        throw Error(sqlstate::program_limit_exceeded,
                    {concat("a generated row may need ", row_bytes, " bytes, but the limit is ",
                            kLargestRow)});
    }
    first_external_ = std::ranges::find(program_.instructions, Op::external, &Instruction::op) -
                      program_.instructions.begin();
    block_rows_ = std::clamp<std::size_t>(kBlockBytes / row_bytes, 1,
                                          has_external_steps() ? kMaxExternalRows : kMaxBlockRows);

    for (const Instruction& late : std::span(program_.instructions).subspan(first_external_)) {
        for (const Register input : late.inputs) {
            if (input < first_external_) places_[input].in_block = true;
        }
    }
    for (const Register output : program_.outputs) places_.at(output).in_block = true;
    for (std::size_t i = 0; i < places_.size(); ++i) {
        const Instruction& instruction = program_.instructions[i];
        std::size_t& lines = places_[i].in_block ? block_lines_ : scratch_lines_;
        places_[i].data_line = lines;
        places_[i].nulls_line = lines += ceil_div(block_rows_ * instruction.width, sizeof(Line));
        if (instruction.nullable) lines += ceil_div(block_rows_, sizeof(Line));
    }
}

Values Machine::values(Register of, Line* lines) const {
    const Place& place = places_[of];
    const Instruction& instruction = program_.instructions[of];
    return {reinterpret_cast<std::byte*>(lines + place.data_line),
            instruction.nullable ? reinterpret_cast<bool*>(lines + place.nulls_line) : nullptr,
            instruction.width};
}

Values Machine::output(std::size_t number, const Line* block) const {
    return values(program_.outputs[number], const_cast<Line*>(block));
}

void Machine::execute(const Run& run, std::size_t begin, std::size_t end,
                      const External& external) const {
    const auto of = [&](Register number) {
        if (number == kNoRegister) return Values{};
        return values(number, places_[number].in_block ? run.block : run.scratch);
    };
    std::size_t sampled = 0;
    for (auto number = static_cast<Register>(begin); number < end; ++number) {
        const Instruction& instruction = program_.instructions[number];
        const auto [a, b, c] = instruction.inputs;
        const Step step{
            instruction,
            std::string_view(program_.data).substr(instruction.data_at, instruction.data_bytes),
            run.first_row,
            run.rows,
            of(number),
            {of(a), of(b), of(c)},
            a == kNoRegister ? instruction.kind : program_.instructions[a].kind};
        find_nulls(step);
        if (instruction.op == Op::external) {
            external(step);
        } else if (!has_sampler(instruction)) {
            run_step(step);
        } else if (run.drawn != nullptr) {
            std::copy_n(run.drawn + sampled++ * run.drawn_stride, run.rows,
                        step.out.as<std::uint64_t>());
        } else {
            samplers_[sampled++].draw(run.first_row, {step.out.as<std::uint64_t>(), run.rows});
        }
        if (instruction.op == Op::draw) check_drawn(step);
    }
}

}  // namespace quarry::generate
