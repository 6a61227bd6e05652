// The functions that take a whole row: embed_row, commonality_of and explain_commonality.
#include "extension/cognitive/call_site.h"
#include "extension/cognitive/sql.h"
#include "extension/pg/text_cast.h"
#include "kernels/cognitive/mixture.h"

namespace quarry::cognitive {
namespace {

// The arguments (model, source_row).
class GivenRow {
public:
    GivenRow(pg::Call& call, const char* function)
        : function_(function),
          site_(CallSite::of(call)),
          reader_(site_.read_row(call, function, values_)),
          row_(reader_.read(site_.lexicon(), values_)) {
        if (reader_.ignored_columns().empty()) return;
        const std::string message = concat(function, " ignores the column",
                                           reader_.ignored_columns().size() > 1 ? "s " : " ",
                                           some_of(reader_.ignored_columns()), ", which model ",
                                           model().name(), " was not trained on");
        if (is_first_notice(message)) pg::notice(message, "Columns are matched by name.");
    }

    std::vector<float> embed() {
        const std::optional<ReadRow::Unknown>& unknown = row_.unknown;
        if (unknown && is_first_notice(model().name())) {
            pg::notice(concat(function_, " ignores ",
                              unknown->value ? "the value " + pg::excerpt(*unknown->value) : "NULL",
                              " in column ", pg::quoted(unknown->column), ", which model ",
                              model().name(), " does not have"),
                       "Values are matched exactly. This statement reports no others.");
        }
        return reader_.embed(site_.lexicon(), row_);
    }

    // Null if the row's table had no rows in training.
    const TableProfile* profile() {
        if (reader_.profile() == nullptr) model().require_profiles(function_);
        return reader_.profile();
    }
    RowValues values() const { return row_.values; }

    // Calls visit(name, text) for each column of the row that feeds one of the model's.
    template <typename Visit>
    void for_each_source(std::uint32_t column, const Visit& visit) const {
        for (std::size_t i = 0; const RowReader::Part& part : reader_.parts()) {
            pg::Value value = values_[i++];
            if (part.column != column || part.origin->key) continue;
            if (value) value = pg::text_datum(pg::TextCast(part.field.type)(*value));
            visit(part.origin->column, value);
        }
    }

private:
    Model& model() { return site_.lexicon().model(); }

    const char* function_;
    CallSite& site_;
    std::vector<pg::Value> values_;  // by part
    RowReader& reader_;
    ReadRow row_;
};

}  // namespace

QUARRY_FUNCTION(embed_row) {
    const std::vector<float> vector = GivenRow(call, "embed_row").embed();
    return vector.empty() ? null(call) : array_of(vector);
}

QUARRY_FUNCTION(commonality_of) {
    GivenRow row(call, "commonality_of");
    const TableProfile* profile = row.profile();
    if (profile == nullptr || row.values().empty()) return null(call);
    return Float8GetDatum(commonality_of(*profile, row.values()));
}

QUARRY_FUNCTION(explain_commonality) {
    GivenRow row(call, "explain_commonality");
    pg::Rows rows(call);
    const TableProfile* profile = row.profile();
    if (profile == nullptr) return pg::Rows::done();
    std::vector<Surprise> surprises = surprises_of(*profile, row.values());
    // A damaged profile may give NaN, which has no order.
    std::ranges::stable_sort(surprises, std::greater(),
                             [](const Surprise& own) { return std::fmax(own.nats, 0); });
    for (const Surprise& surprise : surprises) {
        row.for_each_source(surprise.column, [&](const std::string& column, pg::Value text) {
            NameData name{};
            column.copy(NameStr(name), NAMEDATALEN - 1);
            rows.add({NameGetDatum(&name), text, Float8GetDatum(surprise.nats)});
        });
    }
    return pg::Rows::done();
}

}  // namespace quarry::cognitive
