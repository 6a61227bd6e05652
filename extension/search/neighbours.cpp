#include "extension/search/neighbours.h"

#include <numeric>

#include "extension/client/settings.h"
#include "extension/pg/memory.h"

namespace quarry::search {
namespace {

class Finder {
public:
    Finder(Corpus& corpus, const NeighbourTask& task)
        : corpus_(corpus),
          task_(task),
          key_storage_(pg::Storage::of(corpus.key().type)),
          queries_(task.queries.size(task.spec.dimensions)),
          approximate_(!task.exact && task.spec.k >= task.k && corpus.can_approximate()) {}

    void run(client::Activity& activity, client::JobRecord& record) {
        std::vector<std::size_t> open(queries_.size());
        std::iota(open.begin(), open.end(), 0);
        Round round{task_.spec, task_.queries, {}};
        std::vector<float> values;
        std::vector<std::size_t> ends;
        std::vector<Rank> after;
        while (true) {
            if (approximate_) round.effort = client::search_effort();
            const Hits hits = corpus_.search(round, activity, record);
            const std::size_t count = round.size();
            values.clear();
            ends.clear();
            after.clear();
            for (std::size_t i = 0; i < count; ++i) {
                const std::size_t query = open[i];
                take(query, hits, i);
                if (queries_[query].found == task_.k || hits.count(i) < round.spec.k) {
                    complete(query);
                    continue;
                }
                const Vector vector = task_.queries.at(query, task_.spec.dimensions);
                values.insert(values.end(), vector.begin(), vector.end());
                open[ends.size()] = query;
                ends.push_back(values.size());
                if (approximate_) {
                    queries_[query] = {};
                } else {
                    after.push_back(hits.rank(hits.end(i) - 1));
                }
            }
            if (ends.empty()) return;
            round = {round.spec, {values, ends}, after};
            const std::uint32_t size = next_round_size(round.spec, round.queries);
            approximate_ &= size > round.spec.k;
            round.spec.k = size;
        }
    }

private:
    // A query's rows wait here until all queries before it are complete.
    struct Query {
        std::uint64_t found = 0;
        bool complete = false;
        std::vector<Hit> waiting;
    };

    void take(std::size_t query, const Hits& hits, std::size_t place) {
        Query& state = queries_[query];
        if (approximate_) state.waiting.reserve(hits.count(place));
        for (std::size_t i = hits.begin(place); i < hits.end(place) && state.found < task_.k; ++i) {
            pg::check_interrupts();
            const pg::Scratch::Use use(row_memory_);
            const auto [visible, key, group] = corpus_.resolve(hits, i);
            if (!visible || (task_.excluded && task_.excluded(query, key))) continue;
            ++state.found;
            if (query == first_open_ && !approximate_) {
                task_.emit({query, state.found, hits.rank(i).distance, key});
            } else {
                pg::append_payload(state.waiting.emplace_back(hits.rank(i)).payload, key_storage_,
                                   key);
            }
        }
    }

    void complete(std::size_t query) {
        queries_[query].complete = true;
        for (; first_open_ < queries_.size(); ++first_open_) {
            const std::vector<Hit> waiting = std::exchange(queries_[first_open_].waiting, {});
            for (std::uint64_t rank = 0; const Hit& hit : waiting) {
                const pg::Scratch::Use use(row_memory_);
                task_.emit({first_open_, ++rank, hit.rank.distance,
                            pg::read_payload(hit.payload, 0, key_storage_)});
            }
            if (!queries_[first_open_].complete) return;
        }
    }

    Corpus& corpus_;
    const NeighbourTask& task_;
    pg::Storage key_storage_;
    pg::Scratch row_memory_;
    std::vector<Query> queries_;
    std::size_t first_open_ = 0;
    // An approximate round cannot be resumed. A query that it leaves short starts again with a
    // larger one, and with an exact one once rounds cannot grow.
    bool approximate_;
};

}  // namespace

std::uint32_t first_round_size(const Corpus& corpus, const Spec& spec, std::size_t length,
                               std::uint64_t k) {
    std::uint64_t size = corpus.with_rejections(k + std::max<std::uint64_t>(3, k / 8));
    // One more than there are rows shows that none is left.
    if (const auto rows = corpus.rows()) size = std::min(size, *rows + 1);
    return static_cast<std::uint32_t>(
        std::min<std::uint64_t>(size, largest_round(spec, length, 1)));
}

void find_neighbours(Corpus& corpus, const NeighbourTask& task, client::Activity& activity,
                     client::JobRecord& record) {
    Finder(corpus, task).run(activity, record);
}

}  // namespace quarry::search
