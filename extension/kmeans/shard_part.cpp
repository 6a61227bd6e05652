#include "extension/kmeans/shard_part.h"

#include <map>

#include "extension/client/settings.h"
#include "extension/kmeans/model.h"
#include "extension/pg/memory.h"
#include "kernels/kmeans/fit.h"
#include "kernels/kmeans/step.h"

extern "C" {
#include <funcapi.h>
}

namespace quarry::shards {

using kmeans::Order;

void PartOptions::put(Packer& out) const {
    out.put_count(options.metric == Metric::cosine ? 1 : 0);
    out.put_count(options.k);
    out.put_count(options.restarts);
    out.put_count(options.seed);
    out.put_count(has_initial ? 1 : 0);
}

PartOptions PartOptions::get(Unpacker& in) {
    const kmeans::Options options{
        .metric = in.get_flag() ? Metric::cosine : Metric::l2,
        .k = static_cast<std::uint32_t>(in.get_count(kmeans::kMaxClusters)),
        .restarts = static_cast<std::uint32_t>(in.get_count(INT32_MAX)),
        .seed = in.get_count(),
        .strategy = client::reduction_strategy()};
    if (options.k == 0) throw in.malformed();
    return {options, in.get_flag()};
}

void PartTotals::put(Packer& out) const {
    for (const std::uint64_t count : {rows, skipped, std::uint64_t{dimensions}, hash_counts.size()})
        out.put_count(count);
    for (const auto& [hash, count] : hash_counts) {
        out.put(hash);
        out.put_count(count);
    }
}

PartTotals PartTotals::get(Unpacker& in) {
    PartTotals totals{in.get_count(INT64_MAX), in.get_count(INT64_MAX),
                      static_cast<std::uint32_t>(in.get_count(kMaxDimensions))};
    if ((totals.rows == 0) != (totals.dimensions == 0)) throw in.malformed();
    for (std::uint64_t left = in.get_count(totals.rows); left > 0; --left) {
        const kmeans::Sample::HashCount hash_count{in.get<std::uint64_t>(),
                                                   in.get_count(totals.rows)};
        if (hash_count.count == 0 ||
            (!totals.hash_counts.empty() && hash_count.hash <= totals.hash_counts.back().hash))
            throw in.malformed();
        totals.hash_counts.push_back(hash_count);
    }
    return totals;
}

void Part::put_arguments(protocol::Writer& out) const {
    out.put(kmeans::sample_capacity(options(), dimensions(), has_initial_));
}

protocol::Message Part::step(const Order& order, std::span<const float> centroids) {
    return loaded_job()->step([&](protocol::Writer& out) { out.put(order).lend_array(centroids); });
}

PartTotals Part::read(const kmeans::Source& source) {
    const auto [skipped, rounding] = source.read(*this);
    rounding_ = rounding;
    column_ = source.vector();
    if (loaded_job() == nullptr) return {.skipped = skipped};
    protocol::Message found = step({Order::Kind::hash_counts}, {});
    const auto hash_counts = found.get_array<kmeans::Sample::HashCount>();
    activity().begin("clustering", 0);
    return {rows(), skipped, dimensions(), {hash_counts.begin(), hash_counts.end()}};
}

PartialResult Part::carry_out(const Order& order, std::span<const float> centroids) {
    protocol::Message found = step(order, centroids);
    found.get_array<kmeans::Sample::HashCount>();
    PartialResult partial_result;
    append(partial_result.numbers, found.get_array<double>());
    append(partial_result.rows, found.get_array<float>());
    if (rounding_ > 0 && order.kind == Order::Kind::sums) {
        last_ = {{options().metric, dimensions()}};
        append(last_.centroids, centroids);
        kmeans::Step{last_.metric, last_.matrix(), partial_result.numbers}.describe(last_);
    }
    return partial_result;
}

protocol::JobStats Part::finish() {
    if (!last_.sizes.empty()) kmeans::check_precision(last_, rounding_, column_);
    protocol::JobStats stats;
    loaded_job()->finish(stats);
    return stats;
}

Parameter order_request(const Order& order, std::span<const float> centroids) {
    Request out;
    out.put_count(1);
    out.put_count(static_cast<std::uint64_t>(order.kind));
    out.put_count(order.count);
    out.put(order.shift.largest);
    out.put_count(order.shift.cluster);
    out.put(order.shift.others);
    out.put_array(centroids);
    return out.parameter();
}

Parameter finish_request() {
    Request out;
    out.put_count(0);
    return out.parameter();
}

namespace {

// A part, between the calls that give it orders. Its cursor's memory context destroys it, after an
// error too.
class HeldPart {
public:
    HeldPart() : number_(++last_number_) { all_.emplace(number_, this); }
    HeldPart(const HeldPart&) = delete;
    HeldPart& operator=(const HeldPart&) = delete;
    ~HeldPart() { all_.erase(number_); }

    Datum open(const kmeans::Source& source, const PartOptions& options) {
        const PartTotals totals = client::retrying([&] {
            activity_.begin("reading rows", source.estimated_rows());
            part_ = nullptr;
            part_ = std::make_unique<Part>(options, activity_);
            return part_->read(source);
        });
        ready_ = totals.rows > 0;
        Reply out;
        out.put_count(number_);
        totals.put(out);
        return out.done();
    }

    // Only the role that had the privileges to read the rows finds it.
    static HeldPart& numbered(std::uint64_t number) {
        const auto found = all_.find(number);
        if (found != all_.end() && found->second->role_ == GetUserId() && found->second->ready_)
            return *found->second;
        throw Error(sqlstate::object_not_in_prerequisite_state,
                    {.message = concat("there is no open part of a fit with number ", number),
                     .hint = "This function is for quarry on another server to call."});
    }

    // A step that fails leaves the engine in the middle of it, so no other may follow.
    void step(Received& in, Reply& out) {
        ready_ = false;
        try {
            if (!in.get_flag()) {
                const protocol::JobStats stats = part_->finish();
                out.put_count(1);
                return out.put_stats(stats);
            }
            BigVector<float> centroids;
            const Order order = get_order(in, centroids);
            const PartialResult partial_result = part_->carry_out(order, centroids);
            out.put_count(1);
            out.put_array<double>(partial_result.numbers);
            out.put_array<float>(partial_result.rows);
            ready_ = true;
        } catch (const protocol::Disconnected&) {
            out.put_count(0);
        }
    }

private:
    Order get_order(Received& in, BigVector<float>& centroids) const {
        using Kind = Order::Kind;
        const Order order{
            static_cast<Kind>(in.get_count(static_cast<std::uint64_t>(Kind::farthest))),
            static_cast<std::uint32_t>(in.get_count(UINT32_MAX)),
            {in.get<double>(), in.get_count(), in.get<double>()}};
        in.get_array(centroids);
        const kmeans::Options& options = part_->options();
        const bool sound =
            order.kind == Kind::sums
                ? order.shift.largest >= 0 && order.shift.others >= 0 &&
                      are_centroids({centroids, part_->dimensions()}, options.metric) &&
                      !centroids.empty() && centroids.size() / part_->dimensions() <= options.k
                : order.kind != Kind::farthest || order.count - 1 < kmeans::kMaxReseeded;
        if (!sound) throw in.malformed();
        return order;
    }

    static inline std::map<std::uint64_t, HeldPart*> all_;
    static inline std::uint64_t last_number_ = 0;

    std::uint64_t number_;
    Oid role_ = GetUserId();
    client::Activity activity_{"shard_kmeans", "reading rows"};
    std::unique_ptr<Part> part_;
    bool ready_ = false;
};

}  // namespace

bool are_centroids(const kmeans::Matrix& rows, Metric metric) {
    if (rows.values.size() % rows.dimensions != 0 || !all_finite(rows.values)) return false;
    for (std::size_t i = 0; metric == Metric::cosine && i < rows.rows(); ++i) {
        if (norm(rows.row(i)) == 0) return false;
    }
    return true;
}

// quarry.shard_kmeans_open(source, {vector[, key]}, request). It returns one row, and holds the
// part until it is asked for another.
QUARRY_FUNCTION(shard_kmeans_open) {
    FunctionCallInfo fcinfo = call.info();
    if (!SRF_IS_FIRSTCALL()) {
        return pg::guard([&]() -> Datum {
            FuncCallContext* set = SRF_PERCALL_SETUP();
            SRF_RETURN_DONE(set);
        });
    }
    Arguments given(call, 1);
    const PartOptions options = PartOptions::get(given.request);
    kmeans::Source::Arguments named{given.source, {"columns", given.columns[0]}, true};
    if (given.columns.size() > 1) named.key = given.columns[1];
    const kmeans::Source source(named);
    FuncCallContext* set = pg::guard([&] { return SRF_FIRSTCALL_INIT(); });
    const Datum row = pg::make_in<HeldPart>(set->multi_call_memory_ctx)->open(source, options);
    SRF_RETURN_NEXT(set, row);
}

// quarry.shard_kmeans_step(part, request)
QUARRY_FUNCTION(shard_kmeans_step) {
    HeldPart& part = HeldPart::numbered(DatumGetUInt64(call.next_required("part")));
    Received request(call.next_required("request"));
    Reply out(call);
    part.step(request, out);
    return out.done();
}

}  // namespace quarry::shards
