#include "extension/kmeans/notices.h"

#include <numeric>

#include "extension/pg/memory.h"

extern "C" {
#include <executor/executor.h>
}

namespace quarry::kmeans {

// An aggregate's own expression contexts are shut down after each group, so this takes another.
Notices& Notices::of_aggregate(const pg::Call& call) {
    FmgrInfo& function = *call.info()->flinfo;
    if (function.fn_extra != nullptr) return *static_cast<Notices*>(function.fn_extra);
    pg::group_context(call);
    EState* query = reinterpret_cast<PlanState*>(call.info()->context)->state;
    auto* notices = pg::make_in<Notices>(query->es_query_cxt);
    const ExprContextCallbackFunction report = [](Datum own) {
        pg::entry([&] { reinterpret_cast<const Notices*>(DatumGetPointer(own))->report(); });
    };
    pg::guard([&] {
        RegisterExprContextCallback(CreateExprContext(query), report, PointerGetDatum(notices));
    });
    function.fn_extra = notices;
    return *notices;
}

void Notices::review(const Model& model, std::uint32_t k, std::uint64_t rows) {
    skip_zero(rows - std::reduce(model.sizes.begin(), model.sizes.end()));
    if (model.sizes.empty() || model.sizes.size() == k || short_models_++ > 0) return;
    first_clusters_ = model.sizes.size();
    first_k_ = k;
}

void Notices::report() const {
    if (nulls_ + zeros_ > 0) {
        std::string text = "skipped ";
        if (nulls_ > 0) text += counted(nulls_, "row") + " with a NULL vector or a NULL coordinate";
        if (nulls_ > 0 && zeros_ > 0) text += ", and ";
        if (zeros_ > 0)
            text += counted(zeros_, "row") + " with a zero vector, which has no direction";
        pg::notice(text);
    }
    if (short_models_ == 0) return;
    const std::string text = concat("k is ", first_k_, ", but the rows have only ",
                                    counted(first_clusters_, "distinct point"));
    const std::string detail =
        short_models_ == 1
            ? concat("The model has ", counted(first_clusters_, "cluster"), ".")
            : concat(short_models_, " groups have fewer clusters than k. This was the first.");
    pg::guard([&] {
        ereport(WARNING, errmsg_internal("%s", text.c_str()),
                errdetail_internal("%s", detail.c_str()));
    });
}

}  // namespace quarry::kmeans
