#include "extension/shards/packet.h"

#include "extension/pg/memory.h"
#include "extension/pg/varlena.h"

#include "extension/pg/array.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <funcapi.h>
#include <mb/pg_wchar.h>
#include <utils/builtins.h>
#include <utils/tuplestore.h>
}

namespace quarry::shards {
namespace {

// Every request starts with it. Any change to what a request or an answer holds needs a new one.
constexpr std::uint32_t kFormat = 1;

constexpr std::size_t kChunkBytes = 48 * kKiB;

// postgres_fdw moves only text, and base64 adds a third where bytea's own form would double it.
Datum recoded(PGFunction function, Datum value) {
    return pg::call(DirectFunctionCall2Coll, function, InvalidOid, value, pg::text_datum("base64"));
}

}  // namespace

void Packer::put_count(std::uint64_t count) {
    for (; count >= 0x80; count >>= 7) put(static_cast<std::uint8_t>(count | 0x80));
    put(static_cast<std::uint8_t>(count));
}

void Packer::put_text(const std::optional<std::string>& text) {
    if (!text) return put_count(0);
    const std::string_view bytes = converted(*text);
    put_count(bytes.size() + 1);
    write(bytes);
}

void Packer::put_stats(const protocol::JobStats& stats) {
    put_count(stats.used_gpu ? 1 : 0);
    for (const std::uint64_t count : {stats.rows, stats.tiles_resident, stats.tiles_streamed,
                                      stats.bytes_copied, stats.rows_rescored}) {
        put_count(count);
    }
}

void Unpacker::read(std::span<char> bytes) {
    while (!bytes.empty()) {
        if (unread_.empty()) unread_ = more();
        if (unread_.empty()) throw malformed();
        const std::size_t some = unread_.copy(bytes.data(), bytes.size());
        unread_.remove_prefix(some);
        bytes = bytes.subspan(some);
    }
}

std::uint64_t Unpacker::get_count(std::uint64_t most) {
    std::uint64_t count = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        const auto byte = get<std::uint8_t>();
        count |= std::uint64_t{byte & 0x7FU} << shift;
        if (count > most) break;
        if (byte < 0x80) return count;
    }
    throw malformed();
}

std::optional<std::string> Unpacker::get_text() {
    const std::uint64_t length = get_count(MaxAllocSize);
    if (length == 0) return std::nullopt;
    std::string text;
    fill(text, length - 1);
    const char* own = converted(text);
    if (own != text.c_str()) text = own;
    return text;
}

std::string Unpacker::get_required_text() {
    if (std::optional<std::string> text = get_text()) return std::move(*text);
    throw malformed();
}

protocol::JobStats Unpacker::get_stats() {
    protocol::JobStats stats{.used_gpu = get_flag()};
    for (std::uint64_t* count : {&stats.rows, &stats.tiles_resident, &stats.tiles_streamed,
                                 &stats.bytes_copied, &stats.rows_rescored}) {
        *count = get_count();
    }
    return stats;
}

Request::Request() { put(kFormat); }

Parameter Request::parameter() const {
    const Datum bytes = pg::text_datum(bytes_);
    const Datum text = recoded(binary_encode, bytes);
    pg::call(pfree, DatumGetPointer(bytes));
    return {TEXTOID, text};
}

std::string query_for(std::string_view call) {
    return concat("SELECT pg_catalog.encode(quarry.", call, ", 'base64')");
}

// Names are parameters, so the query's text is the same whatever they are.
Call call_of(const Shard& shard, const char* function, std::span<const std::string> columns,
             const Parameter& request) {
    std::vector<Datum> names;
    for (const std::string& column : columns) {
        const std::string name = shard.column(column);
        names.push_back(
            pg::call(DirectFunctionCall1Coll, namein, InvalidOid, CStringGetDatum(name.c_str())));
    }
    const ArrayType* array = pg::call(construct_array, names.data(), static_cast<int>(names.size()),
                                      Oid{NAMEOID}, NAMEDATALEN, false, TYPALIGN_CHAR);
    return {
        &shard,
        query_for(
            concat(function, "($1::regclass, $2::name[], pg_catalog.decode($3::text, 'base64'))")),
        {{TEXTOID, pg::text_datum(shard.source)}, {NAMEARRAYOID, PointerGetDatum(array)}, request}};
}

Error Answer::malformed() const {
    return shard_.error(sqlstate::protocol_violation,
                        {.message = "its answer is malformed",
                         .hint = "Every server must have the same version of quarry."});
}

std::string_view Answer::more() {
    const pg::Value text = calls_.next(call_);
    if (!text) return {};
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    return chunk_ = pg::detoasted_bytes(recoded(binary_decode, *text));
}

const char* Answer::converted(const std::string& text) const {
    if (pg::call(pg_verifymbstr, text.data(), static_cast<int>(text.size()), true))
        return text.c_str();
    throw malformed();
}

Exchange::Exchange(std::span<const Call> calls, int fetch_rows) : calls_(calls, fetch_rows) {
    for (const Call& call : calls) answers_.emplace_back(calls_, answers_.size(), *call.shard);
}

Received::Received(Datum request) : bytes_(pg::detoasted_bytes(request)) {
    const auto format = get<std::uint32_t>();
    if (format == kFormat) return;
    throw Error(
        sqlstate::feature_not_supported,
        {.message =
             concat("the request has format ", format, ", but this quarry reads format ", kFormat),
         .hint = "Every server must have the same version of quarry, and the same byte order."});
}

Error Received::malformed() const {
    return {sqlstate::invalid_binary_representation,
            {.message = "the request is malformed",
             .hint = "This function is for quarry on another server to call."}};
}

const char* Received::converted(const std::string& text) const {
    return pg::call(pg_client_to_server, text.c_str(), static_cast<int>(text.size()));
}

Arguments::Arguments(pg::Call& call, std::size_t least_columns)
    : source(DatumGetObjectId(call.next_required("source"))),
      columns(pg::strings_in(call.next_required("columns"), "columns")),
      request(call.next_required("request")) {
    if (columns.size() < least_columns) throw request.malformed();
}

Reply::Reply(const pg::Call& call) : chunks_(call.info()) {
    pg::call(InitMaterializedSRF, chunks_, bits32{MAT_SRF_USE_EXPECTED_DESC});
}

void Reply::write(std::string_view bytes) {
    while (chunks_ != nullptr && bytes_.size() + bytes.size() > kChunkBytes) {
        const std::size_t room = kChunkBytes - bytes_.size();
        bytes_ += bytes.substr(0, room);
        bytes.remove_prefix(room);
        flush();
    }
    bytes_ += bytes;
}

std::string_view Reply::converted(const std::string& text) const {
    return pg::call(pg_server_to_client, text.c_str(), static_cast<int>(text.size()));
}

void Reply::flush() {
    pg::check_interrupts();
    const auto* set = reinterpret_cast<ReturnSetInfo*>(chunks_->resultinfo);
    Datum chunk = pg::text_datum(bytes_);
    bool null = false;
    pg::call(tuplestore_putvalues, set->setResult, set->setDesc, &chunk, &null);
    pg::call(pfree, DatumGetPointer(chunk));
    bytes_.clear();
}

Datum Reply::done() {
    if (chunks_ == nullptr) return pg::text_datum(bytes_);
    flush();
    return pg::Rows::done();
}

}  // namespace quarry::shards
