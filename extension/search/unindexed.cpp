#include "extension/search/unindexed.h"

namespace quarry::search {
namespace {

// A worker that scores rows itself reports how many, this often.
constexpr std::uint64_t kRowsPerReport = 64 * kKiB;

void check_length(const Row& row, std::uint32_t dimensions) {
    if (dimensions != kRagged && row.values.size() != dimensions)
        throw pg::length_mismatch("vector", row.values.size(), "the query", dimensions);
}

class ScoringEncoder final : public source::VectorEncoder {
public:
    ScoringEncoder(Relation relation, const source::VectorColumns& columns, std::string_view label,
                   Scorer& scorer)
        : VectorEncoder(relation, columns), label_(label), scorer_(&scorer) {}

    explicit ScoringEncoder(client::Worker& worker)
        : VectorEncoder(worker),
          label_(worker.arguments().get_text()),
          worker_(&worker),
          arguments_(SearchArguments::get(worker.arguments())) {
        if (worker.job() != 0) job_ = std::make_unique<client::EngineJob>(worker);
        own_ = std::make_unique<Scorer>(arguments_, job_.get(), nullptr);
        scorer_ = own_.get();
    }

    void finish() override {
        scorer_->flush();
        if (worker_ == nullptr) return;
        if (job_) job_->detach();
        report(scorer_->has_hits());
    }

    const char* worker_name() const override { return "score"; }
    client::EngineJob* job() override { return scorer_->job(); }
    void share(protocol::Writer& out) const override {
        VectorEncoder::share(out);
        scorer_->arguments().put(out.put_text(label_), SearchArguments::Queries::copied);
    }
    void combine(std::size_t /*worker*/, protocol::Message& report) override {
        scorer_->count(report.get<protocol::JobStats>());
        if (!report.exhausted()) scorer_->offer(Hits(report));
    }

private:
    void add_vector(Vector vector, const source::Row& row) override {
        const Row own{row.id, 0, vector, payload_of(row)};
        if (!own.payload.starts_with(label_)) return;
        check_length(own, scorer_->arguments().spec.dimensions);
        scorer_->add(own);
        if (worker_ != nullptr && !job_ && ++rows_ % kRowsPerReport == 0) report(false);
    }

    void report(bool with_hits) {
        const protocol::JobStats all = scorer_->stats();
        const protocol::JobStats before = std::exchange(reported_, all);
        const protocol::JobStats since{.rows = all.rows - before.rows,
                                       .tiles_streamed = all.tiles_streamed - before.tiles_streamed,
                                       .rows_rescored = all.rows_rescored - before.rows_rescored};
        worker_->report([&](protocol::Writer& out) {
            out.put(since);
            if (with_hits) scorer_->hits().put(out);
        });
    }

    std::string_view label_;
    Scorer* scorer_ = nullptr;

    // Only a worker has these.
    client::Worker* worker_ = nullptr;
    SearchArguments arguments_{};
    std::unique_ptr<client::EngineJob> job_;
    std::unique_ptr<Scorer> own_;
    std::uint64_t rows_ = 0;
    protocol::JobStats reported_;
};

}  // namespace

QUARRY_WORKER(score) {
    ScoringEncoder encoder(worker);
    source::feed(worker, encoder);
}

void RowSpool::add(const Row& row) {
    const auto length = static_cast<std::uint32_t>(row.values.size());
    stream_.add(
        {pg::field_of(row.id), pg::field_of(length), pg::bytes_of(row.values), row.payload});
    ++rows_;
}

// The values are copied, since a tensor must be aligned to 8 bytes.
std::optional<Row> RowSpool::next() {
    std::optional<std::string_view> record = reader_->next();
    if (!record) return std::nullopt;
    const auto id = pg::take<std::uint64_t>(*record);
    const auto values = pg::take_array<float>(*record, pg::take<std::uint32_t>(*record));
    values_.assign(values.begin(), values.end());
    return Row{id, 0, values_, *record};
}

void UnindexedRows::keep() {
    if (kept_) return;
    kept_ = std::make_unique<RowSpool>();
    source::read_vectors(source_, columns_, [&](const Row& row) {
        if (!row.payload.starts_with(label_)) return;
        check_length(row, dimensions_);
        kept_->add(row);
    });
}

void UnindexedRows::score(Scorer& scorer) {
    if (!kept_) {
        ScoringEncoder encoder(source_.relation(), columns_, label_, scorer);
        return source_.feed(encoder);
    }
    kept_->rewind();
    while (const std::optional<Row> row = kept_->next()) scorer.add(*row);
    scorer.flush();
}

}  // namespace quarry::search
