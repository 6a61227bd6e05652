#include "extension/populate/foreign_checks.h"

extern "C" {
#include <catalog/pg_inherits.h>
#include <catalog/pg_trigger.h>
#include <commands/trigger.h>
#include <utils/acl.h>
}

namespace quarry::populate {
namespace {

// A query checks the table's old rows too, some ten times as fast as a trigger checks a new one.
constexpr std::int64_t kMostOldRowsForEach = 10;

bool is_check_of(const Trigger& trigger, const ForeignKey& key) {
    if (RI_FKey_trigger_type(trigger.tgfoid) != RI_TRIGGER_FK) return false;
    Oid constraint = trigger.tgconstraint;
    while (constraint != key.constraint && constraint != InvalidOid)
        constraint = constraint_row(constraint).conparentid;
    return constraint == key.constraint;
}

bool may_read(Relation table, const std::vector<std::string>& names) {
    std::vector<AttrNumber> numbers;
    numbers.reserve(names.size());
    for (const std::string& name : names) numbers.push_back(pg::named_column(table, name).number);
    return pg::may_select(table, numbers) && !pg::under_row_security(table);
}

bool can_check(const Target& target, const ForeignKey& key, Relation parent) {
    const auto fires = [&](const Trigger& trigger) {
        return TRIGGER_FOR_INSERT(trigger.tgtype) && trigger.tgenabled == TRIGGER_FIRES_ON_ORIGIN &&
               is_check_of(trigger, key);
    };
    std::vector<std::string> names;
    names.reserve(key.columns.size());
    for (const std::size_t column : key.columns) names.push_back(target.columns[column].name);
    return key.checkable && SessionReplicationRole != SESSION_REPLICATION_ROLE_REPLICA &&
           std::ranges::any_of(triggers_of(target.relation()->trigdesc), fires) &&
           may_read(target.relation(), names) && may_read(parent, key.parent_columns);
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

ForeignChecks::ForeignChecks(const Job& job, Locking locking) : job_(job) {
    for (const ForeignKey& key : job.target.foreign_keys) {
        const pg::OpenRelation parent(key.parent);
        if (may_lock(parent.get(), locking) && may_lock_out_writers(key.parent) &&
            can_check(job.target, key, parent.get()) && lock_out_writers(key.parent, locking)) {
            keys_.push_back({&key});
        }
    }
    if (!keys_.empty()) command_ = settled_command();
}

// A key that was copied from a locked parent needs no check, provided that it was read with a
// snapshot from after the lock, that no trigger changes it, and that nothing else is written
// meanwhile. A deferrable key with other values may yet be mended before the transaction ends.
void ForeignChecks::take_on(const Rows& rows) {
    if (keys_.empty()) return;
    bool undisturbed = !IsolationUsesXactSnapshot() && settled_command() == command_;
    for (const pg::OpenRelation& leaf : leaves_of(job_.target))
        undisturbed &= leaf->trigdesc == nullptr || !leaf->trigdesc->trig_insert_before_row;
    for (Key& key : keys_) key.copied = undisturbed && rows.copies_keys(*key.key);
    std::erase_if(keys_, [&](const Key& key) {
        const auto refers = [&](std::size_t column) {
            return use_of(job_.target.columns[column]) == Use::reference;
        };
        return !key.copied &&
               (job_.rows < job_.existing / kMostOldRowsForEach ||
                (key.key->deferrable && std::ranges::none_of(key.key->columns, refers)));
    });
    pg::call(GetCurrentCommandId, true);
}

bool ForeignChecks::replaces(const Trigger& trigger) const {
    return std::ranges::any_of(keys_,
                               [&](const Key& key) { return is_check_of(trigger, *key.key); });
}

bool ForeignChecks::triggers_look_ahead() const {
    return std::ranges::any_of(job_.target.foreign_keys, [&](const ForeignKey& key) {
        return key.ahead && std::ranges::count(keys_, &key, &Key::key) == 0;
    });
}

void ForeignChecks::note_end() {
    if (pg::call(GetCurrentCommandId, false) == command_) return;
    for (Key& key : keys_) key.copied = false;
}

// By the query that ALTER TABLE validates a key with, which also words the error.
void ForeignChecks::verify(bool ahead) const {
    for (const auto& [key, copied] : keys_) {
        if (copied || key->ahead != ahead) continue;
        const status::Activity activity(job_.name, "checking foreign keys");
        const pg::OpenRelation parent(key->parent);
        Trigger trigger{};
        trigger.tgname = const_cast<char*>(key->name.c_str());
        trigger.tgconstrrelid = key->parent;
        trigger.tgconstraint = key->constraint;
        pg::call(CommandCounterIncrement);
        if (!pg::call(RI_Initial_Check, &trigger, job_.target.relation(), parent.get())) {
            throw Error(sqlstate::insufficient_privilege,
                        {concat("the privileges to check ", pg::quoted(key->name),
                                " were lost during the load")});
        }
    }
}

}  // namespace quarry::populate
