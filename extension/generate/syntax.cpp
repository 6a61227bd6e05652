#include "extension/generate/syntax.h"

#include "extension/pg/memory.h"

extern "C" {
#include <nodes/makefuncs.h>
#include <parser/parse_type.h>
#include <parser/parser.h>
#include <utils/lsyscache.h>
}

namespace quarry::generate {
namespace {

using Form = Expression::Form;

constexpr int kDeepestNesting = 256;

[[noreturn]] void refuse(const std::string& what) {
    throw Error(sqlstate::syntax_error,
                {.message = what + " is not allowed",
                 .hint = "Write only generators, constants, + - * / and the names of other "
                         "columns."});
}

template <typename T>
const T& as(const void* node) {
    return *static_cast<const T*>(node);
}

// Of a plain name; null for a dotted one.
const char* only_name(const List* parts) {
    if (list_length(parts) != 1 || !IsA(linitial(parts), String)) return nullptr;
    return as<String>(linitial(parts)).sval;
}

Expression read(const void* node, int depth);

std::vector<Expression> read_all(const List* nodes, int depth) {
    std::vector<Expression> expressions;
    expressions.reserve(list_length(nodes));
    for (int i = 0; i < list_length(nodes); ++i)
        expressions.push_back(read(list_nth(nodes, i), depth));
    return expressions;
}

Expression read_constant(const A_Const& constant) {
    if (constant.isnull) return {Form::null};
    switch (constant.val.node.type) {
        case T_Integer:
            return {Form::number, std::to_string(constant.val.ival.ival)};
        case T_Float:
            return {Form::number, constant.val.fval.fval};
        case T_Boolean:
            return {Form::boolean, constant.val.boolval.boolval ? "true" : "false"};
        case T_String:
            return {Form::string, constant.val.sval.sval};
        default:
            refuse("a bit string");
    }
}

Expression read_call(const FuncCall& call, int depth) {
    const char* name = only_name(call.funcname);
    if (name == nullptr) refuse("a function of a schema");
    if (call.agg_order != NIL || call.agg_filter != nullptr || call.over != nullptr ||
        call.agg_star || call.agg_distinct || call.func_variadic) {
        refuse("this form of call");
    }
    return {Form::call, name, read_all(call.args, depth)};
}

Expression read_operation(const A_Expr& operation, int depth) {
    const char* name = only_name(operation.name);
    if (operation.kind != AEXPR_OP || name == nullptr) refuse("this kind of operator");
    const std::string_view symbol = name;
    const std::string_view allowed = operation.lexpr == nullptr ? "+-" : "+-*/";
    if (symbol.size() != 1 || allowed.find(symbol) == std::string_view::npos) {
        refuse(concat("the operator ", symbol));
    }
    Expression result{Form::operation, name};
    if (operation.lexpr != nullptr) result.operands.push_back(read(operation.lexpr, depth));
    result.operands.push_back(read(operation.rexpr, depth));
    return result;
}

void give_type(Expression& constant, Oid type, std::int32_t modifier) {
    if (constant.form == Form::list) {
        const Oid element = pg::call(get_element_type, type);
        if (element == InvalidOid) refuse("this cast of an array");
        for (Expression& operand : constant.operands) give_type(operand, element, modifier);
        return;
    }
    if (constant.form > Form::string || constant.type != InvalidOid) {
        refuse("a cast of anything but a constant");
    }
    constant.type = type;
    constant.modifier = modifier;
}

Expression read_cast(const TypeCast& cast, int depth) {
    Expression constant = read(cast.arg, depth);
    Oid type = InvalidOid;
    std::int32_t modifier = -1;
    pg::call(typenameTypeIdAndMod, nullptr, cast.typeName, &type, &modifier);
    give_type(constant, type, modifier);
    return constant;
}

Expression read(const void* node, int depth) {
    if (depth++ > kDeepestNesting) {
        throw Error(sqlstate::statement_too_complex,
                    {concat("the expression is nested more than ", kDeepestNesting, " deep")});
    }
    pg::call(check_stack_depth);
    switch (nodeTag(node)) {
        case T_A_Const:
            return read_constant(as<A_Const>(node));
        case T_TypeCast:
            return read_cast(as<TypeCast>(node), depth);
        case T_ColumnRef: {
            const char* name = only_name(as<ColumnRef>(node).fields);
            if (name == nullptr) refuse("a column of another table");
            return {Form::column, name};
        }
        case T_FuncCall:
            return read_call(as<FuncCall>(node), depth);
        case T_NamedArgExpr: {
            Expression argument = read(as<NamedArgExpr>(node).arg, depth - 1);
            argument.label = as<NamedArgExpr>(node).name;
            return argument;
        }
        case T_A_Expr:
            return read_operation(as<A_Expr>(node), depth);
        case T_A_ArrayExpr:
            return {Form::list, "", read_all(as<A_ArrayExpr>(node).elements, depth)};
        case T_SubLink:
            refuse("a subquery");
        default:
            refuse("this kind of expression");
    }
}

}  // namespace

// PL/pgSQL's form of expression is a SELECT without the word, so its other clauses must be empty.
Expression parse(const std::string& text) {
    const pg::Scratch scratch;
    const pg::Scratch::Use use(scratch);
    const Node* tree = pg::guard([&]() -> Node* {
        const List* statements = raw_parser(text.c_str(), RAW_PARSE_PLPGSQL_EXPR);
        const auto& select = as<SelectStmt>(as<RawStmt>(linitial(statements)).stmt);
        SelectStmt* bare = makeNode(SelectStmt);
        bare->targetList = select.targetList;
        bare->limitOption = select.limitOption;
        if (list_length(select.targetList) != 1 || !equal(bare, &select)) return nullptr;
        const auto& target = as<ResTarget>(linitial(select.targetList));
        return target.name == nullptr ? target.val : nullptr;
    });
    if (tree == nullptr) {
        throw Error(sqlstate::syntax_error, {excerpt(text) + " is not one expression"});
    }
    return read(tree, 0);
}

std::vector<std::string> columns_in(const Expression& expression) {
    if (expression.form == Form::column) return {expression.text};
    std::vector<std::string> names;
    for (const Expression& operand : expression.operands) {
        for (std::string& name : columns_in(operand)) names.push_back(std::move(name));
    }
    return names;
}

}  // namespace quarry::generate
