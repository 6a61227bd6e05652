// Reads a model as its caller may see it, under the active snapshot.
#pragma once

#include <memory>

#include "extension/cognitive/columns.h"
#include "extension/cognitive/directory.h"
#include "extension/cognitive/format.h"
#include "extension/cognitive/profiles.h"
#include "kernels/cognitive/postings.h"

namespace quarry::cognitive {

struct Token {
    std::string text;
    std::string column;
    std::int64_t count;
    bool imported;  // its text is a word alone
    std::vector<float> vector;
    std::optional<double> commonality;
};

using TokenPtr = std::shared_ptr<const Token>;

// It holds no resource but the table's lock, and so may outlive a call.
class Model {
public:
    // Throws unless it is a model that the caller may read.
    explicit Model(Oid oid);

    Oid oid() const { return oid_; }
    const std::string& name() const { return name_; }  // for messages

    // Whether what it shows depends on nothing but the snapshot and the role. Policies and views
    // may read settings too.
    bool is_plain() const { return plain_; }

    // Null if there is no such token.
    TokenPtr fetch(std::string_view token);

    // The memory that a cache of its tokens may take.
    std::size_t spare_bytes() const;
    bool has_directory() const { return directory_.has_value(); }

    // By name. They are read at the first call.
    std::span<const ModelColumn> columns();
    const ModelColumn* column(std::string_view name);
    void check_format() { columns(); }

    // Null for a model of format 1, and for an imported one. They are read at the first call.
    const TableProfile* profile(const std::string& table);

    // Throws for such a model, saying that the function needs another.
    void require_profiles(const char* function);

    [[noreturn]] void refuse_damage(const std::string& part) const;

    // It lasts for one call.
    struct Listed {
        std::string_view token;
        std::string_view column;
        std::int64_t count;
        bool described;  // whether it holds its column's `about`
        const Postings& postings;
        Datum vector;
    };
    // The tokens of one column, or of all.
    void scan(const std::optional<std::string>& column,
              const std::function<void(const Listed&)>& visit) const;

    // Calls visit(token) for the first many tokens, and for those that sort next to `texts`.
    void sample(std::span<const std::string> texts,
                const std::function<void(std::string_view)>& visit) const;

private:
    using Values = std::array<pg::Value, kAttributes.size()>;
    using Visit = std::function<void(const Values&)>;

    void find_indexes(Relation table);
    void count_lookup();
    Values values_in(TupleTableSlot* slot) const;
    void visit_token_row(const Values& values, const Visit& visit) const;
    void scan_index(Oid index, pg::Value token, const Visit& visit) const;
    void select(Oid index, const char* condition, pg::Value token, const Visit& visit) const;
    template <typename Read>
    void read_descriptions(const Read& read) const;

    Oid oid_;
    std::string name_;
    Oid schema_;
    std::string own_name_;
    Attributes attributes_{};
    bool plain_ = false;
    Oid token_index_ = InvalidOid;
    Oid about_index_ = InvalidOid;
    std::uint64_t lookups_ = 0;
    std::uint64_t next_review_ = UINT64_MAX;  // the lookup at which a directory may pay
    std::optional<Directory> directory_;
    std::optional<std::vector<ModelColumn>> columns_;
    int format_ = 0;  // of the rows that hold those
    std::optional<Profiles> profiles_;
};

}  // namespace quarry::cognitive
