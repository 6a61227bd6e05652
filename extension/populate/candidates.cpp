#include "extension/populate/candidates.h"

#include "extension/pg/array.h"
#include "extension/pg/nodes.h"
#include "extension/pg/query.h"
#include "extension/populate/conditions.h"
#include "extension/populate/default_generator.h"
#include "extension/populate/keys.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <optimizer/optimizer.h>
#include <parser/parse_coerce.h>
#include <utils/ruleutils.h>
}

namespace quarry::populate {
namespace {

using pg::as;

constexpr std::size_t kMaxCandidates = 60;
constexpr double kNamed = 0.5;  // the weight of a value that the CHECK names, beside the usual 1

struct Constant {
    std::string text;
    Oid type;
};

template <typename Test>
std::vector<Node*> nodes_where(const void* tree, const Test& test) {
    List* found = NIL;
    pg::guard([&] {
        pg::any_node(as<Node>(tree), [&](Node* node) {
            if (test(node)) found = lappend(found, node);
            return false;
        });
    });
    const auto items = pg::items<Node>(found);
    return {items.begin(), items.end()};
}

// With the elements of a list in its place.
std::vector<Constant> constants_in(const Node* tree) {
    std::vector<Constant> found;
    for (const Node* node : nodes_where(
             tree, [](Node* each) { return IsA(each, Const) && !as<Const>(each)->constisnull; })) {
        const Const& constant = *as<Const>(node);
        const Oid element = pg::call(get_element_type, constant.consttype);
        found.push_back({pg::text_of(constant.constvalue, constant.consttype), constant.consttype});
        if (element == InvalidOid) continue;
        pg::ArrayElements(constant.constvalue).for_each([&](pg::Value each) {
            if (each && found.size() < kMaxCandidates)
                found.push_back({pg::text_of(*each, element), element});
        });
    }
    return found;
}

// Of a LIKE pattern or, without `wildcards`, of plain text.
std::string as_regex(std::string_view text, bool wildcards) {
    std::string regex;
    for (std::size_t i = 0; i < text.size(); ++i) {
        if (wildcards && (text[i] == '%' || text[i] == '_')) {
            regex += text[i] == '%' ? "[a-z]{3,8}" : "[a-z]";
            continue;
        }
        if (wildcards && text[i] == '\\' && i + 1 < text.size()) ++i;
        if (std::string_view("\\^$.|?*+()[]{}").find(text[i]) != std::string_view::npos)
            regex += '\\';
        regex += text[i];
    }
    return regex;
}

class Collector {
public:
    Collector(const Target& target, const Rules& rules,
              std::map<std::size_t, std::vector<Candidate>>& candidates)
        : target_(target), rules_(rules), candidates_(candidates) {}

    // A condition is any test that is not made of AND, OR and NOT.
    void read(const Rule& rule) {
        const auto is_condition = [](Node* node) {
            return !IsA(node, List) && !IsA(node, CaseWhen) && !IsA(node, BoolExpr) &&
                   !IsA(node, Const) && exprType(node) == BOOLOID;
        };
        for (Node* condition : nodes_where(
                 rule.of_domain != nullptr ? rule.of_domain : rule.expression, is_condition)) {
            pg::check_interrupts();
            const Columns columns = rule.of_domain != nullptr
                                        ? rule.columns
                                        : target_.columns_in(condition, target_.relation());
            if (rule.of_domain == nullptr) {
                within_limits(condition);
                within_limits(pg::call(negate_clause, condition));
                equate(condition);
            }
            for (const std::size_t column : columns) {
                if (candidates_.contains(column))
                    from_constants(column, condition, columns.size() == 1 ? kNamed : 0);
            }
        }
    }

private:
    // A key's values must all differ, so it takes only what keeps that.
    void add(std::size_t column, std::string text, double weight, bool distinct = false) {
        const auto found = candidates_.find(column);
        if (found == candidates_.end() || found->second.size() >= kMaxCandidates) return;
        const Use use = use_of(target_.columns[column]);
        if (use == Use::reference ||
            (use >= Use::distinct && target_.columns[column].key && !distinct))
            return;
        const auto same = std::ranges::find(found->second, text, &Candidate::text);
        if (same == found->second.end()) return found->second.push_back({std::move(text), weight});
        same->weight = std::max(same->weight, weight);
    }

    void add_regex(std::size_t column, const std::string& pattern, double weight) {
        const std::string call = concat("regex(", pg::literal(pattern), ")");
        const bool keyed =
            target_.columns[column].key && use_of(target_.columns[column]) >= Use::distinct;
        add(column, keyed ? concat("key(", call, ")") : call, weight, true);
    }

    void within_limits(const Node* condition) {
        for (auto [column, limits] : read_condition(target_, condition).columns) {
            if (!candidates_.contains(column) || limits.null) continue;
            limits.narrow(rules_.limits[column]);
            const DefaultGenerator own{target_.columns[column].type, limits};
            if (limits.spans.empty() || limits.length.low > limits.length.high) continue;
            if (!limits.values && (limits.spans != rules_.limits[column].spans ||
                                   limits.length != rules_.limits[column].length))
                add(column, own.any(), kNamed);
            for (const std::string& value : limits.values.value_or(std::vector<std::string>()))
                add(column, pg::literal(value), kNamed);
        }
    }

    // Of `column = expression` and its like, the expression is a generator too.
    void equate(const Node* condition) {
        if (!IsA(condition, OpExpr) || list_length(as<OpExpr>(condition)->args) != 2) return;
        std::array sides{pg::without_relabels(as<Node>(linitial(as<OpExpr>(condition)->args))),
                         pg::without_relabels(as<Node>(lsecond(as<OpExpr>(condition)->args)))};
        if (!IsA(sides[0], Var)) std::swap(sides[0], sides[1]);
        const Columns own = target_.columns_in(sides[0], target_.relation());
        const Columns read = target_.columns_in(sides[1], target_.relation());
        if (!IsA(sides[0], Var) || own.empty() || read.empty() || overlap(own, read)) return;
        const std::string text = pg::guard([&] {
            return deparse_expression(sides[1], deparse_context_for("own", target_.oid()), false,
                                      false);
        });
        add(own[0], text, 0);
        if (!Grid::of(target_.columns[own[0]].type)) return;
        for (const char* sign : {" + ", " - "})
            add(own[0], concat('(', text, ')', sign, "uniform_int(1, 9)"), 0);
    }

    void from_json(std::size_t column, std::span<const Constant> constants, double weight) {
        const std::string kind = target_.columns[column].type.base == JSONOID ? "json" : "jsonb";
        const std::array<std::pair<const char*, std::string>, 5> forms{
            {{"object", kind + "_build_object('kind', words(1))"},
             {"array", "array_of(words(1), 1, 3)"},
             {"string", "words(1, 3)"},
             {"number", "uniform_int(1, 1000)"},
             {"boolean", "bernoulli(0.5)"}}};
        for (const auto& [name, text] : forms)
            add(column, text,
                std::ranges::count(constants, name, &Constant::text) > 0 ? weight : 0);
        std::string members;
        for (const Constant& key : constants) {
            if (key.type == TEXTOID)
                members += concat(members.empty() ? "" : ", ", pg::literal(key.text), ", words(1)");
        }
        add(column, concat(kind, "_build_object(", members, ")"), 0);
        if (constants.size() > 1)
            add(column,
                concat(kind, "_build_object(", pg::literal(constants[0].text), ", ",
                       pg::literal(constants.back().text), ")"),
                0);
    }

    void from_text(std::size_t column, std::span<const Constant> constants) {
        const std::string usual = candidates_.at(column).front().text;
        for (const char* function : {"lower", "upper"})
            add(column, concat(function, "((", usual, ")::text)"), 0, true);
        for (const Constant& constant : constants) {
            const std::string part = as_regex(constant.text, false);
            if (pg::is_integer(constant.type)) {
                for (const char* letters : {"[a-z]{", "[0-9]{"})
                    add_regex(column, concat(letters, constant.text, '}'), 0);
            } else if (!part.empty()) {
                for (const char* before : {"", "[a-z]{3,8}"})
                    add_regex(column, concat(before, part, "[a-z]{3,8}"), 0);
            }
        }
    }

    void from_constants(std::size_t column, const Node* condition, double weight) {
        const generate::ColumnType& type = target_.columns[column].type;
        const std::vector<Constant> constants = constants_in(condition);
        const Oid operation = IsA(condition, OpExpr) ? as<OpExpr>(condition)->opno
                              : IsA(condition, ScalarArrayOpExpr)
                                  ? as<ScalarArrayOpExpr>(condition)->opno
                                  : InvalidOid;
        const std::string_view symbol =
            operation == InvalidOid ? "" : pg::call(get_opname, operation);
        const char category = pg::call(TypeCategory, type.base);
        const bool matches = symbol.starts_with('~') || symbol.starts_with("!~");
        for (const Constant& constant : constants) {
            if (pg::call(TypeCategory, constant.type) != category) continue;
            if (matches) {
                add_regex(column,
                          symbol.find("~~") != std::string_view::npos
                              ? as_regex(constant.text, true)
                              : constant.text,
                          symbol[0] == '~' ? weight : 0);
                continue;
            }
            const bool named = symbol == "=" || symbol == "<>";
            add(column, pg::literal(constant.text),
                named && category != TYPCATEGORY_NUMERIC ? weight : 0);
        }
        if (type.base == JSONOID || type.base == JSONBOID) from_json(column, constants, weight);
        if (category == TYPCATEGORY_STRING)
            from_text(column, matches ? std::span<const Constant>() : constants);
        if (category != TYPCATEGORY_NUMERIC) return;
        for (const Constant& constant : constants) {
            if (pg::is_integer(constant.type) && constant.text != "0")
                add(column, concat("uniform_int(1, 100) * ", constant.text), 0);
        }
        for (const char* small : {"uniform_int(1, 9)", "uniform(0, 1)", "0", "1"})
            add(column, small, 0);
    }

    const Target& target_;
    const Rules& rules_;
    std::map<std::size_t, std::vector<Candidate>>& candidates_;
};

}  // namespace

void collect_candidates(const Target& target, const Rules& rules, const Rule& rule,
                        std::map<std::size_t, std::vector<Candidate>>& candidates) {
    Collector(target, rules, candidates).read(rule);
}

}  // namespace quarry::populate
