#include "extension/populate/rows.h"

#include "extension/populate/related_rows.h"

extern "C" {
#include <access/parallel.h>
#include <catalog/pg_type_d.h>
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

}  // namespace

Error no_room(const Job& job, const std::string& constraint, std::int64_t most, bool exact) {
    return generate::invalid(
        concat(pg::name_of(job.target.relation()), " has room for ", exact ? "only " : "at most ",
               most, job.existing > 0 ? " more" : "", most == 1 ? " row" : " rows", ", not ",
               job.rows, ", since ", pg::quoted(constraint), " has too few possible values"),
        "Ask for fewer rows, or give the key's columns more values or its parents more rows.");
}

Rows::Rows(const Job& job, Purpose purpose, const Columns& wanted,
           std::vector<generate::ColumnRequest> extra)
    : job_(job),
      purpose_(purpose),
      supplied_(job.target.supplied()),
      extra_(std::move(extra)),
      keys_(job.target, job.rules, job.range(), job.parent_rows),
      only_wanted_((purpose == Purpose::precomputed || purpose == Purpose::remade) &&
                   job.existing == 0 && !job.or_fewer && keys_.keeps_every_row()),
      parents_(job, keys_),
      wanted_(job.rows) {
    find_needed(wanted);
    read_parents();
    find_room();
    start_table();
    filter_ = std::make_unique<RejectionFilter>(
        job.target, keys_,
        RejectionFilter::Probing{job.existing > 0 && !job.first_row, fresh_, wanted_,
                                 job.existing});
    prepare_row();
}

void Rows::find_needed(Columns wanted) {
    const Target& target = job_.target;
    needed_ = std::move(wanted);
    Columns judged = target.predicated;
    for (const Rule* rule : keys_.rejecting)
        std::ranges::copy(rule->columns, std::back_inserter(judged));
    for (const ForeignKey& key : target.foreign_keys)
        std::ranges::copy(key.columns, std::back_inserter(judged));
    for (const auto& [name, columns] : target.constrained)
        std::ranges::copy(columns, std::back_inserter(judged));
    for (const std::size_t i : target.all_columns()) {
        const TargetColumn& column = target.columns[i];
        if (purpose_ == Purpose::writing ||
            (column.sequence != InvalidOid && purpose_ != Purpose::remade) ||
            (!only_wanted_ && (column.key || column.awaited || contains(judged, i))))
            needed_.push_back(i);
    }
    std::vector<generate::ColumnText> others;
    others.reserve(extra_.size());
    for (const generate::ColumnRequest& column : extra_)
        others.push_back({column.name, column.text.value_or("NULL")});
    read_ = target.read_by(needed_, others);
    for (const std::size_t i : target.all_columns()) {
        if (std::ranges::binary_search(read_, generate::Name{target.columns[i].name}))
            needed_.push_back(i);
    }
}

// The digits of unique keys depend on how many parents each of their references has.
bool Rows::needs(const Source& source) const {
    if (job_.rows == 0) return false;
    if (source.key->closing)
        return purpose_ == Purpose::writing || reads(job_.target, read_, source);
    const auto has_digit = [&](std::size_t column) {
        const auto is_per = [&](const Source& other) {
            return other.per && contains(other.filled(), column);
        };
        return keys_.uses[column] >= Use::key && job_.target.columns[column].key &&
               std::ranges::none_of(keys_.sources, is_per);
    };
    return !only_wanted_ || source.per || overlap(source.filled(), needed_) ||
           std::ranges::any_of(needed_, has_digit);
}

void Rows::read_parents() {
    std::optional<client::Activity> activity;
    if (!IsParallelWorker()) activity.emplace(job_.name, "reading parents");
    for (std::size_t i = 0; i < keys_.sources.size(); ++i) {
        const Source& source = keys_.sources[i];
        if (!needs(source)) continue;
        const ForeignKey& key = *source.key;
        const Reference& reference = parents_.open(i);
        const bool own = key.parent == job_.target.oid();
        if (source.per) {
            lines_ = reference.lines();
            wanted_ = lines_->total();
        } else if (wanted_ > 0 && reference.choices() == 0 && !own && !source.one_to_one &&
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
    std::optional<Keys::Room> room = keys_.assign(parents_.choices(), job_.seed);
    if (only_wanted_) return;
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

// They go before the request's own, which give only types.
std::vector<generate::Supply> Rows::supplies() {
    std::vector<generate::Supply> all =
        related_rows(job_, read_, lines_, maintenance_work_mem * kKiB / 4);
    std::ranges::move(parents_.supplies(row_), std::back_inserter(all));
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

void Rows::start_table() {
    const Target& target = job_.target;
    generate::TableRequest request = request_for(target, {wanted_, job_.range().first}, job_.seed);
    request.job = purpose_ == Purpose::remade || IsParallelWorker() ? nullptr : job_.name;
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
    std::ranges::copy(extra_, std::back_inserter(request.columns));
    if (wanted_ > 0)
        std::ranges::move(supplies(), std::inserter(request.supplies, request.supplies.begin()));
    table_ = std::make_unique<generate::Table>(request);
    candidates_ = wanted_;
}

// A default that a key or a rule reads is the same in every row, and is evaluated once.
void Rows::prepare_row() {
    const Target& target = job_.target;
    Columns read = filter_->columns();
    std::ranges::copy(parents_.row_columns(), std::back_inserter(read));
    row_.assign(target.columns.size(), {0, true});
    for (std::size_t i = 0, position = 0; const TargetColumn& column : target.columns) {
        if (contains(read, position) && column.supplied()) {
            inputs_.emplace_back(i, position);
        } else if (contains(read, position) && keys_.uses[position] == Use::constant) {
            row_[position] = column.evaluate_default();
        }
        i += column.supplied();
        ++position;
    }
    columns_.resize(supplied_.size() + extra_.size());
    if (!read.empty()) prepare_buffers();
}

// Without these, every row is kept as it is.
void Rows::prepare_buffers() {
    kept_.resize(block_rows());
    for (std::size_t i = 0; i < columns_.size(); ++i) {
        buffers_.push_back(
            {std::vector<Datum>(block_rows()),
             std::make_unique<bool[]>(block_rows())});  // NOLINT(modernize-avoid-c-arrays)
    }
}

const Refusal* Rows::complete_row(std::size_t number) {
    if (job_.sequences->is_lost(table_->columns(), number)) return &lost_key_;
    for (const auto& [i, position] : inputs_) row_[position] = columns_[i].at(number);
    const Refusal* refusal = parents_.fill(row_, number);
    return refusal != nullptr ? refusal : filter_->refusal(row_);
}

void Rows::close_row(std::size_t number) {
    for (std::uint64_t attempt = 0; attempt < kMaxAttempts; ++attempt) {
        for (const auto& [i, position] : inputs_) {
            if (attempt > 0 && contains(keys_.closing, position))
                row_[position].isnull = table_->columns()[i].is_null(number);
        }
        parents_.close_cycles(row_, number, attempt);
        if (filter_->closing_refusal(row_) == nullptr) return;
    }
}

// Returns how many rows it kept. Raises PostgreSQL's errors.
std::size_t Rows::reject(std::size_t rows) {
    parents_.start_block(table_->first_row(), rows);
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
        parents_.close();
        filter_.reset();
        return;
    }
    throw Unmet(last_refusal_->sqlstate,
                concat("no generated row of ", pg::name_of(job_.target.relation()), " satisfies ",
                       name.empty() ? "its partition bounds" : "constraint " + pg::quoted(name)),
                name);
}

void Rows::watch(std::size_t rows) {
    for (const auto& [place, span] : watches) {
        const generate::Datums& column = columns_[place];
        for (std::size_t i = 0; i < rows; ++i) {
            const std::int64_t value = DatumGetInt64(column.values[i]);
            if ((value < span.low || value > span.high) && !column.is_null(i)) strayed_ = true;
        }
    }
}

bool Rows::is_seekable() const {
    return filter_ && filter_->is_stateless() && !parents_.takes_turns() &&
           (lines_ == nullptr || keys_.keeps_every_row());
}

void Rows::seek(std::int64_t begin, std::int64_t end) {
    table_->seek(begin, end);
    if (lines_ != nullptr) lines_->seek(begin);
    paused_ = true;
    position_ = begin;
    made_ = rejected_in_a_row_ = 0;
}

void Rows::resume(std::int64_t position, std::int64_t made) {
    seek(position, wanted_);
    table_->seek(position, std::nullopt);
    paused_ = false;
    made_ = made;
}

std::size_t Rows::next() {
    while (filter_) {
        std::size_t rows = table_->next();
        position_ += static_cast<std::int64_t>(rows);
        if (rows == 0 && paused_) break;
        if (rows == 0 && (made_ == wanted_ || !extend())) {
            parents_.close();
            filter_.reset();
        }
        if (rows == 0 || made_ == wanted_) continue;
        std::ranges::copy(table_->columns(), columns_.begin());
        MemoryContext outer = MemoryContextSwitchTo(table_->block_memory());
        parents_.fill_block(*table_, rows, columns_);
        const bool lost = purpose_ != Purpose::counting && purpose_ != Purpose::remade &&
                          job_.sequences->claim(columns_, rows);
        if (lost && kept_.empty()) prepare_buffers();
        if (!kept_.empty()) rows = pg::guard([&] { return reject(rows); });
        if (purpose_ == Purpose::writing) job_.sequences->observe(job_.target, columns_, rows);
        watch(rows);
        MemoryContextSwitchTo(outer);
        if (rows == 0 && is_stuck()) give_up();
        if (rows == 0) continue;
        made_ += static_cast<std::int64_t>(rows);
        return rows;
    }
    return 0;
}

}  // namespace quarry::populate
