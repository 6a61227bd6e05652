// quarry.kmeans_fit.
#include "extension/client/settings.h"
#include "extension/index/catalog.h"
#include "extension/index/row_mask.h"
#include "extension/kmeans/engine_fit.h"
#include "extension/kmeans/model.h"
#include "extension/kmeans/remarks.h"
#include "extension/pg/source.h"

extern "C" {
#include <utils/snapmgr.h>
}

namespace quarry::kmeans {
namespace {

// The rows of a relation that the caller can see, from quarry indexes where there are any.
class Source {
public:
    Source(Oid oid, const pg::ColumnArgument& vector)
        : relation_(pg::open_table(oid)),
          vector_(pg::vector_column(relation_.get(), vector)),
          key_(pg::default_key(relation_.get())) {
        pg::require_select(relation_.get(), std::array{vector_.number});
        if (key_ && !pg::may_select(relation_.get(), std::array{key_->number})) key_.reset();
        // Policies are expressions, which only a real query can apply.
        const bool may_use_indexes = !pg::under_row_security(relation_.get());
        for (pg::OpenRelation& table : pg::tables_under(relation_.get())) {
            Part& part = parts_.emplace_back(std::move(table));
            if (may_use_indexes) find_index(part);
        }
    }

    std::uint64_t estimated_rows() const {
        double rows = 0;
        for (const Part& part : parts_) rows += std::max(part.table->rd_rel->reltuples, 0.0F);
        return static_cast<std::uint64_t>(rows);
    }

    // Returns how many rows it skipped.
    std::uint64_t read(EngineFit& fit) const {
        if (std::ranges::none_of(parts_, [](const Part& part) { return part.index.has_value(); })) {
            return scan(relation_.get(), false, fit);
        }
        std::uint64_t skipped = 0;
        for (const Part& part : parts_) {
            skipped += part.index ? read_index(part.table.get(), part.index->get(), fit)
                                  : scan(part.table.get(), true, fit);
        }
        return skipped;
    }

private:
    struct Part {
        pg::OpenRelation table;
        std::optional<pg::OpenRelation> index = std::nullopt;
    };

    void find_index(Part& part) const {
        Relation table = part.table.get();
        for (pg::OpenRelation& index :
             index::indexes_on(table, pg::same_column(table, vector_).number)) {
            if (!part.index && index::covers_table(table, index.get()))
                part.index.emplace(std::move(index));
        }
    }

    std::uint64_t scan(Relation table, bool as_partition, EngineFit& fit) const {
        const auto key = key_ ? std::optional(pg::same_column(table, *key_)) : std::nullopt;
        return pg::read_points({table, pg::same_column(table, vector_), key, as_partition},
                               [&](Vector row, pg::Value /*key*/) { fit.add(row); });
    }

    static std::uint64_t read_index(Relation table, Relation index, EngineFit& fit) {
        index::begin_whole_scan(table, index);
        index::Reader reader(index);
        pg::HeapFetcher heap(table);
        std::uint64_t nulls = 0;
        try {
            for (std::uint32_t number = 0;
                 const protocol::SegmentState& segment : reader.manifest()) {
                const index::RowMask mask =
                    index::visible_rows(reader, number, heap, GetActiveSnapshot());
                fit.add_segment(reader, {reader.key(), number++, segment.version}, mask.slots);
                nulls += mask.nulls;
            }
        } catch (Error& error) {
            if (error.sqlstate() == sqlstate::data_exception)
                error.set_detail(concat("Every row of ", pg::name_of(table), "."));
            throw;
        }
        return nulls;
    }

    pg::OpenRelation relation_;
    pg::Column vector_;
    std::optional<pg::Column> key_;  // only for errors
    std::vector<Part> parts_;
};

std::uint32_t next_count(pg::Call& call, const char* name, int least) {
    const int count = DatumGetInt32(call.next_required(name));
    if (count >= least) return static_cast<std::uint32_t>(count);
    throw Error(sqlstate::invalid_parameter_value,
                {concat(name, " must be at least ", least, ", but is ", count)});
}

Matrix next_initial(pg::Call& call, const Options& options) {
    const pg::Value given = call.next();
    if (!given) return {};
    const Matrix initial = read_centroids(*given, options.metric, "initial");
    if (initial.rows() == options.k) return initial;
    throw Error(sqlstate::invalid_parameter_value,
                {.message = concat("k is ", options.k, ", but initial has ", initial.rows(),
                                   initial.rows() == 1 ? " row" : " rows"),
                 .hint = "initial holds one centroid for each cluster."});
}

}  // namespace

// quarry.kmeans_fit(source, k, vector_column, metric, max_iterations, tolerance, restarts, seed,
//                   initial)
QUARRY_FUNCTION(kmeans_fit) {
    status::JobRecord record;
    const status::JobTimer timer(record);
    const Oid oid = DatumGetObjectId(call.next_required("source"));
    Options options{.k = next_k(call), .strategy = client::reduction_strategy()};
    const Source source(oid, {"vector_column", call.next_name()});
    options.metric = next_metric(call);
    options.max_iterations = next_count(call, "max_iterations", 0);
    options.tolerance = next_tolerance(call);
    options.restarts = next_count(call, "restarts", 1);
    options.seed = DatumGetUInt64(call.next_required("seed"));
    const Matrix initial = next_initial(call, options);

    status::Activity activity("kmeans_fit", "reading rows");
    const Model model = client::retrying([&] {
        activity.begin("reading rows", source.estimated_rows());
        EngineFit fit(options, initial, activity);
        Remarks remarks;
        remarks.skip_null(source.read(fit));
        Model found = fit.run(record.stats);
        remarks.review(found, options.k, fit.rows());
        remarks.report();
        return found;
    });
    return return_model(call, model);
}

}  // namespace quarry::kmeans
