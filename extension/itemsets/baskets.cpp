#include "extension/itemsets/baskets.h"

#include <deque>

#include "extension/itemsets/column_items.h"
#include "extension/itemsets/grouping.h"
#include "extension/pg/spill.h"

extern "C" {
#include <access/tupmacs.h>
#include <catalog/pg_collation.h>
#include <catalog/pg_type.h>
#include <utils/array.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
}

namespace quarry::itemsets {
namespace {

Oid element_type(const pg::Column& column) { return pg::call(get_base_element_type, column.type); }

pg::Column find_items(Relation relation, const std::optional<std::string>& name,
                      const std::optional<pg::Column>& key) {
    constexpr const char* kLongForm =
        "For a table with one item in each row, name basket_column too. For one in each column, "
        "name the columns.";
    if (name) {
        pg::Column column = pg::named_column(relation, *name);
        if (key || OidIsValid(element_type(column))) return column;
        throw Error(
            sqlstate::datatype_mismatch,
            {.message =
                 concat("column ", pg::quoted(column.name), " of ", pg::name_of(relation),
                        " has type ", pg::call(format_type_be, column.type), ", which is no array"),
             .hint = kLongForm});
    }
    std::vector<pg::Column> columns = pg::columns_of(relation);
    std::erase_if(columns, [&](const pg::Column& column) {
        return key ? column.number == key->number : !OidIsValid(element_type(column));
    });
    if (columns.size() == 1) return columns.front();
    if (columns.empty()) {
        throw Error(
            sqlstate::undefined_column,
            {.message = concat(pg::name_of(relation), key ? " has no column beside basket_column"
                                                          : " has no column of arrays"),
             .hint = key ? "" : kLongForm});
    }
    throw Error(
        sqlstate::ambiguous_column,
        {.message = concat(pg::name_of(relation),
                           " has several columns that could hold the items: ", pg::listed(columns)),
         .hint = "Name one with items_column."});
}

// Calls visit(value) for each element that is not NULL, in however many dimensions.
template <typename Visit>
void for_each_element(Datum datum, const ValueType& type, const Visit& visit) {
    // Most baskets are stored with a short header, and are aligned here without a call to the
    // server.
    alignas(double) std::array<char, VARHDRSZ + VARATT_SHORT_MAX> aligned;
    auto* value = reinterpret_cast<varlena*>(DatumGetPointer(datum));
    if (VARATT_IS_SHORT(value) && !VARATT_IS_EXTERNAL(value)) {
        std::memcpy(&aligned[VARHDRSZ], VARDATA_SHORT(value),
                    VARSIZE_SHORT(value) - VARHDRSZ_SHORT);
        value = reinterpret_cast<varlena*>(aligned.data());
    } else if (VARATT_IS_EXTENDED(value)) {
        value = pg::call(pg_detoast_datum, value);
    }

    auto* array = reinterpret_cast<ArrayType*>(value);
    std::size_t count = ARR_NDIM(array) > 0 ? 1 : 0;
    for (int i = 0; i < ARR_NDIM(array); ++i) count *= ARR_DIMS(array)[i];
    const bits8* present = ARR_NULLBITMAP(array);
    const char* at = ARR_DATA_PTR(array);
    const int length = type.storage().length;
    const char alignment = type.alignment();
    // The commonest kind of basket, in a loop without the tests below.
    if (present == nullptr && type.storage().by_value && length == sizeof(int32) && count < kMiB) {
        for (const int32 element : std::span(reinterpret_cast<const int32*>(at), count)) {
            visit(Int32GetDatum(element));
        }
        return;
    }
    for (std::size_t i = 0; i < count; ++i) {
        if (present != nullptr && (present[i / 8] >> i % 8 & 1) == 0) continue;
        pg::check_interrupts();
        visit(fetch_att(at, type.storage().by_value, length));
        at = att_addlength_pointer(at, length, at);
        at = reinterpret_cast<const char*>(att_align_nominal(at, alignment));
    }
}

std::string describe(Relation relation, const pg::Column& column) {
    return concat("column ", pg::quoted(column.name), " of ", pg::name_of(relation));
}

ValueType type_of(Relation relation, const pg::Column& column, Oid type) {
    return {type, TupleDescAttr(relation->rd_att, column.number - 1)->attcollation,
            describe(relation, column)};
}

Items items_of(Relation relation, const pg::Column& column, BasketForm form) {
    if (form == BasketForm::columns) {
        const std::string name = concat("a column of ", pg::name_of(relation));
        return {{TEXTOID, C_COLLATION_OID, name}, name};
    }
    return {
        type_of(relation, column, form == BasketForm::rows ? column.type : element_type(column)),
        describe(relation, column)};
}

std::vector<pg::Column> find_columns(Relation relation, const BasketArguments& arguments) {
    const std::optional<std::string>& items = arguments.items_column;
    const std::optional<std::string>& basket = arguments.basket_column;
    const source::ColumnNames& names = arguments.columns;
    if (!names) {
        if (!basket) return {find_items(relation, items, std::nullopt)};
        const pg::Column key = pg::named_column(relation, *basket);
        return {find_items(relation, items, key), key};
    }
    if (items || basket || names->empty()) {
        throw Error(
            sqlstate::invalid_parameter_value,
            {.message = names->empty() ? "columns must not be empty"
                                       : "columns cannot go with items_column or basket_column",
             .hint = "It makes each row a basket, with an item for each of those columns."});
    }
    std::vector<pg::Column> columns = source::named_columns(relation, *names, "columns");
    check_distinct_items(columns);
    return columns;
}

// Counts baskets, and packs them into tiles.
class BasketWriter {
public:
    BasketWriter(Relation relation, Items& items, client::IterativeJob& job)
        : relation_(relation), items_(items), job_(job) {}

    const BasketTotals& totals() const { return totals_; }

    [[gnu::always_inline]] void add(Code code) {
        Items::Entry& item = items_.entries()[code];
        if (item.last_basket == own_ + 1) return;
        item.last_basket = own_ + 1;
        ++item.baskets;
        codes_.push_back(code);
    }

    void end_basket() {
        if (codes_.size() > kMaxBasketItems) {
            throw Error(sqlstate::program_limit_exceeded,
                        {concat("a basket of ", pg::name_of(relation_), " has ", codes_.size(),
                                " distinct items, but the limit is ", kMaxBasketItems)});
        }
        const auto length = static_cast<double>(codes_.size());
        count({1, length, length * length});
        ++own_;
        if (codes_.size() >= 2) {
            if (!packer_.fits(codes_.size())) {
                flush();
                packer_.start(job_.tile_buffer().first(kBasketTileBytes));
            }
            packer_.add(codes_);
        }
        codes_.clear();
    }

    void count(const BasketTotals& more) {
        totals_ = {totals_.baskets + more.baskets, totals_.items + more.items,
                   totals_.squared_lengths + more.squared_lengths};
        if (totals_.baskets <= UINT32_MAX) return;
        throw Error(
            sqlstate::program_limit_exceeded,
            {.message = concat(pg::name_of(relation_), " has more than ", UINT32_MAX, " baskets"),
             .hint = "Take a sample in a view."});
    }

    void flush() {
        if (const std::uint32_t rows = packer_.baskets(); rows > 0)
            job_.keep(packer_.finish().size(), rows);
    }

private:
    Relation relation_;
    Items& items_;
    client::IterativeJob& job_;
    BasketPacker packer_;
    std::vector<Code> codes_;
    BasketTotals totals_;
    std::uint32_t own_ = 0;  // baskets of this process
};

// An array or a row is a basket, and goes straight to the job. In the long form, rows that follow
// each other with one key make a run, and the leader sorts the runs of all processes by key.
class BasketEncoder final : public source::Encoder {
public:
    struct Spec {
        Oid relation;
        BasketForm form;
        std::vector<pg::Column> columns;
    };

    // Only the leader has a Grouping, and only a worker a Worker.
    BasketEncoder(const Spec& spec, Relation relation, Items& items, client::IterativeJob& job,
                  Grouping* grouping, client::Worker* worker)
        : spec_(spec),
          items_(items),
          job_(job),
          writer_(relation, items, job),
          grouping_(grouping),
          worker_(worker),
          run_{static_cast<Code>(worker != nullptr ? worker->number() : 0)} {
        if (spec.form == BasketForm::rows) key_storage_ = pg::Storage::of(spec.columns[1].type);
        if (spec.form != BasketForm::columns) return;
        for (const pg::Column& column : spec.columns) column_items_.emplace_back(column, items);
    }

    void add(const source::Row& row) override {
        const pg::Value items = row.values[0];
        if (spec_.form == BasketForm::rows) return add_to_run(row.values[1], items);
        if (spec_.form == BasketForm::columns) return add_columns(row);
        if (!items) return;
        for_each_element(*items, items_.type(),
                         [&](Datum item) { writer_.add(items_.code_of(item)); });
        writer_.end_basket();
    }

    void finish() override {
        end_run();
        writer_.flush();
        if (worker_ == nullptr) return;
        job_.detach();
        worker_->report(
            [&](protocol::Writer& out) { items_.save(out.put_text(runs_).put(writer_.totals())); });
    }

    const char* worker_name() const override {
        return items_.type().parallel_safe() ? "itemsets" : nullptr;
    }
    client::EngineJob* job() override { return &job_; }
    void share(protocol::Writer& out) const override {
        out.put(spec_.relation)
            .put(spec_.form)
            .put_array<AttrNumber>(source::numbers_of(spec_.columns));
    }

    // Runs, and in the last report more.
    void combine(std::size_t worker, protocol::Message& report) override {
        for (std::string_view runs = report.get_text(); !runs.empty();) {
            const auto [key_bytes, words] = pg::take<RunHeader>(runs);
            const std::span<const Code> run = pg::take_array<Code>(runs, words);
            grouping_->add(runs.substr(0, key_bytes), run);
            runs.remove_prefix(round_up(key_bytes, sizeof(Code)));
        }
        if (report.exhausted()) return;
        writer_.count(report.get<BasketTotals>());
        codes_.resize(std::max(codes_.size(), worker));
        codes_[worker - 1] = items_.combine(report);
    }

    // For the leader, at the end.
    SentBaskets close(client::Activity& activity) {
        if (grouping_ == nullptr) return {writer_.totals(), std::move(codes_)};
        activity.begin("grouping", 0);
        bool open = false;
        grouping_->read([&](std::span<const Code> run, bool first) {
            if (first && std::exchange(open, true)) {
                writer_.end_basket();
                activity.step();
            }
            for (const Code code : run.subspan(1))
                writer_.add(run[0] == 0 ? code : codes_[run[0] - 1][code]);
        });
        if (open) writer_.end_basket();
        writer_.flush();
        return {writer_.totals(), {}};
    }

private:
    // Followed by the run, the key, and zeros up to a multiple of 4.
    struct RunHeader {
        std::size_t key_bytes;
        std::size_t words;
    };

    void add_columns(const source::Row& row) {
        for (std::size_t i = 0; ColumnItems & column : column_items_) {
            if (const pg::Value value = row.values[i++]) writer_.add(column.code_of(*value));
        }
        writer_.end_basket();
    }

    void add_to_run(pg::Value key, pg::Value item) {
        constexpr std::size_t kLongestRun = 1024;
        if (!key) return;
        const std::string_view bytes = key_storage_.bytes_of(*key);
        if (!in_run_ || run_.size() > kLongestRun || key_ != bytes) {
            end_run();
            key_ = bytes;
            in_run_ = true;
        }
        if (item) run_.push_back(items_.code_of(*item));
    }

    void end_run() {
        if (!std::exchange(in_run_, false)) return;
        if (worker_ == nullptr) {
            grouping_->add(key_, run_);
        } else {
            runs_.append(pg::field_of(RunHeader{key_.size(), run_.size()}));
            runs_.append(pg::bytes_of(std::span(run_))).append(key_);
            runs_.resize(round_up(runs_.size(), sizeof(Code)));
        }
        run_.resize(1);
        if (runs_.size() < 64 * kKiB) return;
        worker_->report([&](protocol::Writer& out) { out.put_text(runs_); });
        runs_.clear();
    }

    Spec spec_;
    Items& items_;
    client::IterativeJob& job_;
    BasketWriter writer_;
    Grouping* grouping_;
    client::Worker* worker_;
    std::vector<std::vector<Code>> codes_;
    std::deque<ColumnItems> column_items_;

    pg::Storage key_storage_{};
    bool in_run_ = false;
    std::string key_;
    std::vector<Code> run_;  // the number of this process, and then its codes
    std::string runs_;       // on their way to the leader
};

}  // namespace

QUARRY_WORKER(itemsets) {
    BasketEncoder::Spec spec{
        worker.arguments().get<Oid>(), worker.arguments().get<BasketForm>(), {}};
    const pg::OpenRelation relation(spec.relation);
    for (const AttrNumber number : worker.arguments().get_array<AttrNumber>())
        spec.columns.push_back(pg::column_at(relation.get(), number));
    Items items = items_of(relation.get(), spec.columns[0], spec.form);
    client::IterativeJob job(worker);
    BasketEncoder encoder(spec, relation.get(), items, job, nullptr, &worker);
    source::feed(worker, encoder);
}

BasketSource::BasketSource(Oid relation, const BasketArguments& arguments)
    : source_(relation),
      form_(arguments.columns         ? BasketForm::columns
            : arguments.basket_column ? BasketForm::rows
                                      : BasketForm::arrays),
      columns_(find_columns(source_.relation(), arguments)) {
    source_.select(source::numbers_of(columns_));
}

Items BasketSource::new_items() const { return items_of(source_.relation(), columns_[0], form_); }

SentBaskets BasketSource::send(Items& items, client::IterativeJob& job,
                               client::Activity& activity) const {
    Relation relation = source_.relation();
    std::unique_ptr<Grouping> grouping;
    if (form_ == BasketForm::rows) {
        const pg::Column& key = columns_[1];
        grouping =
            std::make_unique<Grouping>(type_of(relation, key, key.type), describe(relation, key));
    }
    BasketEncoder encoder({RelationGetRelid(relation), form_, columns_}, relation, items, job,
                          grouping.get(), nullptr);
    activity.begin("reading", 0);
    source_.feed(encoder, &activity);
    return encoder.close(activity);
}

}  // namespace quarry::itemsets
