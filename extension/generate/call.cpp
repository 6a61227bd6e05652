#include "extension/generate/call.h"

#include <algorithm>

#include "extension/pg/array.h"

extern "C" {
#include <catalog/pg_type_d.h>
}

namespace quarry::generate {

using Form = Expression::Form;

Call::Call(const Expression& call, Parameters parameters, Context context)
    : name_(call.text), parameters_(parameters), context_(std::move(context)) {
    const std::span names(parameters_.names.begin(), std::ranges::find(parameters_.names, nullptr));
    for (std::size_t position = 0; const Expression& argument : call.operands) {
        const std::size_t i = argument.label.empty()
                                  ? position++
                                  : std::ranges::find(names, argument.label) - names.begin();
        if (i >= names.size()) {
            misfit(argument.label.empty() ? "has too many arguments"
                                          : "has no parameter named " + excerpt(argument.label));
        }
        if (has(i)) misfit(concat("is given ", names[i], " twice"));
        arguments_.at(i) = &argument;
    }
    for (std::size_t i = 0; i < parameters_.required; ++i) {
        if (!has(i)) misfit(concat("lacks its argument ", names[i]));
    }
}

void Call::misfit(const std::string& problem) const {
    std::string form;
    for (std::size_t i = 0; i < parameters_.names.size() && parameters_.names[i] != nullptr; ++i) {
        const bool optional = i >= parameters_.required;
        form += concat(optional ? "[" : "", i > 0 ? ", " : "", parameters_.names[i],
                       optional ? "]" : "");
    }
    throw invalid(concat(name_, ' ', problem), concat("Write ", name_, '(', form, ")."));
}

void Call::refuse(std::size_t i, const std::string& rule) const {
    throw invalid(concat(parameters_.names.at(i), " of ", name_, " must be ", rule));
}

std::vector<Term> Call::list(std::size_t i) const {
    const Expression& argument = *arguments_.at(i);
    std::vector<Term> list;
    if (argument.form == Form::list) {
        for (const Expression& element : argument.operands)
            list.push_back(context_.compile(element));
        return list;
    }
    if (argument.form != Form::string) refuse(i, "a list, such as ARRAY[1, 2]");
    pg::ArrayElements(read_literal(argument.text, TEXTARRAYOID, -1))
        .for_each([&](pg::Value element) {
            list.push_back(terms().constant(
                element ? Expression{Form::string, std::string(pg::detoasted_bytes(*element))}
                        : Expression{Form::null}));
        });
    return list;
}

std::vector<std::string> Call::texts(std::size_t i) const {
    std::vector<std::string> texts;
    if (arguments_.at(i)->form != Form::list) {
        for (const Term& element : list(i)) {
            if (element.type != Type::literal) refuse(i, "a list without NULL");
            texts.push_back(element.literals->front());
        }
    }
    for (const Expression& element : arguments_.at(i)->operands) {
        if (element.form == Form::null || element.form > Form::string)
            refuse(i, "a list of constants, without NULL");
        texts.push_back(element.text);
    }
    return texts;
}

Register Call::text(std::size_t i) const {
    const Term given = term(i);
    if (given.type != Type::text && given.type != Type::literal &&
        (given.type != Type::datum || type_of(given.oid) != Type::text)) {
        refuse(i, concat("text, not ", described(given.type)));
    }
    return terms().as(given, Type::text).value;
}

Term Call::number(std::size_t i, const Term& term) const {
    Term number = terms().settled(term);
    if (builder().is_null(number.value)) refuse(i, "a number, not NULL");
    if (number.type != Type::number) refuse(i, concat("a number, not ", described(number.type)));
    return number;
}

Register Call::real(std::size_t i, const Term& term) const {
    return builder().convert(number(i, term).value, Kind::real);
}

Register Call::share(std::size_t i) const {
    const Term given = terms().settled(term(i));
    const Register share =
        real(i, given.type == Type::boolean ? terms().as(given, Type::number) : given);
    const double known = builder().known<double>(share).value_or(0);
    if (!(known >= 0 && known <= 1)) refuse(i, concat("from 0 to 1, not ", shown(known)));
    return share;
}

// A constant such as 1e6 is whole, though its kind is not.
Register Call::whole(std::size_t i, const Term& term) const {
    Builder& code = builder();
    const Register x = number(i, term).value;
    if (code[x].kind == Kind::whole) return x;
    const std::optional<double> known = code.known<double>(code.convert(x, Kind::real));
    if (!known) refuse(i, "a whole number");
    if (std::fabs(*known) <= 0x1p63) {
        const Register rounded = code.convert(x, Kind::whole);
        const Register rest = code.convert(code.combine(Op::subtract, x, rounded), Kind::real);
        if (code.known<double>(rest) == 0) return rounded;
    }
    refuse(i, concat("a whole number that fits a bigint, not ", shown(*known)));
}

std::vector<double> Call::constant_reals(std::size_t i) const {
    std::vector<double> numbers;
    for (const Term& element : list(i)) numbers.push_back(constant<double>(i, real(i, element)));
    return numbers;
}

std::string Call::constant_text(std::size_t i) const {
    if (const std::optional<std::string> known = builder().known_text(text(i))) return *known;
    refuse(i, "a constant");
}

std::int64_t Call::whole_between(std::size_t i, std::int64_t low, std::int64_t high) const {
    const std::int64_t x = constant_whole(i);
    if (x < low || x > high) refuse(i, concat("from ", low, " to ", high, ", not ", x));
    return x;
}

Register draw_between(Builder& builder, std::int64_t low, std::int64_t high, std::uint64_t seed) {
    if (low == high) return builder.whole(low);
    return builder.draw(Distribution::uniform_int,
                        std::array{builder.whole(low), builder.whole(high)}, seed);
}

Register key_digit(Call& call, __int128_t values) {
    if (values > kMaxCombinations)
        throw invalid(concat("key takes at most ", kMaxCombinations, " values"));
    return call.scope().pick({.values = static_cast<std::int64_t>(values)});
}

Count count(Call& call, std::size_t first, std::int64_t limit) {
    const std::int64_t least = call.whole_between(first, 0, limit);
    const std::int64_t most =
        call.has(first + 1) ? call.whole_between(first + 1, least, limit) : least;
    return {draw_between(call.builder(), least, most, call.seed()), static_cast<std::size_t>(most)};
}

}  // namespace quarry::generate
