// CREATE INDEX.
#include "extension/am/method.h"
#include "extension/approximate/training.h"
#include "extension/source/index_rows.h"
#include "extension/storage/builder.h"
#include "extension/storage/catalog.h"
#include "extension/storage/options.h"
#include "extension/storage/pages.h"

namespace quarry::index {
namespace {

using approximate::Method;

void check_method(Relation index, Method method) {
    if (method != Method::exact && holds_tensors(index)) {
        throw Error(
            sqlstate::feature_not_supported,
            {.message = "an index of tensors is always exact", .hint = "Leave method out."});
    }
    if (method == Method::lsh && metric_of(index) != Metric::cosine) {
        throw Error(sqlstate::feature_not_supported,
                    {.message = "method lsh serves only the cosine distance",
                     .hint = "Use method = 'lists' for the other distances."});
    }
}

// One process's part in a build.
class BuildEncoder final : public TupleEncoder {
public:
    explicit BuildEncoder(Builder& builder, client::Worker* worker = nullptr)
        : builder_(builder), worker_(worker) {}

    void add(Tuple* const& tuple) override { builder_.add(*tuple); }
    void finish() override {
        if (worker_ != nullptr) worker_->report([&](protocol::Writer& out) { builder_.save(out); });
    }

    const char* worker_name() const override { return "build"; }
    void share(protocol::Writer& out) const override { builder_.share(out); }
    void combine(std::size_t /*worker*/, protocol::Message& report) override {
        builder_.combine(report);
    }

private:
    Builder& builder_;
    client::Worker* worker_;
};

// An exact index of few rows is left to fit its quantizer when it has more.
void fit_quantizer(IndexRows& rows, const Options& options, Builder& builder) {
    constexpr std::uint64_t kSampleRows = 128;
    const std::optional<std::uint32_t> dimensions = rows.live_length();
    if (!dimensions ||
        (options.method == Method::exact && rows.estimate_rows() < approximate::kMinQuantizedRows))
        return;
    std::vector<float> values;
    rows.read_sample({kSampleRows, options.seed}, [&](const Tuple& tuple) {
        if (values.size() < 2 * kSampleRows * *dimensions)
            values.insert(values.end(), tuple.value.begin(), tuple.value.end());
    });
    const auto count = static_cast<std::uint32_t>(values.size() / *dimensions);
    const TileView sample({*dimensions, count, count}, std::as_bytes(std::span(values)).data(),
                          nullptr);
    if (count > 0) builder.set_quantizer({metric_of(rows.index()), sample});
}

}  // namespace

QUARRY_WORKER(build) {
    IndexRows rows(worker);
    Builder builder(rows.index(), worker.arguments());
    BuildEncoder encoder(builder, &worker);
    rows.feed(worker, encoder);
}

IndexBuildResult* build(Relation table, Relation index, IndexInfo* info) {
    return pg::entry([&] {
        if (pg::call(RelationGetNumberOfBlocksInFork, index, MAIN_FORKNUM) != 0) {
            throw damaged(index, "it has pages before it is built");
        }
        const Options options = options_of(index);
        check_method(index, options.method);
        auto* result = static_cast<IndexBuildResult*>(pg::call(palloc, sizeof(IndexBuildResult)));
        client::Activity activity("index build", "sampling");
        IndexRows scan(table, index, info, activity);
        Builder builder(index, MAIN_FORKNUM);
        if (!holds_tensors(index)) {
            fit_quantizer(scan, options, builder);
            builder.expect_rows(scan.estimate_rows());
        }
        BuildEncoder encoder(builder);
        scan.feed(encoder);
        builder.finish();
        approximate::train_if_due(index, builder.meta(), approximate::Occasion::build);
        result->index_tuples = static_cast<double>(builder.meta().rows + builder.meta().nulls);
        result->heap_tuples = scan.table_rows();
        return result;
    });
}

void build_empty(Relation index) {
    pg::entry([&] { Builder(index, INIT_FORKNUM).finish(); });
}

}  // namespace quarry::index
