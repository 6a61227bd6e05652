// quarry.index_info.
#include <cmath>

#include "extension/approximate/training.h"
#include "extension/client/settings.h"
#include "extension/pg/vectors.h"
#include "extension/search/approximate.h"
#include "extension/storage/catalog.h"
#include "extension/storage/options.h"
#include "kernels/approximate/model.h"

extern "C" {
#include <utils/fmgrprotos.h>
}

namespace quarry::approximate {
namespace {

// Of the lists that rows have as their first.
struct Balance {
    std::uint64_t listed = 0;
    std::uint64_t smallest = 0;
    std::uint64_t largest = 0;
    double imbalance = 0;  // the size of a row's list, on average, over the mean size
};

// A row that came after the last training gets its list here as it does in the engine.
Balance balance_of(const index::Reader& reader, const Model& model, std::uint64_t model_id) {
    std::vector<std::uint64_t> sizes(model.lists());
    pg::LocalSink sink;
    Labeller labeller(model);
    for (std::uint32_t number = 0; number < reader.meta().segments; ++number) {
        const index::Reader::Update update = reader.read_segment({number, 0, {false, true}}, sink);
        const TileView tile = sink.view(update.header.shape);
        for (std::uint32_t row = 0; tile.has_codes() && row < tile.rows(); ++row) {
            if (!search::RowCode::at(tile.code(row)).is_regular()) continue;
            pg::check_interrupts();
            std::uint32_t list = update.notes[row].labels.first;
            if (update.header.labelled_by != model_id || list == kNoList || list > sizes.size())
                list = labeller.nearest(tile.code(row));
            ++sizes[list - 1];
        }
    }
    Balance balance{std::reduce(sizes.begin(), sizes.end()), std::ranges::min(sizes),
                    std::ranges::max(sizes)};
    for (const std::uint64_t size : sizes) {
        balance.imbalance +=
            std::pow(static_cast<double>(size) /
                         static_cast<double>(std::max<std::uint64_t>(balance.listed, 1)),
                     2) *
            model.lists();
    }
    return balance;
}

// {"k": {"recall": lists}}
pg::Value calibration_json(const Calibration& calibration) {
    if (calibration.queries == 0) return std::nullopt;
    std::string text;
    for (std::size_t row = 0; row < Calibration::kDepths.size(); ++row) {
        text += concat(row == 0 ? "{\"" : "}, \"", Calibration::kDepths[row], "\": ");
        for (std::size_t i = 0; i < Calibration::kTargets.size(); ++i) {
            text += concat(i == 0 ? "{\"" : ", \"", Calibration::kTargets[i],
                           "\": ", std::round(calibration.usual[row].probes[i] * 100) / 100);
        }
    }
    text += "}}";
    return pg::guard([&] { return DirectFunctionCall1(jsonb_in, CStringGetDatum(text.c_str())); });
}

bool has_new_options(Relation index, const index::Meta& meta) {
    const index::Options options = index::options_of(index);
    return options.method != meta.method || options.bits != meta.bits ||
           options.seed != meta.seed || options.lists != meta.wanted_lists;
}

void add_info(Relation index, pg::Rows& rows) {
    constexpr std::uint32_t kUsualDepth = 13;  // what a search for 10 rows asks for
    const index::Reader reader(index);
    const index::Meta& meta = reader.meta();
    const bool exact = meta.method == Method::exact;
    const index::StoredModel stored = index::model_of(index, meta);
    const bool lists = !stored.bytes.empty();
    Balance balance;
    Calibration calibration;
    std::uint32_t probes = meta.lists;
    if (lists) {
        const Model model = Model::read(stored.bytes, meta.dimensions);
        balance = balance_of(reader, model, stored.name.id);
        calibration = model.calibration;
        if (const Effort effort = client::search_effort();
            is_approximate(meta, effort, kUsualDepth) &&
            (effort.probes != 0 || calibration.queries != 0)) {
            probes = effort.probes != 0
                         ? effort.probes
                         : static_cast<std::uint32_t>(std::lround(
                               calibration.typical_probes({effort.target_recall, kUsualDepth})));
        }
    }
    const bool reindex = has_new_options(index, meta);
    const auto when = [](bool known, Datum value) {
        return known ? pg::Value(value) : std::nullopt;
    };
    const auto integer = [](std::uint32_t value) { return Int32GetDatum(static_cast<int>(value)); };
    rows.add({ObjectIdGetDatum(RelationGetRelid(index)),
              pg::text_datum(kMethodNames.at(static_cast<std::size_t>(meta.method))),
              pg::text_datum(pg::metric_name(index::metric_of(index))), pg::bigint_datum(meta.rows),
              when(!exact, pg::bigint_datum(meta.trained_rows)),
              when(meta.method == Method::lists, integer(meta.lists)),
              when(meta.method == Method::lists,
                   pg::bigint_datum(meta.rows - std::min(meta.rows, balance.listed))),
              when(lists, pg::bigint_datum(balance.smallest)),
              when(lists, pg::bigint_datum(balance.largest)),
              when(lists, Float8GetDatum(balance.imbalance)), when(lists, integer(probes)),
              when(meta.bits != 0, integer(meta.bits)), when(!exact, pg::bigint_datum(meta.seed)),
              when(!exact, integer(calibration.queries)), calibration_json(calibration),
              BoolGetDatum(reindex),
              when(reindex, pg::text_datum("Its options have changed since it was built."))});
}

}  // namespace

// quarry.index_info(index)
QUARRY_FUNCTION(index_info) {
    const index::NamedIndex named =
        index::open_named_index(DatumGetObjectId(call[0]), index::require_reader);
    pg::Rows rows(call);
    for (const pg::OpenRelation& leaf : named.leaves) add_info(leaf.get(), rows);
    return pg::Rows::done();
}

}  // namespace quarry::approximate
