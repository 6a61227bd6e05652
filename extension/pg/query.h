// Writing SQL in which names and values stay text, and running queries as the caller. Each query
// sees what the statement has written so far.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "extension/pg/function.h"

extern "C" {
#include <executor/spi.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
}

namespace quarry::populate {

inline std::string qualified_name(Oid relation) {
    return pg::guard([&] {
        return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relation)),
                                          get_rel_name(relation));
    });
}

// " FROM" the rows that a foreign key on the table covers: its partitions', but not its heirs'.
inline std::string rows_of(Oid table) {
    const bool partitioned = pg::call(get_rel_relkind, table) == RELKIND_PARTITIONED_TABLE;
    return concat(" FROM ", partitioned ? "" : "ONLY ", qualified_name(table));
}

inline std::string identifier(const std::string& name) {
    return pg::call(quote_identifier, name.c_str());
}

inline std::string literal(const std::string& text) {
    return pg::call(quote_literal_cstr, text.c_str());
}

// "a, b, c", of what `text` makes of each item.
template <typename Range, typename Text = std::identity>
std::string joined(const Range& items, const Text& text = {}) {
    std::string list;
    for (bool first = true; const auto& item : items) {
        if (!std::exchange(first, false)) list += ", ";
        list += text(item);
    }
    return list;
}

using Receive = std::function<void(std::span<const NullableDatum>)>;

enum class QuerySnapshot : std::uint8_t { of_its_own, active };

// A row's values last until `receive` returns.
inline void run_query(const std::string& query, const Receive& receive,
                      QuerySnapshot snapshot = QuerySnapshot::of_its_own) {
    struct Receiver : DestReceiver {
        const Receive& receive;
        std::vector<NullableDatum> row;
    };
    const auto take = [](TupleTableSlot* slot, DestReceiver* self) {
        slot_getallattrs(slot);
        return pg::entry([&] {
            auto& own = *static_cast<Receiver*>(self);
            own.row.resize(slot->tts_nvalid);
            for (std::size_t i = 0; i < own.row.size(); ++i)
                own.row[i] = {slot->tts_values[i], slot->tts_isnull[i]};
            own.receive(own.row);
            return true;
        });
    };
    Receiver receiver{{take, [](DestReceiver*, int, TupleDesc) {}, [](DestReceiver*) {},
                       [](DestReceiver*) {}, DestTuplestore},
                      receive,
                      {}};
    pg::guard([&] {
        SPIExecuteOptions options{};
        options.dest = &receiver;
        options.read_only = snapshot == QuerySnapshot::active;
        SPI_connect();
        if (SPI_execute_extended(query.c_str(), &options) < 0)
            elog(ERROR, "a query of quarry's gave no answer");
        SPI_finish();
    });
}

// Of a query that gives one value of up to 8 bytes.
inline std::optional<std::int64_t> ask(const std::string& query) {
    std::optional<std::int64_t> answer;
    run_query(query, [&](std::span<const NullableDatum> row) {
        if (!row[0].isnull) answer = DatumGetInt64(row[0].value);
    });
    return answer;
}

}  // namespace quarry::populate
