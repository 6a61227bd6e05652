#include "extension/populate/index_summary.h"

#include "kernels/core/mix.h"

extern "C" {
#include <access/genam.h>
#include <access/nbtree.h>
#include <access/relscan.h>
#include <access/xact.h>
#include <catalog/pg_am_d.h>
#include <catalog/pg_type_d.h>
#include <utils/datum.h>
}

namespace quarry::populate {
namespace {

// A lookup takes about as long as reading so many entries.
constexpr std::int64_t kEntriesPerLookup = 16;
constexpr std::int64_t kBitsPerKey = 16;
constexpr std::int64_t kMaxKeys = 16'000'000;

}  // namespace

// A serializable scan would lock all of the index. Values of char(n) may differ in their padding.
bool IndexSummary::pays(Relation index, std::int64_t existing, std::int64_t lookups) {
    if (index->rd_rel->relam != BTREE_AM_OID || IsolationIsSerializable() || existing > kMaxKeys ||
        existing / kEntriesPerLookup > lookups)
        return false;
    for (int i = 0; i < index->rd_index->indnkeyatts; ++i) {
        if (index->rd_opcintype[i] == BPCHAROID || index->rd_opcintype[i] == NAMEOID) return false;
    }
    return _bt_allequalimage(index, false);
}

std::size_t IndexSummary::bit_of(const Datum* values, const bool* nulls) const {
    std::uint64_t hash = 0;
    for (int i = 0; i < index_->rd_index->indnkeyatts; ++i) {
        const FormData_pg_attribute& form = *TupleDescAttr(index_->rd_att, i);
        const std::uint64_t own = nulls[i]        ? 0
                                  : form.attbyval ? values[i] << (64 - 8 * form.attlen)
                                                  : datum_image_hash(values[i], false, form.attlen);
        hash = mix(hash + own + kMixStep);
    }
    return static_cast<std::size_t>(__uint128_t{hash} * bits_.size() >> 64);
}

void IndexSummary::read(Relation table, Relation index, Snapshot snapshot, std::int64_t existing) {
    index_ = index;
    bits_.resize(kBitsPerKey * (existing + 1));
#if PG_VERSION_NUM >= 180000
    IndexScanDesc scan = index_beginscan(table, index, snapshot, nullptr, 0, 0);
#else
    IndexScanDesc scan = index_beginscan(table, index, snapshot, 0, 0);
#endif
    scan->xs_want_itup = true;
    index_rescan(scan, nullptr, 0, nullptr, 0);
    std::array<Datum, INDEX_MAX_KEYS> values;
    std::array<bool, INDEX_MAX_KEYS> nulls;
    // Bits are set a run at a time, so that their cache misses overlap.
    std::array<std::size_t, 256> run;
    for (std::size_t count = run.size(); count == run.size();) {
        CHECK_FOR_INTERRUPTS();
        for (count = 0;
             count < run.size() && index_getnext_tid(scan, ForwardScanDirection) != nullptr;
             ++count) {
            index_deform_tuple(scan->xs_itup, scan->xs_itupdesc, values.data(), nulls.data());
            run[count] = bit_of(values.data(), nulls.data());
        }
        for (const std::size_t bit : std::span(run).first(count)) bits_[bit] = true;
    }
    index_endscan(scan);
}

bool IndexSummary::may_have(const Datum* values, const bool* nulls) const {
    return bits_.empty() || bits_[bit_of(values, nulls)];
}

}  // namespace quarry::populate
