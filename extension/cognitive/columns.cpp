#include "extension/cognitive/columns.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <charconv>
#include <iomanip>

#include "extension/pg/excerpt.h"

extern "C" {
#include <lib/stringinfo.h>
#include <utils/builtins.h>
#include <utils/json.h>
#include <utils/jsonb.h>
}

namespace quarry::cognitive {
namespace {

// A btree takes 2,704 bytes, and the column's name needs some.
constexpr std::size_t kMaxValueBytes = 1000;

// NULL in any number of pairs of quotes, none included.
bool looks_null(std::string_view value) {
    while (value.size() > kNullSpelling.size() && value.front() == '"' && value.back() == '"') {
        value = value.substr(1, value.size() - 2);
    }
    return value == kNullSpelling;
}

std::string json_text(const std::string& text) {
    return pg::guard([&] {
        StringInfo out = makeStringInfo();
        escape_json(out, text.c_str());
        return out->data;
    });
}

// The fewest digits that read back as the same number.
template <typename Number>
std::string json_number(Number number) {
    std::array<char, 32> digits;
    return {digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr};
}

template <typename Range, typename Write>
std::string json_array(const Range& values, const Write& write) {
    std::string array;
    for (const auto& value : values) array += (array.empty() ? "" : ",") + write(value);
    return '[' + array + ']';
}

// A part of a stored description. Its owner can change that, so every step is checked.
class Json {
public:
    explicit Json(const JsonbValue* value) : value_(value) { expect(value != nullptr); }

    Json operator[](std::string_view key) const {
        expect(value_->type == jbvBinary && JsonContainerIsObject(value_->val.binary.data));
        return Json(pg::call(getKeyJsonValueFromContainer, value_->val.binary.data, key.data(),
                             static_cast<int>(key.size()), nullptr));
    }

    template <typename Read>
    auto each(const Read& read) const {
        expect(value_->type == jbvBinary && JsonContainerIsArray(value_->val.binary.data));
        JsonbContainer* array = value_->val.binary.data;
        std::vector<std::invoke_result_t<Read, Json>> values;
        for (uint32 i = 0; i < JsonContainerSize(array); ++i) {
            pg::check_interrupts();
            values.push_back(
                std::invoke(read, Json(pg::call(getIthJsonbValueFromContainer, array, i))));
        }
        return values;
    }

    std::string text() const {
        expect(value_->type == jbvString);
        return {value_->val.string.val, static_cast<std::size_t>(value_->val.string.len)};
    }

    bool truth() const {
        expect(value_->type == jbvBool);
        return value_->val.boolean;
    }

    template <typename Number>
    Number number() const {
        expect(value_->type == jbvNumeric);
        const std::string_view digits = pg::call(numeric_normalize, value_->val.numeric);
        Number number{};
        expect(std::from_chars(digits.begin(), digits.end(), number).ec == std::errc());
        return number;
    }

    static void expect(bool holds) {
        if (!holds) throw std::invalid_argument("not a column's description");
    }

private:
    const JsonbValue* value_;
};

}  // namespace

std::uint64_t hash_of(std::string_view bytes, std::uint64_t seed) {
    return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string quoted_if(std::string_view name, std::string_view marks) {
    if (name.find('"') == name.npos && name.find_first_of(marks) == name.npos)
        return std::string(name);
    return concat(std::quoted(name, '"', '"'));
}

std::string shortened(std::string_view value) {
    if (value.size() <= kMaxValueBytes) return std::string(value);
    const XXH128_hash_t hash = XXH3_128bits(value.data(), value.size());
    return concat(pg::clipped(value), std::hex, std::setfill('0'), std::setw(16), hash.high64,
                  std::setw(16), hash.low64);
}

std::string_view spelling_of(std::string_view value, std::string& buffer) {
    if (value.size() > kMaxValueBytes) return buffer = shortened(value);
    if (looks_null(value)) return buffer = concat('"', value, '"');
    return value;
}

// The first = outside quotes ends the column's name.
std::optional<std::string_view> value_in(std::string_view token) {
    bool inside = false;
    for (std::size_t at = 0; at < token.size(); ++at) {
        if (token[at] == '"') inside = !inside;
        if (token[at] != '=' || inside) continue;
        const std::string_view spelling = token.substr(at + 1);
        if (spelling == kNullSpelling) return std::nullopt;
        return looks_null(spelling) ? spelling.substr(1, spelling.size() - 2) : spelling;
    }
    return token;
}

void ModelColumn::set_edges(std::vector<double> found) {
    edges = std::move(found);
    for (std::size_t i = 1; i < edges.size(); ++i) {
        bins.push_back(concat('[', text_at(kind, edges[i - 1]), ',', text_at(kind, edges[i]),
                              i + 1 < edges.size() ? ')' : ']'));
    }
}

std::optional<std::string> ModelColumn::spelling_for(std::string_view text) const {
    std::string buffer;
    if (kind == Kind::imported) return shortened(text);
    if (kind == Kind::text) return std::string(spelling_of(text, buffer));
    if (kind == Kind::words) {
        std::vector<std::string> words;
        for_each_word(text, [&](std::string_view word) {
            if (words.size() < 2) words.push_back(shortened(word));
        });
        return words.size() == 1 ? std::optional(words.front()) : std::nullopt;
    }
    const std::optional<double> position = parse_position(kind, text);
    if (!position) return std::nullopt;
    // Such a number may have been rounded to that of another key.
    if (bins.empty() && kind == Kind::number && std::abs(*position) >= 0x1p53 &&
        text.find_first_not_of("+-.0123456789") == text.npos) {
        return shortened(text);
    }
    return std::string(spelling_at(*position, buffer));
}

Datum ModelColumn::to_json() const {
    const auto origin = [](const Origin& own) {
        return concat(R"({"table":)", json_text(own.table), R"(,"column":)", json_text(own.column),
                      R"(,"key":)", std::boolalpha, own.key, '}');
    };
    const std::string json =
        concat(R"({"kind":")", name_of(kind), R"(","tokens":)", tokens, R"(,"repeated":)", repeated,
               R"(,"origins":)", json_array(origins, origin), R"(,"edges":)",
               json_array(edges, json_number<double>), R"(,"bins":)", json_array(bins, json_text),
               R"(,"centroid":)", json_array(centroid, json_number<float>), '}');
    return pg::guard([&] { return DirectFunctionCall1(jsonb_in, CStringGetDatum(json.c_str())); });
}

ModelColumn ModelColumn::from_json(std::string name, Datum json) {
    JsonbValue root{};
    pg::guard([&] { JsonbToJsonbValue(DatumGetJsonbP(json), &root); });
    const Json all(&root);
    const std::optional<Kind> kind = kind_named(all["kind"].text());
    Json::expect(kind.has_value());
    ModelColumn column{
        std::move(name),
        kind.value_or(Kind::text),
        all["origins"].each([](const Json& own) {
            return Origin{own["table"].text(), own["column"].text(), own["key"].truth()};
        }),
        all["edges"].each(&Json::number<double>),
        all["bins"].each(&Json::text),
        all["tokens"].number<std::uint64_t>(),
        all["repeated"].number<std::uint64_t>(),
        all["centroid"].each(&Json::number<float>)};
    Json::expect(column.bins.empty() ||
                 (is_ordered(column.kind) && column.edges.size() == column.bins.size() + 1));
    return column;
}

}  // namespace quarry::cognitive
