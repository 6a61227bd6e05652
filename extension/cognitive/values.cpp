#include "extension/cognitive/values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "extension/pg/plain_text.h"

extern "C" {
#include <catalog/pg_proc.h>
#include <catalog/pg_type.h>
#include <parser/parse_coerce.h>
#include <utils/builtins.h>
#include <utils/date.h>
#include <utils/float.h>
#include <utils/lsyscache.h>
#include <utils/numeric.h>
#include <utils/timestamp.h>
#if PG_VERSION_NUM >= 160000
#include <nodes/miscnodes.h>
#endif
}

namespace quarry::cognitive {
namespace {

struct KindFacts {
    std::string_view name;
    Oid type = InvalidOid;
    PGFunction input = nullptr;
    PGFunction output = nullptr;
};

constexpr std::array<KindFacts, 11> kKinds{{
    {"imported"},
    {"text"},
    {"words"},
    {"boolean", BOOLOID},
    {"number", FLOAT8OID, float8in},
    {"real", FLOAT4OID, float4in},
    {"interval", INTERVALOID, interval_in, interval_out},
    {"time", TIMEOID, time_in, time_out},
    {"date", DATEOID, date_in, date_out},
    {"timestamp", TIMESTAMPOID, timestamp_in, timestamp_out},
    {"timestamptz", TIMESTAMPTZOID, timestamptz_in, timestamptz_out},
}};

const KindFacts& facts_of(Kind kind) { return kKinds[static_cast<std::size_t>(kind)]; }

// Stored tokens are spelt this way, with fewer exponents than PostgreSQL writes.
template <typename Number>
std::string number_text(Number number) {
    if (std::isnan(number)) return "NaN";
    if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
    if (number == 0) return "0";
    std::array<char, 48> digits;
    const bool plain = std::abs(number) >= 1e-6 && std::abs(number) < 1e19;
    return {digits.data(),
            std::to_chars(digits.begin(), digits.end(), number,
                          plain ? std::chars_format::fixed : std::chars_format::scientific)
                .ptr};
}

// Nothing if the text is refused. Before 16 that takes catching an error, which is safe here: these
// few functions hold no lock and no resource.
pg::Value try_input(PGFunction input, std::string text) {
    Datum result = 0;
    const bool valid = pg::guard([&] {
#if PG_VERSION_NUM >= 160000
        ErrorSaveContext errors{T_ErrorSaveContext, false, false, nullptr};
        return DirectInputFunctionCallSafe(input, text.data(), InvalidOid, -1,
                                           reinterpret_cast<Node*>(&errors), &result);
#else
        MemoryContext context = CurrentMemoryContext;
        const uint32 holdoffs = InterruptHoldoffCount;
        volatile bool accepted = true;
        PG_TRY();
        {
            result = DirectFunctionCall3(input, CStringGetDatum(text.data()),
                                         ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
        }
        PG_CATCH();
        {
            MemoryContextSwitchTo(context);
            const int kind = ERRCODE_TO_CATEGORY(geterrcode());
            if (kind != ERRCODE_DATA_EXCEPTION && kind != ERRCODE_FEATURE_NOT_SUPPORTED)
                PG_RE_THROW();
            FlushErrorState();
            InterruptHoldoffCount = holdoffs;
            accepted = false;
        }
        PG_END_TRY();
        return static_cast<bool>(accepted);
#endif
    });
    return valid ? pg::Value(result) : std::nullopt;
}

}  // namespace

std::string_view name_of(Kind kind) { return facts_of(kind).name; }

std::optional<Kind> kind_named(std::string_view name) {
    const auto* found = std::ranges::find(kKinds, name, &KindFacts::name);
    if (found == kKinds.end()) return std::nullopt;
    return static_cast<Kind>(found - kKinds.begin());
}

std::string text_at(Kind kind, double position) {
    if (kind == Kind::boolean) return position != 0 ? "true" : "false";
    if (kind == Kind::real) return number_text(static_cast<float>(position));
    if (kind == Kind::number) return number_text(position);
    if (std::isinf(position)) return position > 0 ? "infinity" : "-infinity";

    Interval span{};
    Datum value = IntervalPGetDatum(&span);
    if (kind == Kind::interval) {
        const double days = std::trunc(position / USECS_PER_DAY);
        const double months = std::abs(days) > INT32_MAX ? std::trunc(days / DAYS_PER_MONTH) : 0;
        span = {static_cast<TimeOffset>(position - days * USECS_PER_DAY),
                static_cast<int32>(days - months * DAYS_PER_MONTH),
                static_cast<int32>(std::clamp<double>(months, -INT32_MAX, INT32_MAX))};
    } else if (kind == Kind::date) {
        value = DateADTGetDatum(static_cast<DateADT>(position));
    } else {
        // Rounding may have taken a position past the end of time.
        value = Int64GetDatum(std::min<int64>(static_cast<int64>(position), END_TIMESTAMP - 1));
    }
    const pg::PlainSettings plain;
    return pg::guard(
        [&] { return DatumGetCString(DirectFunctionCall1(facts_of(kind).output, value)); });
}

std::optional<double> parse_position(Kind kind, std::string_view text) {
    if (kind == Kind::boolean) {
        bool truth = false;
        const std::string whole(text);
        return parse_bool(whole.c_str(), &truth) ? std::optional<double>(truth) : std::nullopt;
    }
    const pg::Value value = try_input(facts_of(kind).input, std::string(text));
    if (!value) return std::nullopt;
    return source::ColumnType::of(facts_of(kind).type)->position(*value);
}

ValueReader::ValueReader(Oid type, bool whole)
    : arguments_{type, whole}, type_(pg::call(getBaseType, type)) {
    pg::guard([&] {
        if (const Oid element = get_element_type(type_); OidIsValid(element) && !whole) {
            array_ = true;
            type_ = getBaseType(element);
        }
        string_ = TypeCategory(type_) == TYPCATEGORY_STRING;
        Oid function = InvalidOid;
        bool is_varlena = false;
        getTypeOutputInfo(type_, &function, &is_varlena);
        fmgr_info(function, &output_);
    });
    column_type_ = source::ColumnType::of(type_);
    if (column_type_ == nullptr) return;
    const auto* known = std::ranges::find(kKinds, column_type_->oid, &KindFacts::type);
    if (known != kKinds.end()) {
        kind_ = static_cast<Kind>(known - kKinds.begin());
    } else if (column_type_->is_number()) {
        kind_ = Kind::number;
    }
}

bool ValueReader::is_parallel_safe() const {
    return pg::call(func_parallel, output_.fn_oid) == PROPARALLEL_SAFE;
}

// Keys must stay apart, so the types that a position cannot hold exactly do not go through one.
std::string_view ValueReader::text(Datum value) {
    if (is_integer()) return buffer_ = column_type_->text(value);
    switch (type_) {
        case TEXTOID:
        case VARCHAROID:
            return pg::detoasted_bytes(value);
        case BPCHAROID: {
            const std::string_view padded = pg::detoasted_bytes(value);
            return padded.substr(0, padded.find_last_not_of(' ') + 1);
        }
        case BOOLOID:
            return DatumGetBool(value) ? "true" : "false";
        case NUMERICOID:
            return pg::guard([&] { return numeric_normalize(DatumGetNumeric(value)); });
        case FLOAT4OID:
        case FLOAT8OID:
        case MONEYOID:
        case INTERVALOID:
            return buffer_ = text_at(kind_, position(value));
        default: {
            const pg::PlainSettings plain;
            return pg::call(OutputFunctionCall, &output_, value);
        }
    }
}

}  // namespace quarry::cognitive
