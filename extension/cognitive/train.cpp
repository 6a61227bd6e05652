// quarry.train and quarry.train_tables.
#include <numeric>

#include "engine/protocol/cognitive.h"
#include "extension/cognitive/sentences.h"
#include "extension/cognitive/sql.h"
#include "extension/cognitive/writer.h"
#include "extension/job/iterative_job.h"
#include "kernels/core/random.h"

namespace quarry::cognitive {
namespace {

constexpr int kMaxBins = 1000;
constexpr int kMaxEpochs = 100'000;
constexpr auto kChunkStream = static_cast<random::Stream>(2004);

// The engine, as far as training needs it.
class Learner {
public:
    Learner(const Spec& spec, Sentences& sentences, client::Activity& activity)
        : spec_(spec),
          sentences_(sentences),
          job_(
              kWord2vecJob,
              [&](protocol::Writer& out) {
                  out.put(spec)
                      .put_array<Adjacent>(sentences.bins)
                      .lend_array<std::uint32_t>(sentences.counts);
              },
              activity) {}

    // Equal rows lie together, so the chunks go in a shuffled order. In each epoch the engine
    // shuffles the rows of a tile.
    void learn() {
        Partitions::Reader rows(sentences_.rows[0]);
        std::vector<std::size_t> order(rows.chunks());
        std::iota(order.begin(), order.end(), 0);
        random::Sequence rng({spec_.seed, kChunkStream, 0});
        for (std::size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[rng.below(i)]);
        client::TileWriter tiles = job_.writer({kMaxCopyBytes});
        for (const std::size_t i : order) tiles.add(std::as_bytes(std::span(rows.chunk(i))));
        tiles.flush();
        job_.run_passes();
    }

    void write_column(std::size_t column, ModelWriter& writer) {
        std::vector<std::pair<std::uint64_t, std::string>> waiting;
        std::size_t waiting_bytes = 0;
        const auto write_waiting = [&](std::size_t bytes, std::uint32_t /*lists*/) {
            job_.order_tile(0, static_cast<std::uint32_t>(bytes / sizeof(TokenId)));
            const auto* mean = reinterpret_cast<const float*>(&job_.take_tile()[kMeansAt]);
            for (const auto& [count, spellings] : std::exchange(waiting, {})) {
                for (std::size_t at = 0; at < spellings.size(); at = spellings.find('\0', at) + 1) {
                    writer.add(&spellings[at], count, {mean, spec_.dimensions});
                }
                mean += spec_.dimensions;
            }
            waiting_bytes = 0;
        };
        client::TileWriter lists(
            job_, {kMeansAt, kMaxMeanFloats / spec_.dimensions, kTileBufferBytes}, write_waiting);
        sentences_.groups.for_each(column, [&](std::string_view record) {
            const TokenGroup group = TokenGroup::read(record);
            const auto bytes = static_cast<std::uint32_t>(group.list.size_bytes());
            if (waiting_bytes > kMiB) lists.flush();
            std::byte* out = lists.reserve(sizeof bytes + bytes);
            std::memcpy(out, &bytes, sizeof bytes);
            std::memcpy(out + sizeof bytes, group.list.data(), bytes);
            lists.commit(sizeof bytes + bytes);
            waiting.emplace_back(group.count, group.spellings);
            waiting_bytes += sizeof waiting.front() + group.spellings.size();
        });
        lists.flush();
    }

    // No GPU takes part, whatever quarry.processor says.
    protocol::JobStats finish() {
        protocol::JobStats stats;
        job_.finish(stats);
        stats.used_gpu = false;
        stats.rows = sentences_.source_rows;
        return stats;
    }

private:
    Spec spec_;
    Sentences& sentences_;
    client::IterativeJob job_;
};

// Returns how many tokens the model will have.
std::uint64_t review(Sources& sources, const Sentences& sentences, bool qualified,
                     std::uint32_t min_count) {
    const std::string subject =
        qualified ? "the sources" : pg::name_of(sources.tables().front().source.relation());
    if (sentences.source_rows == 0) {
        throw Error(sqlstate::data_exception,
                    {concat("there are no rows in ", subject, " to learn from")});
    }
    std::uint64_t tokens = 0;
    for (const ModelColumn& column : sources.columns()) tokens += column.tokens;
    if (tokens == 0) {
        throw Error(sqlstate::data_exception,
                    {.message = concat("no token is in at least ", min_count, " of the ",
                                       sentences.source_rows, " rows in ", subject),
                     .hint = min_count > 1 ? "Lower min_count." : ""});
    }
    if (sentences.occurrences == 0) {
        pg::notice(concat("no row in ", subject,
                          " has two tokens that other rows have too, so the vectors are random"));
    }
    return tokens;
}

void check_columns(Sources& sources, bool qualified) {
    const std::vector<ModelColumn>& columns = sources.columns();
    const std::string first = pg::name_of(sources.tables().front().source.relation());
    if (std::ranges::all_of(columns, &ModelColumn::is_key) && columns.size() < 2) {
        throw Error(sqlstate::undefined_column, {concat(first, " has no column to learn from",
                                                        columns.empty() ? "" : " but its key")});
    }
    if (!qualified && std::ranges::none_of(columns, &ModelColumn::is_key)) {
        pg::notice(
            concat(first, " has no key, so its rows get no tokens; name one with key_column"));
    }
    for (SourceTable& table : sources.tables()) {
        if (!qualified || table.key || std::ranges::any_of(table.fields, &Field::refers)) continue;
        pg::notice(
            concat(pg::name_of(table.source.relation()), " has no key, so its rows get no tokens"),
            "Give it a primary key, or train it alone with key_column.");
    }
}

// Takes the arguments from `dimensions` on.
Datum train(pg::Call& call, Datum name, SourceArguments arguments) {
    client::JobRecord record;
    const client::JobTimer timer(record);
    Spec spec{.dimensions = call.next_count("dimensions", {1, kMaxDimensions})};
    if (pg::Call(call).next()) {
        spec.epochs = call.next_count("epochs", {1, kMaxEpochs});
    } else {
        call.next();
    }
    arguments.bins = call.next_count("bins", {1, kMaxBins});
    const std::uint32_t min_count = call.next_count("min_count", {1});
    spec.seed = call.next_required("seed");
    Destination destination(name, DatumGetBool(call.next_required("replace")));

    client::Activity activity(arguments.qualified ? "train_tables" : "train", "surveying");
    const auto started = std::chrono::steady_clock::now();
    std::optional<Sources> opened(arguments);
    Sources& sources = *opened;
    check_columns(sources, arguments.qualified);
    for (const SourceTable& table : sources.tables())
        destination.add_source({RelationGetRelid(table.source.relation()), table.attributes});
    sources.survey(activity);
    Sentences sentences = read_sentences(sources, min_count, spec.seed, activity);
    const std::uint64_t tokens = review(sources, sentences, arguments.qualified, min_count);
    const std::vector<ModelColumn> columns = std::move(sources.columns());
    opened.reset();  // The model that is replaced may be one of them.
    spec.occurrences = sentences.occurrences;
    if (spec.epochs == 0) spec.epochs = default_epochs(spec.occurrences, sentences.counts.size());

    // Small columns come first, where a search for the nearest spellings is sure to see them.
    std::vector<std::size_t> order(columns.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::size_t i) { return columns[i].tokens; });

    // Another engine learns other vectors, so what the last one had written is written again.
    const auto read = std::chrono::steady_clock::now();
    auto learnt = read;
    const Oid model = client::retrying([&] {
        activity.begin("training", spec.occurrences * spec.epochs);
        Learner learner(spec, sentences, activity);
        learner.learn();
        learnt = std::chrono::steady_clock::now();
        ModelWriter writer(destination, tokens, activity);
        for (const std::size_t i : order) {
            writer.begin(columns[i]);
            learner.write_column(i, writer);
        }
        record.stats = learner.finish();
        return writer.finish();
    });

    using Milliseconds = std::chrono::duration<double, std::milli>;
    const std::string times = concat(
        "train: ", spec.epochs, " epochs of ", spec.occurrences, " tokens; reading ", std::fixed,
        Milliseconds(read - started).count(), " ms, training ", Milliseconds(learnt - read).count(),
        " ms, writing ", Milliseconds(std::chrono::steady_clock::now() - learnt).count(), " ms");
    pg::guard([&] { ereport(DEBUG1, errmsg_internal("%s", times.c_str())); });
    return ObjectIdGetDatum(model);
}

}  // namespace

// quarry.train(model, source, columns, key_column, text_columns, dimensions, ...)
QUARRY_FUNCTION(train) {
    const Datum name = call.next_required("model");
    const Oid source = DatumGetObjectId(call.next_required("source"));
    return train(call, name,
                 {.tables = {source},
                  .qualified = false,
                  .columns = next_texts(call, NAMEARRAYOID, "columns"),
                  .key_column = call.next_name(),
                  .text_columns = next_texts(call, NAMEARRAYOID, "text_columns")});
}

// quarry.train_tables(model, sources, columns, text_columns, dimensions, ...)
QUARRY_FUNCTION(train_tables) {
    const Datum name = call.next_required("model");
    const std::vector<Oid> sources = elements_of(
        call.next_required("sources"), REGCLASSARRAYOID, "sources",
        [](ValueReader& /*reader*/, Datum element) { return DatumGetObjectId(element); });
    if (sources.empty())
        throw Error(sqlstate::invalid_parameter_value, {"sources must name a table"});
    return train(call, name,
                 {.tables = sources,
                  .qualified = true,
                  .columns = next_texts(call, TEXTARRAYOID, "columns"),
                  .text_columns = next_texts(call, TEXTARRAYOID, "text_columns")});
}

}  // namespace quarry::cognitive
