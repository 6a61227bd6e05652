#include "extension/generate/syntax.h"

#include "extension/generate/generators.h"
#include "extension/pg/keys.h"
#include "extension/pg/nodes.h"

extern "C" {
#include <catalog/namespace.h>
#include <catalog/pg_type_d.h>
#include <nodes/makefuncs.h>
#include <parser/parse_type.h>
#include <parser/parser.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
}

namespace quarry::generate {
namespace {

using Form = Expression::Form;
using pg::as;

constexpr int kDeepestNesting = 256;

// Of a plain name; empty for a dotted one.
std::string_view only_name(const List* parts) {
    if (list_length(parts) != 1 || !IsA(linitial(parts), String)) return {};
    return as<String>(linitial(parts))->sval;
}

const List* children_of(Node* node) {
    bool (*collect)(Node*, void*) = [](Node* child, void* list) {
        if (child != nullptr)
            *static_cast<List**>(list) = lappend(*static_cast<List**>(list), child);
        return false;
    };
    List* children = NIL;
    pg::guard([&] {
        raw_expression_tree_walker(node, pg::as_walker(collect), static_cast<void*>(&children));
    });
    return children;
}

std::pair<Oid, std::int32_t> type_named(const TypeName* name) {
    std::pair<Oid, std::int32_t> type;
    pg::call(typenameTypeIdAndMod, nullptr, name, &type.first, &type.second);
    return type;
}

// sum(lines.amount) and its like.
bool is_aggregate(const FuncCall& call) {
    const std::string_view name = only_name(call.funcname);
    return (name == "sum" || name == "count" || name == "min" || name == "max") &&
           list_length(call.args) == 1 && IsA(linitial(call.args), ColumnRef) &&
           list_length(as<ColumnRef>(linitial(call.args))->fields) == 2;
}

// Whether it is ours to evaluate: a generator, or a call that reads other rows.
bool is_own_call(const Node* node) {
    const auto* call = as<FuncCall>(node);
    return IsA(node, FuncCall) && (is_generator(only_name(call->funcname)) ||
                                   only_name(call->funcname) == kLineNumber || is_aggregate(*call));
}

bool is_kernel_operation(const Node* node) {
    const auto* operation = as<A_Expr>(node);
    if (!IsA(node, A_Expr) || operation->kind != AEXPR_OP) return false;
    const std::string_view symbol = only_name(operation->name);
    return symbol == "+" || symbol == "-" ||
           (operation->lexpr != nullptr &&
            (symbol == "*" || symbol == "/" || symbol == "%" || symbol == "||"));
}

// A constant or an array of them, whose text the type's input function can read.
bool takes_type(const Node* node, Oid type) {
    pg::call(check_stack_depth);
    if (IsA(node, A_ArrayExpr)) {
        const Oid element = pg::call(get_element_type, type);
        return element != InvalidOid &&
               std::ranges::all_of(pg::items<Node>(as<A_ArrayExpr>(node)->elements),
                                   [&](const Node* each) {
                                       return !IsA(each, A_ArrayExpr) && takes_type(each, element);
                                   });
    }
    if (!IsA(node, A_Const)) return false;
    const auto& value = as<A_Const>(node)->val;
    if (as<A_Const>(node)->isnull || IsA(&value, String) || IsA(&value, Integer)) return true;
    if (IsA(&value, Float))
        return !pg::is_integer(type) || std::strpbrk(value.fval.fval, ".eE") == nullptr;
    return IsA(&value, Boolean) && !pg::is_integer(type);
}

bool is_constant(const Node* node) {
    if (IsA(node, TypeCast))
        return takes_type(as<TypeCast>(node)->arg, type_named(as<TypeCast>(node)->typeName).first);
    return IsA(node, A_Const) &&
           (as<A_Const>(node)->isnull || !IsA(&as<A_Const>(node)->val, BitString));
}

// Counts the columns and generators of arithmetic that has no SQL in it; nothing for any other.
// A division is left to SQL, where a condition can guard it and a quotient has all its digits.
std::optional<int> kernel_inputs(const Node* node) {
    pg::call(check_stack_depth);
    if (node == nullptr || is_constant(node)) return 0;
    if (IsA(node, ColumnRef) || is_own_call(node)) return 1;
    const auto* operation = as<A_Expr>(node);
    if (!is_kernel_operation(node) || only_name(operation->name) == "/" ||
        only_name(operation->name) == "%")
        return std::nullopt;
    const std::optional<int> left = kernel_inputs(operation->lexpr);
    const std::optional<int> right = left ? kernel_inputs(operation->rexpr) : left;
    return left && right ? std::optional(*left + *right) : std::nullopt;
}

// So that the search path has no say.
void require_built_in(FuncCall& call) {
    const std::string written = pg::call(NameListToString, call.funcname);
    const bool found = pg::guard([&] {
        if (list_length(call.funcname) == 1)
            call.funcname = lcons(makeString(pstrdup("pg_catalog")), call.funcname);
        return list_length(call.funcname) == 2 &&
               strcmp(as<String>(linitial(call.funcname))->sval, "pg_catalog") == 0 &&
               FuncnameGetCandidates(call.funcname, -1, NIL, false, false, false, true) != nullptr;
    });
    if (found) return;
    throw Error(
        sqlstate::undefined_function,
        {.message = concat("there is no generator or built-in function named ", excerpt(written)),
         .hint = concat("The generators are ", generator_names(), ".")});
}

void check_node(Node* node) {
    if (IsA(node, SubLink)) refuse_syntax("a subquery");
    if (IsA(node, ParamRef)) refuse_syntax("a parameter");
    if (IsA(node, FuncCall)) require_built_in(*as<FuncCall>(node));
    if (!IsA(node, TypeName)) return;
    const Oid type = type_named(as<TypeName>(node)).first;
    const std::string name = pg::call(format_type_be, type);
    if (type >= FirstGenbkiObjectId || name.starts_with("reg"))
        refuse_syntax("a cast to " + name + " of anything but a constant");
}

Expression read_constant(const Node* node) {
    const auto& constant = *as<A_Const>(node);
    if (constant.isnull) return {Form::null};
    if (IsA(&constant.val, Integer)) return {Form::number, std::to_string(constant.val.ival.ival)};
    if (IsA(&constant.val, Float)) return {Form::number, constant.val.fval.fval};
    if (IsA(&constant.val, Boolean))
        return {Form::boolean, constant.val.boolval.boolval ? "true" : "false"};
    return {Form::string, constant.val.sval.sval};
}

void give_type(Expression& constant, Oid type, std::int32_t modifier) {
    if (constant.form == Form::list && constant.operands.empty()) constant = {Form::string, "{}"};
    for (Expression& element : constant.operands)
        give_type(element, pg::call(get_element_type, type), modifier);
    if (constant.form == Form::list) return;
    constant.type = type;
    constant.modifier = modifier;
}

Name read_name(const ColumnRef& column, std::string function = {}) {
    std::vector<std::string> parts;
    for (const Node* part : pg::items<Node>(column.fields)) {
        if (!IsA(part, String) && (function != "count" || parts.empty())) refuse_syntax("a star");
        parts.emplace_back(IsA(part, String) ? as<String>(part)->sval : "");
    }
    if (parts.size() > 2) refuse_syntax("a name of more than two parts");
    return {parts[0], parts.size() == 2 ? parts[1] : "", std::move(function)};
}

// choice('a', 'b') stands for choice(ARRAY['a', 'b']).
void gather_options(std::vector<Expression>& arguments) {
    const auto named = std::ranges::find_if_not(arguments, &std::string::empty, &Expression::label);
    if (named == arguments.begin() || arguments[0].form == Form::list) return;
    const std::string& first = arguments[0].text;
    const std::size_t start = first.find_first_not_of(" \t\r\n");
    const bool is_text = arguments[0].form == Form::string;
    const bool is_array =
        start != std::string::npos &&
        (first[start] == '{' || (first[start] == '[' && first.find("]=") != std::string::npos));
    if (is_text ? is_array : named == arguments.begin() + 1) return;
    Expression options{Form::list, "", {arguments.begin(), named}};
    arguments.insert(arguments.erase(arguments.begin(), named), std::move(options));
}

class TreeReader {
public:
    explicit TreeReader(std::shared_ptr<const pg::Scratch> memory) : memory_(std::move(memory)) {}

    Expression read(Node* node, int depth) const {
        descend(depth);
        if (IsA(node, NamedArgExpr)) {
            Expression argument = read(as<Node>(as<NamedArgExpr>(node)->arg), depth - 1);
            argument.label = as<NamedArgExpr>(node)->name;
            return argument;
        }
        if (IsA(node, ColumnRef))
            return {.form = Form::column, .name = read_name(*as<ColumnRef>(node))};
        if (IsA(node, A_ArrayExpr))
            return {Form::list, "", read_all(as<A_ArrayExpr>(node)->elements, depth)};
        if (is_own_call(node)) return read_call(*as<FuncCall>(node), depth);
        if (is_kernel_operation(node)) {
            return {Form::operation, std::string(only_name(as<A_Expr>(node)->name)),
                    read_all(children_of(node), depth)};
        }
        if (!is_constant(node)) {
            Expression sql{.form = Form::sql, .tree = node, .memory = memory_};
            take_operands(node, sql, depth - 1);
            return sql;
        }
        if (IsA(node, A_Const)) return read_constant(node);
        Expression constant = read(as<TypeCast>(node)->arg, depth);
        const auto [type, modifier] = type_named(as<TypeCast>(node)->typeName);
        give_type(constant, type, modifier);
        return constant;
    }

private:
    static void descend(int& depth) {
        if (depth++ > kDeepestNesting) {
            throw Error(sqlstate::statement_too_complex,
                        {concat("the expression is nested more than ", kDeepestNesting, " deep")});
        }
        pg::call(check_stack_depth);
        pg::check_interrupts();
    }

    std::vector<Expression> read_all(const List* nodes, int depth) const {
        std::vector<Expression> expressions;
        for (Node* node : pg::items<Node>(nodes)) expressions.push_back(read(node, depth));
        return expressions;
    }

    Expression read_call(const FuncCall& call, int depth) const {
        const std::string name(only_name(call.funcname));
        if (call.agg_order != NIL || call.agg_filter != nullptr || call.over != nullptr ||
            call.agg_star || call.agg_distinct || call.func_variadic ||
            (name == kLineNumber && call.args != NIL)) {
            refuse_syntax("this form of call");
        }
        if (name == kLineNumber) return {.form = Form::column, .name = {"", "", name}};
        if (is_aggregate(call))
            return {.form = Form::column,
                    .name = read_name(*as<ColumnRef>(linitial(call.args)), name)};
        Expression generator{Form::call, name, read_all(call.args, depth)};
        if (name == "choice") gather_options(generator.operands);
        return generator;
    }

    // Each part that is ours becomes an operand, and its node a parameter.
    void take_operands(Node* node, Expression& sql, int depth) const {
        const bool of_users_type =
            IsA(node, TypeCast) && is_constant(node) &&
            type_named(as<TypeCast>(node)->typeName).first >= FirstGenbkiObjectId;
        if (of_users_type || kernel_inputs(node) > 0) {
            sql.operands.push_back(read(node, depth));
            static_assert(sizeof(ParamRef) <=
                          std::min({sizeof(ColumnRef), sizeof(TypeCast), sizeof(A_Expr)}));
            *as<ParamRef>(node) = {T_ParamRef, static_cast<int>(sql.operands.size()), -1};
            return;
        }
        if (!IsA(node, List)) descend(depth);
        check_node(node);
        for (Node* child : pg::items<Node>(children_of(node))) take_operands(child, sql, depth);
    }

    std::shared_ptr<const pg::Scratch> memory_;
};

}  // namespace

void refuse_syntax(const std::string& what) {
    throw Error(
        sqlstate::syntax_error,
        {.message = what + " is not allowed",
         .hint = "Write generators, columns, constants, now(), and PostgreSQL's own immutable "
                 "functions and operators."});
}

std::string Name::shown() const {
    const std::string path = attribute.empty() ? column : concat(column, '.', attribute);
    return function.empty() ? path : concat(function, '(', path, ')');
}

// PL/pgSQL's form of expression is a SELECT without the word, so its other clauses must be empty.
Expression parse(const std::string& text) {
    const auto memory = std::make_shared<const pg::Scratch>();
    const pg::Scratch::Use use(*memory);
    Node* tree = pg::guard([&]() -> Node* {
        const List* statements = raw_parser(text.c_str(), RAW_PARSE_PLPGSQL_EXPR);
        const auto& select = *as<SelectStmt>(as<RawStmt>(linitial(statements))->stmt);
        SelectStmt* bare = makeNode(SelectStmt);
        bare->targetList = select.targetList;
        bare->limitOption = select.limitOption;
        if (list_length(select.targetList) != 1 || !equal(bare, &select)) return nullptr;
        const auto& target = *as<ResTarget>(linitial(select.targetList));
        return target.name == nullptr ? target.val : nullptr;
    });
    if (tree == nullptr) {
        throw Error(sqlstate::syntax_error, {excerpt(text) + " is not one expression"});
    }
    return TreeReader(memory).read(tree, 0);
}

std::vector<Name> names_in(const Expression& expression) {
    std::vector<Name> names;
    any_part(expression, [&](const Expression& part) {
        if (part.form == Form::column) names.push_back(part.name);
        return false;
    });
    return names;
}

}  // namespace quarry::generate
