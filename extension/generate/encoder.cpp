#include "extension/generate/encoder.h"

#include "extension/generate/numeric.h"
#include "extension/pg/vectors.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <datatype/timestamp.h>
#include <executor/executor.h>
#include <nodes/makefuncs.h>
#include <optimizer/optimizer.h>
#include <parser/parse_coerce.h>
#include <parser/parse_collate.h>
#include <utils/array.h>
#include <utils/builtins.h>
#include <utils/fmgroids.h>
#include <utils/lsyscache.h>
}

namespace quarry::generate {
namespace {

template <typename T>
T* allocate(std::size_t count) {
    return static_cast<T*>(pg::call(palloc, count * sizeof(T)));
}

Node* coerce(ParseState* state, Node* value, Oid from, Oid to, int32 modifier,
             CoercionContext context) {
    if (value == nullptr) return nullptr;
    return coerce_to_target_type(state, value, from, to, modifier, context, COERCE_IMPLICIT_CAST,
                                 -1);
}

// An assignment's cast. Failing that, text is read as input, and anything becomes JSON. An explicit
// cast would cut what is too long, so it never has the column's modifier. Raises PostgreSQL's
// errors.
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
    Node* cast = coerce(state, value, type, column.oid, column.modifier, COERCION_ASSIGNMENT);
    if (cast == nullptr && (type == TEXTOID || type == TEXTARRAYOID)) {
        cast = coerce(state, coerce(state, value, type, column.base, -1, COERCION_EXPLICIT),
                      column.base, column.oid, column.modifier, COERCION_ASSIGNMENT);
    }
    if (cast != nullptr) assign_expr_collations(state, cast);
    return cast;
}

}  // namespace

Encoder::Encoder(const Stored& stored, const std::optional<ColumnType>& column,
                 std::vector<Register>& outputs)
    : form_(stored.term.type),
      own_type_(stored.type),
      modifier_(stored.modifier),
      type_(column ? column->oid : stored.type),
      output_(outputs.size()),
      literals_(stored.literals) {
    outputs.push_back(stored.term.value);
    for (const Stored& element : stored.elements)
        elements_.emplace_back(element, std::nullopt, outputs);
    if (column) prepare_cast(*column);
}

void Encoder::prepare_cast(const ColumnType& column) {
    Node* cast = pg::guard([&] { return cast_expression(own_type_, modifier_, column); });
    if (cast == nullptr) {
        const bool lacks_array = column.element() && form_ < Type::vector;
        throw mismatch(
            concat(described(form_), " cannot be stored as ", pg::call(format_type_be, column.oid)),
            lacks_array ? "Write array_of(element, min, max)." : "");
    }
    pg::guard([&] {
        Expr* plan = expression_planner(reinterpret_cast<Expr*>(cast));
        if (IsA(plan, Param) ||
            (IsA(plan, RelabelType) && IsA(reinterpret_cast<RelabelType*>(plan)->arg, Param)))
            return;
        cast_ = ExecInitExpr(plan, nullptr);
        cast_context_ = CreateStandaloneExprContext();
        cast_context_->ecxt_param_exec_vals =
            static_cast<ParamExecData*>(palloc0(sizeof(ParamExecData)));
    });
}

template <typename Make>
void Encoder::each(const Values& values, std::size_t rows, const Make& make) {
    for (std::size_t i = 0; i < rows; ++i) datums_[i] = values.is_null(i) ? 0 : make(i);
}

void Encoder::encode_bytes(const Values& values, std::size_t rows) {
    if (own_type_ == UUIDOID) {
        return each(values, rows, [&](std::size_t i) { return PointerGetDatum(values.start(i)); });
    }
    if (form_ == Type::vector) {
        return each(values, rows, [&](std::size_t i) {
            const std::string_view bytes = values.bytes(i);
            const pg::NewArray array = pg::new_real_array(bytes.size() / sizeof(float));
            std::memcpy(array.elements.data(), bytes.data(), bytes.size());
            return array.datum;
        });
    }
    static_assert(Values::kLengthBytes == VARHDRSZ);
    char* next = allocate<char>(rows * values.width);
    each(values, rows, [&](std::size_t i) {
        const std::string_view bytes = values.bytes(i);
        char* const text = std::exchange(next, next + INTALIGN(VARHDRSZ + bytes.size()));
        SET_VARSIZE(text, VARHDRSZ + bytes.size());
        copy_to(bytes, text + VARHDRSZ);
        return PointerGetDatum(text);
    });
}

void Encoder::encode_arrays(const Blocks& blocks, const Values& lengths, std::size_t rows) {
    std::vector<Datums> places;
    places.reserve(elements_.size());
    for (Encoder& element : elements_) places.push_back(element.encode(blocks, rows));
    auto* values = allocate<Datum>(places.size());
    auto* nulls = allocate<bool>(places.size());
    const Oid type = pg::call(get_element_type, own_type_);
    int16 bytes = 0;
    bool by_value = false;
    char alignment = 0;
    pg::call(get_typlenbyvalalign, type, &bytes, &by_value, &alignment);
    each(lengths, rows, [&](std::size_t i) {
        int length = static_cast<int>(lengths.as<std::int64_t>()[i]);
        int first = 1;
        for (int place = 0; place < length; ++place) {
            values[place] = places[place].values[i];
            nulls[place] = places[place].is_null(i);
        }
        return PointerGetDatum(pg::call(construct_md_array, values, nulls, 1, &length, &first, type,
                                        bytes, by_value, alignment));
    });
}

Datums Encoder::encode_own(const Blocks& blocks, std::size_t rows) {
    const Values values = blocks.output(output_);
    const std::int64_t* wholes = values.as<std::int64_t>();
    datums_.resize(rows);
    if (form_ == Type::literal) {
        each(values, rows, [&](std::size_t i) { return literals_[wholes[i]]; });
    } else if (form_ == Type::array) {
        encode_arrays(blocks, values, rows);
    } else if (form_ >= Type::text) {
        encode_bytes(values, rows);
    } else if (form_ == Type::interval) {
        auto* intervals = allocate<Interval>(rows);
        each(values, rows, [&](std::size_t i) {
            intervals[i] = {wholes[i] % kDay, static_cast<int32>(wholes[i] / kDay), 0};
            return PointerGetDatum(&intervals[i]);
        });
    } else if (form_ == Type::number && own_type_ == NUMERICOID) {
        auto* numerics = allocate<NumericImage>(rows);
        const auto digits = ColumnType(own_type_, modifier_).digits();
        each(values, rows, [&](std::size_t i) {
            const Decimal& x = values.as<Decimal>()[i];
            return numerics[i].write(x, digits ? digits->scale : x.scale);
        });
    } else if (form_ == Type::number && own_type_ == FLOAT4OID) {
        each(values, rows, [&](std::size_t i) {
            return Float4GetDatum(static_cast<float>(values.as<double>()[i]));
        });
    } else {
        // The rest are passed by value, with the bits that they have.
        return {values.as<Datum>(), values.nulls};
    }
    return {datums_.data(), values.nulls};
}

// NULLs go through it too, since a domain may forbid them.
Datums Encoder::cast(Datums own, std::size_t rows) {
    bool* nulls = allocate<bool>(rows);
    pg::guard([&] {
        ParamExecData& input = cast_context_->ecxt_param_exec_vals[0];
        for (std::size_t i = 0; i < rows; ++i) {
            CHECK_FOR_INTERRUPTS();
            input.value = own.values[i];
            input.isnull = own.is_null(i);
            datums_[i] = ExecEvalExpr(cast_, cast_context_, &nulls[i]);
        }
    });
    return {datums_.data(), std::find(nulls, nulls + rows, true) == nulls + rows ? nullptr : nulls};
}

Datums Encoder::encode(const Blocks& blocks, std::size_t rows) {
    const Datums own = encode_own(blocks, rows);
    return cast_ == nullptr ? own : cast(own, rows);
}

}  // namespace quarry::generate
