#include "extension/generate/generators.h"

#include <algorithm>
#include <map>

#include "extension/generate/arrays.h"
#include "extension/generate/draws.h"
#include "extension/generate/evaluator.h"
#include "extension/generate/profile.h"
#include "extension/generate/series.h"
#include "extension/generate/texts.h"

namespace quarry::generate {
namespace {

using Form = Expression::Form;

struct Generator {
    const char* name;
    Term (*compile)(Call&);
    std::size_t required;
    Call::Names parameters = {};
};

constexpr std::array<Generator, 29> kGenerators{{
    {"serial", serial, 0, {"start", "step"}},
    {"shuffle", shuffle, 2, {"low", "high", "repeat"}},
    {"row_count", table_rows, 1, {"name"}},
    {"scramble", scramble, 1, {"value"}},
    {"key", key, 1, {"value"}},
    {"reference", reference, 0, {"skew", "parent", "key", "n_distinct", "shares", "common"}},
    {"timeline", timeline, 2, {"start", "end", "rows"}},
    {"period", period, 2, {"start", "length"}},
    {"profile", profile, 0, kProfileParameters},
    {"choice", choice, 1, {"options", "weights", "index"}},
    {"nullable", nullable, 2, {"value", "share"}},
    {"clamp", clamp, 3, {"value", "low", "high"}},
    {"words", words, 1, {"min", "max"}},
    {"title", title, 1, {"min", "max"}},
    {"sentence", sentence, 1, {"min", "max"}},
    {"regex", regex, 1, {"pattern"}},
    {"uuid7", uuid7, 1, {"time"}},
    {"company", company, 0},
    {"letters", letters, 1, {"min", "max"}},
    {"pattern", pattern, 1, {"pattern"}},
    {"uuid", uuid, 0},
    {"bytes", bytes, 1, {"min", "max"}},
    {"vector", vector, 1, {"dimensions", "clusters", "spread"}},
    {"array_of", array_of, 2, {"element", "min", "max"}},
    {"first_name", first_name, 0},
    {"last_name", last_name, 0},
    {"email", email, 0, {"first_name", "last_name"}},
    {"city", city, 0},
    {"phone", phone, 0},
}};

// A generator's stream comes from its name and from how many of that name were compiled before it.
// So wrapping it in another, such as scramble, leaves its values as they were.
class Compiler {
public:
    Compiler(const Expression& root, const Scope& scope) : root_(root), scope_(scope) {}

    Term compile(const Expression& expression) {
        pg::call(check_stack_depth);
        pg::check_interrupts();
        const Terms& terms = scope_.terms;
        std::vector<Term> operands;
        if (expression.form != Form::call) {
            for (const Expression& operand : expression.operands)
                operands.push_back(compile(operand));
        }
        switch (expression.form) {
            case Form::column:
                return scope_.column(expression.name);
            case Form::call:
                return generator(expression);
            case Form::sql:
                return terms.evaluator().evaluate(terms, expression.tree, operands);
            case Form::operation:
                if (expression.text == "||") return terms.join(operands[0], operands[1]);
                return terms.operate(expression.text[0],
                                     operands.size() == 1 ? terms.whole(0) : operands.front(),
                                     operands.back());
            case Form::list:
                if (std::ranges::any_of(operands, is_array))
                    return terms.evaluator().array(terms, operands);
                return array(terms, terms.builder().whole(std::ssize(operands)), operands);
            default:
                return terms.constant(expression);
        }
    }

private:
    void check_place(const Expression& call) {
        if (call.text == "reference" && &call != &without_nulls(root_)) {
            throw invalid("reference must be a column's whole generator",
                          "Only nullable() may stand around it.");
        }
        if (call.text != "key" || call.operands.size() != 1) return;
        if (keyed_ != nullptr) throw invalid("a column may have only one key()");
        keyed_ = call.operands.data();
        if (!is_call(*keyed_, "uniform_int") && !is_call(*keyed_, "choice") &&
            !is_call(*keyed_, "pattern") && !is_call(*keyed_, "regex"))
            throw invalid("key takes uniform_int, choice, pattern or regex");
    }

    Term generator(const Expression& expression) {
        const std::string stream = expression.text + std::to_string(uses_[expression.text]++);
        check_place(expression);
        const bool keyed = &expression == keyed_;
        const auto bind = [&](const Call::Names& parameters, std::size_t required) {
            return Call(expression, {parameters, required},
                        {scope_, [this](const Expression& argument) { return compile(argument); },
                         derive_seed(scope_.seed, stream), &expression == &root_, keyed});
        };
        for (const Signature& known : signatures()) {
            if (expression.text != known.name) continue;
            Call call = bind({known.parameters[0].name, known.parameters[1].name}, known.arity());
            return distribution(call, known.distribution);
        }
        const Generator& known = *std::ranges::find(kGenerators, expression.text, &Generator::name);
        Call call = bind(known.parameters, known.required);
        return known.compile(call);
    }

    const Expression& root_;
    const Scope& scope_;
    const Expression* keyed_ = nullptr;
    std::map<std::string, std::size_t> uses_;
};

}  // namespace

Term compile(const Expression& expression, const Scope& scope) {
    return Compiler(expression, scope).compile(expression);
}

bool is_call(const Expression& expression, std::string_view generator) {
    return expression.form == Form::call && expression.text == generator;
}

const Expression* argument_of(const Expression& call, std::size_t position, std::string_view name) {
    for (std::size_t i = 0; const Expression& argument : call.operands) {
        if (argument.label.empty() ? i++ == position : argument.label == name) return &argument;
    }
    return nullptr;
}

const Expression& without_nulls(const Expression& expression) {
    const Expression* inner = &expression;
    while (is_call(*inner, "nullable") && argument_of(*inner, 0, "value") != nullptr)
        inner = argument_of(*inner, 0, "value");
    return *inner;
}

std::string generator_names() {
    std::string names;
    for (const Signature& known : signatures()) (names += known.name) += ", ";
    for (const Generator& known : kGenerators) (names += known.name) += ", ";
    return names + kLineNumber;
}

std::vector<Spelling::Letter> letters_of(std::string_view text, std::size_t most) {
    std::vector<Spelling::Letter> letters;
    while (!text.empty() && letters.size() < most) {
        const std::string_view one =
            text.substr(0, pg_encoding_mblen(GetDatabaseEncoding(), text.data()));
        letters.push_back(Spelling::letter(one));
        text.remove_prefix(one.size());
    }
    return letters;
}

Register spell(Builder& builder, const Spelling& spelling, Register number) {
    return builder.add({Op::spell, Kind::bytes, {number, kNoRegister, kNoRegister}},
                       spelling.packed(), spelling.most_bytes());
}

bool is_generator(std::string_view name) {
    return std::ranges::count(signatures(), name, &Signature::name) +
               std::ranges::count(kGenerators, name, &Generator::name) >
           0;
}

}  // namespace quarry::generate
