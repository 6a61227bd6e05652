#include "extension/pg/keys.h"

extern "C" {
#include <access/stratnum.h>
#include <catalog/pg_am.h>
#include <catalog/pg_type.h>
#include <commands/defrem.h>
#include <executor/executor.h>
#include <parser/parse_coerce.h>
#include <parser/parse_collate.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
}

namespace quarry::pg {
namespace {

// From the default btree classes, so that no operator is ever looked up along search_path.
Oid equality_function(Oid left, Oid right) {
    const Oid left_class = GetDefaultOpClass(left, BTREE_AM_OID);
    const Oid right_class = GetDefaultOpClass(right, BTREE_AM_OID);
    if (left_class == InvalidOid || right_class == InvalidOid) return InvalidOid;
    const Oid left_input = get_opclass_input_type(left_class);
    if (IsPolymorphicType(left_input) && getBaseType(left) != getBaseType(right)) return InvalidOid;
    const Oid equal =
        get_opfamily_member(get_opclass_family(left_class), left_input,
                            get_opclass_input_type(right_class), BTEqualStrategyNumber);
    return equal == InvalidOid ? InvalidOid : get_opcode(equal);
}

}  // namespace

bool is_integer(Oid type) {
    const Oid base = call(getBaseType, type);
    return base == INT2OID || base == INT4OID || base == INT8OID;
}

KeyCast::KeyCast(const Column& key, Oid result_type) {
    if (key.type == result_type) return;
    guard([&] {
        CaseTestExpr* input = makeNode(CaseTestExpr);
        input->typeId = key.type;
        input->typeMod = -1;
        input->collation = get_typcollation(key.type);
        Node* cast =
            coerce_to_target_type(nullptr, reinterpret_cast<Node*>(input), key.type, result_type,
                                  -1, COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);
        if (cast == nullptr) return;
        assign_expr_collations(nullptr, cast);
        expression_ = ExecInitExpr(reinterpret_cast<Expr*>(cast), nullptr);
        context_ = CreateStandaloneExprContext();
    });
    if (expression_ == nullptr) {
        const char* type = call(format_type_be, key.type);
        throw Error(
            sqlstate::datatype_mismatch,
            {.message = concat("key column ", pg::quoted(key.name), " has type ", type,
                               ", which cannot be returned as ", call(format_type_be, result_type)),
             .hint = concat("Pass NULL::", type, " for its type.")});
    }
}

KeyCast::~KeyCast() {
    if (context_ != nullptr) release([&] { FreeExprContext(context_, true); });
}

Value KeyCast::converted(Value key) const {
    context_->caseValue_datum = key.value_or(0);
    context_->caseValue_isNull = !key;
    bool null = false;
    const Datum result = call(ExecEvalExpr, expression_, context_, &null);
    return null ? std::nullopt : Value(result);
}

KeyEquality::KeyEquality(const Column& left, const Column& right)
    : collation_(call(get_typcollation, left.type)) {
    const Oid function = call(equality_function, left.type, right.type);
    if (function == InvalidOid) {
        throw Error(sqlstate::undefined_function,
                    {concat("keys of types ", call(format_type_be, left.type), " and ",
                            call(format_type_be, right.type), " cannot be compared"),
                     "", "exclude_self leaves out the rows whose key equals the query's."});
    }
    call(fmgr_info, function, &equal_);
}

bool KeyEquality::operator()(Value left, Value right) {
    return left && right &&
           DatumGetBool(call(FunctionCall2Coll, &equal_, collation_, *left, *right));
}

Column integer_key(Relation relation, const ColumnArgument& given, const BatchForm& form) {
    Column key = key_column(relation, given);
    if (is_integer(key.type)) return key;
    throw Error(sqlstate::datatype_mismatch,
                {.message = concat("key column ", pg::quoted(key.name), " of ", name_of(relation),
                                   " has type ", call(format_type_be, key.type), ", but quarry.",
                                   form.function, " returns bigint"),
                 .hint = concat("Select the key and ", form.scalar_call, " instead.")});
}

}  // namespace quarry::pg
