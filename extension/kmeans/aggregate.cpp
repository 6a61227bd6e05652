// The aggregate quarry.kmeans.
#include "extension/client/settings.h"
#include "extension/kmeans/engine_fit.h"
#include "extension/kmeans/local_fit.h"
#include "extension/kmeans/model.h"
#include "extension/kmeans/notices.h"
#include "extension/kmeans/points.h"
#include "extension/pg/memory.h"
#include "extension/pg/nodes.h"
#include "extension/pg/varlena.h"
#include "extension/pg/vectors.h"

extern "C" {
#include <nodes/execnodes.h>
}

namespace quarry::kmeans {
namespace {

// Up to this many multiply-adds an iteration, the whole fit takes about as long here as opening a
// job.
constexpr double kMaxLocalWork = 8e6;

struct Group {
    Options options;
    bool is_cast = false;  // to real[], though the user did not ask for that
    std::optional<GroupRows> rows = std::nullopt;
    std::uint64_t nulls = 0;
};

Options next_options(pg::Call& call) {
    Options options{.k = next_k(call)};
    if (call.info()->nargs > 3) options.seed = DatumGetUInt64(call.next_required("seed"));
    if (call.info()->nargs > 4) options.metric = next_metric(call);
    return options;
}

bool has_implicit_cast(const pg::Call& call) {
    const Aggref* aggregate = AggGetAggref(call.info());
    if (aggregate == nullptr) return false;
    const Expr* vector = pg::as<TargetEntry>(linitial(aggregate->args))->expr;
    return IsA(vector, ArrayCoerceExpr) &&
           pg::as<ArrayCoerceExpr>(vector)->coerceformat == COERCE_IMPLICIT_CAST;
}

// What that cast has lost is known only on average. A real holds every whole number up to 2^24.
double expected_rounding(const Model& model) {
    double rounding = 0;
    for (std::size_t cluster = 0; cluster < model.sizes.size(); ++cluster) {
        const Vector centroid = model.matrix().row(cluster);
        for (const float value : centroid) {
            if (std::abs(value) <= 0x1p24F) continue;
            const double step = std::ldexp(1.0, std::ilogb(value) - 23);
            rounding += static_cast<double>(model.sizes[cluster]) * step * step / 12;
        }
    }
    return rounding;
}

void check_same(const Options& first, const Options& now) {
    const char* changed = first.k != now.k             ? "k"
                          : first.seed != now.seed     ? "seed"
                          : first.metric != now.metric ? "metric"
                                                       : nullptr;
    if (changed == nullptr) return;
    throw Error(sqlstate::invalid_parameter_value,
                {concat(changed, " must be the same for all rows of a group")});
}

// It ends with the last of the groups that use it, and its file with it.
std::shared_ptr<pg::Spill> spill_of(const pg::Call& call) {
    auto& shared = pg::kept_between_calls<std::weak_ptr<pg::Spill>>(call);
    std::shared_ptr<pg::Spill> spill = shared.lock();
    if (spill) return spill;
    shared = spill = std::make_shared<pg::Spill>(work_mem * kKiB);
    const Node* node = call.info()->context;
    if (IsA(node, AggState) &&
        DO_AGGSPLIT_SERIALIZE(reinterpret_cast<const AggState*>(node)->aggsplit))
        spill->file().make_shareable();
    return spill;
}

GroupRows& rows_of(Group& group, std::size_t dimensions,
                   const std::function<std::shared_ptr<pg::Spill>()>& spill) {
    if (!group.rows) {
        check_model_size(group.options.k, dimensions);
        return group.rows.emplace(spill(), static_cast<std::uint32_t>(dimensions));
    }
    if (dimensions == group.rows->dimensions()) return *group.rows;
    throw pg::length_mismatch("vector", dimensions, "an earlier one", group.rows->dimensions());
}

// What the combine function keeps until the query ends.
struct Combining {
    AdoptedFiles files;
    std::shared_ptr<pg::Spill> spill = std::make_shared<pg::Spill>(work_mem * kKiB);
};

bool is_small(const Options& options, const GroupRows& rows) {
    const double values = static_cast<double>(rows.rows()) * rows.dimensions();
    return client::session_options().processor == protocol::Processor::automatic &&
           values * (std::min<double>(options.k, static_cast<double>(rows.rows())) + 16) <=
               kMaxLocalWork;
}

Model fit_in_engine(const Options& options, const GroupRows& rows, client::Activity& activity,
                    protocol::JobStats& stats) {
    return client::retrying([&] {
        activity.begin("reading rows", rows.rows());
        EngineFit fit(options, {}, activity);
        rows.send(fit);
        return fit.run(stats);
    });
}

}  // namespace

// (state, vector, k [, seed [, metric]])
QUARRY_FUNCTION(kmeans_transition) {
    MemoryContext context = pg::group_context(call);
    const pg::Value state = call.next();
    const pg::Value vector = call.next();
    const Options options = next_options(call);
    Group& group = state ? *reinterpret_cast<Group*>(DatumGetPointer(*state))
                         : *pg::make_in<Group>(context, options, has_implicit_cast(call));
    check_same(group.options, options);

    if (const std::optional<Vector> row =
            vector ? pg::complete_real_vector(*vector) : std::nullopt) {
        rows_of(group, row->size(), [&] { return spill_of(call); }).add(*row);
    } else {
        ++group.nulls;
    }
    return PointerGetDatum(&group);
}

QUARRY_FUNCTION(kmeans_rows_serialize) {
    pg::group_context(call);
    Group& group = *reinterpret_cast<Group*>(DatumGetPointer(call[0]));
    protocol::Writer out;
    out.begin(protocol::Kind::result).put(group.options).put(group.is_cast).put(group.nulls);
    if (group.rows) group.rows->save(out.put(group.rows->dimensions()));
    const protocol::Message saved = out.take();
    return pg::varlena_of(pg::bytes_of(saved.bytes()));
}

// The state stays in that form until the combine function, which is the only one to get it.
QUARRY_FUNCTION(kmeans_rows_deserialize) {
    pg::group_context(call);
    return call[0];
}

QUARRY_FUNCTION(kmeans_rows_combine) {
    MemoryContext context = pg::group_context(call);
    const pg::Value state = call.next();
    const pg::Value other = call.next();
    call.info()->isnull = !state && !other;
    if (!other) return state.value_or(0);

    BigVector<std::byte> bytes;
    append(bytes, std::as_bytes(std::span(pg::detoasted_bytes(*other))));
    protocol::Message saved(protocol::Kind::result, std::move(bytes));
    const auto options = saved.get<Options>();
    Group& group = state ? *reinterpret_cast<Group*>(DatumGetPointer(*state))
                         : *pg::make_in<Group>(context, options);
    check_same(group.options, options);
    group.is_cast = saved.get<bool>();
    group.nulls += saved.get<std::uint64_t>();
    if (!saved.exhausted()) {
        auto& kept = pg::kept_between_calls<Combining>(call);
        rows_of(group, saved.get<std::uint32_t>(), [&] {
            return kept.spill;
        }).load(saved, kept.files);
    }
    return PointerGetDatum(&group);
}

// A window goes on adding to the state afterwards.
QUARRY_FUNCTION(kmeans_final) {
    Notices& notices = Notices::of_aggregate(call);
    Group& group = *reinterpret_cast<Group*>(DatumGetPointer(call[0]));
    notices.skip_null(std::exchange(group.nulls, 0));
    if (!group.rows) return return_model(call, {});

    client::JobRecord record;
    const client::JobTimer timer(record);
    client::Activity activity("kmeans", "clustering");
    Options options = group.options;
    options.strategy = client::reduction_strategy();
    const GroupRows& rows = *group.rows;
    const auto here = [&] { return fit_here(options, {}, rows, record.stats); };
    const auto in_engine = [&] { return fit_in_engine(options, rows, activity, record.stats); };
    const Model model = is_small(options, rows) ? here() : client::with_fallback(in_engine, here);
    if (group.is_cast) check_precision(model, expected_rounding(model), "the aggregate's values");
    notices.review(model, options.k, rows.rows());
    return return_model(call, model);
}

}  // namespace quarry::kmeans
