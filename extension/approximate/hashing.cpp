// quarry.lsh_signature and quarry.lsh_hash.
#include "engine/protocol/approximate.h"
#include "extension/approximate/tag_pipe.h"
#include "extension/pg/keys.h"
#include "extension/pg/payload.h"
#include "extension/pg/source.h"
#include "extension/pg/vectors.h"
#include "extension/search/signatures.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/varbit.h>
}

namespace quarry::approximate {
namespace {

constexpr pg::Within kSignatureBits{1, 65536};
constexpr pg::Within kBucketBits{1, 63, "quarry.lsh_signature gives more."};

Hashing next_hashing(pg::Call& call, const pg::Within& range) {
    const std::uint32_t bits = call.next_count("bits", range);
    return {static_cast<std::uint64_t>(DatumGetInt64(call.next_required("seed"))), bits};
}

bool bit_of(const Word* words, std::size_t bit) { return (words[bit / 32] >> bit % 32 & 1) != 0; }

// The first bit is the highest, as in a cast of the signature.
Datum bucket_of(const Word* words, std::uint32_t bits) {
    std::uint64_t bucket = 0;
    for (std::uint32_t bit = 0; bit < bits; ++bit)
        bucket = 2 * bucket + (bit_of(words, bit) ? 1 : 0);
    return pg::bigint_datum(bucket);
}

}  // namespace

// quarry.lsh_signature(vector, bits, seed)
QUARRY_FUNCTION(lsh_signature) {
    const Vector vector = pg::real_vector(call.next_required("vector"));
    Hashing hashing = next_hashing(call, kSignatureBits);
    hashing.dimensions = static_cast<std::uint32_t>(vector.size());
    const std::vector<Word> words = signatures(vector, hashing);

    const std::size_t bytes = VARBITTOTALLEN(hashing.bits);
    auto* result = static_cast<VarBit*>(pg::call(palloc0, bytes));
    SET_VARSIZE(result, bytes);
    VARBITLEN(result) = static_cast<int32>(hashing.bits);
    for (std::uint32_t bit = 0; bit < hashing.bits; ++bit) {
        if (bit_of(words.data(), bit)) VARBITS(result)[bit / 8] |= 0x80U >> bit % 8;
    }
    return PointerGetDatum(result);
}

// quarry.lsh_hash(source, bits, seed, vector_column, key_column)
QUARRY_FUNCTION(lsh_hash) {
    client::JobRecord record;
    const client::JobTimer timer(record);
    const pg::OpenRelation source = pg::open_table(DatumGetObjectId(call.next_required("source")));
    Tagging tagging{.hashing = next_hashing(call, kBucketBits)};
    const pg::Column vector = pg::vector_column(source.get(), {"vector_column", call.next_name()});
    const pg::Column key =
        pg::integer_key(source.get(), {"key_column", call.next_name()},
                        {"lsh_hash", "quarry.lsh_signature(vector, bits, seed)"});
    pg::require_select(source.get(), std::array{vector.number, key.number});
    const pg::KeyCast cast(key, INT8OID);
    const pg::Storage storage = pg::Storage::of(key.type);

    pg::Rows rows(call);
    const auto emit = [&](Vector /*row*/, pg::Value id, std::span<const std::byte> words) {
        rows.add({cast(id),
                  bucket_of(reinterpret_cast<const Word*>(words.data()), tagging.hashing.bits)});
    };
    client::Activity activity("lsh_hash", "hashing");
    std::uint32_t& dimensions = tagging.hashing.dimensions;
    client::retrying([&] {
        activity.begin("hashing", pg::estimated_rows(source.get()));
        rows.clear();
        std::unique_ptr<TagPipe<pg::Value>> pipe;
        pg::read_vectors({source.get(), {vector, key}}, [&](const Row& row) {
            if (!pipe) {
                dimensions = static_cast<std::uint32_t>(row.values.size());
                pipe = std::make_unique<TagPipe<pg::Value>>(tagging, Vector(), emit, activity);
            }
            if (row.values.size() != dimensions) {
                throw pg::length_mismatch("vector", row.values.size(), "an earlier one",
                                          dimensions);
            }
            pipe->add(row.values, pg::read_payload(row.payload, 0, storage));
            activity.step();
        });
        if (pipe) pipe->finish(record.stats);
    });
    return pg::Rows::done();
}

}  // namespace quarry::approximate
