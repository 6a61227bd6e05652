// quarry.populate.
#include "extension/populate/appending.h"
#include "extension/populate/loaders.h"

namespace quarry::populate {
namespace {

// Fewer rows go through COPY, which fills up the table's last page instead of starting a new one.
constexpr std::int64_t kLeastRowsForPages = 1000;

generate::TableRequest request_for(const Target& target, generate::RowRange range,
                                   std::uint64_t seed) {
    generate::TableRequest request{.columns = {}, .range = range, .seed = seed, .job = "populate"};
    for (const TargetColumn& column : target.columns()) {
        if (column.supplied()) {
            request.columns.push_back({column.name, column.type, column.text, column.key});
        } else {
            request.defaulted.push_back(column.name);
        }
    }
    return request;
}

}  // namespace

// quarry.populate(target, rows, columns, seed, first_row)
QUARRY_FUNCTION(populate) {
    const Oid oid = DatumGetObjectId(call.next_required("target"));
    const std::int64_t rows = generate::row_count(call.next_required("rows"));
    const Target target(oid, generate::column_texts(call.next_required("columns")));
    const std::uint64_t seed = call.next_required("seed");
    const pg::Value first_row = call.next();

    const status::Activity activity("populate", "counting");
    generate::TableRequest request = request_for(
        target, {rows, first_row ? DatumGetInt64(*first_row) : count_rows(target) + 1}, seed);
    // A given range has the same rows whatever the table holds, so that ranges add up.
    if (!first_row) {
        request.serial_bound = [&](std::size_t position, const generate::SerialQuestion& serial) {
            const TargetColumn& column = *target.supplied()[position];
            const bool key = column.key || column.sequence != InvalidOid || !serial.start_given;
            return key ? extreme(target, column, serial.type, serial.descending) : std::nullopt;
        };
    }
    generate::Table table(request);
    Sequences sequences(target);
    table.on_block = [&](std::size_t made) { sequences.observe(table.columns(), made); };

    std::uint64_t written = rows;
    if (rows >= kLeastRowsForPages && takes_pages(target)) {
        write_pages(target, table, {rows, first_row.has_value()});
    } else {
        written = copy_rows(target, table);
    }
    sequences.finish();
    return pg::bigint_datum(written);
}

}  // namespace quarry::populate
