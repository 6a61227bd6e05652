#include "extension/storage/tensor_datum.h"

#include "extension/pg/varlena.h"
#include "kernels/tensor/forms.h"

extern "C" {
#include <access/detoast.h>
#include <catalog/namespace.h>
#include <catalog/pg_type.h>
#include <mb/pg_wchar.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
}

namespace quarry::tensor {
namespace {

constexpr const char* kDataCorrupted = "XX001";

varlena* pointer_of(Datum datum) { return reinterpret_cast<varlena*>(DatumGetPointer(datum)); }

// `value` is detoasted and holds at least the header, of a value of `bytes` in all.
const Header& checked_header(const varlena* value, std::size_t bytes) {
    const auto& header = *reinterpret_cast<const Header*>(value);
    if (bytes >= sizeof header) {
        check_version(header.version);
        if (header.size <= kMaxTerms && header.filter_size == Filter::size_for(header.size) &&
            bytes == stored_bytes(header.size)) {
            return header;
        }
    }
    throw Error(kDataCorrupted,
                {.message = concat("a stored tensor of ", bytes, " bytes is damaged"),
                 .hint = "Make the tensor again from its source."});
}

std::string_view convert(char* (&conversion)(const char*, int, int), std::string_view text) {
    if (GetDatabaseEncoding() == PG_UTF8) return text;
    const char* converted =
        pg::call(conversion, text.data(), static_cast<int>(text.size()), PG_UTF8);
    return converted == text.data() ? text : converted;
}

}  // namespace

bool is_tensor_type(Oid type) {
    return pg::guard([&] {
        return getBaseType(type) ==
               GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum("tensor"),
                               ObjectIdGetDatum(get_namespace_oid("quarry", true)));
    });
}

View view_of(Datum datum) {
    varlena* value = pointer_of(datum);
    if (VARATT_IS_EXTENDED(value)) {
        value = pg::call(pg_detoast_datum, value);
    } else if (reinterpret_cast<std::uintptr_t>(value) % alignof(Header) != 0) {
        value = pg::call(pg_detoast_datum_copy, value);
    }
    return view_of(checked_header(value, VARSIZE(value)));
}

Datum datum_of(std::span<const Term> terms, Progress& progress) {
    const std::size_t bytes = stored_bytes(terms.size());
    auto* header = static_cast<Header*>(pg::call(palloc, bytes));
    store(terms, *header, progress);
    SET_VARSIZE(header, bytes);
    return PointerGetDatum(header);
}

std::string_view to_utf8(std::string_view text) { return convert(pg_server_to_any, text); }
std::string_view from_utf8(std::string_view text) { return convert(pg_any_to_server, text); }

std::string_view utf8_of(Datum text) { return to_utf8(pg::detoasted_bytes(text)); }

void Work::report(const char* phase, std::uint64_t done, std::uint64_t total) {
    pg::check_interrupts();
    if (!activity_) activity_.emplace(job_, phase);
    activity_->begin(phase, total);
    activity_->reach(done);
}

std::uint32_t size_of(Datum datum) {
    const varlena* start = pg::call(pg_detoast_datum_slice, pointer_of(datum), 0,
                                    static_cast<int>(sizeof(Header) - VARHDRSZ));
    return checked_header(start, pg::call(toast_raw_datum_size, datum)).size;
}

}  // namespace quarry::tensor
