#include "extension/generate/draws.h"

#include <algorithm>

#include "extension/generate/evaluator.h"

namespace quarry::generate {
namespace {

std::optional<Term::Range> range_of(Distribution distribution, std::span<const Register> parameters,
                                    const Builder& builder) {
    const auto first = builder.known<std::int64_t>(parameters.front());
    const auto last = builder.known<std::int64_t>(parameters.back());
    if (distribution == Distribution::uniform_int && first && last) return {{*first, *last}};
    if (distribution == Distribution::zipf && first) return {{1, *first}};
    if (distribution == Distribution::binomial && first) return {{0, *first}};
    return std::nullopt;
}

Term draw(Call& call, Distribution distribution, std::span<const Term> arguments) {
    std::vector<Register> parameters;
    for (const Term& argument : arguments) {
        const std::size_t i = parameters.size();
        parameters.push_back(signature(distribution).parameters[i].whole ? call.whole(i, argument)
                                                                         : call.real(i, argument));
    }
    Builder& builder = call.builder();
    return {.type = distribution == Distribution::bernoulli ? Type::boolean : Type::number,
            .value = builder.draw(distribution, parameters, call.seed()),
            .range = range_of(distribution, parameters, builder)};
}

// Counts in the unit of the type: days or microseconds.
Term draw_moment(Call& call, std::span<Term> ends, bool high_included) {
    Builder& builder = call.builder();
    call.terms().unify(ends);
    Register high = ends[1].value;
    if (!high_included) high = builder.combine(Op::subtract, high, builder.whole(1));
    const auto first = builder.known<std::int64_t>(ends[0].value);
    const auto last = builder.known<std::int64_t>(high);
    if (first && last && *last < *first) call.refuse(1, "later than low");
    Term term{ends[0].type, builder.draw(Distribution::uniform_int, std::array{ends[0].value, high},
                                         call.seed())};
    if (!high_included) term.half_open = {ends[0].value, ends[1].value};
    return term;
}

std::vector<double> weight_bounds(Call& call, std::size_t count) {
    std::vector<double> bounds;
    double total = 0;
    for (const double weight : call.constant_reals(1)) {
        total += weight;
        if (!(weight >= 0) || std::isinf(total)) {
            call.refuse(1, concat("finite and not negative, not ", shown(weight)));
        }
        bounds.push_back(total);
    }
    if (bounds.size() != count) {
        throw invalid(concat("choice has ", count, " values, but ", bounds.size(), " weights"));
    }
    if (total == 0) call.refuse(1, "above 0 for some value");
    for (double& bound : bounds) bound /= total;
    return bounds;
}

Register given_index(Call& call, std::int64_t count) {
    if (call.has(1) || call.keyed()) call.refuse(2, "left out beside weights, and inside key()");
    Builder& builder = call.builder();
    const Register index =
        builder.check(call.whole(2, call.term(2)), 1, count, concat("index from 1 to ", count));
    return builder.combine(Op::subtract, index, builder.whole(1));
}

// Options that the kernels cannot mix become Datums: of their column's type, if they fill it.
void unify_options(Call& call, std::span<Term> options) {
    const Terms& terms = call.terms();
    const Type widest = std::ranges::max(options, {}, &Term::type).type;
    const bool mixed = std::ranges::any_of(options, [&](const Term& option) {
        return option.type == Type::datum ||
               (call.has(2) && widest > Type::text && option.type != widest &&
                option.type != Type::null) ||
               (call.has(2) && widest == Type::text && option.type > Type::literal &&
                option.type != widest);
    });
    if (const auto& column = call.scope().type;
        column && call.fills_column() && (mixed || widest == Type::array)) {
        for (Term& option : options) option = terms.evaluator().assign(terms, option, *column);
    } else if (widest == Type::array) {
        terms.evaluator().unify(terms, options);
    } else {
        terms.unify(options);
    }
}

}  // namespace

Term distribution(Call& call, Distribution which) {
    const Terms& terms = call.terms();
    std::vector<Term> given;
    given.reserve(signature(which).arity());
    for (std::size_t i = 0; i < signature(which).arity(); ++i)
        given.push_back(terms.settled(call.term(i)));

    if (call.keyed()) {
        const auto low = call.constant<std::int64_t>(0, call.whole(0, given[0]));
        const auto high = call.constant<std::int64_t>(1, call.whole(1, given[1]));
        if (high < low) call.refuse(1, "at least low");
        return terms.operate('+', terms.whole(low),
                             {Type::number, key_digit(call, __int128_t{high} - low + 1)});
    }
    if (is_temporal(given[0].type)) {
        if (which == Distribution::uniform || which == Distribution::uniform_int) {
            return draw_moment(call, given, which == Distribution::uniform_int);
        }
        const auto days = [&](const Term& term) { return terms.as(term, Type::number); };
        if (which == Distribution::normal) {
            return terms.operate('+', given[0],
                                 draw(call, which, std::array{terms.whole(0), days(given[1])}));
        }
        if (which == Distribution::exponential) {
            return terms.as(draw(call, which, std::array{days(given[0])}), Type::interval);
        }
    }
    Term term = draw(call, which, given);
    if (which == Distribution::uniform)
        term.half_open = {call.real(0, given[0]), call.real(1, given[1])};
    return term;
}

Term choice(Call& call) {
    Builder& builder = call.builder();
    std::vector<Term> options = call.list(0);
    if (options.empty()) call.refuse(0, "at least one");
    if (call.keyed() && call.has(1)) call.refuse(1, "left out inside key()");
    const Register index =
        call.has(2)    ? given_index(call, std::ssize(options))
        : call.keyed() ? key_digit(call, std::ssize(options))
        : call.has(1)  ? builder.bucket(
                            builder.draw(Distribution::uniform,
                                          std::array{builder.real(0), builder.real(1)}, call.seed()),
                            weight_bounds(call, options.size()))
                      : draw_between(builder, 0, std::ssize(options) - 1, call.seed());
    unify_options(call, options);
    Term result{std::ranges::max(options, {}, &Term::type).type, kNoRegister};
    if (result.type == Type::datum) result.oid = options.front().oid;

    // Literals stay literals: the options' lists are joined.
    auto literals = std::make_shared<std::vector<std::string>>();
    std::vector<Register> values;
    for (const Term& option : options) {
        values.push_back(option.value);
        if (option.type != Type::literal) continue;
        values.back() =
            builder.combine(Op::add, option.value, builder.whole(std::ssize(*literals)));
        literals->insert(literals->end(), option.literals->begin(), option.literals->end());
        result.meant = option.meant;
    }
    result.literals = std::move(literals);
    if (std::ranges::all_of(options, [](const Term& option) {
            return option.range && option.range->low >= INT32_MIN &&
                   option.range->high <= INT32_MAX;
        }))
        result.oid = INT4OID;
    result.value = builder.select(index, values);
    return result;
}

Term nullable(Call& call) {
    Builder& builder = call.builder();
    const Register hide =
        builder.draw(Distribution::bernoulli, std::array{call.share(1)}, call.seed());
    Term term = call.term(0);
    term.value = builder.mask(term.value, hide);
    return term;
}

Term clamp(Call& call) {
    const Terms& terms = call.terms();
    Builder& builder = call.builder();
    std::array given{call.term(0), call.term(1), call.term(2)};
    for (Term& term : given) {
        if (&term == given.data() || term.type == Type::datum) term = terms.settled(term);
    }
    terms.unify(given);
    const auto& [x, low, high] = given;
    if (x.type != Type::number && !is_temporal(x.type))
        call.refuse(0, "a number, a date or a time");
    for (const std::size_t i : {1, 2}) {
        const auto bound = builder.known<double>(builder.convert(given[i].value, Kind::real));
        if (bound && std::isnan(*bound)) call.refuse(i, "a number, not NaN");
    }
    const auto real = [&](const Term& term) { return builder.convert(term.value, Kind::real); };
    if (builder.known<double>(real(high)).value_or(HUGE_VAL) <
        builder.known<double>(real(low)).value_or(-HUGE_VAL)) {
        call.refuse(2, "at least low");
    }
    Term result{
        x.type,
        builder.combine(Op::least, builder.combine(Op::greatest, x.value, low.value), high.value)};
    if (low.range && high.range) {
        result.range = {std::min(low.range->low, high.range->low), high.range->high};
    }
    return result;
}

}  // namespace quarry::generate
