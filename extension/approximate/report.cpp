// quarry.recall and quarry.index_info.
#include <cmath>
#include <deque>

#include "extension/approximate/build.h"
#include "extension/client/settings.h"
#include "extension/pg/heap.h"
#include "extension/pg/vectors.h"
#include "extension/search/approximate.h"
#include "extension/storage/catalog.h"
#include "kernels/core/random.h"

extern "C" {
#include <utils/fmgrprotos.h>
}

namespace quarry::approximate {
namespace {

using search::Hits;

constexpr auto kRecallStream = static_cast<random::Stream>(2104);

// Asks an index for the neighbours of its own rows, with and without approximation.
class RecallMeter {
public:
    RecallMeter(const index::NamedIndex& named, std::uint32_t k) : k_(k) {
        for (const pg::OpenRelation& leaf : named.leaves) {
            index::Reader& reader = readers_.emplace_back(leaf.get());
            if (reader.meta().rows == 0) continue;
            const std::size_t source = sources_.size();
            sources_.push_back({&reader, std::uint64_t{source} << pg::kTidBits});
            for (std::uint32_t number = 0;
                 const protocol::SegmentState& segment : reader.manifest()) {
                if (segment.list != kCentroids)
                    segments_.push_back({rows_ += segment.rows, source, number});
                ++number;
            }
        }
    }

    // Nothing if no row has a neighbour.
    std::optional<double> measure(std::uint32_t queries) {
        double sum = 0;
        double count = 0;
        activity_.begin("searching", queries);
        for (std::uint32_t i = 0; rows_ > 0 && i < queries; ++i) {
            if (const std::optional<double> recall =
                    of_row(random::Sequence({0, kRecallStream, i}).below(rows_))) {
                sum += *recall;
                ++count;
            }
            activity_.reach(i + 1);
        }
        return count > 0 ? std::optional(sum / count) : std::nullopt;
    }

private:
    struct Segment {
        std::uint64_t end;  // the rows up to here
        std::size_t source;
        std::uint32_t number;
    };

    // Nothing if VACUUM has just taken it.
    std::optional<Row> row_at(std::uint64_t place) {
        const Segment& at = *std::ranges::upper_bound(segments_, place, {}, &Segment::end);
        index::Reader& reader = *sources_[at.source].reader;
        const index::Segment segment = reader.segment(at.number);
        std::uint64_t rest = at.end - place;
        for (std::uint32_t slot = 0;
             const index::Entry& entry :
             index::PageReader(reader.relation()).entries(segment, 0, segment.slots)) {
            if (entry.state == index::SlotState::value && --rest == 0) {
                std::optional<Row> row = reader.read_row({at.number, slot, reader.meta().version});
                if (row) row->id += sources_[at.source].id_base;
                return row;
            }
            ++slot;
        }
        return std::nullopt;
    }

    // The distances of the k nearest other rows.
    std::vector<double> nearest(const Row& row, bool exact) {
        const index::Reader& first = *sources_.front().reader;
        const std::size_t end = row.values.size();
        search::Round round{
            {index::metric_of(first.relation()), first.meta().dimensions, k_ + 1, false},
            {row.values, std::span(&end, 1)},
            {}};
        for (const search::IndexSource& source : sources_) {
            if (!first.meta().ragged()) search::check_query_length(end, *source.reader);
        }
        if (!exact) round.depth = k_ + std::max(3U, k_ / 8);
        const Hits hits = search::run_round(round, {sources_}, activity_, record_);
        std::vector<double> distances;
        for (std::size_t hit = 0; hit < hits.size() && distances.size() < k_; ++hit) {
            if (hits.rank(hit).id != row.id) distances.push_back(hits.rank(hit).distance);
        }
        return distances;
    }

    // Any row as near as the k-th will do.
    std::optional<double> of_row(std::uint64_t place) {
        std::optional<Row> row = row_at(place);
        if (!row) return std::nullopt;
        const std::vector<float> values(row->values.begin(), row->values.end());
        row->values = values;
        const std::vector<double> truth = nearest(*row, true);
        if (truth.empty()) return std::nullopt;
        const auto found = std::ranges::count_if(nearest(*row, false), [&](double distance) {
            return !(Rank{truth.back(), 0} < Rank{distance, 0});
        });
        return static_cast<double>(found) / static_cast<double>(truth.size());
    }

    std::uint32_t k_;
    std::deque<index::Reader> readers_;
    std::vector<search::IndexSource> sources_;
    std::vector<Segment> segments_;
    std::uint64_t rows_ = 0;
    client::Activity activity_{"recall", "searching"};
    client::JobRecord record_;
};

struct Balance {
    std::uint64_t smallest = UINT64_MAX;
    std::uint64_t largest = 0;
    double imbalance = 0;  // the size of a row's list, on average, over the mean size
};

Balance balance_of(index::Reader& reader) {
    const index::Meta& meta = reader.meta();
    std::vector<std::uint64_t> sizes(meta.lists);
    for (const protocol::SegmentState& segment : reader.manifest()) {
        if (segment.list != kNoList && segment.list <= meta.lists)
            sizes[segment.list - 1] += segment.rows;
    }
    Balance balance;
    for (const std::uint64_t size : sizes) {
        balance.smallest = std::min(balance.smallest, size);
        balance.largest = std::max(balance.largest, size);
        balance.imbalance +=
            std::pow(static_cast<double>(size) /
                         static_cast<double>(std::max<std::uint64_t>(meta.listed_rows, 1)),
                     2) *
            meta.lists;
    }
    return balance;
}

// {"k": {"recall": need}}
pg::Value calibration_json(const Calibration& calibration) {
    if (calibration.queries == 0) return std::nullopt;
    std::string text;
    for (std::size_t row = 0; row < Calibration::kDepths.size(); ++row) {
        text += concat(row == 0 ? "{\"" : "}, \"", Calibration::kDepths[row], "\": ");
        for (std::size_t i = 0; i < Calibration::kTargets.size(); ++i) {
            text += concat(i == 0 ? "{\"" : ", \"", Calibration::kTargets[i],
                           "\": ", std::round(calibration.needs[row][i] * 100) / 100);
        }
    }
    text += "}}";
    return pg::guard([&] { return DirectFunctionCall1(jsonb_in, CStringGetDatum(text.c_str())); });
}

// Why a new build would search less, if it would.
std::optional<std::string> reason_to_reindex(Relation index, const index::Meta& meta) {
    const index::Options options = index::options_of(index);
    const bool other_lists = options.lists != 0 && meta.lists != 0 && options.lists != meta.lists &&
                             meta.built_rows >= 4 * std::uint64_t{options.lists};
    if (options.method != meta.method || options.bits != meta.bits || options.seed != meta.seed ||
        other_lists) {
        return "Its options have changed since it was built.";
    }
    if (meta.method != Method::lists || meta.rows < kMinListedRows) return std::nullopt;
    if (meta.lists == 0)
        return "It has no lists, since it had too few rows, and so every search is exact.";
    if (const std::uint64_t unlisted = meta.rows - meta.listed_rows; unlisted > meta.rows / 10) {
        return concat(100 * unlisted / meta.rows,
                      "% of its rows are in no list, and every search reads them.");
    }
    if (meta.listed_rows < meta.built_rows / 2)
        return "Most of the rows that it was built on have gone, and searches probe more lists.";
    return std::nullopt;
}

void add_info(Relation index, pg::Rows& rows) {
    constexpr std::uint64_t kUsualDepth = 13;  // what a search for 10 rows asks for
    index::Reader reader(index);
    const index::Meta& meta = reader.meta();
    const bool exact = meta.method == Method::exact;
    const bool lists = meta.lists != 0;
    const Calibration calibration = exact ? Calibration() : index::PageReader(index).calibration();
    const Balance balance = balance_of(reader);
    const std::optional<Plan> plan = plan_for(reader, kUsualDepth);
    const std::optional<std::string> reason = reason_to_reindex(index, meta);
    const auto when = [](bool known, Datum value) {
        return known ? pg::Value(value) : std::nullopt;
    };
    const auto integer = [](std::uint32_t value) { return Int32GetDatum(static_cast<int>(value)); };
    rows.add({ObjectIdGetDatum(RelationGetRelid(index)),
              pg::text_datum(kMethodNames.at(static_cast<std::size_t>(meta.method))),
              pg::text_datum(pg::metric_name(index::metric_of(index))), pg::bigint_datum(meta.rows),
              when(!exact, pg::bigint_datum(meta.built_rows)),
              when(meta.method == Method::lists, integer(meta.lists)),
              when(meta.method == Method::lists, pg::bigint_datum(meta.rows - meta.listed_rows)),
              when(lists, pg::bigint_datum(balance.smallest)),
              when(lists, pg::bigint_datum(balance.largest)),
              when(lists, Float8GetDatum(balance.imbalance)),
              when(lists, integer(plan ? plan->probing.probes : meta.lists)),
              when(meta.bits != 0, integer(meta.bits)), when(!exact, pg::bigint_datum(meta.seed)),
              when(!exact, integer(calibration.queries)), calibration_json(calibration),
              BoolGetDatum(reason.has_value()),
              reason ? pg::Value(pg::text_datum(*reason)) : std::nullopt});
}

}  // namespace

// quarry.recall(index, k, queries)
QUARRY_FUNCTION(recall) {
    const Oid oid = DatumGetObjectId(call.next_required("index"));
    const std::uint32_t k = call.next_count("k", {1, 4096});
    const std::uint32_t queries = call.next_count("queries", {1, 1'000'000});
    const index::NamedIndex named = index::open_named_index(oid, index::require_reader);
    const std::optional<double> recall = RecallMeter(named, k).measure(queries);
    call.info()->isnull = !recall;
    return Float8GetDatum(recall.value_or(0));
}

// quarry.index_info(index)
QUARRY_FUNCTION(index_info) {
    const index::NamedIndex named =
        index::open_named_index(DatumGetObjectId(call[0]), index::require_reader);
    pg::Rows rows(call);
    for (const pg::OpenRelation& leaf : named.leaves) add_info(leaf.get(), rows);
    return pg::Rows::done();
}

}  // namespace quarry::approximate
