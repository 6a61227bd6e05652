// quarry.segment_of.
#include <cmath>

#include "extension/pg/text_cast.h"
#include "extension/segments/model.h"
#include "extension/source/columns.h"
#include "extension/source/row_argument.h"

namespace quarry::segments {
namespace {

// A model, for rows of some columns.
class Assigner {
public:
    Assigner(const Model& model, std::span<const pg::Column> columns, const std::string& whose)
        : model_(model), cells_(model.columns.size()) {
        for (const Column& own : model.columns) {
            const auto [column, type] =
                source::bind_column(columns, own.name, *own.type, whose, "model");
            columns_.push_back(column);
            inputs_.push_back(
                {type, type->ordered() ? nullptr : std::make_unique<pg::TextCast>(column.type)});
        }
    }

    const std::vector<pg::Column>& columns() const { return columns_; }

    // row(i) is the row's value in columns()[i].
    template <typename Row>
    std::uint32_t nearest(const Row& row) {
        for (std::size_t i = 0; i < cells_.size(); ++i) {
            const pg::Value value = row(i);
            cells_[i] = value ? cell(i, *value) : NAN;
        }
        return model_.nearest(model_.encode(cells_, room_));
    }

private:
    struct Input {
        const source::ColumnType* type;
        std::unique_ptr<pg::TextCast> text;
    };

    Cell cell(std::size_t column, Datum value) const {
        const auto& [type, text] = inputs_[column];
        if (!text) return cell_of(*type, type->plain(value));
        const std::vector<std::string>& values = model_.columns[column].values;
        const auto found = std::ranges::find(values, (*text)(value));
        return found == values.end() ? kOther : static_cast<Cell>(found - values.begin());
    }

    const Model& model_;
    std::vector<pg::Column> columns_;
    std::vector<Input> inputs_;
    std::vector<Cell> cells_;
    std::vector<float> room_;
};

}  // namespace

// (model, source_row)
QUARRY_FUNCTION(segment_of) {
    auto& site =
        source::ModelSite<Model, Assigner>::of(call, read_model, "quarry.segment_of(model, t)");
    return Int32GetDatum(static_cast<int>(site.reader().nearest(site) + 1));
}

}  // namespace quarry::segments
