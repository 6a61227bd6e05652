// Feeds generated rows to COPY FROM.
#include "extension/pg/settings.h"
#include "extension/pg/vectors.h"
#include "extension/populate/write/loaders.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <commands/copy.h>
#include <executor/executor.h>
#include <mb/pg_wchar.h>
#include <nodes/makefuncs.h>
#include <optimizer/optimizer.h>
#include <port/pg_bswap.h>
#include <utils/lsyscache.h>
}

namespace quarry::populate {
namespace {

using namespace std::string_view_literals;

// Of the types whose binary form is their Datum's bytes, most significant first; else 0.
int plain_bytes(Oid type) {
    const generate::Type known = generate::type_of(type);
    if (known == generate::Type::text || !pg::call(get_typbyval, type)) return 0;
    return pg::call(get_typlen, type);
}

// Types of extensions may lack a binary form, or hold one that does.
bool has_binary_form(const generate::ColumnType& type) {
    if (const auto element = type.element()) return has_binary_form(*element);
    return generate::type_of(type.base) != generate::Type::text || type.base == TEXTOID ||
           type.base == VARCHAROID || type.base == BPCHAROID || type.base == UUIDOID ||
           type.base == BYTEAOID || type.base == JSONBOID || pg::call(type_is_enum, type.base) ||
           pg::VectorReader::for_type(type.base);
}

// The binary format is the quicker, but it takes text to the client's encoding and back.
class Feed {
public:
    Feed(std::span<const TargetColumn* const> columns, Rows& rows) : rows_(rows) {
        binary_ = pg_get_client_encoding() == GetDatabaseEncoding() &&
                  std::ranges::all_of(columns, has_binary_form, &TargetColumn::type);
        for (const TargetColumn* column : columns) add_field(*column);
        if (binary_) pending_ = "PGCOPY\n\377\r\n\0\0\0\0\0\0\0\0\0"sv;
        current_ = this;
    }
    Feed(const Feed&) = delete;
    Feed& operator=(const Feed&) = delete;
    ~Feed() { current_ = outer_; }

    bool binary() const { return binary_; }

    // COPY's callback takes no argument. A trigger may start another load, hence the chain.
    static int read(void* buffer, int /*least*/, int most) {
        return pg::entry([&] { return current_->read(static_cast<char*>(buffer), most); });
    }

private:
    struct Field {
        FmgrInfo output;
        int plain_bytes;
        ExprState* default_value;  // if the table does not supply it
    };

    void add_field(const TargetColumn& column) {
        Field& field =
            fields_.emplace_back(Field{{}, binary_ ? plain_bytes(column.type.base) : 0, nullptr});
        pg::guard([&] {
            Oid function = InvalidOid;
            bool varlena = false;
            (binary_ ? getTypeBinaryOutputInfo : getTypeOutputInfo)(column.type.oid, &function,
                                                                    &varlena);
            fmgr_info(function, &field.output);
            if (column.supplied()) return;
            field.default_value = ExecInitExpr(expression_planner(column.default_value), nullptr);
            context_ = CreateStandaloneExprContext();
        });
    }

    void put_integer(std::uint64_t x, int bytes) {
        const std::uint64_t swapped = pg_hton64(x << (64 - 8 * bytes));
        pending_.append(reinterpret_cast<const char*>(&swapped), bytes);
    }

    void put_binary(Field& field, pg::Value value) {
        if (!value) return put_integer(UINT32_MAX, 4);
        if (field.plain_bytes > 0) {
            put_integer(field.plain_bytes, 4);
            return put_integer(*value, field.plain_bytes);
        }
        const bytea* bytes = pg::call(SendFunctionCall, &field.output, *value);
        put_integer(VARSIZE(bytes) - VARHDRSZ, 4);
        pending_.append(VARDATA(bytes), VARSIZE(bytes) - VARHDRSZ);
    }

    void put_text(Field& field, pg::Value value) {
        if (&field != fields_.data()) pending_ += '\t';
        if (!value) {
            pending_ += "\\N";
            return;
        }
        for (const char c : std::string_view(pg::call(OutputFunctionCall, &field.output, *value))) {
            const std::size_t special = "\\\t\n\r"sv.find(c);
            if (special != std::string_view::npos) pending_ += '\\';
            pending_ += special == std::string_view::npos ? c : "\\tnr"[special];
        }
    }

    pg::Value value_of(std::size_t column, std::size_t row) {
        if (ExprState* default_value = fields_[column].default_value) {
            bool null = false;
            const Datum value = pg::call(ExecEvalExpr, default_value, context_, &null);
            return null ? std::nullopt : pg::Value(value);
        }
        return rows_.columns()[column].value(row);
    }

    void put_block(std::size_t rows) {
        const pg::Scratch::Use use(scratch_);
        const pg::Settings settings;
        if (!binary_) pg::Settings::write_portably();
        for (std::size_t row = 0; row < rows; ++row) {
            if (binary_) put_integer(fields_.size(), 2);
            for (std::size_t column = 0; column < fields_.size(); ++column) {
                (this->*(binary_ ? &Feed::put_binary : &Feed::put_text))(fields_[column],
                                                                         value_of(column, row));
            }
            if (!binary_) pending_ += '\n';
        }
    }

    // In either format, the data may simply end after a row.
    int read(char* buffer, int most) {
        if (taken_ == pending_.size() && !ended_) {
            pending_.clear();
            taken_ = 0;
            const std::size_t rows = rows_.next();
            ended_ = rows == 0;
            put_block(rows);
        }
        const std::size_t bytes = pending_.copy(buffer, most, taken_);
        taken_ += bytes;
        return static_cast<int>(bytes);
    }

    static inline Feed* current_ = nullptr;

    Rows& rows_;
    pg::Scratch scratch_;
    Feed* outer_ = current_;
    bool binary_ = false;
    std::vector<Field> fields_;
    ExprContext* context_ = nullptr;
    std::string pending_;
    std::size_t taken_ = 0;
    bool ended_ = false;
};

}  // namespace

std::uint64_t copy_rows(const Target& target, ParseState* checked, Rows& rows) {
    // To COPY, a list of no columns means all. So if every column has a default, we compute one.
    std::vector columns = target.supplied();
    const auto first = std::ranges::find(target.columns, false, &TargetColumn::computed);
    if (columns.empty() && first != target.columns.end()) columns.push_back(&*first);

    Feed feed(columns, rows);
    return pg::guard([&] {
        const auto option = [](const char* name, const char* value) {
            return makeDefElem(pstrdup(name), reinterpret_cast<Node*>(makeString(pstrdup(value))),
                               -1);
        };
        List* options = lappend(NIL, feed.binary() ? option("format", "binary")
                                                   : option("encoding", GetDatabaseEncodingName()));
        List* names = NIL;
        for (const TargetColumn* column : columns)
            names = lappend(names, makeString(pstrdup(column->name.c_str())));
        CopyFromState copy = BeginCopyFrom(checked, target.relation(), nullptr, nullptr, false,
                                           Feed::read, names, options);
        const std::uint64_t written = CopyFrom(copy);
        EndCopyFrom(copy);
        return written;
    });
}

}  // namespace quarry::populate
