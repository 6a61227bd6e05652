#include "extension/search/approximate.h"

#include <cmath>

#include "extension/client/settings.h"
#include "extension/job/job.h"
#include "extension/search/signatures.h"
#include "extension/storage/catalog.h"

namespace quarry::approximate {
namespace {

using search::Hits;
using search::Round;

// A search with a filter takes this many times the rows, and keeps those that pass.
constexpr std::uint32_t kFilterFactor = 4;

std::optional<Plan> plan_lists(const index::Reader& index, double depth,
                               const client::Effort& effort) {
    const index::Meta& meta = index.meta();
    if (meta.listed_rows == 0 || depth >= static_cast<double>(meta.rows)) return std::nullopt;
    if (effort.probes != 0) {
        return effort.probes < meta.lists ? std::optional(Plan{{meta.lists, effort.probes}, {}})
                                          : std::nullopt;
    }
    // Where rows have gone, as many neighbours reach as far as more did at the build.
    const double thinning =
        static_cast<double>(meta.built_rows) / static_cast<double>(meta.listed_rows);
    depth *= thinning;
    const Calibration calibration = index::PageReader(index.relation()).calibration();
    const std::optional<double> need = calibration.need({effort.target_recall, depth});
    if (!need) return std::nullopt;
    const double probes =
        std::ceil(std::max(*need, 1.0) * std::max(1.0, depth / Calibration::kDepths.back()));
    if (probes > meta.lists / 2.0) return std::nullopt;
    return Plan{{meta.lists, static_cast<std::uint32_t>(probes)},
                {},
                Plan::Farthest{calibration.farthest_at(thinning), calibration.farthest_at(depth)}};
}

// The binomial's own quantile holds for any rows and queries, on average over the planes. The
// calibration makes up for planes that happen to suit these rows badly.
std::optional<Plan> plan_signatures(const index::Reader& index, std::uint64_t depth,
                                    const client::Effort& effort) {
    const index::Meta& meta = index.meta();
    if (depth > kMaxHammingDepth || depth >= meta.rows || effort.probes >= meta.bits)
        return std::nullopt;
    Plan plan{{}, {{meta.bits, 0, effort.probes}, static_cast<std::uint32_t>(depth), UINT64_MAX}};
    if (effort.probes != 0) return plan;
    const Calibration calibration = index::PageReader(index.relation()).calibration();
    const double measured =
        calibration.need({effort.target_recall, static_cast<double>(depth)}).value_or(0);
    plan.hamming.reach.deviations =
        static_cast<float>(std::max(normal_quantile(effort.target_recall), measured));
    // Scoring a row costs about as much as an exact search spends on 32.
    plan.hamming.most_rows = std::max<std::uint64_t>(32 * kKiB, meta.rows / 32);
    return plan;
}

Hits run_job(const Round& round, const search::IndexSource& source, const Plan& plan,
             client::Activity& activity, protocol::JobStats& total) {
    const index::Meta& meta = source.reader->meta();
    const bool lists = meta.method == Method::lists;
    const std::vector<Word> words =
        lists ? std::vector<Word>()
              : signatures(round.queries.values, {meta.seed, meta.bits, meta.dimensions});
    const auto put_arguments = [&](protocol::Writer& out) {
        if (lists) {
            out.put(plan.probing);
        } else {
            out.put(plan.hamming).put(client::search_effort().probes != 0).put_array<Word>(words);
        }
        search::SearchArguments{round.spec, {}, round.queries}.put(out);
    };
    return client::scanning([&](bool whole_tiles) {
        client::EngineJob job(lists ? kListsJob : kLshJob, put_arguments, activity);
        job.scan(*source.reader, {.id_base = source.id_base,
                                  .whole_tiles = whole_tiles,
                                  .last = true,
                                  .by_list = lists});
        protocol::JobStats stats;
        protocol::Message result = job.finish(stats);
        stats.rows = std::min(stats.rows, meta.rows - std::min(meta.rows, total.rows));
        stats.lists_probed = round.size() * plan.probing.probes;
        total += stats;
        return Hits(result);
    });
}

bool is_settled(const Round& round, const Plan& plan, const Hits& hits, std::size_t query) {
    if (hits.count(query) < round.spec.k) return false;
    const Vector vector = round.queries.at(query, round.spec.dimensions);
    const auto within = [&](std::size_t hit, double farthest) {
        return comparable(round.spec.metric, hits.rank(hit).distance, vector) <= farthest;
    };
    return !plan.farthest || (within(hits.end(query) - 1, plan.farthest->last) &&
                              within(hits.begin(query), plan.farthest->nearest));
}

}  // namespace

std::optional<Plan> plan_for(const index::Reader& index, std::uint64_t depth) {
    const client::Effort effort = client::search_effort();
    if (effort.exact() || index.meta().method == Method::exact) return std::nullopt;
    return index.meta().method == Method::lists
               ? plan_lists(index, static_cast<double>(depth), effort)
               : plan_signatures(index, depth, effort);
}

std::optional<Hits> try_round(const Round& round, const search::Sources& source,
                              client::Activity& activity, protocol::JobStats& stats) {
    const search::IndexSource& index = source.indexes.front();
    if (!round.depth || index.reader->meta().method == Method::exact ||
        index::metric_of(index.reader->relation()) != round.spec.metric) {
        return std::nullopt;
    }
    const std::uint32_t factor = source.filter ? kFilterFactor : 1;
    std::optional<Plan> plan = plan_for(*index.reader, *round.depth * factor);
    if (!plan) return std::nullopt;
    Probing& probing = plan->probing;
    probing.probes *= round.widening;
    if (round.widening > 1 && (probing.probes == 0 || probing.probes > probing.lists / 8))
        return std::nullopt;
    Round part = round;
    part.spec.k *= factor;
    part.spec.with_payloads |= source.filter != nullptr;

    const std::size_t dimensions = round.spec.dimensions;
    const std::size_t query_bytes =
        search::query_bytes(part.spec, dimensions) +
        (plan->probing.probes != 0 ? plan->probing.query_bytes(dimensions)
                                   : HammingSearch::state_bytes(part.spec.k));
    const std::size_t most = client::cluster_settings().job_bytes() / query_bytes;
    if (most == 0) return std::nullopt;
    const std::size_t batch = ceil_div(round.size(), ceil_div(round.size(), most));

    Hits all;
    for (std::size_t first = 0; first < round.size(); first += batch) {
        const std::size_t count = std::min(batch, round.size() - first);
        part.queries = {round.queries.values.subspan(first * dimensions, count * dimensions)};
        const Hits hits = run_job(part, index, *plan, activity, stats);
        for (std::size_t query = 0; query < count; ++query) {
            all.add_query(
                hits, query,
                {is_settled(part, *plan, hits, query) ? round.spec.k : 0, source.filter.get()});
        }
    }
    return all;
}

}  // namespace quarry::approximate
