#include "extension/populate/sequence.h"

#include "extension/pg/relation.h"

extern "C" {
#include <access/generic_xlog.h>
#include <access/htup_details.h>
#include <access/xact.h>
#include <access/xlog.h>
#include <commands/sequence.h>
#include <storage/bufmgr.h>
#include <storage/lmgr.h>
#include <tcop/utility.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
}

// A sequence's page is the same from 15 to 18.
static_assert(PG_VERSION_NUM < 190000, "compare state_on() with read_seq_tuple()");

namespace quarry::populate {
namespace {

FormData_pg_sequence_data& state_on(Page page) {
    HeapTupleData tuple{};
    tuple.t_data = reinterpret_cast<HeapTupleHeader>(
        PageGetItem(page, PageGetItemId(page, FirstOffsetNumber)));
    return *reinterpret_cast<Form_pg_sequence_data>(GETSTRUCT(&tuple));
}

__int128_t next_of(const FormData_pg_sequence_data& state, std::int64_t step) {
    return __int128_t{state.last_value} + (state.is_called ? step : 0);
}

}  // namespace

Sequence::Sequence(Oid oid, Access access) : oid_(oid) {
    pg::guard([&] {
        LockRelationOid(oid, access == Access::write ? RowExclusiveLock : AccessShareLock);
        HeapTuple tuple = SearchSysCache1(SEQRELID, ObjectIdGetDatum(oid));
        if (tuple == nullptr) elog(ERROR, "relation %u is not a sequence", oid);
        options_ = *reinterpret_cast<Form_pg_sequence>(GETSTRUCT(tuple));
        ReleaseSysCache(tuple);
    });
}

__int128_t Sequence::next() const {
    const pg::OpenRelation sequence(oid_);
    // A standby has no page of an unlogged one, which starts afresh if the standby is promoted.
    if (!RelationIsPermanent(sequence.get()) && RecoveryInProgress()) return options_.seqstart;
    return pg::guard([&] {
        const Buffer buffer = ReadBuffer(sequence.get(), 0);
        LockBuffer(buffer, BUFFER_LOCK_SHARE);
        const __int128_t next = next_of(state_on(BufferGetPage(buffer)), step());
        UnlockReleaseBuffer(buffer);
        return next;
    });
}

// The record holds the whole page, since a standby's copy runs ahead of this one and is no base for
// a difference. The transaction needs an id, or its commit would not flush that record.
__int128_t Sequence::advance_past(std::int64_t key) const {
    const pg::OpenRelation sequence(oid_);
    return pg::guard([&] {
        if (!sequence->rd_islocaltemp) PreventCommandIfReadOnly("nextval()");
        if (RelationNeedsWAL(sequence.get())) GetTopTransactionId();
        const Buffer buffer = ReadBuffer(sequence.get(), 0);
        LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
        const __int128_t next = next_of(state_on(BufferGetPage(buffer)), step());
        if (!comes_before(key, next)) {
            GenericXLogState* record = GenericXLogStart(sequence.get());
            FormData_pg_sequence_data& state =
                state_on(GenericXLogRegisterBuffer(record, buffer, GENERIC_XLOG_FULL_IMAGE));
            state.last_value = static_cast<int64>(next + (key - next) / step() * step());
            state.is_called = true;
            state.log_cnt = 0;
            GenericXLogFinish(record);
        }
        UnlockReleaseBuffer(buffer);
        return next;
    });
}

}  // namespace quarry::populate
