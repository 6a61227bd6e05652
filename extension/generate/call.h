// One call of a generator: its arguments, matched to its parameters and checked.
#pragma once

#include <array>

#include "extension/generate/generators.h"

namespace quarry::generate {

class Call {
public:
    using Names = std::array<const char*, 7>;  // null past the last

    struct Parameters {
        Names names;
        std::size_t required;
    };

    struct Context {
        const Scope& scope;
        std::function<Term(const Expression&)> compile;
        std::uint64_t seed;
        bool fills_column;  // whether the call is the column's whole expression
        bool keyed;         // whether it is the argument of key()
    };

    Call(const Expression& call, Parameters parameters, Context context);

    const std::string& name() const { return name_; }
    const Scope& scope() const { return context_.scope; }
    const Terms& terms() const { return scope().terms; }
    Builder& builder() const { return terms().builder(); }
    std::uint64_t seed() const { return context_.seed; }
    bool fills_column() const { return context_.fills_column; }

    bool keyed() const { return context_.keyed; }

    bool has(std::size_t i) const { return arguments_.at(i) != nullptr; }

    // These compile the argument, each time anew.
    Term term(std::size_t i) const { return context_.compile(*arguments_.at(i)); }
    std::vector<Term> list(std::size_t i) const;          // ARRAY[...] or '{...}'
    std::vector<std::string> texts(std::size_t i) const;  // of a list of constants
    Register text(std::size_t i) const;
    Register share(std::size_t i) const;  // from 0 to 1

    // These also require a constant.
    double constant_real(std::size_t i) const { return constant<double>(i, real(i, term(i))); }
    std::vector<double> constant_reals(std::size_t i) const;
    std::int64_t constant_whole(std::size_t i) const {
        return constant<std::int64_t>(i, whole(i, term(i)));
    }
    std::int64_t whole_between(std::size_t i, std::int64_t low, std::int64_t high) const;
    std::string constant_text(std::size_t i) const;

    // These convert what was compiled from argument i.
    Register real(std::size_t i, const Term& term) const;
    Register whole(std::size_t i, const Term& term) const;

    template <typename T>
    T constant(std::size_t i, Register value) const {
        if (const std::optional<T> known = builder().known<T>(value)) return *known;
        refuse(i, "a constant");
    }

    // "PARAMETER of GENERATOR must be RULE"
    [[noreturn]] void refuse(std::size_t i, const std::string& rule) const;

private:
    Term number(std::size_t i, const Term& term) const;
    [[noreturn]] void misfit(const std::string& problem) const;

    const std::string& name_;
    Parameters parameters_;
    Context context_;
    std::array<const Expression*, std::tuple_size_v<Names>> arguments_{};
};

Register draw_between(Builder& builder, std::int64_t low, std::int64_t high, std::uint64_t seed);

// One of so many values, numbered from 0, for a call inside key().
Register key_digit(Call& call, __int128_t values);

struct Count {
    Register value;
    std::size_t most;
};
// From the parameters `min` and `max`; without the second, exactly the first.
Count count(Call& call, std::size_t first, std::int64_t limit);

}  // namespace quarry::generate
