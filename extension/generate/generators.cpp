#include "extension/generate/generators.h"

#include <algorithm>
#include <map>

#include "extension/generate/profile.h"
#include "kernels/generate/text.h"
#include "kernels/generate/vectors.h"

namespace quarry::generate {
namespace {

using Form = Expression::Form;

constexpr std::int64_t kMaxWords = 100'000;
constexpr std::int64_t kMaxBytes = 1'000'000;
constexpr std::int64_t kMaxElements = 1000;

Register row_number(Builder& builder) { return builder.add({Op::row}); }

Register draw_between(Builder& builder, std::int64_t low, std::int64_t high, std::uint64_t seed) {
    if (low == high) return builder.whole(low);
    return builder.draw(Distribution::uniform_int,
                        std::array{builder.whole(low), builder.whole(high)}, seed);
}

// One of so many values, numbered from 0, for a call inside key().
Register key_digit(Call& call, __int128_t values) {
    if (values > kMaxCombinations)
        throw invalid(concat("key takes at most ", kMaxCombinations, " values"));
    return call.scope().pick({.values = static_cast<std::int64_t>(values)});
}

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
    const Term step = call.has(1) ? terms.settled(call.term(1)) : terms.whole(1);
    const Term steps = terms.operate('+', {Type::number, row_number(call.builder())},
                                     terms.whole(steps_to_skip(call, start, step) - 1));
    return terms.operate('+', start, terms.operate('*', step, steps));
}

Term permuted(Call& call, Term term, Term::Range range) {
    std::int64_t size = 0;
    if (__builtin_sub_overflow(range.high, range.low, &size) || size == INT64_MAX) {
        throw invalid(concat(call.name(), " takes at most ", INT64_MAX, " values"));
    }
    term.value = call.builder().add({Op::permute,
                                     Kind::whole,
                                     {term.value, kNoRegister, kNoRegister},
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
    if (rows.rows > 0 && (rows.first < 1 || rows.first + (rows.rows - 1) > size)) {
        throw invalid(concat("shuffle has values for rows 1 to ", Decimal{size}.text(), ", not ",
                             rows.first, " to ", rows.first + (rows.rows - 1)),
                      "Widen its range.");
    }
    Builder& builder = call.builder();
    const Register place = builder.combine(Op::subtract, row_number(builder), builder.whole(1));
    return permuted(call, {ends[0].type, builder.combine(Op::add, place, builder.whole(range.low))},
                    range);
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
    return {Type::number, call.scope().pick({.skew = skew})};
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

Term choice(Call& call) {
    Builder& builder = call.builder();
    std::vector<Term> options = call.list(0);
    if (options.empty()) call.refuse(0, "at least one");
    if (call.keyed() && call.has(1)) call.refuse(1, "left out inside key()");
    const Register index =
        call.keyed()  ? key_digit(call, std::ssize(options))
        : call.has(1) ? builder.bucket(
                            builder.draw(Distribution::uniform,
                                         std::array{builder.real(0), builder.real(1)}, call.seed()),
                            weight_bounds(call, options.size()))
                      : draw_between(builder, 0, std::ssize(options) - 1, call.seed());
    call.terms().unify(options);
    Term result{std::ranges::max(options, {}, &Term::type).type, kNoRegister};
    if (result.type == Type::array) throw mismatch("choice cannot choose between generated arrays");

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
    given[0] = terms.settled(given[0]);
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

// ---- Text, bytes and arrays

struct Count {
    Register value;
    std::size_t most;
};

// From the parameters `min` and `max`; without the second, exactly the first.
Count count(Call& call, std::size_t first, std::int64_t limit) {
    const std::int64_t least = call.whole_between(first, 0, limit);
    const std::int64_t most =
        call.has(first + 1) ? call.whole_between(first + 1, least, limit) : least;
    return {draw_between(call.builder(), least, most, call.seed()), static_cast<std::size_t>(most)};
}

Term words(Call& call) {
    const Count words = count(call, 0, kMaxWords);
    return {Type::text,
            call.builder().add(
                {Op::words, Kind::bytes, {words.value, kNoRegister, kNoRegister}, {}, call.seed()},
                {}, words.most * (kLongestWord + 1) + kWordsSlack)};
}

Term letters(Call& call) {
    const Count letters = count(call, 0, kMaxBytes);
    return {
        Type::text,
        call.builder().add(
            {Op::letters, Kind::bytes, {letters.value, kNoRegister, kNoRegister}, {}, call.seed()},
            {}, letters.most + kWordsSlack)};
}

Term bytes(Call& call) {
    const Count bytes = count(call, 0, kMaxBytes);
    return {Type::bytes,
            call.builder().add(
                {Op::bytes, Kind::bytes, {bytes.value, kNoRegister, kNoRegister}, {}, call.seed()},
                {}, bytes.most)};
}

Register made_up(Call& call, Op op, std::size_t capacity, std::string_view data = {}) {
    return call.builder().add({.op = op, .kind = Kind::bytes, .seed = call.seed()}, data, capacity);
}

Term pattern(Call& call) {
    const std::optional<std::string> text = call.builder().known_text(call.text(0));
    if (!text) call.refuse(0, "a constant");
    if (call.keyed()) {
        const Spelling spelling = Spelling::of_pattern(*text);
        return {Type::text, spell(call.builder(), spelling, key_digit(call, spelling.size()))};
    }
    return {Type::text, made_up(call, Op::pattern, text->size(), *text)};
}

Term phone(Call& call) { return {Type::text, made_up(call, Op::phone, kPhoneBytes)}; }
Term uuid(Call& call) { return {Type::uuid, made_up(call, Op::uuid, kUuidBytes)}; }

Register entry(Builder& builder, WordList list, std::uint64_t seed) {
    return builder.table(draw_between(builder, 0, std::ssize(entries(list)) - 1, seed),
                         entries(list));
}

template <WordList kList>
Term listed(Call& call) {
    return {Type::text, entry(call.builder(), kList, call.seed())};
}

Term email(Call& call) {
    Builder& builder = call.builder();
    const auto name = [&](std::size_t i, WordList list, std::string_view stream) {
        return call.has(i) ? call.text(i) : entry(builder, list, derive_seed(call.seed(), stream));
    };
    const Register first = name(0, WordList::first_names, "first");
    const Register last = name(1, WordList::last_names, "last");
    return {Type::text,
            builder.add({Op::email, Kind::bytes, {first, last, kNoRegister}, {}, call.seed()}, {},
                        builder.capacity(first) + builder.capacity(last) + kEmailBytes)};
}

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

Term array(const Terms& terms, Register length, std::vector<Term> elements) {
    terms.unify(elements);
    for (const Term& element : elements) {
        if (element.type >= Type::vector) throw mismatch("generated arrays cannot be nested");
    }
    return {.type = Type::array,
            .value = length,
            .elements = std::make_shared<std::vector<Term>>(std::move(elements))};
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

constexpr std::array<Generator, 21> kGenerators{{
    {"serial", serial, 0, {"start", "step"}},
    {"shuffle", shuffle, 2, {"low", "high"}},
    {"scramble", scramble, 1, {"value"}},
    {"key", key, 1, {"value"}},
    {"reference", reference, 0, {"skew"}},
    {"profile", profile, 0, kProfileParameters},
    {"choice", choice, 1, {"options", "weights"}},
    {"nullable", nullable, 2, {"value", "share"}},
    {"clamp", clamp, 3, {"value", "low", "high"}},
    {"words", words, 1, {"min", "max"}},
    {"letters", letters, 1, {"min", "max"}},
    {"pattern", pattern, 1, {"pattern"}},
    {"uuid", uuid, 0},
    {"bytes", bytes, 1, {"min", "max"}},
    {"vector", vector, 1, {"dimensions", "clusters", "spread"}},
    {"array_of", array_of, 2, {"element", "min", "max"}},
    {"first_name", listed<WordList::first_names>, 0},
    {"last_name", listed<WordList::last_names>, 0},
    {"email", email, 0, {"first_name", "last_name"}},
    {"city", listed<WordList::cities>, 0},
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
                return scope_.column(expression.text);
            case Form::call:
                return generator(expression);
            case Form::operation:
                return terms.operate(expression.text[0],
                                     operands.size() == 1 ? terms.whole(0) : operands.front(),
                                     operands.back());
            case Form::list:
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
            !is_call(*keyed_, "pattern"))
            throw invalid("key takes uniform_int, choice or pattern");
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
        std::string names;
        for (const Signature& known : signatures()) {
            (names += known.name) += ", ";
            if (expression.text != known.name) continue;
            Call call = bind({known.parameters[0].name, known.parameters[1].name}, known.arity());
            return distribution(call, known.distribution);
        }
        for (const Generator& known : kGenerators) {
            (names += known.name) += &known == &kGenerators.back() ? "." : ", ";
            if (expression.text != known.name) continue;
            Call call = bind(known.parameters, known.required);
            return known.compile(call);
        }
        throw Error(sqlstate::undefined_function,
                    {.message = concat("there is no generator named ", excerpt(expression.text)),
                     .hint = "The generators are " + names});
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

const Expression& without_nulls(const Expression& expression) {
    const Expression* inner = &expression;
    while (is_call(*inner, "nullable")) {
        const auto value = std::ranges::find_if(inner->operands, [](const Expression& argument) {
            return argument.label.empty() || argument.label == "value";
        });
        if (value == inner->operands.end()) break;
        inner = &*value;
    }
    return *inner;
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
