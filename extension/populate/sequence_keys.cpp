#include "extension/populate/sequence_keys.h"

#include <cmath>

#include "extension/populate/appending.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <utils/acl.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/numeric.h>
}

namespace quarry::populate {
namespace {

using generate::Datums;

// Nothing for NULL, and for a number that no sequence reaches.
std::optional<std::int64_t> key_at(const Datums& keys, std::size_t row, Oid type) {
    if (keys.is_null(row)) return std::nullopt;
    const Datum value = keys.values[row];
    if (pg::is_integer(type)) return DatumGetInt64(value);
    const double rough = type == FLOAT4OID ? DatumGetFloat4(value)
                         : type == FLOAT8OID
                             ? DatumGetFloat8(value)
                             : DatumGetFloat8(pg::guard([&] {
                                   return DirectFunctionCall1(numeric_float8_no_overflow, value);
                               }));
    if (!(std::abs(rough) < 0x1p63)) return std::nullopt;
    if (std::abs(rough) < 0x1p53 || type != NUMERICOID) return std::llround(rough);
    return DatumGetInt64(pg::guard([&] { return DirectFunctionCall1(numeric_int8, value); }));
}

// Of a block's keys that lie in the sequence's range, the last in its order.
std::optional<std::int64_t> last_key(const Sequence& sequence, const Datums& keys, std::size_t rows,
                                     Oid type, std::optional<std::int64_t> last = std::nullopt) {
    for (std::size_t row = 0; row < rows; ++row) {
        const std::optional<std::int64_t> key = key_at(keys, row, type);
        if (key && sequence.is_in_range(*key) && (!last || sequence.comes_before(*last, *key)))
            last = key;
    }
    return last;
}

// Where the series of the sequence's next number starts.
__int128_t first_of_series(const Sequence& sequence) {
    const __int128_t start = sequence.options().seqstart;
    const __int128_t next = sequence.next();
    return sequence.comes_before(next, start) ? next : start + (next - start) % sequence.step();
}

std::int64_t clamped(__int128_t number) {
    return static_cast<std::int64_t>(std::clamp<__int128_t>(number, INT64_MIN, INT64_MAX));
}

}  // namespace

bool may_move(const TargetColumn& column) {
    return pg::call(pg_class_aclmask, column.sequence, GetUserId(),
                    AclMode{ACL_SELECT | ACL_UPDATE}, ACLMASK_ALL) == (ACL_SELECT | ACL_UPDATE);
}

// An identity needs no privilege of its own.
bool may_draw(const Target& target, const TargetColumn& column) {
    if (!column.is_numbered()) return false;
    return target.attribute(column).attidentity != 0 ||
           pg::call(pg_class_aclcheck, column.sequence, GetUserId(),
                    AclMode{ACL_USAGE | ACL_UPDATE}) == ACLCHECK_OK;
}

std::string series_of(const TargetColumn& column) {
    const Sequence sequence(column.sequence, Sequence::Access::read);
    return concat("serial(", clamped(first_of_series(sequence)), ", ", sequence.step(), ")");
}

// A serial starts at the number of its first row, or at the sequence's next if that is later.
std::optional<Keys::Room> room_in_sequences(const Target& target, std::int64_t first) {
    std::optional<Keys::Room> least;
    for (const TargetColumn& column : target.columns) {
        if (!column.draws) continue;
        const Sequence sequence(column.sequence, Sequence::Access::read);
        const __int128_t end =
            sequence.descends() ? sequence.options().seqmin : sequence.options().seqmax;
        const auto rows_from = [&](__int128_t key) -> __int128_t {
            return sequence.comes_before(end, key) ? 0 : (end - key) / sequence.step() + 1;
        };
        const __int128_t rows = std::min(rows_from(first_of_series(sequence)) - (first - 1),
                                         rows_from(sequence.next()));
        if (least && least->rows <= rows) continue;
        least = {std::max<std::int64_t>(clamped(rows), 0), pg::call(get_rel_name, column.sequence)};
    }
    return least;
}

// A column that draws from its sequence starts where that stands, even if a row has a later key, as
// a sentinel does. Its keys are then looked up, like any others that may be taken.
SequenceKeys::Bound SequenceKeys::serial_bound(const Target& target, const TargetColumn& column,
                                               const generate::SerialQuestion& serial) {
    if (const auto known = serials_.find(column.number); known != serials_.end())
        return known->second.bound;
    const bool key = column.key || column.sequence != InvalidOid || !serial.start_given;
    const std::optional<std::int64_t> in_table =
        key ? extreme(target, column, serial.type, serial.descending) : std::nullopt;
    Serial own{{in_table, in_table.has_value()}, column.type.base, 0, nullptr};
    own.position = target.place_of(column);

    if (column.is_numbered() && (column.draws || may_move(column))) {
        const Sequence sequence(column.sequence, Sequence::Access::write);
        if (sequence.descends() == serial.descending) {
            own.claim = &claims_.try_emplace(column.sequence, Claim{sequence, sequence.next()})
                             .first->second;
            const std::int64_t issued = clamped(own.claim->next - (serial.descending ? -1 : 1));
            const bool behind = in_table && sequence.comes_before(issued, *in_table);
            if (!behind || column.draws) own.bound = {issued, in_table && !behind};
        }
    }
    return serials_.emplace(column.number, own).first->second.bound;
}

bool SequenceKeys::claim(std::span<const Datums> block, std::size_t rows) {
    bool any_lost = false;
    for (const auto& [number, serial] : serials_) {
        if (serial.claim == nullptr) continue;
        Claim& claim = *serial.claim;
        const Sequence& sequence = claim.sequence;
        const auto last = last_key(sequence, block[serial.position], rows, serial.type);
        if (last && !sequence.comes_before(*last, claim.next)) {
            const __int128_t found = sequence.advance_past(*last);
            if (sequence.comes_before(claim.next, found))
                claim.lost.emplace_back(claim.next, found);
            claim.next = sequence.comes_before(*last, found)
                             ? found
                             : found + ((*last - found) / sequence.step() + 1) * sequence.step();
        }
        any_lost |= !claim.lost.empty();
    }
    return any_lost;
}

bool SequenceKeys::is_lost(std::span<const Datums> block, std::size_t row) const {
    return std::ranges::any_of(serials_, [&](const auto& entry) {
        const Serial& serial = entry.second;
        if (serial.claim == nullptr || serial.claim->lost.empty()) return false;
        const Sequence& sequence = serial.claim->sequence;
        const std::optional<std::int64_t> key = key_at(block[serial.position], row, serial.type);
        if (!key) return false;
        const auto range = std::ranges::partition_point(serial.claim->lost, [&](const auto& lost) {
            return !sequence.comes_before(*key, lost.second);
        });
        return range != serial.claim->lost.end() && !sequence.comes_before(*key, range->first);
    });
}

void SequenceKeys::observe(const Target& target, std::span<const Datums> block, std::size_t rows) {
    if (restored_) return;
    for (auto keys = block.begin(); const TargetColumn& column : target.columns) {
        if (!column.supplied()) continue;
        const Datums& own = *keys++;
        if (!column.is_numbered()) continue;
        const auto serial = serials_.find(column.number);
        if (serial != serials_.end() && serial->second.claim != nullptr) continue;
        if (!written_.contains(column.number))
            written_.emplace(column.number,
                             Written{{column.sequence, Sequence::Access::write}, {}});
        Written& written = written_.at(column.number);
        written.last = last_key(written.sequence, own, rows, column.type.base, written.last);
    }
}

void SequenceKeys::finish(const Target& target) const {
    for (const auto& [number, written] : written_) {
        if (!written.last) continue;
        const TargetColumn& column =
            *std::ranges::find(target.columns, number, &TargetColumn::number);
        if (column.draws || may_move(column)) {
            written.sequence.advance_past(*written.last);
            continue;
        }
        pg::report(WARNING,
                   {sqlstate::warning,
                    {.message = concat(
                         "sequence ", pg::quoted(pg::call(get_rel_name, column.sequence)),
                         " was not moved past the new values of column ", pg::quoted(column.name)),
                     .hint = "That needs SELECT and UPDATE on the sequence."}});
    }
}

void SequenceKeys::save(protocol::Writer& out) const {
    out.put(serials_.size());
    for (const auto& [number, serial] : serials_) out.put(number).put(serial.bound);
}

void SequenceKeys::restore(protocol::Message& in) {
    restored_ = true;
    for (auto left = in.get<std::size_t>(); left > 0; --left) {
        const auto number = in.get<AttrNumber>();
        serials_.emplace(number, Serial{in.get<Bound>(), InvalidOid, 0, nullptr});
    }
}

}  // namespace quarry::populate
