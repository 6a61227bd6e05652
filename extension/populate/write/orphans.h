// Finds a new row that breaks a foreign key, by one query.
#pragma once

#include "extension/populate/target.h"

namespace quarry::populate {

// Where a load began. Its rows are those that this subtransaction has written since.
struct LoadStart {
    TransactionId transaction = InvalidTransactionId;
    CommandId command = InvalidCommandId;
};

// Raises the error that the key's trigger would. Older rows are no concern of the load's, even if
// they break the key, as they may after session_replication_role was replica. The parent's writers
// must be locked out, and the caller must be allowed to read the table and the parent's key.
void refuse_orphans(const Target& target, const ForeignKey& key, const LoadStart& start);

}  // namespace quarry::populate
