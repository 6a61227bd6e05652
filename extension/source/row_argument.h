// For functions of (model, source_row anyelement), which are called for each row.
#pragma once

#include "extension/pg/memory.h"
#include "extension/pg/relation.h"

namespace quarry::source {

// The fields of the rows that one call site is passed.
class RowArgument {
public:
    // `example` is a call of the function, for a hint.
    RowArgument(const pg::Call& call, std::string_view example);

    // Returns whether it is the first row, or has other columns than the last.
    bool read(Datum row);

    TupleDesc fields() const { return fields_; }
    pg::Value operator[](const pg::Column& column) const {
        const int field = column.number - 1;
        return nulls_[field] ? std::nullopt : pg::Value(values_[field]);
    }

    // It is emptied whenever read() returns true. Call forget() to have it do so.
    MemoryContext memory() const { return memory_; }
    void forget() { fields_ = nullptr; }

private:
    MemoryContext memory_;
    std::uint64_t layout_ = 0;
    TupleDesc fields_ = nullptr;
    Datum* values_ = nullptr;
    bool* nulls_ = nullptr;
};

// What a call site keeps while its model, and the type of its rows, stay the same. A Reader is made
// of a model, some columns and the name of their rows.
template <typename Model, typename Reader>
class ModelSite {
public:
    using ReadModel = Model (*)(Datum);

    ModelSite(const pg::Call& call, const char* example) : row_(call, example) {}

    static ModelSite& of(const pg::Call& call, ReadModel read_model, const char* example) {
        FmgrInfo& function = *call.info()->flinfo;
        if (function.fn_extra == nullptr)
            function.fn_extra = pg::make_in<ModelSite>(function.fn_mcxt, call, example);
        auto& site = *static_cast<ModelSite*>(function.fn_extra);
        if (const std::string_view bytes = pg::stored_bytes(call[0]); bytes != site.bytes_) {
            site.bytes_.clear();
            site.reader_ = nullptr;
            site.model_ = read_model(call[0]);
            site.bytes_ = bytes;
        }
        if (!site.reader_) site.row_.forget();
        if (site.row_.read(call[1])) {
            site.reader_ = nullptr;
            const pg::InContext kept(site.row_.memory());
            site.reader_ = std::make_unique<Reader>(site.model_, pg::columns_of(site.row_.fields()),
                                                    "the row");
        }
        return site;
    }

    const Model& model() const { return model_; }
    Reader& reader() { return *reader_; }

    // The row's value in reader().columns()[i].
    pg::Value operator()(std::size_t i) const { return row_[reader_->columns()[i]]; }

private:
    RowArgument row_;
    std::string bytes_;
    Model model_;
    std::unique_ptr<Reader> reader_;
};

}  // namespace quarry::source
