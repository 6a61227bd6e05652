// The steps of a program that only the backend can run: SQL, casts, and values from other rows.
// Their results are Datums, which last as long as their block.
#pragma once

#include <deque>
#include <functional>

#include "extension/generate/encoder.h"
#include "kernels/generate/step.h"

namespace quarry::generate {

// Values that a table's owner makes for each block, from those of other columns.
struct Supply {
    struct Value {
        Name name;
        ColumnType type;
    };
    struct Block {
        std::int64_t first_row;
        std::size_t rows;
        std::span<const Datums> inputs;
    };

    std::vector<Value> values = {};
    // A reference that is among the values is given as what tells its NULLs.
    std::vector<std::string> inputs = {};
    // Gives a column for each value. It may allocate in the current memory context.
    std::function<std::vector<Datums>(const Block&)> make = {};
};

// What it prepares lives in the current memory context. A step whose arguments are constants is run
// at once.
class Evaluator {
public:
    // Of the program; the steps' arguments are among them.
    std::vector<Register> outputs;

    // A raw parse tree has $1, $2 and on for the arguments.
    Term evaluate(const Terms& terms, const Node* tree, std::span<const Term> arguments);
    // These build one.
    Term operate(const Terms& terms, const std::string& symbol, const Term& left,
                 const Term& right);
    Term call(const Terms& terms, const char* function, std::span<const Term> arguments);
    Term array(const Terms& terms, std::span<const Term> elements);

    // As Datums of the type's base.
    Term assign(const Terms& terms, const Term& term, const ColumnType& type);
    // As Datums of one type.
    void unify(const Terms& terms, std::span<Term> values);
    // From Datums to what kernels compute with. Throws if the type has no such form.
    Term lower(const Terms& terms, const Term& term);

    // A term for each of its values.
    std::vector<Term> supply(const Terms& terms, const Supply& supply,
                             std::span<const Term> inputs);

    void start_block() { block_bytes_ = 0; }
    // Allocates in the current memory context.
    void run(const Outputs& block, const Step& step);

private:
    using Compute = std::function<void(const Step&, std::span<const Datums>)>;
    struct Argument {
        Stored stored;
        std::optional<ColumnType> type;
    };
    struct Work {
        std::vector<Encoder> arguments;
        Compute compute;
    };

    static Argument argument(const Terms& terms, const Term& term);
    static void perform(Work& work, const Outputs& block, const Step& step);
    Register append(Builder& builder, Instruction instruction, std::span<const Argument> arguments,
                    Compute compute, std::size_t capacity = 0);
    Term datums(Builder& builder, const ColumnType& type, std::span<const Argument> arguments,
                Compute compute);

    std::deque<Work> steps_;
    std::size_t block_bytes_ = 0;
};

}  // namespace quarry::generate
