#include "extension/search/indexed_tables.h"

#include "extension/pg/memory.h"
#include "extension/search/candidates.h"
#include "extension/storage/catalog.h"
#include "extension/storage/tuple.h"

namespace quarry::search {
namespace {

using Stage = TableFilter::Stage;

constexpr double kRejection = Costs::kHit + Costs::kFetch;

// A session's first search may find that it has to load the index.
constexpr double kUnknownCache = 500;

// How many rows are expected to pass, and how many a search may find.
struct Counts {
    double passing = 0;
    double findable = 0;
};

Counts counts_of(const IndexedTable& table) {
    const Conditions& conditions = table.filter.conditions();
    const auto all = static_cast<double>(table.reader.meta().rows);
    const double known = table.filter.ids() ? static_cast<double>(table.filter.ids()->size()) : all;
    const bool decided = table.filter.stage() == Stage::settled ||
                         (conditions.residual == NIL && conditions.pushed == NIL);
    if (decided) return {known, known};
    const double passing =
        table.filter.ids()
            ? known * std::min(1.0, conditions.rows / std::max(conditions.bitmap_rows, 1.0))
            : std::min(all, conditions.rows);
    return {passing, conditions.residual == NIL ? passing : known};
}

Counts counts_of(std::span<IndexedTable* const> tables) {
    Counts sum;
    for (const IndexedTable* table : tables) {
        const Counts own = counts_of(*table);
        sum = {sum.passing + own.passing, sum.findable + own.findable};
    }
    return sum;
}

// Whatever strategy follows, and even if the index turns out to be empty.
index::Reader locked_reader(Relation table, Relation index) {
    index::begin_whole_scan(table, index);
    return index::Reader(index);
}

}  // namespace

IndexedTable::IndexedTable(Relation own_table, pg::OpenRelation own_index, std::uint64_t number,
                           const Conditions& conditions)
    : table(own_table),
      index(std::move(own_index)),
      id_base(number << kTableShift),
      reader(locked_reader(table, index.get())),
      heap(table, conditions.node != nullptr ? conditions.node->ss_ScanTupleSlot : nullptr),
      value(index.get()),
      filter(heap, table, index.get(), conditions) {}

void IndexedTables::assign(std::vector<IndexedTable*> tables) {
    tables_ = std::move(tables);
    indexes_.clear();
    rows_ = 0;
    values_ = 0;
    rejected_ = 0;
    for (IndexedTable* table : tables_) {
        const index::Meta& meta = table->reader.meta();
        if (meta.rows == 0) continue;
        indexes_.push_back({&table->reader, table->id_base});
        rows_ += meta.rows;
        values_ += static_cast<double>(meta.rows) * table->reader.mean_length();
    }
}

IndexedTable* IndexedTables::find(std::uint64_t id) const {
    const auto found =
        std::ranges::lower_bound(tables_, id & ~kRowIdMask, {}, &IndexedTable::id_base);
    return found != tables_.end() && (*found)->id_base == (id & ~kRowIdMask) ? *found : nullptr;
}

void IndexedTables::expect_dimensions(std::uint32_t dimensions, Snapshot snapshot) {
    std::erase_if(indexes_, [&](const IndexSource& source) {
        return !can_search(dimensions, *source.reader, snapshot);
    });
}

bool IndexedTables::is_filtered() const {
    return std::ranges::any_of(tables_, [](const IndexedTable* table) {
        return table->filter.conditions().residual != NIL ||
               table->filter.conditions().pushed != NIL;
    });
}

bool IndexedTables::has_residual() const {
    return std::ranges::any_of(tables_, [](const IndexedTable* table) {
        return table->filter.conditions().residual != NIL;
    });
}

bool IndexedTables::can_approximate() const {
    return std::ranges::any_of(indexes_, [](const IndexSource& source) {
        return source.reader->meta().can_approximate();
    });
}

double IndexedTables::passing_share() const {
    return (counts_of(tables_).passing + 1) / (static_cast<double>(rows_) + 1);
}

double IndexedTables::hit_share() const {
    const Counts counts = counts_of(tables_);
    return (counts.passing + 1) / (counts.findable + 1);
}

double IndexedTables::estimated_share() const {
    if (!is_filtered()) return 1;
    double passing = 0;
    for (const IndexedTable* table : tables_) passing += table->filter.conditions().rows;
    return std::min(1.0, (passing + 1) / (static_cast<double>(rows_) + 1));
}

std::optional<std::uint64_t> IndexedTables::known_rows() const {
    std::uint64_t rows = 0;
    for (const IndexedTable* table : tables_) {
        if (!table->filter.ids()) return std::nullopt;
        rows += table->filter.ids()->size();
    }
    return rows;
}

double IndexedTables::length() const { return values_ / std::max(static_cast<double>(rows_), 1.0); }

// A search of tensors reads only the terms that the query has.
double IndexedTables::search_cost(const Load& load) const {
    const bool ragged = !tables_.empty() && tables_.front()->reader.meta().ragged();
    return load.costs.search(ragged ? values_ / 16 : values_, load.queries);
}

// A low estimate is often a mere guess, so the round is no larger than for an eighth of the rows.
std::uint64_t IndexedTables::first_hits(double rows) const {
    return hits_for(rows, std::max(hit_share(), 0.125));
}

double IndexedTables::narrowing_cost() const {
    double cost = 0;
    for (const IndexedTable* table : tables_) cost += table->filter.narrowing_cost(length());
    return cost;
}

void IndexedTables::narrow() {
    for (IndexedTable* table : tables_) {
        TableFilter& filter = table->filter;
        if (filter.stage() == Stage::open && filter.conditions().bitmap != nullptr) {
            filter.use_indexes();
        } else {
            filter.settle();
        }
    }
    rejected_ = 0;
}

void IndexedTables::begin(const Load& load, bool has_own_pass) {
    if (!is_filtered()) return;
    const double search = search_cost(load) - (has_own_pass ? 0 : search_cost({0, 0, load.costs}));

    // A B-tree tells for a small part of a search's cost whether the rows are too few for one.
    auto entries = static_cast<std::uint64_t>((search + kUnknownCache) / Costs::kFetch);
    for (IndexedTable* table : tables_) {
        if (entries > 0) entries -= table->filter.try_btree(entries);
    }
    if (scores_directly(load)) return;
    for (IndexedTable* table : tables_) {
        if (table->filter.conditions().must_come_first) table->filter.settle();
    }
    const auto is_undecided = [](const IndexedTable* table) {
        return table->filter.stage() != Stage::settled &&
               table->filter.conditions().residual != NIL;
    };
    const auto needs_scan = [](const IndexedTable* table) {
        return table->filter.stage() == Stage::open && table->filter.conditions().bitmap == nullptr;
    };
    // Filtering first also guards against a search where hardly a row passes, unlike the estimate.
    while (std::ranges::any_of(tables_, is_undecided) && !scores_directly(load)) {
        // A low estimate is often a mere guess, and one round tests it for a small part of a scan's
        // cost.
        if (narrowing_cost() > 2 * search && std::ranges::any_of(tables_, needs_scan)) return;
        const double share = hit_share();
        const double rejections =
            load.queries * std::min(load.k * (1 / share - 1), static_cast<double>(rows_));
        if (narrowing_cost() > rejections * kRejection + (share < 0.5 ? search : search / 4))
            return;
        narrow();
    }
}

bool IndexedTables::adapt(const Load& load, double rejections) {
    const auto is_settled = [](const IndexedTable* table) {
        return table->filter.stage() == Stage::settled;
    };
    const auto is_heap = [](const IndexedTable* table) {
        return table->table->rd_tableam == GetHeapamTableAmRoutine();
    };
    if (rejected_ == 0 || std::ranges::all_of(tables_, is_settled) ||
        !std::ranges::all_of(tables_, is_heap))
        return false;
    const double ahead = rejections > 0 ? search_cost(load) / 2 + rejections * kRejection : 0;
    if (narrowing_cost() > 4 * static_cast<double>(rejected_) * kRejection + ahead) return false;
    narrow();
    return true;
}

// A mask that is too large for a job leaves no choice.
bool IndexedTables::scores_directly(const Load& load) const {
    const std::optional<std::uint64_t> known = known_rows();
    if (!known || tables_.empty()) return false;
    std::size_t bytes = 0;
    for (const IndexedTable* table : tables_) bytes += table->filter.ids()->words().size_bytes();
    if (bytes > client::cluster_settings().job_bytes() / 2) return true;

    const index::Memo memo = index::memo_of(tables_.front()->index.get());
    const auto rows = static_cast<double>(*known);
    const double scoring = rows * load.queries * Costs::score(length());
    const double masked =
        load.costs.mask(static_cast<double>(rows_)) +
        std::min(search_cost(load), load.costs.round_trip() + scoring / load.costs.threads) +
        static_cast<double>(memo.uncached_rows) * Costs::read(length()) +
        (memo.searched ? 0 : kUnknownCache);
    return rows * (Costs::kFetch + Costs::read(length())) + scoring < masked;
}

void IndexedTables::score_rows(Scorer& scorer) {
    const pg::Scratch row_memory;
    for (const IndexSource& source : indexes_) {
        IndexedTable& table = *find(source.id_base);
        table.filter.settle([&](std::uint64_t id) {
            const pg::Scratch::Use use(row_memory);
            if (const pg::Value value = table.value.of(table.heap.row()))
                scorer.add({table.id_base + id, 0, index::read_value(table.index.get(), *value)});
        });
    }
    scorer.flush();
}

Sources IndexedTables::unfiltered_sources() {
    direct_ = false;
    return {indexes_};
}

FilterPtr IndexedTables::pushed_filter() {
    auto filter = std::make_shared<Filter>();
    for (IndexedTable* table : tables_) {
        if (!table->filter.pushed().is_true())
            filter->tables[table->id_base >> kTableShift] = {table->filter.pushed()};
    }
    strategies_.filtered_in_engine |= !filter->tables.empty();
    return filter->tables.empty() ? nullptr : filter;
}

Sources IndexedTables::sources(const Load& load) {
    if (scores_directly(load)) {
        direct_ = strategies_.scored_directly = true;
        return {{}, nullptr, [this](Scorer& scorer) { score_rows(scorer); }, true};
    }
    Sources sources = unfiltered_sources();
    auto filter = std::make_shared<Filter>();
    for (IndexedTable* table : tables_) {
        TableFilter& own = table->filter;
        if (own.conditions().must_come_first) own.settle();
        const bool settled = own.stage() == Stage::settled;
        Filter::Table entry{settled ? Condition() : own.pushed(), own.ids()};
        strategies_.masked |= entry.ids != nullptr;
        strategies_.filtered_in_engine |= !entry.condition.is_true();
        strategies_.filtered_after |= !entry.ids && own.conditions().residual != NIL;
        if (entry.ids || !entry.condition.is_true())
            filter->tables.emplace(table->id_base >> kTableShift, std::move(entry));
    }
    if (!filter->tables.empty()) sources.filter = std::move(filter);
    return sources;
}

// The map's word is good only if VACUUM had not taken the entry by the time the map was read: the
// page may since have become all-visible without that row, or with another in its place.
std::vector<bool> IndexedTables::review(const Hits& hits, const client::JobRecord& record) {
    std::vector<bool> all_visible(hits.size());
    if (direct_ || tables_.empty()) return all_visible;
    index::Memo& memo = index::memo_of(tables_.front()->index.get());
    memo.searched = true;
    memo.uncached_rows =
        record.stats.rows_uncached - std::exchange(uncached_rows_, record.stats.rows_uncached);

    std::vector<IndexedTable*> trusted;
    for (std::size_t hit = 0; hit < hits.size(); ++hit) {
        IndexedTable* table = find(hits.rank(hit).id);
        if (table == nullptr || !table->may_skip_heap) continue;
        all_visible[hit] = table->heap.all_visible(pg::tid_of(hits.rank(hit).id));
        if (std::ranges::find(trusted, table) == trusted.end()) trusted.push_back(table);
    }
    for (IndexedTable* table : trusted) {
        if (!table->reader.vacuumed_since()) continue;
        table->may_skip_heap = false;
        all_visible.assign(hits.size(), false);
    }
    return all_visible;
}

}  // namespace quarry::search
