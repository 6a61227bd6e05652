#include "extension/kmeans/shards.h"

#include <map>

#include "extension/kmeans/model.h"
#include "extension/kmeans/shard_part.h"
#include "extension/pg/memory.h"
#include "extension/pg/vectors.h"
#include "kernels/kmeans/fit.h"

extern "C" {
#include <catalog/pg_type_d.h>
}

namespace quarry::shards {
namespace {

using kmeans::Order;

// Of multiply-adds in choosing a start: a few milliseconds.
constexpr double kMaxLocalWork = 8e6;

// The parts that have rows: this server's, if it has any, and the shards'.
class Parts {
public:
    Parts(const kmeans::Source& source, const PartOptions& options, client::Activity& activity)
        : options_(options),
          activity_(activity),
          opened_(open(source, options), 1),
          here_(options, activity) {
        try {
            add(nullptr, 0, here_.read(source));
        } catch (const protocol::Disconnected&) {
            close();
            throw;
        }
        const client::Activity::Phase phase(activity, "waiting for shards");
        for (Answer& in : opened_.answers()) {
            const std::uint64_t number = in.get_count();
            add(&in, number, PartTotals::get(in));
        }
    }

    std::uint64_t rows() const { return rows_; }
    std::uint64_t skipped() const { return skipped_; }
    std::uint32_t dimensions() const { return dimensions_; }

    // The one that all the rows together would give. Only its own rows travel.
    kmeans::WeightedRows sample() {
        const std::size_t capacity =
            kmeans::sample_capacity(options_.options, dimensions_, options_.has_initial);
        struct Chosen {
            std::uint64_t count = 0;
            std::size_t place = 0;
        };
        std::map<std::uint64_t, Chosen> chosen;
        for (const Member& member : members_) {
            for (const auto& [hash, count] : member.hash_counts) {
                pg::check_interrupts();
                chosen[hash].count += count;
                if (chosen.size() > capacity) chosen.erase(std::prev(chosen.end()));
            }
        }
        kmeans::WeightedRows sample;
        for (auto& [hash, own] : chosen) {
            own.place = sample.weights.size();
            sample.weights.push_back(static_cast<float>(own.count));
        }
        for (Member& member : members_) {
            std::erase_if(member.hash_counts,
                          [&](const auto& own) { return !chosen.contains(own.hash); });
        }
        sample.values.resize(chosen.size() * dimensions_);
        const auto order_for = [](const Member& member) {
            return Order{Order::Kind::sample,
                         static_cast<std::uint32_t>(member.hash_counts.size())};
        };
        ask(order_for, {}, [&](Member& member, const PartialResult& found) {
            const kmeans::Matrix rows{found.rows, dimensions_};
            if (rows.rows() != member.hash_counts.size() ||
                !are_centroids(rows, options_.options.metric))
                return false;
            for (std::size_t i = 0; const auto& hash_count : std::exchange(member.hash_counts, {}))
                copy_to(rows.row(i++), &sample.values[chosen[hash_count.hash].place * dimensions_]);
            return true;
        });
        return sample;
    }

    void pass(kmeans::Accumulation& accumulation) {
        const auto wanted = static_cast<std::uint32_t>(accumulation.rows_wanted());
        const Order order{wanted > 0 ? Order::Kind::farthest : Order::Kind::sums, wanted,
                          accumulation.shift()};
        ask([&](const Member& /*member*/) { return order; },
            wanted > 0 ? std::span<const float>() : accumulation.centroids().values,
            [&](const Member& member, const PartialResult& found) {
                if (member.remote()) activity_.advance(member.rows);
                return accumulation.merge({found.numbers, found.rows});
            });
    }

    protocol::JobStats finish() {
        protocol::JobStats stats;
        const pg::Scratch memory;
        const pg::Scratch::Use use(memory);
        exchange([request = finish_request()](const Member& /*member*/) { return request; },
                 [&](Member& /*member*/, Answer* in) {
                     stats += in != nullptr ? in->get_stats() : here_.finish();
                 });
        return stats;
    }

    void close() { opened_.close(); }

private:
    struct Member {
        const Answer* opening;  // null for this server's
        std::uint64_t number;
        std::uint64_t rows;
        std::vector<kmeans::Sample::HashCount> hash_counts;

        bool remote() const { return opening != nullptr; }
    };

    static std::vector<Call> open(const kmeans::Source& source, const PartOptions& options) {
        Request out;
        options.put(out);
        const Parameter request = out.parameter();
        std::vector columns{source.vector().name};
        if (const std::optional<pg::Column>& key = source.key()) columns.push_back(key->name);
        std::vector<Call> calls;
        for (const Shard& shard : source.shards())
            calls.push_back(call_of(shard, "shard_kmeans_open", columns, request));
        return calls;
    }

    void add(const Answer* opening, std::uint64_t number, PartTotals totals) {
        skipped_ += totals.skipped;
        if (totals.rows == 0) return;
        if (opening != nullptr && dimensions_ != 0 && totals.dimensions != dimensions_) {
            const Member& first = members_.front();
            const Error error = pg::length_mismatch(
                "vector", totals.dimensions,
                first.remote() ? "one of " + first.opening->shard().subject : "one on this server",
                dimensions_);
            throw opening->shard().error(error.sqlstate().c_str(), error.text());
        }
        dimensions_ = totals.dimensions;
        rows_ += totals.rows;
        members_.push_back({opening, number, totals.rows, std::move(totals.hash_counts)});
    }

    // `take` returns whether the partial results are sound. Equal orders share a request.
    template <typename OrderFor, typename Take>
    void ask(const OrderFor& order_for, std::span<const float> centroids, const Take& take) {
        const pg::Scratch memory;
        const pg::Scratch::Use use(memory);
        std::map<std::uint32_t, Parameter> requests;
        const auto request_for = [&](const Member& member) {
            const Order order = order_for(member);
            if (!requests.contains(order.count))
                requests.emplace(order.count, order_request(order, centroids));
            return requests.at(order.count);
        };
        exchange(request_for, [&](Member& member, Answer* in) {
            PartialResult found;
            if (in == nullptr) {
                found = here_.carry_out(order_for(member), centroids);
            } else {
                in->get_array(found.numbers);
                in->get_array(found.rows);
            }
            if (take(member, found)) return;
            throw in != nullptr ? in->malformed()
                                : protocol::violation("an unsound partial result");
        });
    }

    // Starts the shards, and then gives `work` each member: this server's with no answer. If an
    // engine has stopped, the transactions stay fit for another try.
    template <typename RequestFor, typename Work>
    void exchange(const RequestFor& request_for, const Work& work) {
        std::vector<Call> calls;
        for (const Member& member : members_) {
            if (!member.remote()) continue;
            calls.push_back(
                {&member.opening->shard(),
                 query_for("shard_kmeans_step($1::int8, pg_catalog.decode($2::text, 'base64'))"),
                 {{INT8OID, pg::bigint_datum(member.number)}, request_for(member)}});
        }
        Exchange steps(calls);
        try {
            for (auto next = steps.answers().begin(); Member & member : members_) {
                Answer* in = member.remote() ? &*next++ : nullptr;
                if (in != nullptr && !in->get_flag()) {
                    protocol::Disconnected lost;
                    lost.set_detail(concat("It is that of ", in->shard().subject, "."));
                    throw std::move(lost);
                }
                work(member, in);
            }
        } catch (const protocol::Disconnected&) {
            steps.close();
            throw;
        }
        steps.close();
    }

    PartOptions options_;
    client::Activity& activity_;
    Exchange opened_;  // its cursors hold the shards' parts
    Part here_;
    std::vector<Member> members_;
    std::uint64_t rows_ = 0;
    std::uint64_t skipped_ = 0;
    std::uint32_t dimensions_ = 0;
};

kmeans::Model run_fit(Parts& parts, const kmeans::Options& options, const kmeans::Matrix& initial,
                      client::Activity& activity) {
    kmeans::check_initial(initial, parts.dimensions());
    kmeans::check_model_size(options.k, parts.dimensions());
    activity.begin("clustering", 0);
    const auto choose = [&](const kmeans::Options& own, std::uint32_t run,
                            const kmeans::WeightedRows& sample, Executor& executor) {
        if (static_cast<double>(sample.values.size()) * own.k <= kMaxLocalWork)
            return choose_seeds(own, run, sample, executor);
        const auto put_arguments = [&](protocol::Writer& out) {
            out.put(own).put(run).put_array<float>(sample.weights).lend_array<float>(sample.values);
        };
        protocol::JobStats stats;
        protocol::Message result =
            client::IterativeJob(kmeans::kSeedJob, put_arguments, activity).run(stats);
        BigVector<float> seeds;
        append(seeds, result.get_array<float>());
        return seeds;
    };
    SerialExecutor executor(pg::check_interrupts);
    kmeans::Fit fit(options, parts.dimensions(), initial.values, choose);
    fit.admit(parts.sample(), parts.rows());
    while (fit.next_pass(executor)) parts.pass(fit.accumulation());
    return fit.best();
}

}  // namespace

kmeans::Outcome fit(const kmeans::Source& source, const kmeans::Options& options,
                    const kmeans::Matrix& initial, client::Activity& activity,
                    protocol::JobStats& stats) {
    Parts parts(source, {options, !initial.values.empty()}, activity);
    kmeans::Outcome outcome{{}, parts.rows(), {parts.skipped()}};
    try {
        if (parts.rows() > 0) outcome.model = run_fit(parts, options, initial, activity);
        stats = parts.finish();
    } catch (const protocol::Disconnected&) {
        parts.close();
        throw;
    }
    parts.close();
    return outcome;
}

}  // namespace quarry::shards
