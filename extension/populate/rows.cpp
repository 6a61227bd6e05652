#include "extension/populate/rows.h"

#include "extension/populate/appending.h"

extern "C" {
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

PrecomputedKeys precomputed_of(const Job& job) {
    return [&job](const std::vector<std::string>& names, const pg::Receive& receive) {
        const pg::Scratch memory;
        const pg::Scratch::Use use(memory);
        const std::vector<const TargetColumn*> supplied = job.target.supplied();
        Columns wanted;
        for (const std::string& name : names) {
            wanted.push_back(std::ranges::find(supplied, name, &TargetColumn::name) -
                             supplied.begin());
            if (wanted.back() < supplied.size()) continue;
            throw generate::invalid(
                concat("the values of ", pg::quoted(name), " of ",
                       pg::name_of(job.target.relation()),
                       " are needed before its rows are written, but the table computes them"),
                "Give that column a generator, or the columns that refer to it.");
        }
        Rows rows(job, Rows::Purpose::precomputed);
        std::vector<pg::Value> row(names.size());
        while (const std::size_t count = rows.next()) {
            for (std::size_t number = 0; number < count; ++number) {
                for (std::size_t i = 0; i < row.size(); ++i) {
                    const generate::Datums& column = rows.columns()[wanted[i]];
                    row[i] =
                        column.is_null(number) ? std::nullopt : pg::Value(column.values[number]);
                }
                receive(row);
            }
        }
    };
}

}  // namespace

Error no_room(const Job& job, const std::string& constraint, std::int64_t most, bool exact) {
    return generate::invalid(
        concat(pg::name_of(job.target.relation()), " has room for ", exact ? "only " : "at most ",
               most, job.existing > 0 ? " more" : "", most == 1 ? " row" : " rows", ", not ",
               job.rows, ", since ", pg::quoted(constraint), " has too few possible values"),
        "Ask for fewer rows, or give the key's columns more values or its parents more rows.");
}

Rows::Rows(const Job& job, Purpose purpose)
    : job_(job),
      purpose_(purpose),
      supplied_(job.target.supplied()),
      keys_(job.target, job.rules, job.range(), job.parent_rows),
      wanted_(job.rows) {
    read_parents();
    find_room();
    start_table();
    filter_ = std::make_unique<RejectionFilter>(
        job.target, keys_, RejectionFilter::Probing{job.existing > 0 && !job.first_row, fresh_});
    prepare_row();
}

// The parents' keys share a quarter of maintenance_work_mem, and sorting one's takes a half.
void Rows::read_parents() {
    const client::Activity activity(job_.name, "reading parents");
    for (const Source& source : keys_.sources) {
        const ForeignKey& key = *source.key;
        no_parent_.push_back({sqlstate::foreign_key_violation, key.name});
        std::unique_ptr<Reference>& reference = references_.emplace_back();
        if (job_.rows == 0 || (key.closing && purpose_ != Purpose::writing)) continue;
        const bool own = key.parent == job_.target.oid();
        const Job* unwritten = own ? &job_ : job_.job_of ? job_.job_of(key.parent) : nullptr;
        // Which rows go to one of the table's own partitions is not known ahead, so only its old
        // rows serve.
        if (!own && unwritten != nullptr && &unwritten->target == &job_.target) unwritten = nullptr;
        const auto read = [&](bool existing) {
            reference = std::make_unique<Reference>(
                ParentKeys::Request{job_.target, source, existing,
                                    unwritten == nullptr ? nullptr : precomputed_of(*unwritten),
                                    maintenance_work_mem * kKiB / 4 / keys_.sources.size()},
                job_.seed);
        };
        // A new parent that refers back within a shared column needs a row of its own to refer to.
        const bool only_new = own ? source.one_to_one || job_.first_row
                                  : key.ahead && !key.closing && key.columns.size() > 1;
        read(!only_new);
        if (only_new && !own && reference->choices() == 0) read(true);
        if (reference->choices() == 0 && !own && !source.one_to_one &&
            job_.target.forbids_null(source.filled())) {
            throw Error(sqlstate::foreign_key_violation,
                        {concat("foreign key ", pg::quoted(key.name), " of ",
                                pg::name_of(job_.target.relation()), " needs a row of ",
                                pg::quoted(pg::call(get_rel_name, key.parent)), ", which has none"),
                         "", "Fill that table first, or leave this one empty."});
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
    if (purpose_ != Purpose::writing) {
        Columns needed;
        for (const Rule* rule : keys_.rejecting)
            std::ranges::copy(rule->columns, std::back_inserter(needed));
        for (const ForeignKey& key : target.foreign_keys)
            std::ranges::copy(key.columns, std::back_inserter(needed));
        for (const TargetColumn* column : supplied_) {
            for (const std::string& name : columns_in(column->expression()))
                needed.push_back(target.position(name));
        }
        for (std::size_t i = 0; i < supplied_.size(); ++i) {
            const TargetColumn& column = *supplied_[i];
            if (!column.key && !column.awaited && column.sequence == InvalidOid &&
                !contains(needed, position(i)))
                request.columns[i] = {supplied_[i]->name, std::nullopt, "NULL"};
        }
    }
    table_ = std::make_unique<generate::Table>(request);
    candidates_ = wanted_;
}

// A default that a key or a rule reads is the same in every row, and is evaluated once.
void Rows::prepare_row() {
    const Target& target = job_.target;
    Columns read = filter_->columns();
    for (const Source& source : keys_.sources) {
        std::ranges::copy(source.columns(), std::back_inserter(read));
        if (source.key->parent != target.oid()) continue;
        for (const std::string& name : source.key->parent_columns)
            read.push_back(target.position(name));
    }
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
    for (std::size_t i = 0; i < references_.size(); ++i) {
        if (!keys_.sources[i].key->closing && !references_[i]->fill(row_, number))
            return &no_parent_[i];
    }
    return filter_->refusal(row_);
}

void Rows::close_row(std::size_t number) {
    for (std::uint64_t attempt = 0; attempt < kMaxAttempts; ++attempt) {
        for (const auto& [i, position] : inputs_) {
            if (attempt > 0 && contains(keys_.closing, position))
                row_[position].isnull = table_->columns()[i].is_null(number);
        }
        for (std::size_t i = 0; i < references_.size(); ++i) {
            if (!keys_.sources[i].key->closing || references_[i]->fill(row_, number, attempt))
                continue;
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
    const std::int64_t more = std::min(std::max(wanted_ - made_, rejected_in_a_row_ + lost_),
                                       most_candidates_ - candidates_);
    if (more == 0 && !job_.or_fewer) throw no_room(job_, limit_, made_, true);
    if (more == 0) return false;
    table_->extend(more);
    candidates_ += more;
    return true;
}

void Rows::give_up() {
    const std::string& name = last_refusal_->constraint;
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
        if (rejected_in_a_row_ > kMaxRejected + job_.existing) give_up();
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
