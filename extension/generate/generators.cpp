#include "extension/generate/generators.h"

#include <algorithm>
#include <map>

#include "extension/generate/evaluator.h"
#include "extension/generate/profile.h"
#include "extension/generate/texts.h"
#include "kernels/generate/vectors.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
}

namespace quarry::generate {
namespace {

using Form = Expression::Form;

constexpr std::int64_t kMaxElements = 1000;

Register row_number(Builder& builder) { return builder.add({Op::row}); }

// ---- Distributions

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

// ---- Keys

// How many steps a serial must leave out, so that its first value lies beyond the table's.
std::int64_t steps_to_skip(Call& call, const Term& start, const Term& step) {
    Builder& builder = call.builder();
    const bool small_steps = start.type != Type::number && start.type != Type::date;
    if (!call.fills_column() || (step.type != Type::number && !small_steps)) return 0;
    const Register stride = small_steps ? call.terms().as(step, Type::interval).value : step.value;
    if (builder[start.value].kind != Kind::whole || builder[stride].kind != Kind::whole) return 0;
    const auto origin = builder.known<std::int64_t>(start.value);
    const auto size = builder.known<std::int64_t>(stride);
    if (!origin || !size || *size == 0) return 0;

    const std::optional<std::int64_t> bound =
        call.scope().serial_bound({start.type, *size < 0, call.has(0)});
    if (!bound) return 0;
    const __int128_t first = *origin + (__int128_t{call.scope().range.first} - 1) * *size;
    if (*size > 0 ? first > *bound : first < *bound) return 0;
    return static_cast<std::int64_t>(std::min<__int128_t>((*bound - first) / *size + 1, INT64_MAX));
}

Term serial(Call& call) {
    const Terms& terms = call.terms();
    const Term start = call.has(0) ? terms.settled(call.term(0)) : terms.whole(1);
    Term step = call.has(1) ? call.term(1) : terms.whole(1);
    const bool months = terms.has_months(step);
    if (!months) step = terms.settled(step);
    const Term steps =
        terms.operate('+', {Type::number, row_number(call.builder())},
                      terms.whole((months ? 0 : steps_to_skip(call, start, step)) - 1));
    return terms.operate('+', start, terms.operate('*', step, steps));
}

// Each row has an equal part of the time, and a random moment in it.
Term timeline(Call& call) {
    const Terms& terms = call.terms();
    Builder& builder = call.builder();
    std::array ends{terms.settled(call.term(0)), terms.settled(call.term(1))};
    Type type = terms.column() == Type::timestamptz ? terms.column() : Type::timestamp;
    for (std::size_t i = 0; i < ends.size(); ++i) {
        if (!is_moment(ends[i].type)) call.refuse(i, "a date or a timestamp");
        type = std::max(type, ends[i].type);
    }
    const auto start = call.constant<std::int64_t>(0, terms.as(ends[0], type).value);
    const auto end = call.constant<std::int64_t>(1, terms.as(ends[1], type).value);
    std::int64_t length = 0;
    if (end <= start || __builtin_sub_overflow(end, start, &length))
        call.refuse(1, "later than start");
    const RowRange range =
        call.has(2) ? RowRange(call.whole_between(2, 1, INT64_MAX), 1) : call.scope().range;
    const std::int64_t rows = std::max<std::int64_t>(range.rows, 1);
    const Register place =
        builder.combine(Op::subtract, row_number(builder), builder.whole(range.first));
    // What the division leaves over is spread too.
    const Register rest = builder.convert(
        builder.combine(
            Op::multiply, place,
            builder.real(static_cast<double>(length % rows) / static_cast<double>(rows))),
        Kind::whole, Rounding::down);
    Register time = builder.combine(Op::multiply, place, builder.whole(length / rows));
    for (const Register part :
         {rest, draw_between(builder, 0, std::max<std::int64_t>(length / rows - 1, 0), call.seed()),
          builder.whole(start)})
        time = builder.combine(Op::add, time, part);
    return {.type = type,
            .value = time,
            .half_open = Term::Bounds{builder.whole(start), builder.whole(end)}};
}

// Each round has an order of its own.
Term permuted(Call& call, Term term, Term::Range range, Register round = kNoRegister) {
    std::int64_t size = 0;
    if (__builtin_sub_overflow(range.high, range.low, &size) || size == INT64_MAX) {
        throw invalid(concat(call.name(), " takes at most ", INT64_MAX, " values"));
    }
    term.value = call.builder().add({Op::permute,
                                     Kind::whole,
                                     {term.value, round, kNoRegister},
                                     {range.low, size + 1},
                                     call.seed()});
    term.range = range;
    return term;
}

Term shuffle(Call& call) {
    const Terms& terms = call.terms();
    std::array ends{terms.settled(call.term(0)), terms.settled(call.term(1))};
    terms.unify(ends);
    const auto end = [&](std::size_t i) {
        return call.constant<std::int64_t>(
            i, is_temporal(ends[i].type) ? ends[i].value : call.whole(i, ends[i]));
    };
    const Term::Range range{end(0), end(1)};
    if (range.high < range.low) call.refuse(1, "at least low");
    const RowRange rows = call.scope().range;
    const __int128_t size = __int128_t{range.high} - range.low + 1;
    Builder& builder = call.builder();
    const Register place = builder.combine(Op::subtract, row_number(builder), builder.whole(1));
    const auto value_at = [&](Register own) {
        return Term{ends[0].type, builder.combine(Op::add, own, builder.whole(range.low))};
    };
    if (call.has(2) && size <= INT64_MAX && call.constant<double>(2, call.share(2)) != 0) {
        const auto unit = static_cast<std::int64_t>(size);
        return permuted(call, value_at(terms.floor(Op::floor_modulo, place, unit)), range,
                        terms.floor(Op::floor_divide, place, unit));
    }
    if (rows.rows > 0 && (rows.first < 1 || rows.first + (rows.rows - 1) > size)) {
        throw invalid(concat("shuffle has values for rows 1 to ", Decimal{size}.text(), ", not ",
                             rows.first, " to ", rows.first + (rows.rows - 1)),
                      "Widen its range, or add repeat => true.");
    }
    return permuted(call, value_at(place), range);
}

Term scramble(Call& call) {
    const Term term = call.term(0);
    if (!term.range) {
        throw invalid("scramble needs whole numbers whose range is known",
                      "Give it zipf, uniform_int or binomial with constant bounds, or clamp.");
    }
    return permuted(call, term, *term.range);
}

// The call inside it does the work.
Term key(Call& call) { return call.term(0); }

// The table puts a parent's key in the place of this value.
Term reference(Call& call) {
    const double skew = call.has(0) ? call.constant<double>(0, call.real(0, call.term(0))) : 0;
    if (!(skew >= 0) || std::isinf(skew))
        call.refuse(0, concat("finite and not negative, not ", shown(skew)));
    Pick pick{.skew = skew};
    if (call.has(3)) pick.n_distinct = call.constant<double>(3, call.real(3, call.term(3)));
    if (call.has(3) &&
        (!(pick.n_distinct >= -1) || pick.n_distinct == 0 || std::isinf(pick.n_distinct)))
        call.refuse(3, "a count, or from -1 to below 0");
    for (const Term& share : call.has(4) ? call.list(4) : std::vector<Term>())
        pick.shares.push_back(call.constant<double>(4, call.real(4, share)));
    if (!std::ranges::all_of(pick.shares, [](double share) { return share >= 0 && share <= 1; }))
        call.refuse(4, "from 0 to 1");
    if (call.has(5)) pick.common = call.texts(5);
    if (call.has(5) && pick.common.size() != pick.shares.size())
        call.refuse(5, "as many as the shares");
    if (skew > 0 && (call.has(3) || call.has(4)))
        call.refuse(0, "left out beside n_distinct or shares");
    return {Type::number, call.scope().pick(pick)};
}

Term table_rows(Call& call) {
    const std::optional<std::string> table = call.builder().known_text(call.text(0));
    if (!table) call.refuse(0, "a constant");
    if (!call.scope().row_count)
        throw invalid("row_count serves only the columns of populate and populate_schema");
    return call.terms().whole(call.scope().row_count(*table));
}

// ---- Choosing

std::vector<double> weight_bounds(Call& call, std::size_t count) {
    std::vector<double> bounds;
    double total = 0;
    for (const Term& term : call.list(1)) {
        const auto weight = call.constant<double>(1, call.real(1, term));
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

// ---- Vectors, arrays and ranges

Term vector(Call& call) {
    const auto dimensions = call.constant<std::int64_t>(0, call.whole(0, call.term(0)));
    const auto clusters =
        call.has(1) ? call.constant<std::int64_t>(1, call.whole(1, call.term(1))) : 0;
    const double spread = call.has(2) ? call.constant<double>(2, call.real(2, call.term(2))) : 1;
    checked_mixture(dimensions, call.seed(), clusters, spread);
    return {Type::vector,
            call.builder().add({.op = Op::vector,
                                .kind = Kind::bytes,
                                .numbers = {dimensions, clusters, bits_as<std::int64_t>(spread)},
                                .seed = call.seed()},
                               {}, dimensions * sizeof(float))};
}

bool is_array(const Term& term) {
    return term.type == Type::array ||
           (term.type == Type::datum && pg::call(get_element_type, term.oid) != InvalidOid);
}

Term array(const Terms& terms, Register length, std::vector<Term> elements) {
    terms.unify(elements);
    for (const Term& element : elements) {
        if (element.type >= Type::vector || is_array(element))
            throw mismatch("generated arrays cannot be nested");
    }
    return {.type = Type::array,
            .value = length,
            .elements = std::make_shared<std::vector<Term>>(std::move(elements))};
}

// A range from its start, and without its end.
Term period(Call& call) {
    const Terms& terms = call.terms();
    std::array ends{terms.settled(call.term(0)), call.term(1)};
    ends[1] = terms.operate('+', ends[0], ends[1]);
    Oid range = call.scope().type ? call.scope().type->base : InvalidOid;
    if (range >= FirstGenbkiObjectId || !pg::call(type_is_range, range)) {
        const Type type = ends[1].type == Type::datum ? type_of(ends[1].oid) : ends[1].type;
        range = type == Type::date          ? DATERANGEOID
                : type == Type::timestamp   ? TSRANGEOID
                : type == Type::timestamptz ? TSTZRANGEOID
                                            : NUMRANGEOID;
    }
    for (Term& end : ends)
        end = terms.evaluator().assign(terms, end, {pg::call(get_range_subtype, range), -1});
    Term result = terms.evaluator().call(terms, pg::call(format_type_be, range), ends);
    // A range's constructor takes NULL for no bound, so the end passes its own NULLs on.
    Builder& builder = call.builder();
    result.value =
        builder.mask(result.value, builder.combine(Op::subtract, ends[1].value, ends[1].value));
    return result;
}

// Each place has the element's expression compiled anew, and so has streams of its own.
Term array_of(Call& call) {
    const Count length = count(call, 1, kMaxElements);
    std::vector<Term> elements;
    do {
        elements.push_back(call.term(0));
    } while (elements.size() < length.most && elements.back().type < Type::vector);
    return array(call.terms(), length.value, std::move(elements));
}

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
