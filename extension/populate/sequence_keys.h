// Keeps the keys that a load writes apart from those that their columns' sequences issue to others.
//
// A serial that appends starts beyond what its sequence has issued, and claims each block's keys
// from the sequence before they are used. If another session has drawn some of them meanwhile,
// those rows are rejected. Other generators give the keys that the caller asked for, and the
// sequence is moved past them afterwards.
#pragma once

#include <map>

#include "engine/protocol/wire.h"
#include "extension/generate/encoder.h"
#include "extension/populate/keys.h"
#include "extension/populate/sequence.h"

namespace quarry::populate {

// Whether the caller could do as much with setval, or with nextval.
bool may_move(const TargetColumn& column);
bool may_draw(const Target& target, const TargetColumn& column);

// The serial() that gives a column the numbers of its sequence's series.
std::string series_of(const TargetColumn& column);

// How many more rows the sequences of the NEXTVAL columns have numbers for. `first` is the number
// of the first row.
std::optional<Keys::Room> room_in_sequences(const Target& target, std::int64_t first);

// One for each load. Its precomputed keys share it, and so get the same keys.
class SequenceKeys {
public:
    // What a serial that appends must start beyond.
    struct Bound {
        std::optional<std::int64_t> key;
        bool beyond_table;  // whether no row of the table has a key past it
    };
    Bound serial_bound(const Target& target, const TargetColumn& column,
                       const generate::SerialQuestion& serial);

    // Takes a block of the supplied columns before its rows are used. Returns whether any key has
    // been lost to another session, in this block or before.
    bool claim(std::span<const generate::Datums> block, std::size_t rows);
    bool is_lost(std::span<const generate::Datums> block, std::size_t row) const;

    // Notes a block that is written, and after the last, moves the other sequences.
    void observe(const Target& target, std::span<const generate::Datums> block, std::size_t rows);
    void finish(const Target& target) const;

    // A parallel worker gets the serials' bounds, and leaves the sequences to its leader.
    void save(protocol::Writer& out) const;
    void restore(protocol::Message& in);

private:
    struct Claim {
        Sequence sequence;
        __int128_t next;  // the first of its numbers that is neither ours nor lost
        std::vector<std::pair<__int128_t, __int128_t>> lost = {};  // first, and one past the last
    };
    struct Serial {
        Bound bound;
        Oid type;
        std::size_t position;  // among the supplied columns
        Claim* claim;          // null if it claims nothing
    };
    struct Written {
        Sequence sequence;
        std::optional<std::int64_t> last;
    };

    std::map<Oid, Claim> claims_;  // by sequence
    std::map<AttrNumber, Serial> serials_;
    std::map<AttrNumber, Written> written_;
    bool restored_ = false;
};

}  // namespace quarry::populate
