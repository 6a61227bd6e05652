// Checks foreign keys for all rows at once, in the place of their triggers.
#pragma once

#include "extension/populate/rows.h"
#include "extension/populate/write/locking.h"
#include "extension/populate/write/orphans.h"

namespace quarry::populate {

inline std::span<Trigger> triggers_of(const TriggerDesc* all) {
    return all == nullptr ? std::span<Trigger>() : std::span(all->triggers, all->numtriggers);
}

// Whether the caller could lock the table against writers with LOCK TABLE.
bool may_lock_out_writers(Oid table);

class ForeignChecks {
public:
    // Locks writers out of the parents where it may, as a trigger would lock a parent's row. It
    // must come before their keys are read.
    ForeignChecks(const Job& job, Locking locking);

    // Settles which keys it takes on, once the parents' keys are read.
    void take_on(Rows& rows);

    bool empty() const { return keys_.empty(); }
    bool replaces(const Trigger& trigger) const;
    bool leaves_any_to_triggers() const;
    // Whether a trigger will look for a row that is yet to be written.
    bool triggers_look_ahead() const;

    // To be called as soon as the last row is written.
    void note_end(const Rows& rows);
    // Either the keys whose parents are complete, or the others.
    void verify(bool ahead) const;

private:
    struct Key {
        const ForeignKey* key;
        bool copied = false;
        bool watched = false;  // it holds if its values stay within consecutive keys
    };

    bool has_taken_on(const ForeignKey& key) const;
    bool watch(const ForeignKey& key, Rows& rows) const;

    const Job& job_;
    std::vector<Key> keys_;
    LoadStart start_;
};

}  // namespace quarry::populate
