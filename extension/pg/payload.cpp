#include "extension/pg/payload.h"

#include "extension/pg/varlena.h"
#include "kernels/core/payload.h"
#include "kernels/core/tile.h"

extern "C" {
#include <access/tupmacs.h>
#include <utils/lsyscache.h>
}

namespace quarry::pg {

Storage Storage::of(Oid type) {
    Storage storage{};
    call(get_typlenbyval, type, &storage.length, &storage.by_value);
    return storage;
}

std::string_view Storage::bytes_of(Datum& value) const {
    if (by_value) {
        static_assert(std::endian::native == std::endian::little);
        return {reinterpret_cast<const char*>(&value), static_cast<std::size_t>(length)};
    }
    if (length == -1) return detoasted_bytes(value);
    const char* data = DatumGetCString(value);
    return {data, length > 0 ? static_cast<std::size_t>(length) : std::strlen(data)};
}

// fetch_att needs no guard: the catalogs hold no length that it refuses.
Datum Storage::value_of(std::string_view bytes) const {
    if (by_value) {
        Datum packed = 0;
        std::memcpy(&packed, bytes.data(), bytes.size());
        return fetch_att(&packed, true, length);
    }
    if (length == -1) return varlena_of(bytes);
    auto* copy = static_cast<char*>(call(palloc0, bytes.size() + 1));
    bytes.copy(copy, bytes.size());
    return PointerGetDatum(copy);
}

void append_payload(std::string& payload, Storage storage, Value value) {
    const std::string_view bytes = value ? storage.bytes_of(*value) : "";
    const std::uint32_t length = value ? static_cast<std::uint32_t>(bytes.size()) : kNullLength;
    if (const std::size_t total = payload.size() + sizeof length + bytes.size();
        total > kMaxPayloadBytes) {
        throw Error(sqlstate::program_limit_exceeded,
                    {concat("a row's key or INCLUDE columns take ", total,
                            " bytes, but the limit is ", kMaxPayloadBytes)});
    }
    payload.append(reinterpret_cast<const char*>(&length), sizeof length).append(bytes);
}

Value read_payload(std::string_view payload, int position, Storage storage) {
    const std::optional<std::string_view> bytes = payload_value(payload, position);
    if (!bytes) return std::nullopt;
    if (storage.length > 0 && std::ssize(*bytes) != storage.length) throw damaged_payload();
    return storage.value_of(*bytes);
}

}  // namespace quarry::pg
