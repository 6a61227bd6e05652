// Who may look into a schema, and running as another role.
#pragma once

#include "extension/pg/guard.h"

namespace quarry::pg {

// An OID can be passed as a number, which skips the check that looking a name up would make.
bool may_use_schema(Oid schema, Oid role = GetUserId());
void require_schema(Oid schema);

// The session's own temporary tables need no privilege on their schema.
bool may_use_schema_of(Relation relation);
void require_schema_of(Relation relation);

// While it lives, the session is a table's owner, under the restrictions of ANALYZE. So whatever
// the table's definition calls has no rights but those of the role that wrote it.
class AsOwner {
public:
    explicit AsOwner(Oid owner);
    AsOwner(const AsOwner&) = delete;
    AsOwner& operator=(const AsOwner&) = delete;
    ~AsOwner();

private:
    Oid user_ = InvalidOid;
    int context_ = 0;
    int settings_;
};

}  // namespace quarry::pg
