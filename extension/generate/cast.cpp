#include "extension/generate/cast.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <executor/executor.h>
#include <nodes/makefuncs.h>
#include <optimizer/optimizer.h>
#include <parser/parse_coerce.h>
#include <parser/parse_collate.h>
#include <utils/fmgroids.h>
#include <utils/lsyscache.h>
}

namespace quarry::generate {
namespace {

Node* coerce(ParseState* state, Node* value, Oid from, Oid to, int32 modifier,
             CoercionContext context) {
    if (value == nullptr) return nullptr;
    return coerce_to_target_type(state, value, from, to, modifier, context, COERCE_IMPLICIT_CAST,
                                 -1);
}

// An explicit cast would cut what is too long, so it never has the column's modifier. Raises
// PostgreSQL's errors.
Node* cast_expression(Oid type, int32 modifier, const ColumnType& column) {
    Param* input = makeNode(Param);
    input->paramkind = PARAM_EXEC;
    input->paramtype = type;
    input->paramtypmod = modifier;
    input->paramcollid = get_typcollation(type);
    input->location = -1;
    auto* value = reinterpret_cast<Node*>(input);

    ParseState* state = make_parsestate(nullptr);
    if ((column.base == JSONBOID || column.base == JSONOID) && type != column.base) {
        value = reinterpret_cast<Node*>(
            makeFuncExpr(column.base == JSONOID ? F_TO_JSON : F_TO_JSONB, column.base,
                         lappend(NIL, value), InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL));
        type = column.base;
    }
    if (type == RECORDOID || (type == VARCHAROID && type_of(column.base) != Type::text)) {
        value = coerce(state, value, type, TEXTOID, -1, COERCION_EXPLICIT);
        type = TEXTOID;
    }
    Node* cast = coerce(state, value, type, column.oid, column.modifier, COERCION_ASSIGNMENT);
    if (cast == nullptr && (type == TEXTOID || type == TEXTARRAYOID)) {
        cast = coerce(state, coerce(state, value, type, column.base, -1, COERCION_EXPLICIT),
                      column.base, column.oid, column.modifier, COERCION_ASSIGNMENT);
    }
    if (cast != nullptr) assign_expr_collations(state, cast);
    return cast;
}

}  // namespace

std::optional<Cast> Cast::find(Oid type, std::int32_t modifier, const ColumnType& column) {
    Node* expression = pg::guard([&] { return cast_expression(type, modifier, column); });
    if (expression == nullptr) return std::nullopt;
    Cast cast;
    pg::guard([&] {
        Expr* plan = expression_planner(reinterpret_cast<Expr*>(expression));
        if (IsA(plan, Param) ||
            (IsA(plan, RelabelType) && IsA(reinterpret_cast<RelabelType*>(plan)->arg, Param)))
            return;
        cast.state_ = ExecInitExpr(plan, nullptr);
        cast.context_ = CreateStandaloneExprContext();
        cast.context_->ecxt_param_exec_vals =
            static_cast<ParamExecData*>(palloc0(sizeof(ParamExecData)));
    });
    return cast;
}

NullableDatum Cast::operator()(NullableDatum value) const {
    if (changes_nothing()) return value;
    ParamExecData& input = context_->ecxt_param_exec_vals[0];
    input.value = value.value;
    input.isnull = value.isnull;
    value.value = ExecEvalExpr(state_, context_, &value.isnull);
    return value;
}

}  // namespace quarry::generate
