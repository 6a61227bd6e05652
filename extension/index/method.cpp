// What the access method can do, and what it costs.
#include "extension/index/method.h"

#include <limits>

#include "extension/index/catalog.h"
#include "extension/index/limit.h"
#include "extension/pg/function.h"
#include "extension/pg/vectors.h"
#include "extension/tensor/datum.h"

extern "C" {
#include <access/htup_details.h>
#include <catalog/pg_amop.h>
#include <catalog/pg_opclass.h>
#include <catalog/pg_type.h>
#include <commands/vacuum.h>
#include <nodes/pathnodes.h>
#include <optimizer/cost.h>
#include <optimizer/optimizer.h>
#include <utils/catcache.h>
#include <utils/lsyscache.h>
#include <utils/selfuncs.h>
#include <utils/syscache.h>
}

namespace quarry::index {

// The first row costs a pass over cached tiles, at a small fraction of what the operator costs per
// row. Every further row costs about one exact distance, and its place in a heap.
// NOLINTNEXTLINE(bugprone-easily-swappable-parameters): PostgreSQL's signature
void estimate_cost(PlannerInfo* root, IndexPath* path, double /*loops*/, Cost* startup, Cost* total,
                   Selectivity* selectivity, double* correlation, double* pages) {
    const IndexOptInfo* index = path->indexinfo;
    *selectivity = clauselist_selectivity(root, add_predicate_to_index_quals(path->indexinfo, NIL),
                                          static_cast<int>(index->rel->relid), JOIN_INNER, nullptr);
    *correlation = 0;
    *pages = 0;
    if (list_length(path->indexorderbys) != 1) {
        *startup = *total = std::numeric_limits<Cost>::infinity();
#if PG_VERSION_NUM >= 180000
        path->path.disabled_nodes = std::numeric_limits<int>::max() / 1024;
#endif
        return;
    }
    *startup = index->tuples * cpu_operator_cost / (is_approximate(root, path) ? 16 : 4);
    *total = *startup + index->tuples * (cpu_index_tuple_cost + 20 * cpu_operator_cost);
}

namespace {

// A class has exactly one operator, which orders vectors or tensors by a distance.
bool validate_class(Oid opclass) {
    const Oid family = get_opclass_family(opclass);
    CatCList* members = SearchSysCacheList1(AMOPSTRATEGY, ObjectIdGetDatum(family));
    const char* fault = nullptr;
    const Oid type = get_opclass_input_type(opclass);
    if (type != FLOAT4ARRAYOID &&
        !pg::entry([&] { return tensor::is_tensor_type(type) || pg::is_pgvector_type(type); })) {
        fault = "is not for real[], quarry.tensor, vector or halfvec";
    } else if (members->n_members != 1) {
        fault = "must have exactly one operator";
    } else {
        const auto* member = reinterpret_cast<Form_pg_amop>(GETSTRUCT(&members->members[0]->tuple));
        if (member->amoppurpose != AMOP_ORDER || member->amoplefttype != type ||
            member->amoprighttype != type || get_op_rettype(member->amopopr) != FLOAT8OID) {
            fault = "must order two of its values by a float8";
        }
    }
    ReleaseCatCacheList(members);
    if (fault != nullptr) {
        ereport(INFO, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
                errmsg("operator class %u of access method quarry %s", opclass, fault));
    }
    return fault == nullptr;
}

}  // namespace

QUARRY_FUNCTION(index_handler) {
    IndexAmRoutine* method = pg::guard([] { return makeNode(IndexAmRoutine); });
    method->amstrategies = kMetrics.size();
    method->amcanorderbyop = true;
    method->amoptionalkey = true;
    method->amcaninclude = true;
    method->amparallelvacuumoptions = VACUUM_OPTION_PARALLEL_BULKDEL;
    method->ambuild = build;
    method->ambuildempty = build_empty;
    method->aminsert = insert;
    method->ambulkdelete = bulk_delete;
    method->amvacuumcleanup = vacuum_cleanup;
    method->amcostestimate = estimate_cost;
    method->amoptions = parse_options;
    method->amvalidate = validate_class;
    method->ambeginscan = begin_scan;
    method->amrescan = rescan;
    method->amgettuple = get_tuple;
    method->amendscan = end_scan;
    return PointerGetDatum(method);
}

}  // namespace quarry::index
