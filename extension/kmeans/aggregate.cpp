// The aggregate quarry.kmeans.
#include "extension/client/settings.h"
#include "extension/kmeans/engine_fit.h"
#include "extension/kmeans/local_fit.h"
#include "extension/kmeans/model.h"
#include "extension/kmeans/notices.h"
#include "extension/pg/memory.h"
#include "extension/pg/vectors.h"

namespace quarry::kmeans {
namespace {

// Up to this many multiply-adds an iteration, the whole fit takes about as long here as opening a
// job.
constexpr double kMaxLocalWork = 8e6;

struct Group {
    Options options;
    std::optional<GroupRows> rows = std::nullopt;
    std::uint64_t nulls = 0;
};

Options next_options(pg::Call& call) {
    Options options{.k = next_k(call)};
    if (call.info()->nargs > 3) options.seed = DatumGetUInt64(call.next_required("seed"));
    if (call.info()->nargs > 4) options.metric = next_metric(call);
    return options;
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

std::shared_ptr<GroupRows::Pool> pool_of(const pg::Call& call) {
    using Shared = std::weak_ptr<GroupRows::Pool>;
    FmgrInfo& function = *call.info()->flinfo;
    if (function.fn_extra == nullptr) function.fn_extra = pg::make_in<Shared>(function.fn_mcxt);
    Shared& shared = *static_cast<Shared*>(function.fn_extra);
    std::shared_ptr<GroupRows::Pool> pool = shared.lock();
    if (!pool) shared = pool = std::make_shared<GroupRows::Pool>();
    return pool;
}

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
        rows.read([&](const Matrix& some) {
            pg::check_interrupts();
            for (std::size_t i = 0; i < some.rows(); ++i) fit.add(some.row(i));
        });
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
                         : *pg::make_in<Group>(context, options);
    check_same(group.options, options);

    if (const std::optional<Vector> row =
            vector ? pg::complete_real_vector(*vector) : std::nullopt) {
        if (!group.rows) {
            check_model_size(options.k, row->size());
            group.rows.emplace(pool_of(call), static_cast<std::uint32_t>(row->size()));
        }
        if (row->size() != group.rows->dimensions()) {
            throw pg::length_mismatch("vector", row->size(), "an earlier one",
                                      group.rows->dimensions());
        }
        group.rows->add(*row);
    } else {
        ++group.nulls;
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
    notices.review(model, options.k, rows.rows());
    return return_model(call, model);
}

}  // namespace quarry::kmeans
