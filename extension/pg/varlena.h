// The bytes of values of variable length.
#pragma once

#include <string_view>

#include "extension/pg/guard.h"

namespace quarry::pg {

// Without the header, and not aligned. A toasted value is fetched into the current memory context.
inline std::string_view detoasted_bytes(Datum value) {
    auto* stored = reinterpret_cast<varlena*>(DatumGetPointer(value));
    if (VARATT_IS_COMPRESSED(stored) || VARATT_IS_EXTERNAL(stored)) {
        stored = call(pg_detoast_datum_packed, stored);
    }
    return {VARDATA_ANY(stored), VARSIZE_ANY_EXHDR(stored)};
}

// In the current memory context.
inline Datum varlena_of(std::string_view bytes) {
    auto* value = static_cast<varlena*>(call(palloc, VARHDRSZ + bytes.size()));
    SET_VARSIZE(value, VARHDRSZ + bytes.size());
    bytes.copy(VARDATA(value), bytes.size());
    return PointerGetDatum(value);
}

// Bytes that are the same, within one query, only for equal values. They are had without reading
// a TOAST table, and so suit a cache of what was made from an argument.
inline std::string_view stored_bytes(Datum value) {
    auto* stored = reinterpret_cast<varlena*>(DatumGetPointer(value));
    if (VARATT_IS_EXTERNAL(stored) && !VARATT_IS_EXTERNAL_ONDISK(stored)) {
        stored = call(pg_detoast_datum, stored);
    }
    return {reinterpret_cast<const char*>(stored), VARSIZE_ANY(stored)};
}

}  // namespace quarry::pg
