// A function has one parallel mark, but whether workers can read a model depends on the model. So
// the planner is given a twin that is PARALLEL SAFE wherever that is true.
#include "extension/pg/function.h"

extern "C" {
#include <access/htup_details.h>
#include <catalog/pg_class.h>
#include <catalog/pg_proc.h>
#include <nodes/pathnodes.h>
#include <nodes/supportnodes.h>
#include <optimizer/planmain.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
}

namespace quarry::cognitive {
namespace {

// A view, a policy or a child table may need the leader as a temporary table does. A change in any
// of these makes a new plan, since a plan depends on the tables of its regclass constants.
bool workers_can_read(const Node* model) {
    const auto* constant = reinterpret_cast<const Const*>(model);
    if (!IsA(model, Const) || constant->constisnull) return false;
    HeapTuple row = SearchSysCache1(RELOID, constant->constvalue);
    if (!HeapTupleIsValid(row)) return false;
    const auto* table = reinterpret_cast<Form_pg_class>(GETSTRUCT(row));
    const bool plain = RELKIND_HAS_STORAGE(table->relkind) && !table->relrowsecurity &&
                       !table->relhassubclass && table->relpersistence != RELPERSISTENCE_TEMP;
    ReleaseSysCache(row);
    return plain;
}

// Found without its schema's name, which a view's user may have no right to use.
Oid twin_of(Oid function) {
    Oid* types = nullptr;
    int count = 0;
    get_func_signature(function, &types, &count);
    return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid,
                           CStringGetDatum(psprintf("parallel_%s", get_func_name(function))),
                           PointerGetDatum(buildoidvector(types, count)),
                           ObjectIdGetDatum(get_func_namespace(function)));
}

bool may_execute(Oid function) {
    return DatumGetBool(DirectFunctionCall2(has_function_privilege_id, ObjectIdGetDatum(function),
                                            CStringGetTextDatum("execute")));
}

}  // namespace

QUARRY_FUNCTION(model_support) {
    auto* request = reinterpret_cast<SupportRequestSimplify*>(DatumGetPointer(call[0]));
    if (!IsA(request, SupportRequestSimplify) || request->root == nullptr ||
        !request->root->glob->parallelModeOK) {
        return 0;
    }
    return pg::guard([&]() -> Datum {
        const Oid function = request->fcall->funcid;
        if (!workers_can_read(static_cast<Node*>(linitial(request->fcall->args)))) return 0;
        const Oid twin = twin_of(function);
        if (!OidIsValid(twin)) return 0;
        record_plan_function_dependency(request->root, function);
        record_plan_function_dependency(request->root, twin);
        request->root->glob->dependsOnRole = true;
        if (!may_execute(function) || !may_execute(twin)) return 0;
        auto* swapped = static_cast<FuncExpr*>(copyObjectImpl(request->fcall));
        swapped->funcid = twin;
        return PointerGetDatum(swapped);
    });
}

}  // namespace quarry::cognitive
