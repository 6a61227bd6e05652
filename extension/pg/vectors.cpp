#include "extension/pg/vectors.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/core/tile.h"
#include "kernels/vector/halves.h"

extern "C" {
#include <access/htup_details.h>
#include <access/transam.h>
#include <catalog/pg_proc.h>
#include <catalog/pg_type.h>
#include <utils/array.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
}

namespace quarry::pg {
namespace {

varlena* detoasted(Datum value) {
    auto* stored = reinterpret_cast<varlena*>(DatumGetPointer(value));
    return VARATT_IS_EXTENDED(stored) ? call(pg_detoast_datum, stored) : stored;
}

std::size_t checked_length(std::int64_t length) {
    if (length < 1) {
        throw Error(sqlstate::data_exception, {"vector must have at least 1 dimension"});
    }
    if (length > kMaxDimensions) {
        throw Error(
            sqlstate::program_limit_exceeded,
            {concat("vector has ", length, " dimensions, but the limit is ", kMaxDimensions)});
    }
    return static_cast<std::size_t>(length);
}

struct CheckedArray {
    ArrayType* array;
    std::size_t length;
};

CheckedArray checked_array(Datum value) {
    auto* array = reinterpret_cast<ArrayType*>(detoasted(value));
    if (ARR_NDIM(array) > 1) {
        throw Error(sqlstate::data_exception,
                    {concat("vector must be a one-dimensional array, not a ", ARR_NDIM(array),
                            "-dimensional one")});
    }
    const std::size_t length = checked_length(ARR_NDIM(array) == 0 ? 0 : ARR_DIMS(array)[0]);
    for (std::size_t i = 0; ARR_HASNULL(array) && i < length; ++i) {
        if ((ARR_NULLBITMAP(array)[i / 8] >> (i % 8) & 1) != 0) continue;
        throw Error(sqlstate::null_value_not_allowed,
                    {.message = concat("vector has a NULL at position ", i + 1),
                     .hint = "Make the whole vector NULL if it is unknown."});
    }
    return {array, length};
}

// The array, detoasted; nothing if it is a vector but for a NULL.
std::optional<Datum> without_nulls(Datum value) {
    auto* array = reinterpret_cast<ArrayType*>(detoasted(value));
    if (ARR_NDIM(array) == 1 && ARR_HASNULL(array) && array_contains_nulls(array))
        return std::nullopt;
    return PointerGetDatum(array);
}

float narrowed(double value, std::size_t position) {
    const auto result = static_cast<float>(value);
    if (std::isinf(result) && std::isfinite(value)) {
        throw Error(sqlstate::numeric_value_out_of_range,
                    {concat("vector has ", value, " at position ", position + 1,
                            ", which is out of range for type real")});
    }
    return result;
}

// Rounding twice differs from the cast to real only from exactly half way between two floats.
float narrowed_numeric(Datum numeric, std::size_t position) {
    const double value = guard(
        [&] { return DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, numeric)); });
    const float result = narrowed(value, position);
    if (!std::isnormal(result) || (bits_as<std::uint64_t>(value) & 0x1fffffff) != 0x10000000) {
        return result;
    }
    return guard([&] { return DatumGetFloat4(DirectFunctionCall1(numeric_float4, numeric)); });
}

// The bytes of an element, or 0 for a type that is not pgvector's. Those are known by their input
// functions, which only a superuser can create.
std::size_t pgvector_width(Oid type) {
    if (type < FirstNormalObjectId) return 0;
    return guard([&]() -> std::size_t {
        HeapTuple row = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
        if (row == nullptr) return 0;
        const auto* form = reinterpret_cast<Form_pg_type>(GETSTRUCT(row));
        const Oid input = form->typlen == -1 ? form->typinput : InvalidOid;
        ReleaseSysCache(row);
        row = SearchSysCache1(PROCOID, ObjectIdGetDatum(input));
        if (row == nullptr) return 0;
        const std::string_view name =
            NameStr(reinterpret_cast<Form_pg_proc>(GETSTRUCT(row))->proname);
        const std::size_t width = name == "vector_in" ? 4 : name == "halfvec_in" ? 2 : 0;
        ReleaseSysCache(row);
        return width;
    });
}

// After the varlena's header come an int16 length, two unused bytes, and the elements.
// room(length) gives the memory that halves are widened into.
template <typename Room>
Vector pgvector_elements(Datum value, bool halves, const Room& room) {
    const varlena* stored = detoasted(value);
    const std::size_t bytes = VARSIZE(stored) - VARHDRSZ;
    const auto* words = reinterpret_cast<const std::uint16_t*>(VARDATA(stored));
    const std::size_t width = halves ? sizeof(std::uint16_t) : sizeof(float);
    if (bytes < 4 || bytes != 4 + words[0] * width) {
        throw Error(sqlstate::data_exception, {"value is not in pgvector's format"});
    }
    const std::size_t length = checked_length(words[0]);
    if (!halves) return {reinterpret_cast<const float*>(words + 2), length};
    float* widened = room(length);
    from_halves(reinterpret_cast<const std::byte*>(words + 2), {widened, length});
    return {widened, length};
}

}  // namespace

const char* metric_name(Metric metric) {
    constexpr std::array kNames{"cosine", "l2", "ip"};
    return kNames.at(static_cast<std::size_t>(metric));
}

std::optional<Metric> find_metric(const std::string& name) {
    for (const Metric metric : {Metric::cosine, Metric::l2, Metric::ip}) {
        if (pg_strcasecmp(name.c_str(), metric_name(metric)) == 0) return metric;
    }
    return std::nullopt;
}

Vector real_elements(Datum array) {
    const auto [checked, length] = checked_array(array);
    return {reinterpret_cast<const float*>(ARR_DATA_PTR(checked)), length};
}

void check_finite(Vector vector) {
    if (all_finite(vector)) return;
    const auto bad = std::ranges::find_if(vector, [](float x) { return !std::isfinite(x); });
    throw Error(sqlstate::data_exception,
                {.message = concat("vector has ", std::isnan(*bad) ? "NaN" : "an infinite value",
                                   " at position ", bad - vector.begin() + 1),
                 .hint = "Every element of a vector must be a finite number."});
}

std::optional<Vector> complete_real_vector(Datum array) {
    const std::optional<Datum> complete = without_nulls(array);
    return complete ? std::optional(real_vector(*complete)) : std::nullopt;
}

Error length_mismatch(const char* subject, std::size_t length, std::string_view other,
                      std::size_t expected) {
    return {sqlstate::data_exception,
            {.message = concat(subject, " has ", counted(length, "dimension"), ", but ", other,
                               " has ", expected),
             .hint = "Vectors that are compared must have the same length."}};
}

NewArray new_real_array(std::size_t length) {
    const std::size_t bytes = ARR_OVERHEAD_NONULLS(1) + length * sizeof(float);
    auto* array = static_cast<ArrayType*>(call(palloc, bytes));
    std::memset(array, 0, ARR_OVERHEAD_NONULLS(1));
    SET_VARSIZE(array, bytes);
    array->ndim = 1;
    array->elemtype = FLOAT4OID;
    ARR_DIMS(array)[0] = static_cast<int>(length);
    ARR_LBOUND(array)[0] = 1;
    return {PointerGetDatum(array), {reinterpret_cast<float*>(ARR_DATA_PTR(array)), length}};
}

bool is_pgvector_type(Oid type) { return pgvector_width(type) != 0; }
bool is_halfvec_type(Oid type) { return pgvector_width(type) == 2; }

Vector read_pgvector(Oid type, Datum value) {
    const Vector vector =
        pgvector_elements(value, pgvector_width(type) == 2, [](std::size_t length) {
            return static_cast<float*>(call(palloc, length * sizeof(float)));
        });
    check_finite(vector);
    return vector;
}

std::optional<VectorReader> VectorReader::for_type(Oid type) {
    type = call(getBaseType, type);
    if (type == FLOAT4ARRAYOID) return VectorReader(Type::reals);
    if (type == FLOAT8ARRAYOID) return VectorReader(Type::doubles);
    if (type == NUMERICARRAYOID) return VectorReader(Type::numerics);
    const std::size_t width = pgvector_width(type);
    if (width == 0) return std::nullopt;
    return VectorReader(width == 2 ? Type::pgvector_halves : Type::pgvector);
}

Vector VectorReader::read(Datum value) {
    Vector vector;
    switch (type_) {
        case Type::reals:
            vector = real_elements(value);
            break;
        case Type::doubles:
            vector = read_doubles(value);
            break;
        case Type::numerics:
            vector = read_numerics(value);
            break;
        case Type::pgvector:
        case Type::pgvector_halves:
            vector =
                pgvector_elements(value, type_ == Type::pgvector_halves, [&](std::size_t length) {
                    converted_.resize(length);
                    return converted_.data();
                });
            break;
    }
    check_finite(vector);
    return vector;
}

std::optional<Vector> VectorReader::read_complete(Datum value) {
    if (type_ == Type::pgvector || type_ == Type::pgvector_halves) return read(value);
    const std::optional<Datum> complete = without_nulls(value);
    return complete ? std::optional(read(*complete)) : std::nullopt;
}

Vector VectorReader::read_doubles(Datum value) {
    const auto [array, length] = checked_array(value);
    const auto* doubles = reinterpret_cast<const double*>(ARR_DATA_PTR(array));
    converted_.resize(length);
    for (std::size_t i = 0; i < length; ++i) converted_[i] = narrowed(doubles[i], i);
    return converted_;
}

Vector VectorReader::read_numerics(Datum value) {
    const auto [array, length] = checked_array(value);
    Datum* numerics = nullptr;
    int count = 0;
    call(deconstruct_array, array, NUMERICOID, -1, false, TYPALIGN_INT, &numerics, nullptr, &count);
    converted_.resize(length);
    for (std::size_t i = 0; i < length; ++i) converted_[i] = narrowed_numeric(numerics[i], i);
    return converted_;
}

}  // namespace quarry::pg
