// CREATE INDEX.
#include "extension/approximate/build.h"

#include "extension/am/method.h"
#include "extension/client/connection.h"
#include "extension/storage/catalog.h"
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

}  // namespace

IndexBuildResult* build(Relation table, Relation index, IndexInfo* info) {
    return pg::entry([&] {
        if (pg::call(RelationGetNumberOfBlocksInFork, index, MAIN_FORKNUM) != 0) {
            throw damaged(index, "it has pages before it is built");
        }
        const Options options = options_of(index);
        check_method(index, options.method);
        auto* result = static_cast<IndexBuildResult*>(pg::call(palloc, sizeof(IndexBuildResult)));
        client::Activity activity("index build", "scanning");
        IndexRows scan(table, index, info, activity);
        client::retrying([&] {
            Builder builder(index, MAIN_FORKNUM);
            approximate::build({options, metric_of(index), scan, builder, activity});
            result->index_tuples = static_cast<double>(builder.meta().rows + builder.meta().nulls);
        });
        result->heap_tuples = scan.table_rows();
        return result;
    });
}

void build_empty(Relation index) {
    pg::entry([&] { Builder(index, INIT_FORKNUM).finish(); });
}

}  // namespace quarry::index
