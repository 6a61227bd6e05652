// quarry.tree_rules, quarry.tree_text, quarry.tree_sql and quarry.tree_dot.
#include <cmath>

#include "extension/pg/excerpt.h"
#include "extension/pg/memory.h"
#include "extension/pg/query.h"
#include "extension/trees/conditions.h"

namespace quarry::trees {
namespace {

using pg::identifier;
using pg::literal;

std::string number_for(double value, Reader reader) {
    constexpr int kShownDigits = 6;
    if (reader == Reader::server) return literal(source::number_text(value)) + "::float8";
    if (reader != Reader::person) return source::number_text(value);
    return source::number_text(std::abs(value) < 1e5 ? source::rounded(value, kShownDigits)
                                                     : std::round(value));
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
    if (fit.terms.empty()) return number_for(fit.value, reader);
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
