#include "extension/populate/row_parents.h"

#include "extension/populate/partial_rows.h"

namespace quarry::populate {

bool reads(const Target& target, std::span<const generate::Name> names, const Source& source) {
    return std::ranges::any_of(source.filled(), [&](std::size_t column) {
        return std::ranges::binary_search(names, generate::Name{target.columns[column].name});
    });
}

RowParents::RowParents(const Job& job, const Keys& keys) : job_(job) {
    const std::vector<generate::Name> read = job.target.read_by_any();
    for (const Source& source : keys.sources)
        parents_.push_back({source,
                            {sqlstate::foreign_key_violation, source.key->name},
                            reads(job.target, read, source)});
}

// The parents' keys share a quarter of maintenance_work_mem, and so do the values that are read
// from other rows. Sorting takes a half.
std::unique_ptr<Reference> RowParents::reference_for(const Source& source) const {
    const ForeignKey& key = *source.key;
    const auto read = [&](bool existing, std::optional<NumberedParents> numbered = std::nullopt) {
        std::shared_ptr<const ParentKeys> keys =
            job_.stores->get({.child = job_.target,
                              .source = source,
                              .existing = existing,
                              .precomputed = numbered ? nullptr : unwritten_rows(job_, key),
                              .memory = maintenance_work_mem * kKiB / 4 / parents_.size(),
                              .except = source.per ? job_.old_parents.get() : nullptr});
        return std::make_unique<Reference>(
            job_.target, source, std::move(keys), std::move(numbered),
            job_.whole != nullptr ? job_.whole->range : job_.range(), job_.seed);
    };
    if (source.per && job_.numbered_parent != nullptr) {
        const auto parents = std::make_shared<PartialRows>(*job_.numbered_parent,
                                                           key.parent_columns, Purpose::remade);
        return read(false,
                    NumberedParents{static_cast<std::uint64_t>(parents->rows().wanted()),
                                    [parents](auto lines) { return parents->parents_of(lines); }});
    }
    // A new parent that refers back within a shared column needs a row of its own to refer to.
    const bool own = key.parent == job_.target.oid();
    const bool only_new = own ? source.one_to_one || job_.first_row
                              : key.ahead && !key.closing && key.columns.size() > 1;
    std::unique_ptr<Reference> reference = read(!only_new);
    return only_new && !own && reference->choices() == 0 ? read(true) : std::move(reference);
}

const Reference& RowParents::open(std::size_t source) {
    Parent& parent = parents_[source];
    parent.reference = reference_for(parent.source);
    return *parent.reference;
}

void RowParents::close() {
    for (Parent& parent : parents_) parent.reference.reset();
}

std::vector<std::uint64_t> RowParents::choices() const {
    std::vector<std::uint64_t> counts(parents_.size());
    std::ranges::transform(parents_, counts.begin(), [](const Parent& parent) {
        return parent.reference ? parent.reference->choices() : 0;
    });
    return counts;
}

// A row of a hierarchy needs its own key too.
Columns RowParents::inputs_of(const Source& source) const {
    Columns inputs = source.columns();
    for (const std::string& name : source.key->parent_columns) {
        if (source.key->parent == job_.target.oid()) inputs.push_back(job_.target.position(name));
    }
    return inputs;
}

Columns RowParents::row_columns() const {
    Columns columns;
    for (const Parent& parent : parents_) {
        if (parent.fills_rows())
            std::ranges::copy(inputs_of(parent.source), std::back_inserter(columns));
    }
    return columns;
}

bool RowParents::takes_turns() const {
    return std::ranges::any_of(parents_, [](const Parent& parent) {
        return parent.reference && parent.source.one_to_one;
    });
}

bool RowParents::copies_keys(const ForeignKey& key) const {
    const auto is_ours = [&](std::size_t column) { return job_.target.columns[column].supplied(); };
    if (job_.numbered_parent != nullptr && !job_.parent_intact && job_.target.is_per(key))
        return false;
    return !key.ahead && key.parent != job_.target.oid() && !key.repeats_a_column() &&
           std::ranges::all_of(key.columns, is_ours) &&
           std::ranges::any_of(parents_, [&](const Parent& parent) {
               return parent.reference && parent.source.key == &key && !parent.source.partial() &&
                      parent.reference->copies_exactly() &&
                      (!key.match_full || key.columns.size() == 1);
           });
}

std::vector<generate::Supply> RowParents::supplies(std::vector<NullableDatum>& row) {
    const Target& target = job_.target;
    std::vector<generate::Supply> all;
    for (Parent& parent : parents_) {
        if (!parent.reference || parent.source.filled().empty()) continue;
        generate::Supply& supply = all.emplace_back();
        for (const std::size_t column : parent.source.filled())
            supply.values.push_back({{target.columns[column].name}, target.columns[column].type});
        for (const std::size_t column : inputs_of(parent.source)) {
            if (target.columns[column].supplied())
                supply.inputs.push_back(target.columns[column].name);
        }
        supply.make = [this, &parent, &row](const generate::Supply::Block& block) {
            return fill_early(parent, block, row);
        };
    }
    return all;
}

std::vector<generate::Datums> RowParents::fill_early(Parent& parent,
                                                     const generate::Supply::Block& block,
                                                     Row row) const {
    Columns inputs = inputs_of(parent.source);
    std::erase_if(inputs,
                  [&](std::size_t column) { return !job_.target.columns[column].supplied(); });
    const Columns filled = parent.source.filled();
    parent.first_row = block.first_row;
    if (parent.reference->fills_blocks())
        return parent.filled =
                   parent.reference->fill_block(block.first_row, block.rows, block.inputs);
    generate::NewColumns columns(filled.size(), block.rows);
    parent.reference->start_block(block.first_row, block.rows);
    pg::guard([&] {
        auto* found = static_cast<bool*>(palloc(block.rows));
        for (std::size_t number = 0; number < block.rows; ++number) {
            for (std::size_t i = 0; i < inputs.size(); ++i)
                row[inputs[i]] = block.inputs[i].at(number);
            found[number] = parent.reference->fill(row, number);
            for (std::size_t i = 0; i < filled.size(); ++i)
                columns.set(i, number,
                            {row[filled[i]].value, row[filled[i]].isnull || !found[number]});
        }
        parent.found = found;
    });
    return parent.filled = columns.columns();
}

void RowParents::fill_block(const generate::Table& table, std::size_t rows,
                            std::span<generate::Datums> columns) {
    for (Parent& parent : parents_) {
        if (!parent.reference || parent.fills_rows()) continue;
        Columns places;
        std::vector<generate::Datums> masks;
        for (const std::size_t column : parent.source.filled()) {
            places.push_back(job_.target.place_of(job_.target.columns[column]));
            masks.push_back(table.columns()[places.back()]);
        }
        const std::vector<generate::Datums> filled =
            parent.first_row ? parent.filled
                             : parent.reference->fill_block(table.first_row(), rows, masks);
        for (std::size_t part = 0; part < places.size(); ++part)
            columns[places[part]] = filled[part];
    }
}

void RowParents::start_block(std::int64_t first_row, std::size_t rows) {
    first_row_ = first_row;
    for (Parent& parent : parents_) {
        if (parent.fills_rows()) parent.reference->start_block(first_row, rows);
    }
}

// A key that has been read stays as it is.
bool RowParents::fill(Parent& parent, Row row, std::size_t number, std::uint64_t attempt) const {
    if (parent.first_row != first_row_) return parent.reference->fill(row, number, attempt);
    const Source& source = parent.source;
    for (std::size_t i = source.given; const generate::Datums& column : parent.filled)
        row[source.key->columns[source.places[i++]]] = column.at(number);
    return parent.found[number];
}

// A source that may be filled early takes a parent for every row, whatever the purpose.
const Refusal* RowParents::fill(Row row, std::size_t number) {
    const Refusal* refusal = nullptr;
    for (Parent& parent : parents_) {
        if (!parent.fills_rows()) continue;
        const bool closing = parent.source.key->closing;
        const bool due = closing
                             ? parent.first_row.has_value()
                             : refusal == nullptr || (parent.is_read && parent.source.given == 0);
        if (due && !fill(parent, row, number, 0) && refusal == nullptr && !closing)
            refusal = &parent.missing;
    }
    return refusal;
}

void RowParents::close_cycles(Row row, std::size_t number, std::uint64_t attempt) {
    for (Parent& parent : parents_) {
        if (!parent.source.key->closing || fill(parent, row, number, attempt)) continue;
        throw Error(sqlstate::foreign_key_violation,
                    {concat("foreign key ", pg::quoted(parent.missing.constraint), " of ",
                            pg::name_of(job_.target.relation()),
                            " closes a cycle, and finds no row to refer to"),
                     concat("In generated row ", first_row_ + number, "."),
                     "Give its parent more rows, or this table fewer."});
    }
}

}  // namespace quarry::populate
