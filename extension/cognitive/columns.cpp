#include "extension/cognitive/columns.h"

#include <iomanip>

#include "extension/pg/excerpt.h"
#include "extension/pg/json.h"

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

// A model's owner can change a stored description, so every step is checked.
template <typename Read>
auto elements(const pg::Json& array, const Read& read) {
    std::vector<std::invoke_result_t<Read, pg::Json>> values;
    array.for_each_element([&](const pg::Json& own) { values.push_back(std::invoke(read, own)); });
    return values;
}

}  // namespace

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

bool ModelColumn::stands_for_number(std::string_view spelling) const {
    return measured && spelling != kNullSpelling && spelling != "NaN" &&
           !spelling.ends_with("nfinity");
}

Datum ModelColumn::to_json() const {
    pg::JsonText out;
    out.open('{').key("kind").string(name_of(kind)).key("tokens").count(tokens);
    out.key("repeated").count(repeated).key("measured").boolean(measured).key("origins").open('[');
    for (const Origin& own : origins) {
        out.open('{').key("table").string(own.table).key("column").string(own.column);
        out.key("key").boolean(own.key).close('}');
    }
    out.close(']').key("edges").open('[');
    for (const double edge : edges) out.number(edge);
    out.close(']').key("bins").open('[');
    for (const std::string& bin : bins) out.string(bin);
    out.close(']').key("centroid").open('[');
    for (const float value : centroid) out.number(value);
    return out.close(']').close('}').jsonb();
}

ModelColumn ModelColumn::from_json(std::string name, Datum json) {
    using pg::Json;
    const Json all(json,
                   [](const std::string& fault) -> Error { throw std::invalid_argument(fault); });
    const std::optional<Kind> kind = kind_named(all["kind"].string());
    if (!kind) throw all.error("has an unknown kind");
    const auto origin = [](const Json& own) {
        return Origin{own["table"].string(), own["column"].string(), own["key"].boolean()};
    };
    ModelColumn column{std::move(name),
                       *kind,
                       elements(all["origins"], origin),
                       elements(all["edges"], &Json::number<double>),
                       elements(all["bins"], &Json::string),
                       all["tokens"].count(),
                       all["repeated"].count(),
                       elements(all["centroid"], &Json::number<float>)};
    if (const std::optional<Json> measured = all.find("measured"))
        column.measured = measured->boolean() && is_ordered(column.kind);
    if (!column.bins.empty() &&
        (!is_ordered(column.kind) || column.edges.size() != column.bins.size() + 1)) {
        throw all.error("has bins that do not suit it");
    }
    return column;
}

}  // namespace quarry::cognitive
