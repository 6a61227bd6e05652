#include "extension/populate/write/foreign_checks.h"

#include "extension/pg/roles.h"

extern "C" {
#include <catalog/pg_inherits.h>
#include <catalog/pg_trigger.h>
#include <commands/trigger.h>
#include <utils/acl.h>
}

namespace quarry::populate {
namespace {

// A query checks the table's old rows too, some ten times as fast as a trigger checks a new one.
constexpr std::int64_t kMaxOldRowsForEach = 10;

bool is_check_of(const Trigger& trigger, const ForeignKey& key) {
    if (RI_FKey_trigger_type(trigger.tgfoid) != RI_TRIGGER_FK) return false;
    Oid constraint = trigger.tgconstraint;
    while (constraint != key.constraint && constraint != InvalidOid)
        constraint = constraint_row(constraint).conparentid;
    return constraint == key.constraint;
}

// The check reads system columns of the table, which takes the privilege for all of it.
bool may_read_keys(const Target& target, const ForeignKey& key, Relation parent) {
    std::vector<AttrNumber> numbers;
    numbers.reserve(key.parent_columns.size());
    for (const std::string& name : key.parent_columns)
        numbers.push_back(pg::named_column(parent, name).number);
    return pg::call(pg_class_aclcheck, target.oid(), GetUserId(), AclMode{ACL_SELECT}) ==
               ACLCHECK_OK &&
           pg::may_use_schema_of(parent) && pg::may_select(parent, numbers) &&
           !pg::under_row_security(target.relation()) && !pg::under_row_security(parent);
}

bool can_check(const Target& target, const ForeignKey& key, Relation parent) {
    const auto fires = [&](const Trigger& trigger) {
        return TRIGGER_FOR_INSERT(trigger.tgtype) && trigger.tgenabled == TRIGGER_FIRES_ON_ORIGIN &&
               is_check_of(trigger, key);
    };
    // A partition's trigger can be disabled by itself.
    const auto has_it = [&](const pg::OpenRelation& leaf) {
        return std::ranges::any_of(triggers_of(leaf->trigdesc), fires);
    };
    return key.checkable && SessionReplicationRole != SESSION_REPLICATION_ROLE_REPLICA &&
           std::ranges::all_of(leaves_of(target), has_it) && may_read_keys(target, key, parent);
}

// Only a whole schema's load waits.
bool lock_out_writers(Oid parent, Locking locking) {
    return pg::guard([&] {
        const List* tables = find_all_inheritors(parent, AccessShareLock, nullptr);
        int locked = 0;
        for (; locked < list_length(tables); ++locked) {
            if (locking == Locking::always) {
                LockRelationOid(list_nth_oid(tables, locked), ShareLock);
            } else if (!ConditionalLockRelationOid(list_nth_oid(tables, locked), ShareLock)) {
                break;
            }
        }
        if (locked == list_length(tables)) return true;
        while (locked > 0) UnlockRelationOid(list_nth_oid(tables, --locked), ShareLock);
        return false;
    });
}

// It moves on only after something was written.
CommandId settled_command() {
    pg::call(CommandCounterIncrement);
    return pg::call(GetCurrentCommandId, false);
}

}  // namespace

bool may_lock_out_writers(Oid table) {
    return pg::call(pg_class_aclcheck, table, GetUserId(),
                    AclMode{ACL_UPDATE | ACL_DELETE | ACL_TRUNCATE}) == ACLCHECK_OK;
}

// Above READ COMMITTED a trigger judges by the transaction's snapshot and the query by the latest.
// So there the query must not be a matter of the number of rows.
ForeignChecks::ForeignChecks(const Job& job, Locking locking) : job_(job) {
    if (IsolationUsesXactSnapshot() && locking != Locking::always) return;
    for (const ForeignKey& key : job.target.foreign_keys) {
        const pg::OpenRelation parent(key.parent);
        if (may_lock(parent.get(), locking) && may_lock_out_writers(key.parent) &&
            can_check(job.target, key, parent.get()) && lock_out_writers(key.parent, locking)) {
            keys_.push_back({&key});
        }
    }
    if (!keys_.empty()) start_ = {pg::call(GetCurrentTransactionId), settled_command()};
}

// A key that was copied from a locked parent needs no check, provided that it was read with a
// snapshot from after the lock, that no trigger changes it, and that nothing else is written
// meanwhile. A deferrable key that may not hold by construction can yet be mended before the
// transaction ends, and a trigger of the table's own may mend any key before the statement does.
void ForeignChecks::take_on(Rows& rows) {
    if (keys_.empty()) return;
    bool rewritten = false;
    bool followed = false;
    for (const pg::OpenRelation& leaf : leaves_of(job_.target)) {
        for (const Trigger& trigger : triggers_of(leaf->trigdesc)) {
            if (!TRIGGER_FOR_INSERT(trigger.tgtype) || trigger.tgisinternal) continue;
            (TRIGGER_FOR_BEFORE(trigger.tgtype) ? rewritten : followed) |=
                TRIGGER_FOR_ROW(trigger.tgtype);
        }
    }
    const bool undisturbed =
        !rewritten && !IsolationUsesXactSnapshot() && settled_command() == start_.command;
    for (Key& key : keys_) key.copied = undisturbed && rows.parents().copies_keys(*key.key);
    std::erase_if(keys_, [&](const Key& key) {
        const auto refers = [&](std::size_t column) {
            return use_of(job_.target.columns[column]) == Use::reference;
        };
        const bool constructed = !rewritten && !key.key->repeats_a_column() &&
                                 std::ranges::any_of(key.key->columns, refers);
        return !key.copied && (job_.rows < job_.existing / kMaxOldRowsForEach ||
                               (!constructed && (key.key->deferrable || followed)));
    });
    for (Key& key : keys_) key.watched = undisturbed && !key.copied && watch(*key.key, rows);
    pg::call(GetCurrentCommandId, true);
}

// It reads the parent only if that is small beside the load.
bool ForeignChecks::watch(const ForeignKey& key, Rows& rows) const {
    const TargetColumn& column = job_.target.columns[key.columns[0]];
    const pg::OpenRelation parent(key.parent);
    if (key.columns.size() > 1 || key.ahead || key.closing || !column.supplied() ||
        !column.is_integer() || parent->rd_rel->relkind != RELKIND_RELATION ||
        !pg::is_integer(pg::named_column(parent.get(), key.parent_columns[0]).type) ||
        pg::size_of(parent.get()) / kKiB > static_cast<std::uint64_t>(job_.rows))
        return false;
    const std::optional<Span> span = consecutive_keys(
        "SELECT " + pg::identifier(key.parent_columns[0]) + pg::rows_of(key.parent));
    if (!span) return false;
    rows.watches.push_back({job_.target.place_of(column), *span});
    return true;
}

bool ForeignChecks::replaces(const Trigger& trigger) const {
    return std::ranges::any_of(keys_,
                               [&](const Key& key) { return is_check_of(trigger, *key.key); });
}

bool ForeignChecks::has_taken_on(const ForeignKey& key) const {
    return std::ranges::count(keys_, &key, &Key::key) > 0;
}

bool ForeignChecks::leaves_any_to_triggers() const {
    return std::ranges::any_of(job_.target.foreign_keys, [&](const ForeignKey& key) {
        return key.constraint != InvalidOid && !has_taken_on(key);
    });
}

bool ForeignChecks::triggers_look_ahead() const {
    return std::ranges::any_of(job_.target.foreign_keys, [&](const ForeignKey& key) {
        return key.ahead && !has_taken_on(key);
    });
}

void ForeignChecks::note_end(const Rows& rows) {
    const bool undisturbed = pg::call(GetCurrentCommandId, false) == start_.command;
    for (Key& key : keys_)
        key.copied = undisturbed && (key.copied || (key.watched && !rows.has_strayed()));
}

void ForeignChecks::verify(bool ahead) const {
    for (const auto& [key, copied, watched] : keys_) {
        if (copied || key->ahead != ahead) continue;
        const client::Activity activity(job_.name, "checking foreign keys");
        const pg::OpenRelation parent(key->parent);
        if (!may_read_keys(job_.target, *key, parent.get())) {
            throw Error(sqlstate::insufficient_privilege,
                        {concat("the privileges to check ", pg::quoted(key->name),
                                " were lost during the load")});
        }
        refuse_orphans(job_.target, *key, start_);
    }
}

}  // namespace quarry::populate
