// The type quarry.tensor, and the functions of whole tensors.
#include "extension/storage/tensor_datum.h"

#include "extension/pg/varlena.h"
#include "extension/storage/fetched_tensor.h"
#include "kernels/tensor/forms.h"
#include "kernels/tensor/match.h"

extern "C" {
#include <access/detoast.h>
#include <catalog/namespace.h>
#include <catalog/pg_type.h>
#include <lib/stringinfo.h>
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

std::pair<View, View> pair_of(const pg::Call& call) {
    if (!Fetched::suits(call[0]) && !Fetched::suits(call[1]))
        return {view_of(call[0]), view_of(call[1])};
    auto& [a, b] = pg::kept_between_calls<std::array<Fetched, 2>>(call);
    return {a.view(call[0]), b.view(call[1])};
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

QUARRY_FUNCTION(tensor_in) {
    Work work("tensor_in");
    const std::string_view text = to_utf8(DatumGetCString(call[0]));
    return datum_of(parse_utf8([&] { return read_text(text, work); }), work);
}

QUARRY_FUNCTION(tensor_out) {
    Work work("tensor_out");
    const View tensor = view_of(call[0]);
    auto* text = static_cast<char*>(pg::call(palloc, most_text_bytes(tensor) + 1));
    *write_text(tensor, text, work) = '\0';
    return CStringGetDatum(text);
}

QUARRY_FUNCTION(tensor_recv) {
    Work work("tensor_recv");
    auto* message = reinterpret_cast<StringInfo>(DatumGetPointer(call[0]));
    const int begin = std::exchange(message->cursor, message->len);
    return datum_of(read_binary({message->data + begin, message->data + message->len}, work), work);
}

QUARRY_FUNCTION(tensor_send) {
    const View tensor = view_of(call[0]);
    const std::size_t bytes = VARHDRSZ + binary_bytes(tensor.size);
    auto* result = static_cast<bytea*>(pg::call(palloc, bytes));
    SET_VARSIZE(result, bytes);
    write_binary(tensor, VARDATA(result));
    return PointerGetDatum(result);
}

QUARRY_FUNCTION(tensor_match) {
    const auto [a, b] = pair_of(call);
    return Float8GetDatum(match(a, b));
}

QUARRY_FUNCTION(tensor_distance) {
    const auto [a, b] = pair_of(call);
    return Float8GetDatum(cosine_distance(match(a, b), a.squared_norm, b.squared_norm));
}

QUARRY_FUNCTION(tensor_normalize) {
    Work work("tensor_normalize");
    const View tensor = view_of(call[0]);
    Sum sum;
    sum.expect(tensor.size);
    sum.add(tensor, work);
    return datum_of(sum.normalize(work), work);
}

// Fetches only the header.
QUARRY_FUNCTION(tensor_size) {
    const varlena* start = pg::call(pg_detoast_datum_slice, pointer_of(call[0]), 0,
                                    static_cast<int>(sizeof(Header) - VARHDRSZ));
    const Header& header = checked_header(start, pg::call(toast_raw_datum_size, call[0]));
    return Int32GetDatum(static_cast<int32>(header.size));
}

}  // namespace quarry::tensor
