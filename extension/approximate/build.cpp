#include "extension/approximate/build.h"

#include <cmath>
#include <unordered_set>

#include "extension/approximate/build_encoder.h"
#include "extension/client/settings.h"
#include "extension/kmeans/engine_fit.h"
#include "extension/kmeans/local_fit.h"
#include "extension/pg/heap.h"
#include "kernels/core/random.h"

extern "C" {
#include <miscadmin.h>
}

namespace quarry::approximate {
namespace {

using index::Tuple;

constexpr auto kOrderStream = static_cast<random::Stream>(2103);

// More rows or iterations balance the lists a little better, and spare a search no probe.
constexpr std::uint64_t kTrainingRowsPerList = 48;
constexpr std::uint64_t kMinTrainingRows = 8192;
constexpr std::uint32_t kIterations = 10;

std::size_t memory_bytes() { return static_cast<std::size_t>(maintenance_work_mem) * kKiB; }

// A few rows at random: the calibration's queries, and the centroids to start from.
class FirstSample {
public:
    explicit FirstSample(const Build& build) : build_(build) {
        const double rows = build.scan.estimate_rows();
        // Any row tells their length, and so how many may be held.
        for (std::uint64_t wanted = 8; rows > 0 && dimensions_ == 0 && wanted < 1 << 20;
             wanted *= 32) {
            build.scan.read_sample({wanted, 0},
                                   [&](const Tuple& tuple) { dimensions_ = tuple.dimensions(); });
        }
        if (dimensions_ == 0) return;
        lists_ = build.options.method == Method::lists ? lists_for(rows) : 0;
        if (build.options.method == Method::lists && lists_ == 0) return;
        draw();
    }

    std::uint32_t dimensions() const { return dimensions_; }
    Matrix queries() const { return Matrix{values_, std::max(dimensions_, 1U)}.slice(0, queries_); }
    Matrix seeds() const {
        return Matrix{values_, std::max(dimensions_, 1U)}.slice(queries_, lists_);
    }
    bool is_query(const ItemPointerData& tid) const { return query_ids_.contains(pg::id_of(tid)); }

private:
    std::size_t row_bytes() const { return dimensions_ * sizeof(float); }

    // The sample and the centroids are held a few times over, here and in the engine.
    std::uint32_t lists_for(double rows) const {
        const std::uint32_t given = build_.options.lists;
        const auto most = static_cast<std::uint32_t>(std::min<std::size_t>(
            std::min(std::max(memory_bytes(), 4 * kMiB) / 4,
                     client::cluster_settings().host_bytes / 16) /
                row_bytes(),
            std::min<std::size_t>(index::kMaxLists, kmeans::kMaxCentroidValues / dimensions_)));
        if (given == 0) {
            return rows < kMinListedRows
                       ? 0
                       : std::min(most, static_cast<std::uint32_t>(std::lround(std::sqrt(rows))));
        }
        const auto wanted = static_cast<std::uint32_t>(std::min<double>(given, rows));
        if (wanted <= most) return wanted;
        throw Error(sqlstate::configuration_limit_exceeded,
                    {concat(given, " lists are too many for the memory of this build"),
                     concat("Their centroids take ", ceil_div(wanted * row_bytes(), kMiB), " MB."),
                     concat("Use at most ", most,
                            ", or raise maintenance_work_mem to 4 times that size and "
                            "quarry.host_memory to 16 times.")});
    }

    // It asks for more than it wants, and keeps those that hash lowest.
    void draw() {
        const std::size_t fit = client::cluster_settings().job_bytes() / 4 / row_bytes();
        const std::size_t queries =
            std::clamp<std::size_t>(fit, Calibration::kMinQueries + 28, Calibration::kQueries);
        const std::size_t wanted = queries + lists_;
        struct Drawn {
            std::uint64_t hash;
            std::uint64_t id;
            std::vector<float> values;
        };
        std::vector<Drawn> heap;
        const std::uint64_t seed = build_.options.seed;
        build_.scan.read_sample({wanted * 3 / 2, seed}, [&](const Tuple& tuple) {
            if (build_.metric != Metric::l2 && norm(tuple.value) == 0) return;
            const std::uint64_t id = pg::id_of(tuple.tid);
            heap.push_back({random::words({seed, kOrderStream, id}, 0).first,
                            id,
                            {tuple.value.begin(), tuple.value.end()}});
            std::ranges::push_heap(heap, {}, &Drawn::hash);
            if (heap.size() <= wanted) return;
            std::ranges::pop_heap(heap, {}, &Drawn::hash);
            heap.pop_back();
        });
        std::ranges::sort_heap(heap, {}, &Drawn::hash);

        // Lists are trained without the queries, which must leave enough rows for that.
        lists_ = static_cast<std::uint32_t>(std::min<std::size_t>(lists_, heap.size()));
        queries_ = std::min(queries, heap.size() - lists_);
        if (lists_ != 0)
            queries_ =
                std::min(queries_, static_cast<std::size_t>(build_.scan.estimate_rows() / 2));
        if (queries_ < Calibration::kMinQueries) queries_ = 0;
        for (std::size_t i = 0; i < queries_ + lists_; ++i) {
            if (i < queries_) query_ids_.insert(heap[i].id);
            append<float>(values_, heap[i].values);
        }
    }

    const Build& build_;
    std::uint32_t dimensions_ = 0;
    std::uint32_t lists_ = 0;
    std::size_t queries_ = 0;
    BigVector<float> values_;
    std::unordered_set<std::uint64_t> query_ids_;
};

// There may be fewer centroids than seeds, if there are fewer distinct rows.
BigVector<float> train(const Build& build, const FirstSample& sample, protocol::JobStats& stats) {
    const Matrix seeds = sample.seeds();
    const kmeans::Options options{.metric = clustering_metric(build.metric),
                                  .k = static_cast<std::uint32_t>(seeds.rows()),
                                  .max_iterations = kIterations,
                                  .seed = build.options.seed};
    const std::uint64_t rows = std::max(kMinTrainingRows, kTrainingRowsPerList * options.k);
    build.activity.begin("sampling", rows);
    const auto run = [&](auto&& fit) {
        build.scan.read_sample({rows, build.options.seed + 1}, [&](const Tuple& tuple) {
            if (!sample.is_query(tuple.tid)) fit.add(tuple.value);
        });
        return fit.run(stats).centroids;
    };
    return client::with_fallback(
        [&] { return run(kmeans::EngineFit(options, seeds, build.activity)); },
        [&] { return run(kmeans::LocalFit(options, seeds)); });
}

}  // namespace

void build(const Build& build) {
    BuildEncoder encoder(build.builder);
    if (build.options.method == Method::exact) {
        build.scan.feed(encoder);
        return build.builder.finish();
    }

    client::JobRecord record;
    const client::JobTimer timer(record);
    build.activity.begin("sampling", 0);
    const FirstSample sample(build);
    Tagging tagging{build.metric, {}};
    BigVector<float> arrays;
    if (build.options.method == Method::lsh) {
        tagging.hashing = {build.options.seed, build.options.bits};
    } else if (sample.seeds().rows() > 0) {
        arrays = train(build, sample, record.stats);
        const Matrix centroids{arrays, sample.dimensions()};
        tagging.lists = static_cast<std::uint32_t>(centroids.rows());
        for (std::size_t i = 0; i < tagging.lists; ++i)
            build.builder.add_centroid(centroids.row(i));
    }
    append(arrays, sample.queries().values);
    tagging.hashing.dimensions = sample.dimensions();
    const std::size_t held = std::min(memory_bytes() / 2, 2 * arrays.size() * sizeof(float));
    if (tagging.lists != 0 || tagging.hashing.bits != 0)
        encoder.tag(tagging, arrays, memory_bytes() - held, build.activity);
    build.scan.feed(encoder);
    build.builder.finish(encoder.finish_tags(build.activity, record.stats));
}

}  // namespace quarry::approximate
