#include "extension/populate/default_generator.h"

#include "extension/pg/query.h"
#include "kernels/generate/digits.h"
#include "kernels/generate/machine.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <parser/parse_coerce.h>
}

namespace quarry::populate {
namespace {

using generate::Type;
using Of = Hint::Of;

// The first that fits a name is taken.
constexpr std::array<Hint, 30> kHints{{
    {"email e_mail mail email_address", Of::text, 17, 44, "email()",
     R"(regex('[a-z]{4,8}@example\.com'))", 20},
    {"first_name firstname given_name forename middle_name middlename", Of::text, 2, 9,
     "first_name()", nullptr, 0, true},
    {"last_name lastname family_name surname", Of::text, 2, 9, "last_name()", nullptr, 0, true},
    {"full_name fullname display_name real_name contact_name customer_name", Of::text, 5, 19,
     "first_name() || ' ' || last_name()", nullptr, 0, true},
    {"company company_name legal_name organization_name employer", Of::text, 5, 32, "company()",
     nullptr, 0, true},
    {"username user_name login nickname", Of::text, 6, 10, "regex('[a-z]{5,8}[0-9]{1,2}')"},
    {"name title label", Of::text, 3, 32, "title(1, 3)", nullptr, 0, true},
    {"city town", Of::text, 3, 14, "city()", nullptr, 0, true},
    {"phone telephone mobile fax phone_number", Of::text, 15, 15, "phone()", "pattern('555-01##')",
     8},
    {"postal_code postcode zip zip_code zipcode", Of::text, 5, 5, "pattern('#####')"},
    {"country_code", Of::text, 2, 2,
     "choice(ARRAY['AU', 'BR', 'CA', 'DE', 'FR', 'GB', 'IN', 'JP', 'US'])"},
    {"country", Of::text, 3, 9,
     "choice(ARRAY['Australia', 'Brazil', 'Canada', 'France', 'Germany', 'India', 'Japan', "
     "'USA'])"},
    {"currency currency_code", Of::text, 3, 3, "choice(ARRAY['EUR', 'GBP', 'JPY', 'USD'])"},
    {"state province", Of::text, 2, 2, "pattern('AA')"},
    {"ip ip_address", Of::text, 11, 11, "pattern('192.0.2.1##')"},
    {"address street", Of::text, 17, 17, "pattern('1## Aaaaaa Street')"},
    {"url website homepage", Of::text, 28, 28, R"(pattern('https://ex\ample.com/aaaaaaaa'))"},
    {"description comment comments note notes body bio summary", Of::text, 8, 238,
     "sentence(4, 14)", nullptr, 0, true},
    {"price cost amount fee", Of::number, 1, 1000, "lognormal(3, 0.9)"},
    {"total subtotal balance", Of::number, 1, 10000, "lognormal(4.5, 0.9)"},
    {"salary income", Of::number, 15000, 500000, "lognormal(11, 0.4)"},
    {"quantity qty", Of::number, 1, 20, "1 + poisson(1)"},
    {"age", Of::number, 18, 90},
    {"year", Of::number, 1990, 2025},
    {"rating stars", Of::number, 1, 5},
    {"percent percentage pct", Of::number, 0, 100},
    {"latitude lat", Of::number, -90, 90},
    {"longitude lon lng", Of::number, -180, 180},
    {"birth birth_date birthdate birthday dob born born_at born_on", Of::moment, -18262, 1826},
    {"created created_at created_on", Of::moment, 7305, 9496},
}};

// Types that only read text. These are examples of their input.
constexpr std::array<std::pair<Oid, const char*>, 22> kRareTypes{{
    {LSEGOID, "pattern('[(#,#),(1#,1#)]')"},
    {PATHOID, "pattern('[(#,#),(1#,1#),(2#,#)]')"},
    {POLYGONOID, "pattern('((#,#),(1#,1#),(2#,#))')"},
    {LINEOID, "pattern('{1#,1#,#}')"},
    {TSQUERYOID, "words(1)"},
    {OIDOID, "uniform_int(1, 1000)"},
    {CIDROID, "pattern('192.0.2.1##/32')"},
    {MACADDROID, "pattern('02:##:##:##:##:##')"},
    {MACADDR8OID, "pattern('02:##:##:##:##:##:##:##')"},
    {POINTOID, "pattern('(##.##,##.##)')"},
    {BOXOID, "pattern('(#,#),(1#,1#)')"},
    {CIRCLEOID, "pattern('<(##,##),1#>')"},
    {TSVECTOROID, "words(2, 8)"},
    {XMLOID, "pattern('<n>####</n>')"},
    {MONEYOID, "uniform_int(100, 99999) * 0.01"},
    {CHAROID, "pattern('a')"},
    {INT4RANGEOID, "pattern('[1##,2##)')"},
    {INT8RANGEOID, "pattern('[1##,2##)')"},
    {NUMRANGEOID, "pattern('[1#.##,2#.##)')"},
    {DATERANGEOID, "pattern('[202#-01-1#,203#-01-1#)')"},
    {TSRANGEOID, "pattern('[202#-01-1#,203#-01-1#)')"},
    {TSTZRANGEOID, "pattern('[202#-01-1# 00:00+00,203#-01-1# 00:00+00)')"},
}};

// Of extensions, by name.
constexpr std::array<std::pair<std::string_view, const char*>, 2> kNamedTypes{{
    {"ltree", "pattern('aaaa.aaaaa.aaaaaa')"},
    {"hstore", "pattern('aaaaaa=>aaaaaaaa')"},
}};

const char* example_of(Oid type) {
    const auto* rare = std::ranges::find(kRareTypes, type, &std::pair<Oid, const char*>::first);
    if (rare != kRareTypes.end()) return rare->second;
    const std::string_view name = pg::call(format_type_be, type);
    const auto* named = std::ranges::find(kNamedTypes, name.substr(name.rfind('.') + 1),
                                          &std::pair<std::string_view, const char*>::first);
    return named != kNamedTypes.end() && pg::call(get_typtype, type) == 'b' ? named->second
                                                                            : nullptr;
}

constexpr std::int64_t kMaxListed = 1000;
constexpr std::int64_t kMaxStates = 20;

// A type or a constraint may ask for any length.
std::string repeated(char character, std::size_t length) {
    if (length <= generate::Machine::kLargestRow) return std::string(length, character);
    throw Error(sqlstate::program_limit_exceeded,
                {concat("a value of length ", length, " is needed, but a generated row may take ",
                        generate::Machine::kLargestRow, " bytes")});
}

std::string cut(const char* generator, std::int64_t length) {
    return concat("rtrim(left(", generator, ", ", length, "))");
}

std::string choice_of(const std::vector<std::string>& values) {
    return values.size() == 1 ? values[0] : concat("choice(ARRAY[", pg::joined(values), "])");
}

std::vector<std::string> literals(const std::vector<std::string>& values) {
    std::vector<std::string> texts(values.size());
    std::ranges::transform(values, texts.begin(), pg::literal);
    return texts;
}

__int128_t size_of(const Spans& spans) {
    __int128_t size = 0;
    for (const Span& span : spans) size += span.size();
    return size;
}

// The multiples of the stride that a span has, by their factor.
Span strides_in(Span span, std::int64_t stride) {
    return {span.low / stride + (span.low % stride > 0),
            span.high / stride - (span.high % stride < 0)};
}

Grid grid_of(const DefaultGenerator& default_generator) {
    return Grid::of(default_generator.type).value_or(Grid{Type::number});
}

bool hints(const DefaultGenerator& default_generator, const Grid& grid) {
    return default_generator.hint.words != nullptr &&
           default_generator.hint.kind == (grid.type == Type::number ? Of::number
                                           : is_moment(grid.type)    ? Of::moment
                                                                     : Of::text) &&
           default_generator.hint.kind != Of::text;
}

}  // namespace

std::string snake_case(const std::string& name) {
    std::string text;
    for (char before = 0; const char c : name) {
        const bool capital = c >= 'A' && c <= 'Z';
        if (capital && before >= 'a' && before <= 'z') text += '_';
        text += capital ? static_cast<char>(c - 'A' + 'a') : c == ' ' || c == '-' ? '_' : c;
        before = c;
    }
    return text;
}

// A plain "name" is that of whatever the table holds.
Hint Hint::of(const std::string& name, const std::string& table) {
    std::string words = '_' + snake_case(name);
    const auto holds = [things = '_' + snake_case(table)](const char* list) {
        std::istringstream nouns(list);
        for (std::string noun; nouns >> noun;) {
            if (things.ends_with('_' + noun) || things.ends_with('_' + noun + 's')) return true;
        }
        return false;
    };
    if (words == "_name" && holds("user person people customer client employee author contact "
                                  "member staff student teacher actor patient profile"))
        words = "_full_name";
    if (words == "_name" && holds("company companies organization organisation vendor supplier "
                                  "publisher manufacturer store"))
        words = "_company";
    for (const Hint& hint : kHints) {
        std::istringstream endings(hint.words);
        for (std::string ending; endings >> ending;) {
            if (words.ends_with('_' + ending)) return hint;
        }
    }
    return {};
}

std::vector<std::string> DefaultGenerator::states() const {
    std::vector<std::string> all = limits.values.value_or(std::vector<std::string>());
    if (!pg::is_integer(type.base) || size_of(limits.spans) > kMaxStates) return all;
    for (const Span& span : limits.spans) {
        for (std::int64_t i = 0; i < span.size(); ++i) all.push_back(concat(span.low + i));
    }
    return all;
}

std::optional<std::string> DefaultGenerator::numbered_name(std::int64_t digits) const {
    const std::int64_t room = limits.length.high - digits - 1;
    if (!hint.may_be_cut || room < 8 || limits.length.low > static_cast<std::int64_t>(hint.low))
        return std::nullopt;
    return concat(
        room < static_cast<std::int64_t>(hint.high) ? cut(hint.generator, room) : hint.generator,
        " || ' ' || serial()");
}

bool DefaultGenerator::is_text() const {
    return pg::call(TypeCategory, type.base) == TYPCATEGORY_STRING;
}

bool DefaultGenerator::is_free() const {
    const Limits own = Limits::of({type.base, type.base_modifier});
    return limits.spans == own.spans && !limits.marks && limits.values == own.values &&
           limits.length == own.length && !limits.null;
}

// Between two bounds, all of it is natural, unless the name says otherwise and they allow that.
// Past one bound, the usual values are moved up to it. Open partitions at the ends get a little
// too.
Spans DefaultGenerator::window() const {
    const Grid grid = grid_of(*this);
    const Spans allowed = limits.spans.empty() ? Spans{grid.range} : limits.spans;
    const bool named = hints(*this, grid);
    const auto [low, high] = named                  ? std::pair(hint.low, hint.high)
                             : is_moment(grid.type) ? std::pair(7305.0, 9496.0)
                             : grid.type == Type::number
                                 ? std::pair(1.0, 1000.0)
                                 : std::pair(0.0, grid.type == Type::time ? 1.0 : 30.0);
    const Span usual{grid.steps(low), grid.steps(high)};
    const Span all{allowed.front().low, allowed.back().high};
    const auto moved = [&](std::int64_t from, __int128_t by) {
        return static_cast<std::int64_t>(std::clamp<__int128_t>(from + by, all.low, all.high));
    };
    Spans inside = intersection(allowed, {usual});
    if (named && size_of(inside) == usual.size()) return inside;
    if (limits.marks && limits.marks->size() > 2) {
        const __int128_t margin = limits.marks->size() / 10;
        Spans marked = intersection(
            allowed, {{moved(limits.marks->low, -margin), moved(limits.marks->high, margin)}});
        if (!marked.empty()) return marked;
    }
    if (size_of(inside) > usual.size() / 10) return inside;
    if (all.high <= usual.high)
        return intersection(allowed, {{moved(all.high, 1 - usual.size()), all.high}});
    const Span above = intersection(allowed, {{usual.low, INT64_MAX}}).front();
    return {{above.low, std::min(above.high, moved(above.low, usual.size() - 1))}};
}

// Where the type has more decimals, two are enough if that leaves a hundred values.
std::int64_t DefaultGenerator::stride(const Spans& spans) const {
    std::int64_t stride = 1;
    const auto has_room = [&](const Span& span) { return span.size() >= 1000 * stride; };
    for (auto digits = grid_of(*this).scale; digits > 2 && std::ranges::all_of(spans, has_room);
         --digits)
        stride *= 10;
    return stride;
}

std::string DefaultGenerator::uniform(const Spans& spans) const {
    const Grid grid = grid_of(*this);
    std::vector<std::string> options;
    std::vector<std::string> weights;
    for (const Span& span : spans) {
        const std::int64_t step = stride({span});
        const Span strides = strides_in(span, step);
        weights.push_back(generate::Decimal{span.size()}.text());
        if (span.size() == 1) {
            options.push_back(grid.point(span.low));
        } else if (grid.type != Type::number || grid.scale == 0) {
            options.push_back(
                concat("uniform_int(", grid.point(span.low), ", ", grid.point(span.high), ")"));
        } else {
            options.push_back(
                concat("uniform_int(", strides.low, ", ", strides.high, ") * ", grid.length(step)));
        }
    }
    if (size_of(spans) == std::ssize(spans) || spans.size() == 1) return choice_of(options);
    return concat("choice(ARRAY[", pg::joined(options), "], ARRAY[", pg::joined(weights), "])");
}

// Many values with gaps between them are assigned with the gaps, whose rows are then rejected. A
// domain would refuse those at once, so it gets its longest span, as does a set that is mostly
// gaps.
std::string DefaultGenerator::key(Spans spans, std::int64_t stride) const {
    const Grid grid = grid_of(*this);
    if (spans.size() > 1 && size_of(spans) <= kMaxListed) {
        std::vector<std::string> points;
        for (const Span& span : spans) {
            for (std::int64_t i = 0; i < span.size(); ++i)
                points.push_back(grid.point(span.low + i));
        }
        return concat("key(choice(ARRAY[", pg::joined(points), "]))");
    }
    Span all{spans.front().low, spans.back().high};
    if (type.oid != type.base || size_of(spans) < all.size() / 100)
        all = std::ranges::max(spans, {}, &Span::size);
    all = strides_in(all, stride);
    if (all.size() > generate::kMaxCombinations) {
        all.low = std::clamp<std::int64_t>(1, all.low, all.high - (generate::kMaxCombinations - 1));
        all.high = all.low + static_cast<std::int64_t>(generate::kMaxCombinations - 1);
    }
    if (grid.type == Type::number) {
        return concat("key(uniform_int(", all.low, ", ", all.high, "))",
                      grid.length(stride) == "1" ? "" : " * " + grid.length(stride));
    }
    return concat(grid.point(all.low), " + key(uniform_int(0, ", all.high - all.low, "))",
                  grid.type == Type::date ? "" : " * " + grid.length(1));
}

std::string DefaultGenerator::any() const {
    if (limits.null) return "NULL";
    if (const auto grid = Grid::of(type)) {
        if (is_free() && !hints(*this, *grid)) return fitting_generator(type, false);
        const Spans spans = window();
        const bool whole = spans == Spans{{grid->steps(hint.low), grid->steps(hint.high)}};
        // Only a declared scale rounds to cents.
        const bool rounds = type.base != NUMERICOID ? grid->exact : type.digits().has_value();
        if (!hints(*this, *grid) || hint.generator == nullptr || !whole || !rounds)
            return uniform(spans);
        return concat("clamp(", hint.generator, ", ", hint.low, ", ", hint.high, ")");
    }
    if (limits.values && !limits.values->empty() && !is_free())
        return choice_of(literals(*limits.values));
    if (is_text() && hint.words != nullptr && hint.kind == Of::text &&
        takes_length(static_cast<std::int64_t>(hint.low), static_cast<std::int64_t>(hint.high))) {
        return hint.generator;
    }
    if (is_text() && hint.shorter != nullptr && takes_length(8, hint.shorter_length))
        return hint.shorter;
    if (is_text() && hint.may_be_cut && limits.length.low <= static_cast<std::int64_t>(hint.low) &&
        limits.length.high > 0)
        return cut(hint.generator, limits.length.high);
    if (lifelike && (type.base == JSONOID || type.base == JSONBOID))
        return concat(type.base == JSONOID ? "json" : "jsonb",
                      "_build_object('kind', words(1), 'rank', uniform_int(1, 100))");
    const std::int64_t least = std::max<std::int64_t>(limits.length.low, limits.length.high > 0);
    const auto lengths = [&](std::int64_t usual) {
        return concat(least, ", ", std::max(least, std::min(limits.length.high, least + usual)),
                      ")");
    };
    if (const auto element = type.element()) {
        const std::string alone = DefaultGenerator{*element, Limits::of(*element)}.any();
        return concat("array_of(", fitting_element(*element, alone), ", ", lengths(2));
    }
    if (is_text() && !is_free() && !takes_length(2, 32)) return "letters(" + lengths(30);
    if (type.base == BYTEAOID && !takes_length(16, 16)) return "bytes(" + lengths(30);
    if (type.base == BITOID || type.base == VARBITOID) {
        const std::size_t bits = type.base_modifier > 0 ? type.base_modifier : 8;
        return choice_of(literals({repeated('0', bits), repeated('1', bits)}));
    }
    const char* example = example_of(type.base);
    return example != nullptr ? example : fitting_generator(type, false);
}

std::optional<std::string> DefaultGenerator::any_key() const {
    if (const auto grid = Grid::of(type)) {
        // Keys that may be negative are rare, and a float32 tells only so many steps apart.
        Spans spans = limits.spans.empty() ? Spans{grid->range} : limits.spans;
        const std::int64_t least = grid->type == Type::number ? 1
                                   : is_moment(grid->type)    ? grid->steps(7305)
                                                              : 0;
        if (spans.front().low == grid->range.low && spans.back().high >= least)
            spans = intersection(spans, {{least, INT64_MAX}});
        std::int64_t step = stride(spans);
        const std::int64_t largest =
            std::max(std::abs(spans.front().low + 1), std::abs(spans.back().high));
        while (type.base == FLOAT4OID && step < largest >> 22) step *= 10;
        return key(spans, step);
    }
    if (limits.values && !limits.values->empty())
        return concat("key(choice(ARRAY[", pg::joined(literals(*limits.values)), "]))");
    if (is_text() || type.base == BYTEAOID) {
        const std::int64_t length =
            std::max(limits.length.low, std::min<std::int64_t>(limits.length.high, 10));
        return concat("key(pattern('", repeated('A', length), "'))");
    }
    if (const auto element = type.element(); element && !element->element() && takes_length(1, 1)) {
        const auto one = DefaultGenerator{*element, Limits::of(*element)}.any_key();
        return one ? std::optional(concat("ARRAY[", *one, "]")) : std::nullopt;
    }
    if (type.base == MONEYOID) return concat("key(uniform_int(1, ", INT32_MAX, ")) * 0.01");
    if (type.base == INETOID || type.base == CIDROID)
        return "key(pattern('2001:db8::1###:1###:1###:1###'))";
    const char* example = example_of(type.base);
    if (example != nullptr && std::string_view(example).starts_with("pattern"))
        return concat("key(", example, ")");
    return std::nullopt;
}

}  // namespace quarry::populate
