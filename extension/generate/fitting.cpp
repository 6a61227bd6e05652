// The generators of columns that were given none. Like any other values, theirs never change.
#include <map>

#include "extension/generate/range.h"
#include "extension/generate/storage.h"
#include "extension/pg/query.h"
#include "extension/pg/vectors.h"

extern "C" {
#include <access/htup_details.h>
#include <catalog/pg_enum.h>
#include <catalog/pg_type_d.h>
#include <parser/parse_coerce.h>
#include <utils/catcache.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
}

namespace quarry::generate {
namespace {

constexpr const char* kFirstDay = "'2020-01-01'";

Error none_fits(std::string_view type) {
    return invalid(concat("no generator fits type ", type),
                   "Name the column, with a constant, choice(), pattern() or NULL.");
}

std::string for_text(const ColumnType& column, bool key) {
    const int length = column.length().value_or(INT32_MAX);
    if (key) return length >= 36 ? "uuid()" : "serial()";
    if (length >= 32) return "words(1, 3)";
    return concat("pattern('", std::string(std::min(length, 8), 'a'), "')");
}

std::string for_numeric(const ColumnType& column) {
    const std::optional<ColumnType::Digits> digits = column.digits();
    if (!digits) return "uniform_int(100, 99999) * 0.01";
    const int whole_digits = digits->precision - digits->scale;
    return concat("uniform(0, 1e", std::min(whole_digits, std::max(3, 3 - digits->scale)), ")");
}

}  // namespace

std::vector<std::string> enum_labels(Oid type) {
    CatCList* members =
        pg::guard([&] { return SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type)); });
    std::map<float, std::string> sorted;
    for (const CatCTup* member : std::span(members->members, members->n_members)) {
        const auto* row = reinterpret_cast<Form_pg_enum>(GETSTRUCT(&member->tuple));
        sorted.emplace(row->enumsortorder, NameStr(row->enumlabel));
    }
    pg::call(ReleaseCatCacheList, members);
    std::vector<std::string> labels;
    labels.reserve(sorted.size());
    for (auto& [order, label] : sorted) labels.push_back(std::move(label));
    return labels;
}

std::string fitting_generator(const ColumnType& column, bool key) {
    const Type type = type_of(column.base);
    if (key && type == Type::number) return "serial()";
    if (key && type == Type::date) return concat("serial(", kFirstDay, ")");
    if (key && is_moment(type)) return "serial('2020-01-01 00:00+00', interval '1 second')";

    switch (column.base) {
        case BOOLOID:
            return "bernoulli(0.5)";
        case INT2OID:
        case INT4OID:
        case INT8OID:
            return "uniform_int(1, 1000)";
        case FLOAT4OID:
        case FLOAT8OID:
            return "uniform(0, 1)";
        case NUMERICOID:
            return for_numeric(column);
        case TEXTOID:
        case VARCHAROID:
        case BPCHAROID:
            return for_text(column, key);
        case DATEOID:
            return concat("uniform(", kFirstDay, ", '2026-01-01')");
        case TIMESTAMPOID:
        case TIMESTAMPTZOID:
            return "uniform('2020-01-01 00:00+00', '2026-01-01 00:00+00')";
        case TIMEOID:
        case TIMETZOID:
            return "uniform('00:00', '24:00')";
        case INTERVALOID:
            return "uniform(0, 30)";
        case UUIDOID:
            return "uuid()";
        case BYTEAOID:
            return "bytes(16)";
        case JSONOID:
        case JSONBOID:
            return key ? "serial()" : "array_of(words(1), 1, 3)";
        case INETOID:
            return "pattern('192.0.2.1##')";
        default:
            break;
    }
    if (pg::call(type_is_enum, column.base))
        return concat("choice(ARRAY[", pg::joined(enum_labels(column.base), pg::literal), "])");
    if (const std::optional<ColumnType> element = column.element()) {
        return concat("array_of(", fitting_element(*element, fitting_generator(*element, key)),
                      ", 1, 3)");
    }
    if (pg::VectorReader::for_type(column.base)) {
        return concat("vector(", column.base_modifier > 0 ? column.base_modifier : 3, ")");
    }
    if (pg::call(TypeCategory, column.base) == TYPCATEGORY_STRING)
        return for_text({TEXTOID, -1}, key);
    throw none_fits(pg::call(format_type_be, column.oid));
}

// Generated arrays cannot be nested, and only a whole value becomes its JSON.
std::string fitting_element(const ColumnType& element, const std::string& alone) {
    if (element.base == JSONOID || element.base == JSONBOID) return R"(pattern('"aaaaaaaa"'))";
    if (element.element() || pg::VectorReader::for_type(element.base))
        throw none_fits(concat(pg::call(format_type_be, element.oid), "[]"));
    return alone;
}

}  // namespace quarry::generate
