#include "extension/cognitive/row_reader.h"

#include "extension/cognitive/sql.h"

namespace quarry::cognitive {
namespace {

std::optional<pg::Column> field_named(std::span<const pg::Column> fields, const std::string& name) {
    const auto found = std::ranges::find(fields, name, &pg::Column::name);
    return found == fields.end() ? std::nullopt : std::optional(*found);
}

// The source that the row's type is named after, or else that with most of its columns.
std::string table_for(Model& model, TupleDesc row) {
    const std::vector<pg::Column> fields = pg::columns_of(row);
    std::map<std::string, int> shared;
    std::vector<std::string> names;
    for (const ModelColumn& column : model.columns()) {
        for (const Origin& origin : column.origins) {
            names.push_back(origin.name());
            if (field_named(fields, origin.column)) ++shared[origin.table];
        }
    }
    if (shared.empty()) {
        throw Error(
            sqlstate::undefined_column,
            {concat("the row has none of the columns that model ", model.name(), " was trained on"),
             names.empty() ? "" : concat("Those are ", some_of(names), "."),
             "Columns are matched by name: pass a row of a table or of a subquery."});
    }
    if (const Oid table = pg::call(get_typ_typrelid, row->tdtypeid); OidIsValid(table)) {
        const std::string own = quoted_if(pg::call(get_rel_name, table), ".");
        const char* schema =
            pg::call(get_namespace_name_or_temp, pg::call(get_rel_namespace, table));
        for (const std::string& name : {quoted_if(schema, ".") + '.' + own, own}) {
            if (shared.contains(name)) return name;
        }
    }
    const int most =
        std::ranges::max_element(shared, {}, [](const auto& own) { return own.second; })->second;
    names.clear();
    for (const auto& [table, count] : shared) {
        if (count == most) names.push_back(table);
    }
    if (names.size() == 1) return names.front();
    throw Error(sqlstate::ambiguous_column,
                {.message = concat("the row could be of any of ", some_of(names)),
                 .hint = "Pass more of its columns, or cast it to its table's type."});
}

}  // namespace

std::vector<float> mean_of(std::span<const TokenPtr> tokens) {
    std::vector<double> sum(tokens.front()->vector.size());
    for (const TokenPtr& token : tokens) {
        pg::check_interrupts();
        for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += token->vector[i];
    }
    for (double& value : sum) value /= static_cast<double>(tokens.size());
    return {sum.begin(), sum.end()};
}

RowReader::RowReader(Model& model, TupleDesc row)
    : table_(table_for(model, row)), profile_(model.profile(table_)) {
    const std::vector<pg::Column> fields = pg::columns_of(row);
    for (std::uint32_t number = 0; const ModelColumn& column : model.columns()) {
        for (const Origin& origin : column.origins) {
            const std::optional<pg::Column> field = field_named(fields, origin.column);
            if (origin.table != table_ || !field) continue;
            parts_.insert(origin.key ? parts_.begin() : parts_.end(),
                          {*field, ValueReader(field->type, origin.key), number, &origin});
        }
        ++number;
    }
    for (const pg::Column& field : fields) {
        const auto reads = [&](const Part& part) { return part.field.number == field.number; };
        if (std::ranges::none_of(parts_, reads)) ignored_.push_back(field.name);
    }
}

void RowReader::read_part(Lexicon& lexicon, Part& part, pg::Value value, ReadRow& row) {
    const ModelColumn& column = lexicon.model().columns()[part.column];
    const std::string name = value ? column.name : part.origin->name();
    const std::string prefix = prefix_of(name);
    const auto ignore = [&](std::optional<std::string_view> text) {
        if (!row.unknown && !part.origin->key)
            row.unknown = {part.origin->column, std::optional<std::string>(text)};
    };
    const auto take = [&](std::string_view spelling, std::optional<double> number) {
        if (number) row.values.push_back(RowValue::number(part.column, *number));
        const std::string text = prefix + std::string(spelling);
        if (const std::uint32_t next = met_.size(); met_.add(text) != next) return;
        const TokenPtr token = lexicon.exact(text);
        if (part.origin->key) {
            row.key_text = text;
            row.key = token;
            return;
        }
        if (token) row.tokens.push_back(token);
        if (!token && !number) ignore(value_in(text));
        if (column.stands_for_number(spelling)) return;
        const auto rows = std::clamp<std::int64_t>(token ? token->count : 1, 1, UINT32_MAX);
        row.values.push_back(
            {part.column, static_cast<std::uint32_t>(rows), token_hash(name, spelling)});
    };
    if (column.for_each_spelling(part.reader, value, take) || part.origin->key) return;
    // Text that is no value of the column's type is as rare as any that training never saw.
    row.values.push_back({part.column, 1, 0});
    ignore(ValueReader(part.field.type, true).text(value.value_or(0)));
}

ReadRow RowReader::read(Lexicon& lexicon, std::span<const pg::Value> values) {
    ReadRow row;
    met_.clear();
    for (std::size_t i = 0; i < parts_.size(); ++i) read_part(lexicon, parts_[i], values[i], row);
    std::ranges::sort(row.tokens, {}, &Token::text);
    std::ranges::sort(row.values);
    return row;
}

void RowReader::finish(Lexicon& lexicon, const ReadRow& row, Meaning meaning,
                       std::span<float> vector) const {
    if (profile_ == nullptr) return;
    if (profile_->width >= vector.size()) lexicon.model().refuse_damage("its rows");
    add_features(*profile_, row.values, meaning, vector);
}

// The key names the row and does not describe it, so it counts only if nothing else is known. With
// features, the same goes for any token that stands for one row.
std::vector<float> RowReader::embed(Lexicon& lexicon, const ReadRow& row) const {
    std::vector<TokenPtr> tokens;
    for (const TokenPtr& token : row.tokens) {
        if (token->count > 1 || profile_ == nullptr) tokens.push_back(token);
    }
    const bool described = !tokens.empty() || std::ranges::any_of(row.values, &RowValue::is_number);
    if (tokens.empty()) tokens = row.tokens;
    if (tokens.empty() && row.key) tokens.push_back(row.key);
    if (tokens.empty() && !described) return {};
    std::vector<float> vector =
        tokens.empty() ? std::vector<float>(lexicon.dimensions()) : mean_of(tokens);
    if (described) finish(lexicon, row, Meaning::of_values, vector);
    return vector;
}

}  // namespace quarry::cognitive
