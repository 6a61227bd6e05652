// quarry.lsh_signature and quarry.lsh_hash.
#include <list>

#include "engine/protocol/approximate.h"
#include "extension/job/row_pipe.h"
#include "extension/pg/keys.h"
#include "extension/pg/vectors.h"
#include "extension/source/vectors.h"
#include "kernels/approximate/signature.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/varbit.h>
}

namespace quarry::approximate {
namespace {

constexpr pg::Within kSignatureBits{1, 65536};
constexpr pg::Within kBucketBits{1, 63, "quarry.lsh_signature gives more."};

// The session keeps the planes that it used last: the newest two whatever their size.
const Planes& planes_for(const Hashing& hashing, Executor& executor) {
    constexpr std::size_t kKeptBytes = 32 * kMiB;
    static std::list<Planes> kept;
    if (const auto found = std::ranges::find(kept, hashing, &Planes::hashing);
        found != kept.end()) {
        kept.splice(kept.begin(), kept, found);
        return kept.front();
    }
    std::size_t bytes = Planes::bytes(hashing);
    kept.remove_if([&](const Planes& planes) {
        return (bytes += Planes::bytes(planes.hashing()) + 256 * kKiB) > kKeptBytes &&
               &planes != &kept.front();
    });
    return kept.emplace_front(hashing, executor);
}

std::vector<Word> signature_of(Vector vector, const Hashing& hashing) {
    if (Planes::bytes(hashing) > kMaxPlaneBytes) {
        throw Error(
            sqlstate::program_limit_exceeded,
            {.message =
                 concat(hashing.bits, " bits are too many for ", hashing.dimensions, " dimensions"),
             .hint = concat("Their product may be at most ", kMaxPlaneBytes / sizeof(float), ".")});
    }
    SerialExecutor executor(pg::check_interrupts);
    std::vector<Word> words(words_for(hashing.bits));
    planes_for(hashing, executor).sign({vector, hashing.dimensions}, words.data(), executor);
    return words;
}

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

// The keys are integers, and so passed by value.
struct Hashed {
    pg::Value key;
    Datum bucket;
};

class HashEncoder final : public source::VectorEncoder {
public:
    using Results = source::ResultQueue<Hashed>;

    HashEncoder(Relation relation, const source::VectorColumns& columns, const Hashing& hashing,
                Results::Receive receive, client::Activity& activity)
        : VectorEncoder(relation, columns),
          hashing_(hashing),
          activity_(&activity),
          results_(std::move(receive)) {}

    explicit HashEncoder(client::Worker& worker)
        : VectorEncoder(worker), hashing_(worker.arguments().get<Hashing>()), results_(worker) {
        pipe_through(std::make_unique<client::EngineJob>(worker));
    }

    void finish() override {
        if (pipe_) {
            pipe_->drain();
            if (activity_ == nullptr) {
                pipe_->job().detach();
            } else {
                pipe_->job().finish(stats);
            }
        }
        results_.flush();
    }

    const char* worker_name() const override { return "lsh_hash"; }
    bool can_share() const override { return pipe_ != nullptr; }
    client::EngineJob* job() override { return &pipe_->job(); }
    void share(protocol::Writer& out) const override {
        VectorEncoder::share(out);
        out.put(hashing_);
    }
    void combine(std::size_t /*worker*/, protocol::Message& report) override {
        results_.combine(report);
    }

    protocol::JobStats stats;

private:
    using Pipe = client::RowPipe<pg::Value>;

    void pipe_through(std::unique_ptr<client::EngineJob> job) {
        const Pipe::Shape shape{hashing_.dimensions, words_for(hashing_.bits) * sizeof(Word)};
        pipe_ = std::make_unique<Pipe>(
            std::move(job), shape,
            [this](Vector /*row*/, pg::Value key, std::span<const std::byte> words) {
                results_.add(
                    {key, bucket_of(reinterpret_cast<const Word*>(words.data()), hashing_.bits)});
            });
    }

    void add_vector(Vector vector, const source::Row& row) override {
        if (hashing_.dimensions == 0) {
            hashing_.dimensions = static_cast<std::uint32_t>(vector.size());
            const auto put = [&](protocol::Writer& out) { out.put(hashing_); };
            client::with_fallback(
                [&] {
                    pipe_through(std::make_unique<client::EngineJob>(kSignJob, put, *activity_));
                },
                [] {});
        }
        if (vector.size() != hashing_.dimensions)
            throw pg::length_mismatch("vector", vector.size(), "an earlier one",
                                      hashing_.dimensions);
        if (pipe_) return pipe_->add(vector, key_of(row));
        results_.add(
            {key_of(row), bucket_of(signature_of(vector, hashing_).data(), hashing_.bits)});
        ++stats.rows;
    }

    Hashing hashing_;
    client::Activity* activity_ = nullptr;  // null in a worker
    Results results_;
    std::unique_ptr<Pipe> pipe_;  // null if there is no engine
};

}  // namespace

QUARRY_WORKER(lsh_hash) {
    HashEncoder encoder(worker);
    source::feed(worker, encoder);
}

// quarry.lsh_signature(vector, bits, seed)
QUARRY_FUNCTION(lsh_signature) {
    const Vector vector = pg::real_vector(call.next_required("vector"));
    Hashing hashing = next_hashing(call, kSignatureBits);
    hashing.dimensions = static_cast<std::uint32_t>(vector.size());
    const std::vector<Word> words = signature_of(vector, hashing);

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
    source::Source source(DatumGetObjectId(call.next_required("source")));
    const Hashing hashing = next_hashing(call, kBucketBits);
    const pg::Column vector =
        pg::vector_column(source.relation(), {"vector_column", call.next_name()});
    const pg::Column key =
        pg::integer_key(source.relation(), {"key_column", call.next_name()},
                        {"lsh_hash", "quarry.lsh_signature(vector, bits, seed)"});
    const source::VectorColumns columns{vector, key};
    source.select(columns.numbers());
    const pg::KeyCast cast(key, INT8OID);

    pg::Rows rows(call);
    const auto emit = [&](const Hashed& row) { rows.add({cast(row.key), row.bucket}); };
    client::Activity activity("lsh_hash", "hashing");
    client::retrying([&] {
        activity.begin("hashing", source.estimated_rows());
        rows.clear();
        HashEncoder encoder(source.relation(), columns, hashing, emit, activity);
        source.feed(encoder, &activity);
        record.stats = encoder.stats;
    });
    return pg::Rows::done();
}

}  // namespace quarry::approximate
