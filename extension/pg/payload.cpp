#include "extension/pg/payload.h"

#include "kernels/core/tile.h"

extern "C" {
#include <access/tupmacs.h>
#include <utils/lsyscache.h>
}

namespace quarry::pg {
namespace {

// fetch_att and store_att_byval need no guard: the catalogs hold no length that they refuse.

constexpr std::uint32_t kNull = UINT32_MAX;

Error damaged() {
    return {sqlstate::index_corrupted,
            {.message = "a value that was stored with a vector is damaged",
             .hint = "REINDEX the index."}};
}

// Takes the first value's bytes off `payload`.
std::optional<std::string_view> take(std::string_view& payload) {
    std::uint32_t length = 0;
    if (payload.size() < sizeof length) throw damaged();
    std::memcpy(&length, payload.data(), sizeof length);
    payload.remove_prefix(sizeof length);
    if (length == kNull) return std::nullopt;
    if (length > payload.size()) throw damaged();
    const std::string_view bytes = payload.substr(0, length);
    payload.remove_prefix(length);
    return bytes;
}

}  // namespace

Storage Storage::of(Oid type) {
    Storage storage{};
    call(get_typlenbyval, type, &storage.length, &storage.by_value);
    return storage;
}

void append_payload(std::string& payload, Storage storage, Value value) {
    Datum packed = 0;
    std::string_view bytes;
    if (value && storage.by_value) {
        store_att_byval(&packed, *value, storage.length);
        bytes = {reinterpret_cast<const char*>(&packed), static_cast<std::size_t>(storage.length)};
    } else if (value && storage.length == -1) {
        const varlena* flat =
            call(pg_detoast_datum_packed, reinterpret_cast<varlena*>(DatumGetPointer(*value)));
        bytes = {VARDATA_ANY(flat), VARSIZE_ANY_EXHDR(flat)};
    } else if (value) {
        const char* data = DatumGetCString(*value);
        bytes = {data,
                 storage.length > 0 ? static_cast<std::size_t>(storage.length) : std::strlen(data)};
    }
    const std::uint32_t length = value ? static_cast<std::uint32_t>(bytes.size()) : kNull;
    if (const std::size_t total = payload.size() + sizeof length + bytes.size();
        total > kMaxPayloadBytes) {
        throw Error(sqlstate::program_limit_exceeded,
                    {concat("a row's key or INCLUDE columns take ", total,
                            " bytes, but the limit is ", kMaxPayloadBytes)});
    }
    payload.append(reinterpret_cast<const char*>(&length), sizeof length).append(bytes);
}

Value read_payload(std::string_view payload, int position, Storage storage) {
    for (int i = 0; i < position; ++i) take(payload);
    const std::optional<std::string_view> bytes = take(payload);
    if (!bytes) return std::nullopt;
    if (storage.length > 0 && std::ssize(*bytes) != storage.length) throw damaged();
    if (storage.by_value) {
        Datum packed = 0;
        std::memcpy(&packed, bytes->data(), bytes->size());
        return fetch_att(&packed, true, storage.length);
    }
    const std::size_t header = storage.length == -1 ? VARHDRSZ : 0;
    auto* copy = static_cast<char*>(call(palloc0, header + bytes->size() + 1));
    bytes->copy(copy + header, bytes->size());
    if (header > 0) SET_VARSIZE(copy, header + bytes->size());
    return PointerGetDatum(copy);
}

}  // namespace quarry::pg
