#include "extension/populate/related_rows.h"

#include "extension/populate/partial_rows.h"

extern "C" {
#include <catalog/namespace.h>
#include <catalog/pg_type_d.h>
#include <parser/parser.h>
#include <utils/datum.h>
#include <utils/typcache.h>
}

namespace quarry::populate {
namespace {

using generate::ColumnType;
using generate::Datums;
using generate::Name;

const Target& child_named(const Target& target, const Name& name) {
    if (target.children.count(name.column) == 1) return *target.children.find(name.column)->second;
    throw generate::invalid(
        concat(name.shown(), " needs one table named ", pg::quoted(name.column),
               " with rows per row of this one"),
        R"(In populate_schema, give it "rows": {"per": "column", "count": "generator"}.)");
}

// count(table.*) counts the key.
const std::string& aggregated_name(const Target& child, const Name& name) {
    return name.attribute.empty() && child.per ? child.per->column : name.attribute;
}

// An aggregate whose partial results combine as its values do.
class Fold {
public:
    Fold(const Target& child, const Name& name)
        : Fold(name, type_named(child, aggregated_name(child, name))) {}
    Fold(const Name& name, const ColumnType& input)
        : counts_(name.function == "count"),
          sign_(name.function == "min"   ? -1
                : name.function == "max" ? 1
                                         : 0),
          type_(input.base, -1) {
        if (counts_ || (sign_ == 0 && pg::is_integer(input.base))) type_ = {INT8OID, -1};
        if (sign_ == 0 && type_.base == FLOAT4OID) type_ = {FLOAT8OID, -1};
        if (!counts_)
            cast_ = generate::Cast::find(input.base, -1, type_).value_or(generate::Cast());
        const Oid function = pg::guard([&] {
            if (sign_ != 0) return lookup_type_cache(type_.base, TYPECACHE_CMP_PROC)->cmp_proc;
            const Oid sum = OpernameGetOprid(SystemFuncName(pstrdup("+")), type_.base, type_.base);
            return sum == InvalidOid ? InvalidOid : get_opcode(sum);
        });
        if (function == InvalidOid)
            throw generate::mismatch(concat(name.shown(), " cannot take values of type ",
                                            pg::call(format_type_be, input.base)));
        pg::call(fmgr_info, function, &function_);
        collation_ = pg::call(get_typcollation, type_.base);
        pg::call(get_typlenbyval, type_.base, &bytes_, &by_value_);
    }

    const ColumnType& type() const { return type_; }
    NullableDatum of_none() const { return {0, !counts_}; }

    // These raise PostgreSQL's errors.
    NullableDatum of_one(NullableDatum value) const {
        return counts_ ? NullableDatum{Int64GetDatum(value.isnull ? 0 : 1), false} : cast_(value);
    }
    void add(NullableDatum& all, NullableDatum more) {
        if (all.isnull || more.isnull) {
            if (all.isnull) all = more;
            return;
        }
        const Datum result = FunctionCall2Coll(&function_, collation_, more.value, all.value);
        if (sign_ == 0 || std::int64_t{DatumGetInt32(result)} * sign_ > 0)
            all.value = sign_ == 0 ? result : more.value;
    }
    void copy(NullableDatum& all) const {
        if (!by_value_ && !all.isnull) all.value = datumCopy(all.value, false, bytes_);
    }

private:
    bool counts_;
    int sign_;  // of a value that replaces the result; 0 for a sum
    ColumnType type_;
    generate::Cast cast_;
    FmgrInfo function_{};
    Oid collation_ = InvalidOid;
    int16 bytes_ = 0;
    bool by_value_ = false;
};

// Finds, for each row of a block, the attributes that are kept under its key.
class Lookup {
public:
    Lookup(KeyStores& stores, const ParentKeys::Request& request,
           std::span<const ColumnType> inputs, std::vector<Fold> folds)
        : store_(stores.get(request)),
          attributes_(request.attributes.size()),
          folds_(std::move(folds)) {
        for (const ColumnType& input : inputs)
            casts_.push_back(
                generate::Cast::find(input.base, -1, {keys_.type(casts_.size()).base, -1})
                    .value_or(generate::Cast()));
    }

    std::vector<Datums> find(const generate::Supply::Block& block) {
        generate::NewColumns found(attributes_, block.rows);
        pg::guard([&] {
            std::array<NullableDatum, INDEX_MAX_KEYS> own;
            for (std::size_t row = 0; row < block.rows; ++row) {
                find(block.inputs, row, {own.data(), attributes_});
                for (std::size_t i = 0; i < attributes_; ++i) found.set(i, row, own[i]);
            }
        });
        return found.columns();
    }

private:
    void find(std::span<const Datums> inputs, std::size_t row, std::span<NullableDatum> result) {
        for (std::size_t i = 0; i < attributes_; ++i)
            result[i] = folds_.empty() ? NullableDatum{0, true} : folds_[i].of_none();
        std::array<Datum, INDEX_MAX_KEYS> key;
        for (std::size_t i = 0; i < inputs.size(); ++i) {
            if (inputs[i].is_null(row)) return;
            key[i] = casts_[i]({inputs[i].values[row], false}).value;
        }
        const ParentKeys::Range range = keys_.find({key.data(), inputs.size()});
        std::array<NullableDatum, INDEX_MAX_KEYS> part;
        for (std::uint64_t number = range.begin; number < range.end; ++number) {
            keys_.read_attributes(number,
                                  folds_.empty() ? result : std::span(part.data(), attributes_));
            for (std::size_t i = 0; i < folds_.size(); ++i) folds_[i].add(result[i], part[i]);
        }
    }

    std::shared_ptr<const ParentKeys> store_;
    const ParentKeys& keys_ = *store_;
    std::size_t attributes_;
    std::vector<Fold> folds_;
    std::vector<generate::Cast> casts_;
};

// Gives the children's key and aggregates for each run of rows that share a key.
void fold_children(const Job& child, const ForeignKey& key, std::span<const Name> names,
                   std::vector<Fold>& folds, const pg::Receive& receive) {
    const pg::OpenRelation parent(key.parent);
    std::vector<std::string> wanted;
    std::vector<generate::Cast> casts;
    for (const std::size_t column : key.columns) {
        const Oid type = pg::call(
            getBaseType, pg::named_column(parent.get(), key.parent_columns[wanted.size()]).type);
        wanted.push_back(child.target.columns[column].name);
        casts.push_back(generate::Cast::find(child.target.columns[column].type.base, -1, {type, -1})
                            .value_or(generate::Cast()));
    }
    for (const Name& name : names) wanted.push_back(aggregated_name(child.target, name));
    std::vector<NullableDatum> run(wanted.size());
    std::vector<pg::Value> row(wanted.size());
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    PartialRows children(child, wanted, Purpose::precomputed);
    const pg::Scratch block_memory;
    while (const std::size_t rows = children.next()) {
        const pg::Scratch::Use inside(block_memory);
        const std::span<const Datums> columns = children.columns();
        const auto same_key = [&](std::size_t a, std::size_t b) {
            for (std::size_t i = 0; i < casts.size(); ++i) {
                const FormData_pg_attribute& form =
                    child.target.attribute(child.target.columns[key.columns[i]]);
                if (!datumIsEqual(columns[i].values[a], columns[i].values[b], form.attbyval,
                                  form.attlen))
                    return false;
            }
            return true;
        };
        for (std::size_t first = 0, next = 0; first < rows; first = next) {
            pg::guard([&] {
                for (std::size_t i = 0; i < run.size(); ++i)
                    run[i] = i < casts.size() ? casts[i]({columns[i].values[first], false})
                                              : folds[i - casts.size()].of_none();
                for (; next < rows && same_key(first, next); ++next) {
                    for (std::size_t i = casts.size(); Fold & fold : folds) {
                        fold.add(run[i], fold.of_one(columns[i].at(next)));
                        ++i;
                    }
                }
            });
            std::ranges::transform(run, row.begin(), [](NullableDatum x) {
                return x.isnull ? std::nullopt : pg::Value(x.value);
            });
            receive(row);
        }
    }
}

// Aggregates the children of each block of parents as it comes, by generating them.
class RemadeChildren {
public:
    RemadeChildren(const Job& child, const std::vector<std::string>& names, std::vector<Fold> folds)
        : children_(child, names, Purpose::remade), folds_(std::move(folds)) {}

    std::vector<Datums> fold(const generate::Supply::Block& block) {
        results_.clear();
        for (const Fold& fold : folds_) results_.insert(results_.end(), block.rows, fold.of_none());
        if (ChildLines* lines = children_.rows().lines()) {
            const std::uint64_t first = block.first_row - 1;
            const std::int64_t begin = lines->lines_before(first);
            children_.rows().seek(begin, lines->lines_before(first + block.rows));
            while (children_.next() > 0) add(lines->block(), first, block.rows);
        }
        generate::NewColumns found(folds_.size(), block.rows);
        for (std::size_t i = 0; i < folds_.size(); ++i) {
            for (std::size_t row = 0; row < block.rows; ++row)
                found.set(i, row, results_[i * block.rows + row]);
        }
        return found.columns();
    }

private:
    // Only the results so far outlast the children's block.
    void add(std::span<const ChildLines::Line> lines, std::uint64_t first, std::size_t parents) {
        MemoryContext outer = CurrentMemoryContext;
        const pg::Scratch::Use use(scratch_);
        MemoryContext inner = CurrentMemoryContext;
        pg::guard([&] {
            for (std::size_t i = 0; i < folds_.size(); ++i) {
                const Datums column = children_.columns()[i];
                NullableDatum* own = &results_[i * parents];
                MemoryContextSwitchTo(inner);
                for (std::size_t row = 0; row < lines.size(); ++row)
                    folds_[i].add(own[lines[row].parent - first], folds_[i].of_one(column.at(row)));
                MemoryContextSwitchTo(outer);
                for (std::uint64_t parent = lines.front().parent; parent <= lines.back().parent;
                     ++parent)
                    folds_[i].copy(own[parent - first]);
            }
        });
    }

    PartialRows children_;
    std::vector<Fold> folds_;
    std::vector<NullableDatum> results_;
    pg::Scratch scratch_;
};

// Of the parent through the table's own key, or of the child whose key it is.
generate::Supply supply_of(const Job& job, const Target& owner, const ForeignKey& key,
                           std::span<const Name> names, ChildLines* lines, std::size_t memory) {
    const Target& target = job.target;
    const bool aggregates = !names.front().function.empty();
    const Source source = Source::whole(key);
    ParentKeys::Request request{.child = owner,
                                .source = source,
                                .existing = !aggregates,
                                .precomputed = nullptr,
                                .memory = memory,
                                .repeats = aggregates};
    generate::Supply supply;
    std::vector<Fold> folds;
    std::vector<std::string> read;
    for (const Name& name : names) {
        supply.values.push_back({name, type_of(target, name)});
        request.attributes.push_back(
            {aggregates ? name.shown() : name.attribute, supply.values.back().type});
        if (aggregates) folds.emplace_back(owner, name);
        read.push_back(aggregated_name(owner, name));
    }
    const Job* child = aggregates ? job.job_of(owner.oid()) : nullptr;
    if (child != nullptr && child->remakeable && child->numbered_parent != nullptr) {
        supply.make = [children = std::make_shared<RemadeChildren>(*child, read, std::move(folds))](
                          const generate::Supply::Block& block) { return children->fold(block); };
        return supply;
    }
    if (!aggregates && job.numbered_parent != nullptr && target.is_per(key) &&
        is_self_contained(*job.numbered_parent, read)) {
        supply.make = [lines, parents = std::make_shared<PartialRows>(*job.numbered_parent, read,
                                                                      Purpose::remade)](
                          const generate::Supply::Block& block) {
            lines->start_block(block.first_row, block.rows);
            return parents->parents_of(lines->block());
        };
        return supply;
    }
    std::vector<ColumnType> inputs;
    for (std::size_t place = 0; place < key.columns.size(); ++place) {
        const TargetColumn& column =
            target.columns[aggregates ? target.position(key.parent_columns[place])
                                      : key.columns[place]];
        supply.inputs.push_back(column.name);
        inputs.push_back(column.type);
    }
    if (!aggregates) {
        request.precomputed = unwritten_rows(job, key);
    } else if (child != nullptr) {
        request.precomputed = [&, child](const auto& /*names*/, const pg::Receive& receive) {
            fold_children(*child, key, names, folds, receive);
        };
    } else {
        throw generate::invalid(concat(names.front().shown(), " is in a cycle of foreign keys"));
    }
    supply.make = [lookup = std::make_shared<Lookup>(*job.stores, request, inputs, folds)](
                      const generate::Supply::Block& block) { return lookup->find(block); };
    return supply;
}

}  // namespace

ColumnType type_of(const Target& target, const Name& name) {
    if (name.function == generate::kLineNumber) {
        if (target.per) return {INT4OID, -1};
        throw generate::invalid(
            "line_number() needs rows per parent",
            R"(In populate_schema, write "rows": {"per": "column", "count": "generator"}.)");
    }
    if (!name.function.empty()) return Fold(child_named(target, name), name).type();
    const pg::OpenRelation parent(target.foreign_key_of(name.column).parent);
    const FormData_pg_attribute& column = attribute_named(parent.get(), name.attribute);
    return {column.atttypid, column.atttypmod};
}

std::vector<generate::Supply> related_rows(const Job& job, std::span<const Name> names,
                                           ChildLines* lines, std::size_t memory) {
    std::map<std::pair<const Target*, const ForeignKey*>, std::vector<Name>> groups;
    for (const Name& name : names) {
        if (name.is_plain() || name.function == generate::kLineNumber) continue;
        const Target& owner = name.function.empty() ? job.target : child_named(job.target, name);
        const std::string& column =
            !name.function.empty() && owner.per ? owner.per->column : name.column;
        groups[{&owner, &owner.foreign_key_of(column)}].push_back(name);
    }
    std::vector<generate::Supply> supplies;
    supplies.reserve(groups.size());
    for (const auto& [through, own] : groups)
        supplies.push_back(
            supply_of(job, *through.first, *through.second, own, lines, memory / groups.size()));
    return supplies;
}

}  // namespace quarry::populate
