// quarry.tree_rules, quarry.tree_text, quarry.tree_sql and quarry.tree_dot.
#include <array>
#include <cmath>
#include <map>

#include "extension/pg/excerpt.h"
#include "extension/pg/memory.h"
#include "extension/pg/query.h"
#include "extension/trees/model.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/builtins.h>
}

namespace quarry::trees {
namespace {

using Strings = std::vector<std::string>;

using pg::identifier;
using pg::literal;

std::string joined(const Strings& parts, const char* separator) {
    std::string text;
    for (const std::string& part : parts) text += (&part == parts.data() ? "" : separator) + part;
    return text;
}

// Past what a value holds, a model that was edited could otherwise take any amount of memory.
void append(std::string& text, std::string_view more) {
    pg::check_interrupts();
    if (!AllocSizeIsValid(text.size() + more.size() + VARHDRSZ)) {
        throw Error(sqlstate::program_limit_exceeded, {"the text of the tree is too long"});
    }
    text += more;
}

enum class Reader : std::uint8_t {
    person,  // bare numbers, and long lists cut short
    query,   // SQL for the rows that the tree was fitted to
    server   // SQL for any rows: it has casts, and every missing value
};

// Money compares with no other number, and its literals depend on the locale.
std::string operand(const Model::Feature& feature, Reader reader) {
    const bool cast = feature.type->oid == MONEYOID && reader != Reader::person;
    return identifier(feature.name) + (cast ? "::numeric" : "");
}

// What some tests let through of one feature.
class Filter {
public:
    explicit Filter(const Model::Feature& feature) : feature_(feature) {}

    void add(const Model::Test& test, bool left) {
        missing_ &= test.missing_left == left;
        if (feature_.type->ordered()) {
            std::optional<std::string>& bound = left ? at_most_ : above_;
            if (test.threshold && (!bound || in_order(*test.threshold, *bound) == left))
                bound = test.threshold;
            present_ &=
                (test.threshold || left) && !(above_ && at_most_ && in_order(*at_most_, *above_));
            return;
        }
        const bool listed = test.missing_left != left;
        Strings values;
        const auto out = std::back_inserter(values);
        if (listed && only_) std::ranges::set_intersection(values_, test.values, out);
        if (listed && !only_) std::ranges::set_difference(test.values, values_, out);
        if (!listed && only_) std::ranges::set_difference(values_, test.values, out);
        if (!listed && !only_) std::ranges::set_union(values_, test.values, out);
        values_ = std::move(values);
        only_ |= listed;
        present_ = !only_ || !values_.empty();
    }

    // `alone` leaves out the brackets that an AND beside it would need.
    std::string text(Reader reader, bool alone) const {
        const std::string name = operand(feature_, reader);
        const bool server = reader == Reader::server;
        const bool nans = server ? feature_.type->has_nan() : feature_.nans > 0;
        const std::string nan = server ? constant("NaN", reader) : "'NaN'";
        Strings ways;
        if (present_) {
            Strings all =
                feature_.type->ordered() ? bounds(name, reader) : Strings{subset(name, reader)};
            if (all.empty()) all.push_back(name + " IS NOT NULL");
            // NaN is greater than any number.
            if (nans && !missing_ && !at_most_) all.push_back(name + " <> " + nan);
            ways.push_back(joined(all, " AND "));
        }
        if (missing_ && (server || feature_.nulls > 0 || (!present_ && !nans)))
            ways.push_back(name + " IS NULL");
        if (missing_ && nans && (!present_ || at_most_)) ways.push_back(name + " = " + nan);
        if (ways.empty()) return "false";
        return alone || ways.size() == 1 ? joined(ways, " OR ") : "(" + joined(ways, " OR ") + ")";
    }

private:
    bool in_order(const std::string& a, const std::string& b) const {
        const ColumnType& type = *feature_.type;
        return type.at_most(type.parse(a), type, type.parse(b));
    }

    // A bare 0.1 is not the real 0.1, but a literal takes the type of its column.
    std::string constant(const std::string& text, Reader reader) const {
        const ColumnType& type = *feature_.type;
        const bool bare = type.is_number() && !text.ends_with("Infinity") && text != "NaN";
        if (reader == Reader::server) {
            return bare && !type.is_float()
                       ? text
                       : literal(text) + "::" + (type.oid == MONEYOID ? "numeric" : type.name);
        }
        return bare && (reader == Reader::person || type.oid != FLOAT4OID) ? text : literal(text);
    }

    Strings bounds(const std::string& name, Reader reader) const {
        Strings all;
        if (above_) all.push_back(name + " > " + constant(*above_, reader));
        if (at_most_) all.push_back(name + " <= " + constant(*at_most_, reader));
        return all;
    }

    std::string subset(const std::string& name, Reader reader) const {
        constexpr std::size_t kMaxShown = 8;
        const bool boolean = feature_.type->oid == BOOLOID;
        if (boolean && values_.size() == 1)
            return (values_[0] == "true") == only_ ? name : "NOT " + name;
        if (boolean && only_) return name + " IS NOT NULL";
        Strings shown;
        for (const std::string& value : values_) {
            pg::check_interrupts();
            if (reader == Reader::person && shown.size() == kMaxShown) {
                shown.push_back(concat("and ", values_.size() - kMaxShown, " more"));
                break;
            }
            shown.push_back(literal(reader == Reader::person ? pg::clipped(value) : value));
        }
        const std::string column =
            reader == Reader::server && !boolean ? name + R"(::text COLLATE "C")" : name;
        if (shown.size() == 1) return column + (only_ ? " = " : " <> ") + shown[0];
        return column + (only_ ? " IN (" : " NOT IN (") + joined(shown, ", ") + ")";
    }

    const Model::Feature& feature_;
    bool missing_ = true;
    bool present_ = true;
    std::optional<std::string> above_;
    std::optional<std::string> at_most_;
    Strings values_;
    bool only_ = false;  // whether `values_` are those let through, or those kept out
};

// What sends a row left.
std::string question(const Model& model, const Model::Test& test, Reader reader) {
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    Filter filter(model.features[test.feature]);
    filter.add(test, true);
    return filter.text(reader, true);
}

std::string number_for(double value, Reader reader) {
    constexpr int kShownDigits = 6;
    if (reader == Reader::server) return literal(source::number_text(value)) + "::float8";
    const bool shorten = reader == Reader::person && std::abs(value) < 1e5;
    return source::number_text(shorten ? source::rounded(value, kShownDigits) : value);
}

std::string regressor(const Model::Feature& feature, Reader reader) {
    std::string name = operand(feature, reader);
    const std::string mean = number_for(feature.mean.value_or(0), reader);
    if (reader == Reader::server) {
        return concat("CASE WHEN ", name, " BETWEEN ", -kMaxNumber, " AND ", kMaxNumber, " THEN ",
                      name, "::float8 ELSE ", mean, " END");
    }
    if (reader == Reader::person || feature.nulls + feature.nans == 0) return name;
    return concat("coalesce(", feature.nans > 0 ? "nullif(" + name + ", 'NaN')" : name, ", ", mean,
                  ")");
}

// What a regression's leaf predicts. Only the server's is held within the target's range.
std::string formula(const Model& model, const Model::Fit& fit, Reader reader) {
    if (fit.terms.empty()) return number_for(fit.mean, reader);
    std::string sum = number_for(fit.intercept, reader);
    for (const Model::Term& term : fit.terms) {
        append(sum, concat(term.coefficient < 0 ? " - " : " + ",
                           number_for(std::abs(term.coefficient), reader), " * ",
                           regressor(model.features[term.feature], reader)));
    }
    if (reader != Reader::server) return sum;
    return concat("greatest(", number_for(model.range[0], reader), ", least(",
                  number_for(model.range[1], reader), ", ", sum, "))");
}

std::string prediction(const Model& model, const Model::Node& leaf, Reader reader) {
    if (model.regression) return formula(model, leaf.fit, reader);
    const std::string& name = model.classes[leaf.label];
    return literal(reader == Reader::person ? pg::clipped(name) : name);
}

// Rounded down, so that only a leaf without errors shows 100%.
std::string summary(const Model& model, const Model::Node& leaf) {
    const std::uint64_t rows = leaf.rows();
    if (model.regression) {
        return concat(counted(rows, "row"), ", RMSE ",
                      source::number_text(source::rounded(leaf.fit.rmse, 3)));
    }
    const std::optional<double> accuracy = leaf.accuracy();
    return concat(counted(rows, "row"),
                  accuracy ? concat(", ", std::floor(*accuracy * 1000 + 1e-9) / 10, "%") : "");
}

// Keeps a name or a value on its line, and out of a terminal's controls.
std::string on_one_line(std::string_view text) {
    std::string line;
    for (const char c : text) {
        if (static_cast<unsigned char>(c) >= ' ' && c != '\x7f') {
            line += c;
        } else {
            line += c == '\n' ? "\\n" : concat("\\x", std::hex, c / 16, c % 16);
        }
    }
    return line;
}

// Graphviz reads entities in a label, as well as escapes.
std::string for_label(std::string_view text) {
    std::string label;
    for (const char c : on_one_line(text)) {
        if (c == '"' || c == '\\') label += '\\';
        label += c == '&' ? std::string_view("&amp;") : std::string_view(&c, 1);
    }
    return label;
}

void draw(const Model& model, std::uint32_t number, const std::string& margin, std::string& out) {
    pg::call(check_stack_depth);
    const Model::Node& node = model.nodes[number];
    if (!node.test) {
        const std::string answer =
            identifier(model.target) + " = " + prediction(model, node, Reader::person);
        return append(out, on_one_line(answer) + "  (" + summary(model, node) + ")");
    }
    append(out,
           on_one_line(question(model, *node.test, Reader::person)) + "\n" + margin + "|-- yes: ");
    draw(model, node.test->left, margin + "|   ", out);
    append(out, "\n" + margin + "`-- no: ");
    draw(model, node.test->right, margin + "    ", out);
}

// A right child that is a test continues its parent's CASE.
void write_case(const Model& model, std::uint32_t number, const std::string& margin,
                std::string& out) {
    pg::call(check_stack_depth);
    const Model::Node* node = &model.nodes[number];
    if (!node->test) return append(out, prediction(model, *node, Reader::server));
    append(out, "CASE");
    for (; node->test; node = &model.nodes[node->test->right]) {
        append(out,
               "\n" + margin + "  WHEN " + question(model, *node->test, Reader::server) + " THEN ");
        write_case(model, node->test->left, margin + "  ", out);
    }
    append(out, "\n" + margin + "  ELSE " + prediction(model, *node, Reader::server) + "\n" +
                    margin + "END");
}

struct Step {
    const Model::Test* test;
    bool left;
};

// One condition for each feature, in the order that the path first tests them.
std::string rule_for(const Model& model, std::span<const Step> path) {
    std::map<std::uint32_t, std::size_t> places;
    std::vector<Filter> filters;
    for (const auto [test, left] : path) {
        const auto [place, is_new] = places.try_emplace(test->feature, filters.size());
        if (is_new) filters.emplace_back(model.features[test->feature]);
        filters[place->second].add(*test, left);
    }
    std::string rule;
    for (const Filter& filter : filters) {
        append(rule,
               (rule.empty() ? "" : " AND ") + filter.text(Reader::query, filters.size() == 1));
    }
    return rule.empty() ? "true" : rule;
}

void add_rules(const Model& model, std::uint32_t number, std::vector<Step>& path, pg::Rows& rows) {
    pg::call(check_stack_depth);
    const Model::Node& node = model.nodes[number];
    if (!node.test) {
        const pg::Scratch memory;
        const pg::Scratch::Use use(memory);
        const std::optional<double> accuracy = node.accuracy();
        return rows.add({pg::text_datum(rule_for(model, path)),
                         pg::text_datum(model.regression ? formula(model, node.fit, Reader::query)
                                                         : model.classes[node.label]),
                         pg::bigint_datum(node.rows()),
                         accuracy ? pg::Value(Float8GetDatum(*accuracy)) : std::nullopt});
    }
    for (const bool left : {true, false}) {
        path.push_back({&*node.test, left});
        add_rules(model, left ? node.test->left : node.test->right, path, rows);
        path.pop_back();
    }
}

}  // namespace

// (tree)
QUARRY_FUNCTION(tree_rules) {
    const Model model = read_model(call[0]);
    pg::Rows rows(call);
    std::vector<Step> path;
    add_rules(model, 0, path, rows);
    return pg::Rows::done();
}

// (tree)
QUARRY_FUNCTION(tree_text) {
    std::string out;
    draw(read_model(call[0]), 0, "", out);
    return pg::text_datum(out);
}

// (tree)
QUARRY_FUNCTION(tree_sql) {
    const Model model = read_model(call[0]);
    std::string out;
    write_case(model, 0, "", out);
    return pg::text_datum(model.nodes[0].test ? out : "CASE WHEN true THEN " + out + " END");
}

// (tree)
QUARRY_FUNCTION(tree_dot) {
    // ColorBrewer's Pastel1, which Graphviz has built in.
    constexpr std::uint32_t kColours = 9;
    const Model model = read_model(call[0]);
    std::string out =
        "digraph tree {\n  ordering=out;\n"
        "  node [shape=box, fontname=Helvetica, colorscheme=pastel19];\n"
        "  edge [fontname=Helvetica, fontsize=11];\n";
    for (std::size_t i = 0; const Model::Node& node : model.nodes) {
        append(out, concat("  n", i, " [label=\""));
        if (node.test) {
            append(out, concat(for_label(question(model, *node.test, Reader::person)), "\"];\n  n",
                               i, " -> n", node.test->left, " [label=yes];\n  n", i, " -> n",
                               node.test->right, " [label=no];\n"));
        } else {
            const std::string answer = model.regression ? formula(model, node.fit, Reader::person)
                                                        : pg::clipped(model.classes[node.label]);
            append(out, concat(for_label(answer), "\\n", summary(model, node),
                               R"(", style="rounded,filled", fillcolor=)",
                               model.regression ? 2 : 1 + node.label % kColours, "];\n"));
        }
        ++i;
    }
    return pg::text_datum(out + "}");
}

}  // namespace quarry::trees
