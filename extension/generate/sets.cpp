// quarry.generate, and the functions that return many values of one distribution.
#include "extension/generate/set.h"
#include "extension/generate/table.h"

extern "C" {
#include <mb/pg_wchar.h>
}

namespace quarry::generate {
namespace {

// The arguments are `rows`, the parameters and the seed.
template <Distribution kDistribution>
class Column {
public:
    explicit Column(const pg::Call& call)
        : blocks_(program(call), {row_count(call[0]), 1}, "generate") {}

    pg::Value next() {
        if (next_ == end_) [[unlikely]] {
            const std::size_t rows = blocks_.next();
            if (rows == 0) return std::nullopt;
            next_ = blocks_.outputs()[0].template as<Datum>();
            end_ = next_ + rows;
        }
        return *next_++;
    }

private:
    static Program program(const pg::Call& call) {
        Builder builder;
        std::vector<Register> parameters;
        for (int i = 1; i < call.info()->nargs - 1; ++i) {
            parameters.push_back(signature(kDistribution).parameters[i - 1].whole
                                     ? builder.whole(DatumGetInt64(call[i]))
                                     : builder.real(DatumGetFloat8(call[i])));
        }
        return builder.finish(
            std::array{builder.draw(kDistribution, parameters, call[call.info()->nargs - 1])});
    }

    const Datum* next_ = nullptr;
    const Datum* end_ = nullptr;
    Blocks blocks_;
};

// In FROM the query lists the columns. In a select list they are those of the argument.
TableRequest request_of(const pg::Call& call, TupleDesc listed) {
    std::vector<ColumnText> texts = column_texts(json_value(call[1]));
    TableRequest request{.columns = {},
                         .range = {row_count(call[0]), DatumGetInt64(call[3])},
                         .seed = call[2],
                         .job = "generate"};
    std::vector<ColumnRequest>& columns = request.columns;
    for (int i = 0; listed != nullptr && i < listed->natts; ++i) {
        const FormData_pg_attribute& attribute = *TupleDescAttr(listed, i);
        columns.push_back(
            {NameStr(attribute.attname), ColumnType(attribute.atttypid, attribute.atttypmod), {}});
    }
    if (texts.size() > MaxTupleAttributeNumber) {
        throw Error(sqlstate::program_limit_exceeded,
                    {concat("a row can have at most ", MaxTupleAttributeNumber, " columns")});
    }
    for (ColumnText& text : texts) {
        const auto found = std::ranges::find(columns, text.name, &ColumnRequest::name);
        if (listed == nullptr) {
            columns.push_back({std::move(text.name), std::nullopt, std::move(text.text)});
        } else if (found != columns.end()) {
            found->text = std::move(text.text);
        } else if (is_helper(text.name)) {
            request.helpers.push_back({std::move(text.name), std::nullopt, std::move(text.text)});
        } else {
            throw Error(
                sqlstate::undefined_column,
                {concat("column ", excerpt(text.name), " is not in the column definition list")});
        }
    }
    return request;
}

class Records {
public:
    explicit Records(const pg::Call& call)
        : columns_(result_columns(call)),
          request_(request_of(call, columns_)),
          table_(request_),
          values_(request_.columns.size()),
          nulls_(static_cast<bool*>(pg::call(palloc, values_.size()))) {
        if (columns_ != nullptr) return;
        pg::guard([&] {
            columns_ = CreateTemplateTupleDesc(static_cast<int>(values_.size()));
            for (int i = 0; i < columns_->natts; ++i) {
                TupleDescInitEntry(columns_, static_cast<AttrNumber>(i + 1), nullptr,
                                   table_.type(i), -1, 0);
                const std::string& name = request_.columns[i].name;
                memcpy(NameStr(TupleDescAttr(columns_, i)->attname), name.data(),
                       pg_mbcliplen(name.data(), static_cast<int>(name.size()), NAMEDATALEN - 1));
            }
            BlessTupleDesc(columns_);
        });
    }

    pg::Value next() {
        if (row_ == rows_) {
            row_ = 0;
            rows_ = table_.next();
            if (rows_ == 0) return std::nullopt;
        }
        for (std::size_t i = 0; const Datums& column : table_.columns()) {
            values_[i] = column.values[row_];
            nulls_[i++] = column.is_null(row_);
        }
        ++row_;
        return record(columns_, values_.data(), nulls_);
    }

private:
    TupleDesc columns_;
    TableRequest request_;
    Table table_;
    std::vector<Datum> values_;
    bool* nulls_;
    std::size_t row_ = 0;
    std::size_t rows_ = 0;
};

}  // namespace

// quarry.generate_uniform(rows, low, high, seed)
QUARRY_FUNCTION(generate_uniform) { return stream_rows<Column<Distribution::uniform>>(call); }

// quarry.generate_zipf(rows, n, s, seed)
QUARRY_FUNCTION(generate_zipf) { return stream_rows<Column<Distribution::zipf>>(call); }

// quarry.generate_poisson(rows, mean, seed)
QUARRY_FUNCTION(generate_poisson) { return stream_rows<Column<Distribution::poisson>>(call); }

// quarry.generate(rows, columns, seed, first_row)
QUARRY_FUNCTION(generate) { return stream_rows<Records>(call); }

}  // namespace quarry::generate
