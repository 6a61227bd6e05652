#include "extension/populate/partial_rows.h"

#include "extension/populate/related_rows.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <utils/datum.h>
}

namespace quarry::populate {
namespace {

// The columns that are being computed ahead, of which each needs the next.
class Precomputing {
public:
    Precomputing(const Job& job, const std::vector<std::string>& names) : job_(job), names_(names) {
        std::vector<std::string> circle;
        for (const Precomputing* other = outer_; other != nullptr; other = other->outer_) {
            circle.insert(circle.begin(), other->shown());
            if (&other->job_ == &job && other->names_ == names) throw generate::circular(circle);
        }
        innermost_ = this;
    }
    Precomputing(const Precomputing&) = delete;
    Precomputing& operator=(const Precomputing&) = delete;
    ~Precomputing() { innermost_ = outer_; }

private:
    // Keys are named only if nothing else is.
    std::string shown() const {
        std::vector<std::string> own = names_;
        std::erase_if(own, [&](const std::string& name) {
            if (job_.target.find_helper(name) != nullptr) return false;
            const TargetColumn& column = job_.target.columns[job_.target.position(name)];
            return column.awaited || use_of(column) == Use::reference;
        });
        return pg::joined(own.empty() ? names_ : own, [&](const std::string& name) {
            return concat(job_.target.name(), '.', name);
        });
    }

    static inline const Precomputing* innermost_ = nullptr;

    const Job& job_;
    const std::vector<std::string>& names_;
    const Precomputing* outer_ = innermost_;
};

// A column that reads the helper, under a name that no other has.
generate::ColumnRequest column_for(const Target& target, const std::string& helper) {
    return {concat(target.name(), '.', helper), std::nullopt, pg::identifier(helper)};
}

}  // namespace

// A helper's type must not depend on generators that are yet to be chosen, so the columns stand in
// by their types. Kernels compute all integers as bigints.
generate::ColumnType type_named(const Target& target, const std::string& name) {
    if (target.find_helper(name) == nullptr) return target.columns[target.position(name)].type;
    pg::call(check_stack_depth);
    generate::TableRequest request = request_for(target, {1, 1}, 0);
    request.columns = {column_for(target, name)};
    for (const TargetColumn& column : target.columns)
        request.supplies.insert(request.supplies.begin(), {{{{column.name}, column.type}}});
    std::erase_if(request.supplies, [](const auto& supply) { return !supply.inputs.empty(); });
    const Oid type = generate::check(request).front();
    return {pg::is_integer(type) ? INT8OID : type, -1};
}

PartialRows::PartialRows(const Job& job, const std::vector<std::string>& names, Purpose purpose)
    : job_(job), columns_(names.size()) {
    pg::call(check_stack_depth);
    const Precomputing guard(job, names);
    const Target& target = job.target;
    const std::vector<const TargetColumn*> supplied = target.supplied();
    Columns wanted;
    std::vector<generate::ColumnRequest> extra;
    for (const std::string& name : names) {
        if (target.find_helper(name) != nullptr) {
            places_.push_back(supplied.size() + extra.size());
            extra.emplace_back(column_for(target, name)).type = type_named(target, name);
            continue;
        }
        wanted.push_back(target.position(name));
        places_.push_back(target.place_of(target.columns[wanted.back()]));
        if (target.columns[wanted.back()].supplied()) continue;
        throw generate::invalid(
            concat("the values of ", pg::quoted(name), " of ", pg::name_of(target.relation()),
                   " are needed before its rows are written, but the table computes them"),
            "Give that column a generator, or the columns that refer to it.");
    }
    rows_ = std::make_unique<Rows>(job, purpose, wanted, std::move(extra));
}

std::size_t PartialRows::next() {
    const std::size_t count = rows().next();
    for (std::size_t i = 0; i < places_.size(); ++i) columns_[i] = rows().columns()[places_[i]];
    return count;
}

// A value is copied once for each run of lines, since a later line may need another block.
std::vector<generate::Datums> PartialRows::parents_of(std::span<const ChildLines::Line> lines) {
    const std::size_t count = lines.size();
    generate::NewColumns found(columns_.size(), count);
    const std::vector<const TargetColumn*> supplied = job_.target.supplied();
    const auto is_outside = [&](const ChildLines::Line& line) {
        return line.parent < begin_ || line.parent >= end_;
    };
    for (std::size_t first = 0, last = 0; first < count; first = last) {
        if (is_outside(lines[first])) {
            begin_ = lines[first].parent;
            rows().seek(static_cast<std::int64_t>(begin_), rows().wanted());
            end_ = begin_ + next();
            if (end_ == begin_) throw std::logic_error("a line's parent was not remade");
        }
        last = std::ranges::find_if(lines.subspan(first), is_outside) - lines.begin();
        for (std::size_t i = 0; i < columns_.size(); ++i) {
            const FormData_pg_attribute& form = job_.target.attribute(*supplied[places_[i]]);
            pg::guard([&] {
                Datum copy = 0;
                for (std::size_t line = first; line < last; ++line) {
                    NullableDatum value = columns_[i].at(lines[line].parent - begin_);
                    if (value.isnull) value.value = 0;
                    if (!form.attbyval && !value.isnull) {
                        if (line == first || lines[line].parent != lines[line - 1].parent)
                            copy = datumCopy(value.value, false, form.attlen);
                        value.value = copy;
                    }
                    found.set(i, line, value);
                }
            });
        }
    }
    return found.columns();
}

bool is_self_contained(const Job& job, const std::vector<std::string>& names) {
    const Target& target = job.target;
    Columns own;
    for (const std::string& name : names) own.push_back(target.position(name));
    for (const generate::Name& name : target.read_by(Columns(own))) {
        if (!name.is_plain() && name.function != generate::kLineNumber) return false;
        if (name.is_plain() && target.find_helper(name.column) == nullptr)
            own.push_back(target.position(name.column));
    }
    return std::ranges::all_of(own, [&](std::size_t column) {
        const bool numbered = job.numbered_parent != nullptr && target.per &&
                              contains(target.foreign_key_of(target.per->column).columns, column);
        return target.columns[column].supplied() &&
               (use_of(target.columns[column]) < Use::key || numbered);
    });
}

// Which rows go to one of the table's own partitions is not known ahead, so only its old rows
// serve.
PrecomputedKeys unwritten_rows(const Job& job, const ForeignKey& key) {
    const bool own = key.parent == job.target.oid();
    const Job* parent = own ? &job : job.job_of ? job.job_of(key.parent) : nullptr;
    if (parent == nullptr || (!own && &parent->target == &job.target)) return nullptr;
    return [parent](const std::vector<std::string>& names, const pg::Receive& receive) {
        const pg::Scratch memory;
        const pg::Scratch::Use use(memory);
        PartialRows rows(*parent, names, Purpose::precomputed);
        const pg::Scratch block_memory;
        std::vector<pg::Value> row(names.size());
        while (const std::size_t count = rows.next()) {
            const pg::Scratch::Use inside(block_memory);
            for (std::size_t number = 0; number < count; ++number) {
                for (std::size_t i = 0; const generate::Datums& column : rows.columns())
                    row[i++] = column.value(number);
                receive(row);
            }
        }
    };
}

}  // namespace quarry::populate
