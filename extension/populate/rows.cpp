#include "extension/populate/rows.h"

#include "extension/populate/related_rows.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <executor/executor.h>
#include <optimizer/optimizer.h>
}

namespace quarry::populate {
namespace {

// So many rows in a row, beyond those that the table's own could explain, show that none will do.
constexpr std::int64_t kMaxRejected = 1'000'000;
// Up to this many combinations are tried, to tell exactly how many are left.
constexpr std::int64_t kMaxCounted = 10'000'000;
// Of other parents, for a closing reference in a key that is taken.
constexpr std::uint64_t kMaxAttempts = 100;

// Of rows that a partial key rejects one after another.
constexpr std::int64_t kMaxRepeated = 20'000;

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

}  // namespace

void precompute(const Job& job, const std::vector<std::string>& names,
                const ReceiveBlock& receive) {
    pg::call(check_stack_depth);
    const Precomputing guard(job, names);
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    const std::vector<const TargetColumn*> supplied = job.target.supplied();
    Columns wanted;
    Columns places;
    for (const std::string& name : names) {
        wanted.push_back(job.target.position(name));
        places.push_back(std::ranges::find(supplied, name, &TargetColumn::name) - supplied.begin());
        if (places.back() < supplied.size()) continue;
        throw generate::invalid(
            concat("the values of ", pg::quoted(name), " of ", pg::name_of(job.target.relation()),
                   " are needed before its rows are written, but the table computes them"),
            "Give that column a generator, or the columns that refer to it.");
    }
    Rows rows(job, Rows::Purpose::precomputed, wanted);
    const pg::Scratch block_memory;
    std::vector<generate::Datums> columns(names.size());
    while (const std::size_t count = rows.next()) {
        const pg::Scratch::Use inside(block_memory);
        for (std::size_t i = 0; i < places.size(); ++i) columns[i] = rows.columns()[places[i]];
        receive(columns, count);
    }
}

// Which rows go to one of the table's own partitions is not known ahead, so only its old rows
// serve.
PrecomputedKeys unwritten_rows(const Job& job, const ForeignKey& key) {
    const bool own = key.parent == job.target.oid();
    const Job* parent = own ? &job : job.job_of ? job.job_of(key.parent) : nullptr;
    if (parent == nullptr || (!own && &parent->target == &job.target)) return nullptr;
    return [parent](const std::vector<std::string>& names, const pg::Receive& receive) {
        std::vector<pg::Value> row(names.size());
        precompute(*parent, names,
                   [&](std::span<const generate::Datums> columns, std::size_t rows) {
                       for (std::size_t number = 0; number < rows; ++number) {
                           std::ranges::transform(
                               columns, row.begin(), [&](const generate::Datums& column) {
                                   return column.is_null(number) ? std::nullopt
                                                                 : pg::Value(column.values[number]);
                               });
                           receive(row);
                       }
                   });
    };
}

Error no_room(const Job& job, const std::string& constraint, std::int64_t most, bool exact) {
    return generate::invalid(
        concat(pg::name_of(job.target.relation()), " has room for ", exact ? "only " : "at most ",
               most, job.existing > 0 ? " more" : "", most == 1 ? " row" : " rows", ", not ",
               job.rows, ", since ", pg::quoted(constraint), " has too few possible values"),
        "Ask for fewer rows, or give the key's columns more values or its parents more rows.");
}

Rows::Rows(const Job& job, Purpose purpose, const Columns& wanted)
    : job_(job),
      purpose_(purpose),
      supplied_(job.target.supplied()),
      keys_(job.target, job.rules, job.range(), job.parent_rows),
      wanted_(job.rows) {
    find_needed(wanted);
    read_parents();
    find_room();
    start_table();
    filter_ = std::make_unique<RejectionFilter>(
        job.target, keys_,
        RejectionFilter::Probing{job.existing > 0 && !job.first_row, fresh_, wanted_});
    prepare_row();
}

void Rows::find_needed(const Columns& wanted) {
    const Target& target = job_.target;
    const std::vector<generate::Name> read_by_any = target.read_by(target.all_columns());
    for (const Source& source : keys_.sources) early_.push_back({reads(read_by_any, source)});
    needed_ = wanted;
    for (const Rule* rule : keys_.rejecting)
        std::ranges::copy(rule->columns, std::back_inserter(needed_));
    for (const ForeignKey& key : target.foreign_keys)
        std::ranges::copy(key.columns, std::back_inserter(needed_));
    for (const auto& [name, columns] : target.constrained)
        std::ranges::copy(columns, std::back_inserter(needed_));
    for (const std::size_t i : target.all_columns()) {
        const TargetColumn& column = target.columns[i];
        if (purpose_ == Purpose::writing || column.key || column.awaited ||
            column.sequence != InvalidOid || contains(target.predicated, i))
            needed_.push_back(i);
    }
    sort_distinct(needed_);
    read_ = target.read_by(needed_);
    for (const std::size_t i : target.all_columns()) {
        if (std::ranges::binary_search(read_, generate::Name{target.columns[i].name}))
            needed_.push_back(i);
    }
}

bool Rows::reads(std::span<const generate::Name> names, const Source& source) const {
    return std::ranges::any_of(source.filled(), [&](std::size_t column) {
        return std::ranges::binary_search(names, generate::Name{job_.target.columns[column].name});
    });
}

// The parents' keys share a quarter of maintenance_work_mem, and so do the values that are read
// from other rows. Sorting takes a half.
void Rows::read_parents() {
    const client::Activity activity(job_.name, "reading parents");
    for (const Source& source : keys_.sources) {
        const ForeignKey& key = *source.key;
        no_parent_.push_back({sqlstate::foreign_key_violation, key.name});
        std::unique_ptr<Reference>& reference = references_.emplace_back();
        if (job_.rows == 0 ||
            (key.closing && purpose_ != Purpose::writing && !reads(read_, source)))
            continue;
        const bool own = key.parent == job_.target.oid();
        const auto read = [&](bool existing) {
            reference = std::make_unique<Reference>(
                ParentKeys::Request{
                    .child = job_.target,
                    .source = source,
                    .existing = existing,
                    .precomputed = unwritten_rows(job_, key),
                    .memory = maintenance_work_mem * kKiB / 4 / keys_.sources.size(),
                    .except = source.per ? job_.old_parents.get() : nullptr},
                job_.whole != nullptr ? job_.whole->range : job_.range(), job_.seed);
        };
        // A new parent that refers back within a shared column needs a row of its own to refer to.
        const bool only_new = own ? source.one_to_one || job_.first_row
                                  : key.ahead && !key.closing && key.columns.size() > 1;
        read(!only_new);
        if (only_new && !own && reference->choices() == 0) read(true);
        if (source.per) {
            lines_ = reference->lines();
            wanted_ = lines_->total();
        } else if (wanted_ > 0 && reference->choices() == 0 && !own && !source.one_to_one &&
                   job_.target.forbids_null(source.filled())) {
            throw Error(sqlstate::foreign_key_violation,
                        {concat("foreign key ", pg::quoted(key.name), " of ",
                                pg::name_of(job_.target.relation()), " needs a row of ",
                                pg::qualified_name(key.parent), ", which has none"),
                         "",
                         "Fill that table first or with this one, as populate_schemas does, or "
                         "leave this one empty."});
        }
    }
}

void Rows::find_room() {
    std::vector<std::uint64_t> sizes;
    sizes.reserve(references_.size());
    for (const auto& reference : references_) sizes.push_back(reference ? reference->choices() : 0);
    std::optional<Keys::Room> room = keys_.assign(sizes, job_.seed);
    const auto numbers = room_in_sequences(job_.target, job_.first_row ? 1 : job_.range().first);
    if (numbers && (!room || numbers->rows < room->rows)) room = numbers;
    if (!room) return;
    most_candidates_ = room->rows;
    limit_ = room->key;
    if (job_.first_row && *job_.first_row > 1 && wanted_ > 0)
        most_candidates_ = std::max<std::int64_t>(room->rows - (*job_.first_row - 1), 0);
    if (wanted_ <= most_candidates_) return;
    wanted_ = most_candidates_;
    if (job_.or_fewer) return;
    const bool exact = job_.first_row || (job_.existing == 0 && !keys_.passes_over());
    if (exact || wanted_ > kMaxCounted) throw no_room(job_, limit_, wanted_, exact);
    Job all = job_;
    all.or_fewer = true;
    Rows counted(all, Purpose::counting);
    while (counted.next() > 0) continue;
    throw no_room(job_, limit_, counted.made(), true);
}

// A row of a hierarchy needs its own key too.
Columns Rows::inputs_of(const Source& source) const {
    Columns inputs = source.columns();
    for (const std::string& name : source.key->parent_columns) {
        if (source.key->parent == job_.target.oid()) inputs.push_back(job_.target.position(name));
    }
    return inputs;
}

// They go before the request's own, which give only types.
std::vector<generate::Supply> Rows::supplies() {
    const Target& target = job_.target;
    std::vector<generate::Supply> all = related_rows(job_, read_, maintenance_work_mem * kKiB / 4);
    for (std::size_t i = 0; i < keys_.sources.size(); ++i) {
        if (!references_[i] || keys_.sources[i].filled().empty()) continue;
        generate::Supply& supply = all.emplace_back();
        for (const std::size_t column : keys_.sources[i].filled())
            supply.values.push_back({{target.columns[column].name}, target.columns[column].type});
        for (const std::size_t column : inputs_of(keys_.sources[i])) {
            if (target.columns[column].supplied())
                supply.inputs.push_back(target.columns[column].name);
        }
        supply.make = [this, i](const generate::Supply::Block& block) {
            return fill_early(i, block);
        };
    }
    if (lines_ == nullptr) return all;
    const auto number_lines = [this](const generate::Supply::Block& block) {
        lines_->start_block(block.first_row, block.rows);
        auto* numbers = static_cast<Datum*>(pg::call(palloc, block.rows * sizeof(Datum)));
        for (std::size_t row = 0; row < block.rows; ++row)
            numbers[row] = Int32GetDatum((*lines_)[row].number);
        return std::vector{generate::Datums{numbers}};
    };
    all.push_back({{{{"", "", generate::kLineNumber}, {INT4OID, -1}}}, {}, number_lines});
    return all;
}

std::vector<generate::Datums> Rows::fill_early(std::size_t source,
                                               const generate::Supply::Block& block) {
    Columns inputs = inputs_of(keys_.sources[source]);
    std::erase_if(inputs,
                  [&](std::size_t column) { return !job_.target.columns[column].supplied(); });
    const Columns filled = keys_.sources[source].filled();
    Early& early = early_[source];
    early.first_row = block.first_row;
    early.filled.resize(filled.size());
    references_[source]->start_block(block.first_row, block.rows);
    pg::guard([&] {
        auto* found = static_cast<bool*>(palloc(block.rows));
        auto* values = static_cast<Datum*>(palloc(filled.size() * block.rows * sizeof(Datum)));
        auto* nulls = static_cast<bool*>(palloc(filled.size() * block.rows));
        for (std::size_t number = 0; number < block.rows; ++number) {
            for (std::size_t i = 0; i < inputs.size(); ++i)
                row_[inputs[i]] = {block.inputs[i].values[number], block.inputs[i].is_null(number)};
            found[number] = references_[source]->fill(row_, number);
            for (std::size_t i = 0; i < filled.size(); ++i) {
                values[i * block.rows + number] = row_[filled[i]].value;
                nulls[i * block.rows + number] = row_[filled[i]].isnull || !found[number];
            }
        }
        early.found = found;
        for (std::size_t i = 0; i < filled.size(); ++i)
            early.filled[i] = {values + i * block.rows, nulls + i * block.rows};
    });
    return early.filled;
}

// A key that has been read stays as it is.
bool Rows::fill(std::size_t source, std::size_t number, std::uint64_t attempt) {
    const Early& early = early_[source];
    if (early.first_row != table_->first_row())
        return references_[source]->fill(row_, number, attempt);
    const Source& own = keys_.sources[source];
    for (std::size_t i = own.given; const generate::Datums& column : early.filled)
        row_[own.key->columns[own.places[i++]]] = {column.values[number], column.is_null(number)};
    return early.found[number];
}

void Rows::start_table() {
    const Target& target = job_.target;
    generate::TableRequest request = request_for(target, {wanted_, job_.range().first}, job_.seed);
    request.job = job_.name;
    const auto position = [&](std::size_t i) -> std::size_t {
        return supplied_[i] - target.columns.data();
    };
    request.pick = [&](std::size_t i, const generate::Pick& pick, generate::Builder& builder) {
        if (pick.values == 0) return builder.whole(0);
        const generate::Digit& digit = keys_.digits.at(position(i));
        return builder.add({generate::Op::digit},
                           {reinterpret_cast<const char*>(&digit), sizeof digit});
    };
    // A given range has the same rows whatever the table holds, so that ranges add up.
    if (!job_.first_row) {
        request.serial_bound = [&](std::size_t i, const generate::SerialQuestion& serial) {
            const SequenceKeys::Bound bound =
                job_.sequences->serial_bound(target, *supplied_[i], serial);
            if (bound.beyond_table) fresh_.push_back(position(i));
            return bound.key;
        };
    }
    if (job_.whole != nullptr) {
        request.whole = job_.whole->range;
        request.serial_bound = [&](std::size_t i, const generate::SerialQuestion& /*serial*/) {
            return job_.whole->serial_bounds[position(i)];
        };
    }
    for (std::size_t i = 0; i < supplied_.size(); ++i) {
        if (!contains(needed_, position(i)))
            request.columns[i] = {supplied_[i]->name, std::nullopt, "NULL"};
    }
    if (wanted_ > 0)
        std::ranges::move(supplies(), std::inserter(request.supplies, request.supplies.begin()));
    table_ = std::make_unique<generate::Table>(request);
    candidates_ = wanted_;
}

// A default that a key or a rule reads is the same in every row, and is evaluated once.
void Rows::prepare_row() {
    const Target& target = job_.target;
    Columns read = filter_->columns();
    for (const Source& source : keys_.sources)
        std::ranges::copy(inputs_of(source), std::back_inserter(read));
    row_.assign(target.columns.size(), {0, true});
    for (std::size_t i = 0, position = 0; const TargetColumn& column : target.columns) {
        if (contains(read, position) && column.supplied()) {
            inputs_.emplace_back(i, position);
        } else if (contains(read, position) && keys_.uses[position] == Use::constant) {
            pg::guard([&] {
                ExprState* value = ExecInitExpr(expression_planner(column.default_value), nullptr);
                row_[position].value =
                    ExecEvalExpr(value, CreateStandaloneExprContext(), &row_[position].isnull);
            });
        }
        i += column.supplied();
        ++position;
    }
    columns_.resize(supplied_.size());
    if (!read.empty()) prepare_buffers();
}

// Without these, every row is kept as it is.
void Rows::prepare_buffers() {
    kept_.resize(block_rows());
    for (std::size_t i = 0; i < supplied_.size(); ++i) {
        buffers_.push_back(
            {std::vector<Datum>(block_rows()),
             std::make_unique<bool[]>(block_rows())});  // NOLINT(modernize-avoid-c-arrays)
    }
}

const Refusal* Rows::complete_row(std::size_t number) {
    if (job_.sequences->is_lost(table_->columns(), number)) return &lost_key_;
    for (const auto& [i, position] : inputs_) {
        const generate::Datums& column = table_->columns()[i];
        row_[position] = {column.values[number], column.is_null(number)};
    }
    // A source that may be filled early takes a parent for every row, whatever the purpose.
    const Refusal* refusal = nullptr;
    for (std::size_t i = 0; i < references_.size(); ++i) {
        const bool due =
            keys_.sources[i].key->closing
                ? early_[i].first_row.has_value()
                : refusal == nullptr || (early_[i].wanted && keys_.sources[i].given == 0);
        if (due && !fill(i, number, 0) && refusal == nullptr && !keys_.sources[i].key->closing)
            refusal = &no_parent_[i];
    }
    return refusal != nullptr ? refusal : filter_->refusal(row_);
}

void Rows::close_row(std::size_t number) {
    for (std::uint64_t attempt = 0; attempt < kMaxAttempts; ++attempt) {
        for (const auto& [i, position] : inputs_) {
            if (attempt > 0 && contains(keys_.closing, position))
                row_[position].isnull = table_->columns()[i].is_null(number);
        }
        for (std::size_t i = 0; i < references_.size(); ++i) {
            if (!keys_.sources[i].key->closing || fill(i, number, attempt)) continue;
            throw Error(sqlstate::foreign_key_violation,
                        {concat("foreign key ", pg::quoted(no_parent_[i].constraint), " of ",
                                pg::name_of(job_.target.relation()),
                                " closes a cycle, and finds no row to refer to"),
                         concat("In generated row ", table_->first_row() + number, "."),
                         "Give its parent more rows, or this table fewer."});
        }
        if (filter_->closing_refusal(row_) == nullptr) return;
    }
}

// Returns how many rows it kept. Raises PostgreSQL's errors.
std::size_t Rows::reject(std::size_t rows) {
    for (const auto& reference : references_) {
        if (reference) reference->start_block(table_->first_row(), rows);
    }
    const bool closes = purpose_ == Purpose::writing && !keys_.closing.empty();
    std::size_t kept = 0;
    for (std::size_t number = 0; number < rows && made_ + static_cast<std::int64_t>(kept) < wanted_;
         ++number) {
        CHECK_FOR_INTERRUPTS();
        if (const Refusal* refusal = complete_row(number)) {
            if (refusal != &lost_key_) last_refusal_ = refusal;
            ++(refusal == &lost_key_ ? lost_ : rejected_in_a_row_);
            if (lines_ != nullptr) lines_->put_back(number);
            continue;
        }
        rejected_in_a_row_ = lost_ = 0;
        if (closes) close_row(number);
        for (const auto& [i, position] : inputs_) {
            buffers_[i].values[kept] = row_[position].value;
            buffers_[i].nulls[kept] = row_[position].isnull;
        }
        kept_[kept++] = number;
    }
    for (std::size_t i = 0; i < columns_.size(); ++i) {
        const bool is_input =
            std::ranges::count(inputs_, i, &std::pair<std::size_t, std::size_t>::first) > 0;
        if (!is_input && kept == rows) continue;
        Buffer& buffer = buffers_[i];
        for (std::size_t to = 0; !is_input && to < kept; ++to) {
            buffer.values[to] = columns_[i].values[kept_[to]];
            buffer.nulls[to] = columns_[i].is_null(kept_[to]);
        }
        columns_[i] = {buffer.values.data(), buffer.nulls.get()};
        if (!columns_[i].has_nulls(kept)) columns_[i].nulls = nullptr;
    }
    return kept;
}

// Asks for rows to stand in for those that were rejected.
bool Rows::extend() {
    if (job_.first_row) return false;
    const std::int64_t more =
        std::min(std::max(wanted_ - made_, lines_ != nullptr ? 0 : rejected_in_a_row_ + lost_),
                 most_candidates_ - candidates_);
    if (more == 0 && !job_.or_fewer) throw no_room(job_, limit_, made_, true);
    if (more == 0) return false;
    table_->extend(more);
    candidates_ += more;
    return true;
}

bool Rows::is_stuck() const {
    return rejected_in_a_row_ > 0 &&
           rejected_in_a_row_ >
               (last_refusal_->of_partial_key ? kMaxRepeated : kMaxRejected) + job_.existing;
}

void Rows::give_up() {
    const std::string& name = last_refusal_->constraint;
    if (last_refusal_->of_partial_key) {
        if (!job_.or_fewer) throw no_room(job_, name, made_, true);
        limit_ = name;
        references_.clear();
        filter_.reset();
        return;
    }
    throw Unmet(last_refusal_->sqlstate,
                concat("no generated row of ", pg::name_of(job_.target.relation()), " satisfies ",
                       name.empty() ? "its partition bounds" : "constraint " + pg::quoted(name)),
                name);
}

std::size_t Rows::next() {
    while (filter_) {
        std::size_t rows = table_->next();
        if (rows == 0 && (made_ == wanted_ || !extend())) {
            references_.clear();
            filter_.reset();
        }
        if (rows == 0 || made_ == wanted_) continue;
        std::ranges::copy(table_->columns(), columns_.begin());
        MemoryContext outer = MemoryContextSwitchTo(table_->block_memory());
        const bool lost = purpose_ != Purpose::counting && job_.sequences->claim(columns_, rows);
        if (lost && kept_.empty()) prepare_buffers();
        if (!kept_.empty()) rows = pg::guard([&] { return reject(rows); });
        if (purpose_ == Purpose::writing) job_.sequences->observe(job_.target, columns_, rows);
        MemoryContextSwitchTo(outer);
        if (rows == 0 && is_stuck()) give_up();
        if (rows == 0) continue;
        made_ += static_cast<std::int64_t>(rows);
        return rows;
    }
    return 0;
}

bool Rows::copies_keys(const ForeignKey& key) const {
    const auto is_ours = [&](std::size_t column) { return job_.target.columns[column].supplied(); };
    return !key.ahead && key.parent != job_.target.oid() && !key.repeats_a_column() &&
           std::ranges::all_of(key.columns, is_ours) &&
           std::ranges::any_of(references_, [&](const std::unique_ptr<Reference>& reference) {
               return reference && reference->source().key == &key &&
                      !reference->source().partial() && reference->copies_exactly() &&
                      (!key.match_full || key.columns.size() == 1);
           });
}

}  // namespace quarry::populate
