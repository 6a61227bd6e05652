// What the access method can do.
#include "extension/am/method.h"

#include "extension/pg/function.h"
#include "extension/pg/vectors.h"
#include "extension/planner/cost.h"
#include "extension/storage/catalog.h"
#include "extension/storage/options.h"
#include "extension/storage/tensor_datum.h"

extern "C" {
#include <access/htup_details.h>
#include <catalog/pg_amop.h>
#include <catalog/pg_opclass.h>
#include <catalog/pg_type.h>
#include <commands/vacuum.h>
#include <utils/catcache.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
}

namespace quarry::index {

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
    method->amcostestimate = planner::estimate_cost;
    method->amoptions = parse_options;
    method->amvalidate = validate_class;
    method->ambeginscan = begin_scan;
    method->amrescan = rescan;
    method->amgettuple = get_tuple;
    method->amendscan = end_scan;
    return PointerGetDatum(method);
}

}  // namespace quarry::index
