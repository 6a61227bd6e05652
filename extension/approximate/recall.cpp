// quarry.recall.
#include <deque>

#include "extension/client/settings.h"
#include "extension/pg/heap.h"
#include "extension/pg/vectors.h"
#include "extension/search/round.h"
#include "extension/source/vectors.h"
#include "extension/storage/catalog.h"
#include "kernels/core/random.h"

namespace quarry::approximate {
namespace {

constexpr auto kRecallStream = static_cast<random::Stream>(2104);

// Asks an index for the neighbours of some queries, with and without approximation.
class RecallMeter {
public:
    RecallMeter(const index::NamedIndex& named, std::uint32_t k, client::Activity& activity)
        : k_(k), activity_(activity) {
        for (const pg::OpenRelation& leaf : named.leaves) {
            index::Reader& reader = readers_.emplace_back(leaf.get());
            if (reader.meta().rows == 0) continue;
            const std::size_t source = sources_.size();
            sources_.push_back({&reader, std::uint64_t{source} << pg::kTidBits});
            for (std::uint32_t number = 0;
                 const protocol::SegmentState& segment : reader.manifest())
                segments_.push_back({rows_ += segment.rows, source, number++});
        }
    }

    // Any row as near as the k-th will do. If the query is one of the rows, that one does not
    // count.
    void ask(Vector query, std::optional<std::uint64_t> own_id = std::nullopt) {
        activity_.advance(1);
        if (rows_ == 0) return;
        const std::vector<double> truth = nearest(query, own_id, std::nullopt);
        if (truth.empty()) return;
        const auto found = std::ranges::count_if(
            nearest(query, own_id, client::search_effort()), [&](double distance) {
                return !(Rank{truth.back(), 0} < Rank{distance, 0});
            });
        sum_ += static_cast<double>(found) / static_cast<double>(truth.size());
        ++count_;
    }

    // VACUUM may just have taken the row that it draws.
    void ask_for_own_row(std::uint64_t number) {
        if (rows_ == 0) return;
        const std::uint64_t place = random::Sequence({0, kRecallStream, number}).below(rows_);
        const Segment& at = *std::ranges::upper_bound(segments_, place, {}, &Segment::end);
        const index::Reader& reader = *sources_[at.source].reader;
        const index::Entries entries = reader.entries(at.number);
        if (at.end - place > entries.segment.rows()) return;
        const protocol::RowRequest request{at.number, entries.filled[at.end - place - 1].slot,
                                           entries.segment.version};
        std::vector<float> values;
        std::uint64_t id = sources_[at.source].id_base;
        const auto take = [&](const Row& row) {
            values.assign(row.values.begin(), row.values.end());
            id += row.id;
        };
        if (reader.read_rows({&request, 1}, take)) ask(values, id);
    }

    // Nothing if no query had a neighbour.
    std::optional<double> recall() const {
        return count_ > 0 ? std::optional(sum_ / count_) : std::nullopt;
    }

private:
    struct Segment {
        std::uint64_t end;  // the rows up to here
        std::size_t source;
        std::uint32_t number;
    };

    // The distances of the k nearest other rows, from a round of the size that knn would ask for.
    std::vector<double> nearest(Vector query, std::optional<std::uint64_t> own_id,
                                std::optional<Effort> effort) {
        const index::Reader& first = *sources_.front().reader;
        const std::size_t end = query.size();
        const std::uint32_t size = k_ + std::max(3U, k_ / 8) + (own_id ? 1 : 0);
        for (const search::IndexSource& source : sources_) {
            if (!first.meta().ragged()) search::check_query_length(end, *source.reader);
        }
        const search::Round round{
            {index::metric_of(first.relation()), first.meta().dimensions, size, false},
            {query, std::span(&end, 1)},
            {},
            effort};
        client::Activity searching("recall", "searching");
        const search::Hits hits = search::run_round(round, {sources_}, searching, record_);
        std::vector<double> distances;
        for (std::size_t hit = 0; hit < hits.size() && distances.size() < k_; ++hit) {
            if (hits.rank(hit).id != own_id) distances.push_back(hits.rank(hit).distance);
        }
        return distances;
    }

    std::uint32_t k_;
    client::Activity& activity_;
    std::deque<index::Reader> readers_;
    std::vector<search::IndexSource> sources_;
    std::vector<Segment> segments_;
    std::uint64_t rows_ = 0;
    client::JobRecord record_;
    double sum_ = 0;
    double count_ = 0;
};

class QueryReader final : public source::VectorEncoder {
public:
    QueryReader(Relation relation, const source::VectorColumns& columns, RecallMeter& meter,
                std::uint32_t most)
        : VectorEncoder(relation, columns), meter_(meter), left_(most) {}

private:
    void add_vector(Vector vector, const source::Row& /*row*/) override {
        if (left_ == 0) return;
        --left_;
        meter_.ask(vector);
    }

    RecallMeter& meter_;
    std::uint32_t left_;
};

}  // namespace

// quarry.recall(index, k, queries, source, vector_column)
QUARRY_FUNCTION(recall) {
    call.info()->isnull =
        std::ranges::any_of(std::span(call.info()->args, 3), &NullableDatum::isnull);
    if (call.info()->isnull) return 0;
    const Oid oid = DatumGetObjectId(call.next_required("index"));
    const std::uint32_t k = call.next_count("k", {1, 4096});
    const std::uint32_t queries = call.next_count("queries", {1, 1'000'000});
    const pg::Value table = call.info()->nargs > 3 ? call.next() : std::nullopt;
    const index::NamedIndex named = index::open_named_index(oid, index::require_reader);

    client::Activity activity("recall", "searching");
    activity.begin("searching", queries);
    RecallMeter meter(named, k, activity);
    if (table) {
        if (index::holds_tensors(named.index.get())) {
            throw Error(sqlstate::feature_not_supported,
                        {.message = "an index of tensors takes no table of queries",
                         .hint = "Its searches are always exact."});
        }
        source::Source source(DatumGetObjectId(*table));
        const source::VectorColumns columns{
            pg::vector_column(source.relation(), {"vector_column", call.next_name()})};
        source.select(columns.numbers());
        QueryReader reader(source.relation(), columns, meter, queries);
        source.feed(reader, nullptr);
    }
    for (std::uint32_t i = 0; !table && i < queries; ++i) meter.ask_for_own_row(i);
    call.info()->isnull = !meter.recall();
    return Float8GetDatum(meter.recall().value_or(0));
}

}  // namespace quarry::approximate
