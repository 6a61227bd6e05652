#include "extension/pg/roles.h"

#include "extension/pg/settings.h"

extern "C" {
#include <catalog/pg_namespace.h>
#include <utils/acl.h>
#include <utils/guc.h>
#include <utils/lsyscache.h>
}

namespace quarry::pg {

bool may_use_schema(Oid schema, Oid role) {
#if PG_VERSION_NUM >= 160000
    return call(object_aclcheck, NamespaceRelationId, schema, role, AclMode{ACL_USAGE}) ==
           ACLCHECK_OK;
#else
    return call(pg_namespace_aclcheck, schema, role, AclMode{ACL_USAGE}) == ACLCHECK_OK;
#endif
}

void require_schema(Oid schema) {
    if (may_use_schema(schema)) return;
    guard([&] { aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_SCHEMA, get_namespace_name(schema)); });
}

bool may_use_schema_of(Relation relation) {
    return relation->rd_islocaltemp || may_use_schema(RelationGetNamespace(relation));
}

void require_schema_of(Relation relation) {
    if (!relation->rd_islocaltemp) require_schema(RelationGetNamespace(relation));
}

// After a PostgreSQL error, the abort undoes all this.
AsOwner::AsOwner(Oid owner) : settings_(NewGUCNestLevel()) {
    GetUserIdAndSecContext(&user_, &context_);
    SetUserIdAndSecContext(owner, context_ | SECURITY_LOCAL_USERID_CHANGE |
                                      SECURITY_RESTRICTED_OPERATION | SECURITY_NOFORCE_RLS);
    Settings::set("search_path", "pg_catalog, pg_temp");
}

AsOwner::~AsOwner() {
    release([&] {
        AtEOXact_GUC(false, settings_);
        SetUserIdAndSecContext(user_, context_);
    });
}

}  // namespace quarry::pg
