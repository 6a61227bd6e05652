#include "extension/search/searcher.h"

#include "extension/search/approximate.h"

namespace quarry::search {
namespace {

// A round costs a pass whatever its size. Without a LIMIT the first serves a cursor's first page.
constexpr std::uint32_t kMinRound = 16;
constexpr std::uint32_t kPlainRound = 64;
constexpr std::uint32_t kRangeRound = 128;
constexpr std::uint32_t kMaxFirstRound = 4096;

constexpr std::array<std::uint32_t, 4> kTiers{16, 128, 1024, 8192};

// The shares of the rows that must pass a filter after the search, for the first tier to be worth
// one, and the second.
constexpr double kFirstTierShare = 0.75;
constexpr double kMinShare = 0.1;

// Each approximate index takes a job of its own.
constexpr double kApproximateJob = 200;

// Each has a mask of the whole index.
constexpr std::size_t kMaxFiltersInPass = 32;
// Filters that pass nearly every row, as one that leaves out the outer row does, get none.
constexpr double kUnmaskedShare = 0.95;

// A range's first round, in a batch. Those that fill one go on to a larger one, together.
constexpr std::uint32_t kBatchRangeRound = 32;

Slice slice_of(const std::shared_ptr<const Slice::Whole>& whole, std::size_t query) {
    const Hits& hits = whole->hits;
    return {whole, hits.begin(query), hits.end(query), hits.count(query) < whole->spec.k};
}

std::string key_of(const ScanRequest& request, std::uint32_t tier) {
    return concat(tier, ":", request.query.size(), ":", request.signature.value_or(""),
                  std::string_view(reinterpret_cast<const char*>(request.query.data()),
                                   request.query.size() * sizeof(float)));
}

}  // namespace

Spec Searcher::spec_for(const ScanRequest& request, std::uint32_t size) const {
    const bool ragged = tables.tables().front()->reader.meta().ragged();
    return {.metric = request.metric,
            .dimensions = ragged ? kRagged : static_cast<std::uint32_t>(request.query.size()),
            .k = size,
            .with_payloads = std::ranges::any_of(tables.tables(), &IndexedTable::may_skip_heap),
            .max_distance = request.max_distance,
            .nans = request.nans};
}

approximate::Effort Searcher::tier_effort() const {
    return tables.has_residual() ? approximate::before_filter(client::search_effort())
                                 : client::search_effort();
}

std::span<const std::uint32_t> Searcher::tiers(const ScanRequest& request) const {
    if (request.accuracy == Accuracy::exact || !tables.can_approximate()) return {};
    const auto parts = static_cast<double>(tables.tables().size());
    if (parts > 1 && 0.75 * tables.search_cost({1, 1, Costs::nominal()}) < parts * kApproximateJob)
        return {};

    const bool filters_after = tables.has_residual();
    const double share = tables.estimated_share();
    if (share < (filters_after ? kMinShare : kMinApproximateShare)) return {};
    std::size_t end = 0;
    const std::uint32_t most = largest_round(spec_for(request, 0), request.query.size(), 1);
    const auto can_search = [&](const IndexedTable* table) {
        return approximate::is_approximate(table->reader.meta(), tier_effort(), kTiers.at(end));
    };
    while (end < (filters_after ? 2 : kTiers.size()) && kTiers.at(end) <= most &&
           std::ranges::any_of(tables.tables(), can_search))
        ++end;
    const bool skips_first =
        request.accuracy == Accuracy::ascending || (filters_after && share < kFirstTierShare);
    return std::span(kTiers).first(end).subspan(skips_first && end > 0 ? 1 : 0);
}

Slice Searcher::search_tier(const ScanRequest& request, std::uint32_t size) {
    if (const std::optional<Slice> found = lookup(request, size)) return *found;
    const std::size_t end = request.query.size();
    tables.strategies().filtered_after |= tables.has_residual();
    return slice_of(run({spec_for(request, size),
                         {request.query, std::span(&end, 1), {tables.pushed_filter()}},
                         {},
                         tier_effort()},
                        tables.unfiltered_sources()),
                    0);
}

// With a few to spare for dead rows.
std::uint32_t Searcher::first_size(const ScanRequest& request, double wanted) const {
    std::uint64_t size = request.max_distance ? kRangeRound : kPlainRound;
    if (request.count) {
        size = tables.first_hits(wanted);
        size += std::max<std::uint64_t>(3, size / 8);
    }
    size = std::min<std::uint64_t>({size, tables.known_rows().value_or(tables.rows()) + 1,
                                    kMaxFirstRound,
                                    largest_round(spec_for(request, 0), request.query.size(), 1)});
    return std::max(kMinRound, static_cast<std::uint32_t>(size));
}

std::uint32_t Searcher::next_size(const ScanRequest& request, std::uint32_t size) const {
    const std::size_t end = request.query.size();
    return next_round_size(spec_for(request, size), {request.query, std::span(&end, 1)});
}

Slice Searcher::search(const ScanRequest& request, std::uint32_t size,
                       const std::optional<Rank>& after) {
    const std::size_t end = request.query.size();
    const Round round{spec_for(request, size),
                      {request.query, std::span(&end, 1)},
                      after ? std::span(&*after, 1) : std::span<const Rank>()};
    return slice_of(run(round, tables.sources({1, static_cast<double>(size), Costs::now()})), 0);
}

std::shared_ptr<const Slice::Whole> Searcher::run(const Round& round, const Sources& sources) {
    const client::JobTimer timer(record);
    client::Activity activity("index scan", "searching");
    activity.begin("searching", 0);
    record.scanned_index = RelationGetRelid(tables.tables().front()->index.get());
    ++rounds;
    Hits hits = run_round(round, sources, activity, record);
    std::vector<bool> all_visible = tables.review(hits, record);
    return std::make_shared<Slice::Whole>(
        Slice::Whole{std::move(hits), std::move(all_visible), round.spec});
}

std::optional<Slice> Searcher::lookup(const ScanRequest& request, std::uint32_t tier) const {
    if (prefetched_.empty() || !request.signature) return std::nullopt;
    const auto found = prefetched_.find(key_of(request, tier));
    if (found == prefetched_.end()) return std::nullopt;
    const Spec& spec = found->second.whole->spec;
    if (spec.nans != request.nans ||
        spec.max_distance.value_or(HUGE_VAL) < request.max_distance.value_or(HUGE_VAL))
        return std::nullopt;
    return found->second;
}

// The batch shares the farthest of its bounds. Returns the requests that filled the round.
std::vector<Searcher::Pending*> Searcher::run_ahead(Batch batch, Spec spec, bool is_tier,
                                                    const Sources& sources) {
    BigVector<float> values;
    std::vector<std::size_t> ends;
    std::vector<FilterPtr> filters;
    for (const Pending* own : batch) {
        append(values, Vector(own->request.query));
        ends.push_back(values.size());
        filters.push_back(own->filter);
        if (spec.max_distance && own->request.max_distance.value_or(HUGE_VAL) > *spec.max_distance)
            spec.max_distance = own->request.max_distance;
    }
    if (std::ranges::none_of(filters, &FilterPtr::get)) filters.clear();
    const auto whole = run({spec,
                            {values, ends, std::move(filters)},
                            {},
                            is_tier ? std::optional(tier_effort()) : std::nullopt},
                           sources);
    std::vector<Pending*> filled;
    for (std::size_t i = 0; Pending * own : batch) {
        const Slice slice = slice_of(whole, i++);
        prefetched_.insert_or_assign(key_of(own->request, is_tier ? spec.k : 0), slice);
        if (!slice.is_last) filled.push_back(own);
    }
    return filled;
}

// Without a LIMIT, all the rows within a bound are wanted. Those of one batch take no more memory
// than a job.
void Searcher::prefetch_exactly(Batch batch, const Sources& sources) {
    const ScanRequest& first = batch.front()->request;
    const bool wants_all = first.max_distance && !first.count;
    Spec spec = spec_for(first, wants_all ? kBatchRangeRound : first_size(first, first.wanted()));
    std::vector<Pending*> open(batch.begin(), batch.end());
    do {
        open.resize(std::min(open.size(), largest_batch(spec, first.query.size())));
        open = run_ahead(open, spec, false, sources);
        spec.k *= 16;
    } while (wants_all && open.size() > 1 &&
             spec.k <= std::min(16 * kMaxFirstRound, largest_round(spec, first.query.size(), 2)));
}

// Returns whether those are expected to be enough.
bool Searcher::prefetch_tiers(Batch batch, const Bind& bind) {
    const ScanRequest& first = batch.front()->request;
    const std::span<const std::uint32_t> sizes = tiers(first);
    std::map<std::optional<std::string>, FilterPtr> filters;
    for (Pending* own : batch.first(sizes.empty() || !tables.pushed_filter() ? 0 : batch.size())) {
        const auto [known, is_new] = filters.try_emplace(own->request.signature);
        if (is_new && bind(own->number)) known->second = tables.pushed_filter();
        own->filter = known->second;
    }
    for (const std::uint32_t size : sizes) {
        const Spec spec = spec_for(first, size);
        if (largest_batch(spec, first.query.size()) < batch.size()) break;
        run_ahead(batch, spec, true, tables.unfiltered_sources());
        if (size >= hits_for(first.wanted(), tables.has_residual() ? tables.estimated_share() : 1))
            return true;
    }
    for (Pending* own : batch) own->filter = nullptr;
    return false;
}

std::size_t Searcher::prefetch(std::size_t count, const Bind& bind, bool tables_vary) {
    prefetched_.clear();
    std::vector<Pending> pending;
    std::size_t done = 0;
    for (std::size_t most = count; done < count && pending.size() < most; ++done) {
        pg::check_interrupts();
        std::optional<ScanRequest> request = bind(done);
        if (!request || !request->signature) continue;
        if (pending.empty()) {
            const std::uint32_t size = std::max(
                request->count ? first_size(*request, request->wanted()) : kBatchRangeRound,
                tables.can_approximate() ? kTiers[1] : 0);
            most = largest_batch(spec_for(*request, size), request->query.size());
        } else if (request->query.size() != pending.front().request.query.size() &&
                   !tables.tables().front()->reader.meta().ragged()) {
            continue;
        }
        pending.push_back({done, std::move(*request), nullptr});
    }
    if (pending.size() < 2) return done;

    std::vector<Pending*> all;
    all.reserve(pending.size());
    for (Pending& own : pending) all.push_back(&own);
    bind(pending.front().number);
    if (tables_vary || !prefetch_tiers(all, bind)) prefetch_by_filter(all, bind, tables_vary);
    return done;
}

// Each filter takes the strategy that suits its requests. Those that end in a search share passes.
void Searcher::prefetch_by_filter(std::span<Pending*> rest, const Bind& bind, bool tables_vary) {
    const auto signature = [](const Pending* own) -> const auto& { return own->request.signature; };
    std::ranges::stable_sort(rest, {}, signature);
    const auto hides_rows = [](const IndexedTable* table) {
        return table->filter.conditions().hide_rows;
    };
    if (!tables_vary && signature(rest.front()) != signature(rest.back()) &&
        tables.estimated_share() >= kUnmaskedShare &&
        std::ranges::none_of(tables.tables(), hides_rows)) {
        tables.strategies().filtered_after = true;
        return prefetch_exactly(rest, tables.unfiltered_sources());
    }
    std::vector<Pending*> shared;
    std::size_t masks = 0;
    std::size_t bytes = 0;
    while (!rest.empty()) {
        const Batch group = rest.first(
            std::ranges::equal_range(rest, signature(rest.front()), {}, signature).size());
        rest = rest.subspan(group.size());
        bind(group.front()->number);
        const IndexedTables::Load load{static_cast<double>(group.size()),
                                       std::max(group.front()->request.wanted(), 1.0),
                                       Costs::now()};
        tables.begin(load, tables_vary || (shared.empty() && rest.empty()));
        const Sources sources = tables.sources(load);
        if (!tables_vary && !sources.are_few) {
            for (Pending* own : group) shared.emplace_back(own)->filter = sources.filter;
            // The engine makes a bitmap of a set of ids.
            if (sources.filter && sources.filter->bytes() > 0)
                bytes += sources.filter->bytes() + tables.rows();
            masks += sources.filter ? 1 : 0;
        } else if (group.size() > 1) {
            prefetch_exactly(group, sources);
        }
        if (!shared.empty() && (rest.empty() || masks == kMaxFiltersInPass ||
                                bytes > client::cluster_settings().job_bytes() / 2)) {
            prefetch_exactly(std::exchange(shared, {}), tables.unfiltered_sources());
            masks = bytes = 0;
        }
    }
}

}  // namespace quarry::search
