#include "extension/pg/source.h"

#include <algorithm>
#include <array>

#include "extension/pg/heap.h"
#include "extension/pg/payload.h"
#include "extension/pg/select.h"
#include "extension/pg/vectors.h"

extern "C" {
#include <access/sysattr.h>
}

namespace quarry::pg {
namespace {

VectorReader reader_for(const Column& column) {
    if (std::optional<VectorReader> reader = VectorReader::for_type(column.type)) return *reader;
    throw std::logic_error("a column without vectors was to be read");
}

// Hands what `read` returns to `receive`. `row` words the detail of an error about the value: any
// that reading raises, and a data exception of the receiver's.
template <typename Read, typename Receive, typename Describe>
void pass_on(const Read& read, const Receive& receive, const Describe& row) {
    bool reading = true;
    try {
        const auto value = read();
        reading = false;
        receive(value);
    } catch (Error& error) {
        if (reading || error.sqlstate() == sqlstate::data_exception) error.set_detail(row());
        throw;
    }
}

}  // namespace

void read_vectors(const VectorScan& scan, const std::function<void(const Row&)>& receive) {
    std::vector<AttrNumber> columns{scan.columns.vector.number, scan.columns.key.number,
                                    SelfItemPointerAttributeNumber, TableOidAttributeNumber};
    columns.resize(2 + std::min<std::size_t>(scan.tables.size(), 2));
    std::optional<Storage> label_storage;
    if (const std::optional<Column>& label = scan.columns.label) {
        columns.push_back(label->number);
        label_storage = Storage::of(label->type);
    }
    std::optional<VectorReader> reader;
    if (scan.columns.read_ragged == nullptr) reader = reader_for(scan.columns.vector);
    const Storage key_storage = Storage::of(scan.columns.key.type);

    std::uint64_t ordinal = 0;
    std::size_t table = 0;
    const auto id_for = [&](std::span<const Value> values) {
        if (scan.tables.empty()) return ordinal++;
        if (const Oid oid =
                scan.tables.size() > 1 ? DatumGetObjectId(values[3].value_or(0)) : scan.tables[0];
            table == scan.tables.size() || scan.tables[table] != oid) {
            table =
                static_cast<std::size_t>(std::ranges::find(scan.tables, oid) - scan.tables.begin());
        }
        const auto* tid =
            reinterpret_cast<const ItemPointerData*>(DatumGetPointer(values[2].value_or(0)));
        return std::uint64_t{table} << kTidBits | id_of(*tid);
    };

    std::string payload;
    run_select({scan.relation, columns, scan.as_partition}, [&](std::span<const Value> values) {
        const Value vector = values[0];
        if (!vector) return;
        const auto read = [&] {
            payload.clear();
            if (label_storage) append_payload(payload, *label_storage, values.back());
            append_payload(payload, key_storage, values[1]);
            return Row{scan.id_base + id_for(values), 0,
                       reader ? reader->read(*vector) : scan.columns.read_ragged(*vector), payload};
        };
        pass_on(read, receive,
                [&] { return describe_row(scan.relation, scan.columns.key, values[1]); });
    });
}

std::uint64_t read_points(const PointScan& scan,
                          const std::function<void(Vector, Value key)>& receive) {
    const std::array<AttrNumber, 2> all{scan.vector.number,
                                        scan.key ? scan.key->number : AttrNumber{0}};
    const auto columns = std::span(all).first(scan.key ? 2 : 1);
    VectorReader reader = reader_for(scan.vector);
    std::uint64_t skipped = 0;
    run_select({scan.relation, columns, scan.as_partition}, [&](std::span<const Value> values) {
        const Value stored = values[0];
        const Value key = scan.key ? values[1] : std::nullopt;
        pass_on([&] { return stored ? reader.read_complete(*stored) : std::nullopt; },
                [&](const std::optional<Vector>& vector) {
                    if (vector) return receive(*vector, key);
                    ++skipped;
                },
                [&] {
                    return scan.key ? describe_row(scan.relation, *scan.key, key)
                                    : concat("A row of ", name_of(scan.relation), ".");
                });
    });
    return skipped;
}

}  // namespace quarry::pg
