// quarry.train and quarry.train_tables.
#include <numeric>

#include "engine/protocol/cognitive.h"
#include "extension/cognitive/profiles.h"
#include "extension/cognitive/sentences.h"
#include "extension/cognitive/sql.h"
#include "extension/cognitive/writer.h"
#include "extension/job/iterative_job.h"
#include "kernels/cognitive/features.h"
#include "kernels/cognitive/mixture.h"
#include "kernels/core/random.h"

namespace quarry::cognitive {
namespace {

constexpr int kMaxBins = 1000;
constexpr int kMaxEpochs = 100'000;
constexpr auto kChunkStream = static_cast<random::Stream>(2004);

// A TokenGroup that waits for its word2vec vector.
struct WaitingGroup {
    std::uint64_t count;
    std::string spellings;
    std::optional<OwnRow> row;
    std::string postings;
};

// Completes the tokens of one column, and writes them.
struct ColumnWriter {
    const ModelColumn& column;
    std::span<const TableProfile> tables;
    ModelWriter& writer;
    NewToken token = {};

    // A key is as common as its row, and a value as its count has it. A value that is in one row
    // is both.
    void write(WaitingGroup& group, Vector meaning) {
        token.count = group.count;
        token.postings = std::move(group.postings);
        token.vector.assign(meaning.begin(), meaning.end());
        token.vector.resize(meaning.size() + tables.front().width);
        token.commonality = 1 / (1 + std::log(static_cast<double>(column.commonest) /
                                              static_cast<double>(group.count)));
        if (const std::optional<OwnRow>& row = group.row) {
            const TableProfile& table = tables[row->table];
            add_features(table, row->values, group.count > 1 ? Meaning::of_key : Meaning::of_values,
                         token.vector);
            token.commonality = std::min(column.is_key() ? 1 : *token.commonality,
                                         commonality_of(table, row->values));
        }
        for (std::size_t at = 0; at < group.spellings.size(); at += token.spelling.size() + 1) {
            token.spelling = &group.spellings[at];
            writer.add(token);
        }
    }
};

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

    void write_column(std::size_t column, ColumnWriter writer) {
        std::vector<WaitingGroup> waiting;
        std::size_t waiting_bytes = 0;
        const auto write_waiting = [&](std::size_t bytes, std::uint32_t /*lists*/) {
            job_.order_tile(0, static_cast<std::uint32_t>(bytes / sizeof(TokenId)));
            const auto* mean = reinterpret_cast<const float*>(&job_.take_tile()[kMeansAt]);
            for (WaitingGroup& group : std::exchange(waiting, {})) {
                writer.write(group, {mean, spec_.dimensions});
                mean += spec_.dimensions;
            }
            waiting_bytes = 0;
        };
        client::TileWriter lists(
            job_, {kMeansAt, kMaxMeanFloats / spec_.dimensions, kTileBufferBytes}, write_waiting);
        Inverter::Reader postings(sentences_.postings, column);
        sentences_.groups.for_each(column, [&](std::string_view record) {
            TokenGroup group = TokenGroup::read(record);
            const auto bytes = static_cast<std::uint32_t>(group.list.size_bytes());
            if (waiting_bytes > 2 * kMiB) lists.flush();
            std::byte* out = lists.reserve(sizeof bytes + bytes);
            std::memcpy(out, &bytes, sizeof bytes);
            std::memcpy(out + sizeof bytes, group.list.data(), bytes);
            lists.commit(sizeof bytes + bytes);
            if (group.count > 1) {
                const auto found = sentences_.referred.find(group.list.back());
                if (found != sentences_.referred.end()) group.row = found->second;
            }
            const auto own = group.row ? std::optional(group.row->number) : std::nullopt;
            waiting.push_back({group.count, std::string(group.spellings), std::move(group.row),
                               group.count > 1 ? postings.next(own) : PostingsWriter(own).bytes()});
            waiting_bytes +=
                sizeof waiting.front() + record.size() + waiting.back().postings.size();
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
    std::vector<std::uint64_t> salts(columns.size());
    for (std::size_t i = 0; i < salts.size(); ++i) salts[i] = hash_of(columns[i].name);
    SerialExecutor executor(pg::check_interrupts);
    const std::vector<TableProfile> tables =
        fit_profiles(std::exchange(sentences.samples, {}), salts, spec.dimensions, executor);
    Profiles profiles;
    for (std::size_t i = 0; i < tables.size(); ++i) profiles[sources.tables()[i].name] = tables[i];
    spec.dimensions -= tables.front().width;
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
            writer.begin(columns[i], profile_json(profiles, columns, i));
            learner.write_column(i, {columns[i], tables, writer});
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
    const Oid table = DatumGetObjectId(call.next_required("source"));
    return train(call, name,
                 {.tables = {table},
                  .qualified = false,
                  .columns = source::next_strings(call, "columns"),
                  .key_column = call.next_name(),
                  .text_columns = source::next_strings(call, "text_columns")});
}

// quarry.train_tables(model, sources, columns, text_columns, dimensions, ...)
QUARRY_FUNCTION(train_tables) {
    const Datum name = call.next_required("model");
    const pg::ArrayElements given(call.next_required("sources"));
    std::vector<Oid> sources;
    for (const Datum table : pg::required_elements(given, "sources"))
        sources.push_back(DatumGetObjectId(table));
    if (sources.empty())
        throw Error(sqlstate::invalid_parameter_value, {"sources must name a table"});
    return train(call, name,
                 {.tables = sources,
                  .qualified = true,
                  .columns = source::next_strings(call, "columns"),
                  .text_columns = source::next_strings(call, "text_columns")});
}

}  // namespace quarry::cognitive
