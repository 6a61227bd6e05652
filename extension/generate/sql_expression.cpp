#include "extension/generate/sql_expression.h"

#include "extension/pg/nodes.h"

extern "C" {
#include <catalog/pg_proc_d.h>
#include <catalog/pg_type_d.h>
#include <executor/executor.h>
#include <nodes/makefuncs.h>
#include <optimizer/optimizer.h>
#include <parser/parse_coerce.h>
#include <parser/parse_collate.h>
#include <parser/parse_expr.h>
#include <utils/builtins.h>
#include <utils/datum.h>
#include <utils/lsyscache.h>
}

namespace quarry::generate {
namespace {

// These are marked stable only because they read the transaction's time or the session's settings.
constexpr std::string_view kSettled =
    " now transaction_timestamp age date date_add date_part date_subtract date_trunc extract"
    " make_timestamptz overlaps time timestamp timestamptz timezone to_char to_date to_number"
    " to_timestamp array_to_string concat concat_ws convert_from convert_to format length money"
    " quote_literal quote_nullable to_tsvector array_to_json row_to_json to_json to_jsonb"
    " json_build_array json_build_object jsonb_build_array jsonb_build_object ";

bool is_harmless(Oid function, bool is_operator) {
    if (function >= FirstNormalObjectId || get_func_retset(function)) return false;
    const char volatility = func_volatile(function);
    if (volatility != PROVOLATILE_STABLE) return volatility == PROVOLATILE_IMMUTABLE;
    return is_operator ||
           kSettled.find(psprintf(" %s ", get_func_name(function))) != std::string_view::npos;
}

// What is wrong with this very node, or null. Raises PostgreSQL's errors.
const char* fault_of(Node* node) {
    if (IsA(node, Aggref) || IsA(node, WindowFunc) || IsA(node, GroupingFunc))
        return "an aggregate of anything but table.column";
    if (IsA(node, SubLink) || IsA(node, CoerceToDomain) || IsA(node, CurrentOfExpr) ||
        (IsA(node, SQLValueFunction) &&
         pg::as<SQLValueFunction>(node)->op > SVFOP_LOCALTIMESTAMP_N)) {
        return "this kind of expression";
    }
    if (IsA(node, CoerceViaIO)) return nullptr;
    const CoercionForm form =
        IsA(node, FuncExpr) ? pg::as<FuncExpr>(node)->funcformat : COERCE_IMPLICIT_CAST;
    const char* fault = nullptr;
    pg::calls_function(node, [&](Oid function) {
        if (!is_harmless(function, form == COERCE_IMPLICIT_CAST || form == COERCE_EXPLICIT_CAST))
            fault = psprintf("the function %s", get_func_name(function));
        return fault != nullptr;
    });
    return fault;
}

// Raises PostgreSQL's errors.
Node* analysed(const Node* tree, std::span<const Oid> parameters) {
    ParseState* state = make_parsestate(nullptr);
    state->p_ref_hook_state = &parameters;
    state->p_paramref_hook = [](ParseState* own, ParamRef* written) {
        Param* parameter = makeNode(Param);
        parameter->paramkind = PARAM_EXEC;
        parameter->paramid = written->number - 1;
        parameter->paramtype =
            (*static_cast<std::span<const Oid>*>(own->p_ref_hook_state))[parameter->paramid];
        parameter->paramtypmod = -1;
        parameter->paramcollid = get_typcollation(parameter->paramtype);
        parameter->location = -1;
        return pg::as<Node>(parameter);
    };
    Node* expression = transformExpr(state, pg::as<Node>(copyObjectImpl(tree)), EXPR_KIND_OTHER);
    if (exprType(expression) == UNKNOWNOID)
        expression = coerce_to_specific_type(state, expression, TEXTOID, "a generator");
    assign_expr_collations(state, expression);
    return expression;
}

}  // namespace

SqlExpression::SqlExpression(const Node* tree, std::span<const Oid> parameters) {
    Node* expression = pg::call(analysed, tree, parameters);
    const char* fault = nullptr;
    pg::guard([&] {
        type_ = exprType(expression);
        modifier_ = exprTypmod(expression);
        if (pg::any_node(expression,
                         [&](Node* node) { return (fault = fault_of(node)) != nullptr; }))
            return;
        if (get_typtype(type_) == 'p' && type_ != RECORDOID)
            fault = psprintf("a value of type %s", format_type_be(type_));
    });
    if (fault != nullptr) refuse_syntax(fault);
    pg::guard([&] {
        get_typlenbyval(type_, &bytes_, &by_value_);
        state_ = ExecInitExpr(expression_planner(pg::as<Expr>(expression)), nullptr);
        context_ = CreateStandaloneExprContext();
        context_->ecxt_param_exec_vals =
            static_cast<ParamExecData*>(palloc0(parameters.size() * sizeof(ParamExecData)));
    });
}

std::size_t SqlExpression::evaluate(std::span<const Datums> parameters, std::size_t rows,
                                    const Values& results, std::size_t most_bytes) const {
    return pg::guard([&] {
        std::size_t bytes = 0;
        for (std::size_t row = 0; row < rows && bytes <= most_bytes; ++row) {
            CHECK_FOR_INTERRUPTS();
            for (ParamExecData* to = context_->ecxt_param_exec_vals;
                 const Datums& from : parameters)
                *to++ = {nullptr, from.values[row], from.is_null(row)};
            Datum value = ExecEvalExprSwitchContext(state_, context_, &results.nulls[row]);
            if (!by_value_ && !results.nulls[row]) {
                value = datumCopy(value, false, bytes_);
                bytes += datumGetSize(value, false, bytes_);
            }
            results.as<Datum>()[row] = value;
            ResetExprContext(context_);
        }
        return bytes;
    });
}

Oid common_type(std::span<const Oid> types) {
    return pg::guard([&] {
        List* values = NIL;
        for (const Oid type : types) values = lappend(values, makeNullConst(type, -1, InvalidOid));
        return select_common_type(nullptr, values, "the values'", nullptr);
    });
}

}  // namespace quarry::generate
