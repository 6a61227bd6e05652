#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "kernels/core/testing.h"
#include "kernels/trees/boards.h"
#include "kernels/trees/evolution.h"

namespace quarry::trees {
namespace {

using testing::TestGpu;

// Rows as a backend sends them, and the tiles and the sample that are made of them.
class Table {
public:
    Table(Problem problem, std::vector<Word> rows, std::size_t tile_rows)
        : problem_(std::move(problem)), rows_(std::move(rows)) {
        std::ranges::fill(problem_.class_rows, 0);
        for (std::size_t i = 0; i < size(); ++i) ++problem_.class_rows[label(i)];
        SerialExecutor serial;
        Sampler sampler(problem_);
        const Recoding recoding = no_recoding(problem_);
        std::vector<std::byte> out(kMaxCopyBytes);
        for (std::size_t first = 0; first < size(); first += tile_rows) {
            const std::span sent(row(first), std::min(tile_rows, size() - first) * stride());
            const std::span tile(out.data(), sampler.make_tile(sent, recoding, out));
            tiles_.push_back({bytes_.emplace_back(tile.begin(), tile.end()).data(), tile.size()});
        }
        sample_ = std::make_unique<Sample>(sampler.finish(serial));
    }

    const Problem& problem() const { return problem_; }
    const Sample& sample() const { return *sample_; }
    std::span<const EncodedRef> tiles() const { return tiles_; }
    std::size_t size() const { return rows_.size() / stride(); }
    const Word* row(std::size_t i) const { return &rows_[i * stride()]; }
    std::uint32_t label(std::size_t i) const { return row(i)[stride() - 1]; }

private:
    std::size_t stride() const { return stride_; }

    Problem problem_;
    std::size_t stride_ = no_recoding(problem_).sent_words + 1;
    std::vector<Word> rows_;
    std::vector<std::vector<std::byte>> bytes_;
    std::vector<EncodedRef> tiles_;
    std::unique_ptr<Sample> sample_;
};

using Pass = std::function<void(CountingPass&, const Table&)>;

Pass on_threads(unsigned threads) {
    return [threads](CountingPass& counting_pass, const Table& table) {
        testing::ThreadExecutor executor(threads);
        counting_pass.count(table.tiles(), executor);
    };
}

// Every other tile is resident, and the rest stream through the least workspace.
void on_gpu(CountingPass& counting_pass, const Table& table) {
    Device& device = *TestGpu::get().device;
    device.resize_workspace(kMinWorkspaceBytes);
    std::vector<EncodedRef> tiles(table.tiles().begin(), table.tiles().end());
    std::vector<std::byte*> resident;
    for (std::size_t i = 0; i < tiles.size(); i += 2) {
        resident.push_back(device.upload({tiles[i].data, tiles[i].bytes}));
        tiles[i] = {resident.back(), tiles[i].bytes, true};
    }
    const std::unique_ptr<GpuCounter> gpu(
        TestGpu::get().library->function<GpuCounterFactory>(kGpuCounterFactory)(device));
    TimeSlice time_slice;
    SerialExecutor serial;
    counting_pass.count(tiles, *gpu, time_slice, serial);
    for (std::byte* tile : resident) device.release(tile);
}

// Features of one, two and three words that often tie, and of few and of many categories.
Table mixed_table(std::size_t rows, std::uint32_t classes, std::size_t tile_rows) {
    const Problem problem{{{Kind::integer, 1, 0, 0, true},
                           {Kind::integer, 2, 1, 0, true},
                           {Kind::decimal, 3, 3, 0, true},
                           {Kind::category, 1, 6, 7, true},
                           {Kind::category, 1, 7, 200, true}},
                          std::vector<std::uint64_t>(classes),
                          rows};
    constexpr std::array<Word, 6> kWords{0, 1, 0x7fffffff, 0x80000000, 0x80000001, kMissing - 2};
    std::mt19937 random(rows);
    std::vector<Word> sent;
    for (std::size_t i = 0; i < rows; ++i) {
        for (const Feature& feature : problem.features) {
            const bool missing = random() % 9 == 0;
            for (std::uint32_t word = 0; word < feature.words; ++word) {
                sent.push_back(!feature.ordered() ? random() % feature.categories
                               : missing          ? kMissing
                                                  : kWords[random() % kWords.size()]);
            }
        }
        sent.push_back(i < classes ? i : random() % classes);
    }
    return {problem, sent, tile_rows};
}

Tree random_tree(const Table& table, std::mt19937& random, int levels) {
    if (levels == 0 || random() % 8 == 0) return {{}};
    Split split{static_cast<std::uint32_t>(random() % table.problem().features.size())};
    const Feature& feature = table.problem().features[split.feature];
    const Word* key = table.row(random() % table.size()) + feature.first;
    split.words = key[0] == kMissing ? any_value(feature) : Key(key, key + feature.words);
    split.missing_left = random() % 2 == 0;
    if (!feature.ordered()) {
        split.words.resize(ceil_div(feature.categories, 32U));
        std::ranges::generate(split.words, std::ref(random));
    }
    const Tree left = random_tree(table, random, levels - 1);
    const Tree right = random_tree(table, random, levels - 1);
    return join(table.sample().make_test(std::move(split)), left, right);
}

// Returns how many rows were picked.
std::size_t expect_summaries_of_a_walk(const Table& table, const Tree& tree) {
    const RowHash hash{table.problem().seed, table.problem().row_words()};
    std::vector<std::map<std::uint32_t, std::vector<std::uint64_t>>> hashes(tree.size());
    for (std::size_t i = 0; i < table.size(); ++i) {
        hashes[leaf_of(tree, table.problem(), table.row(i))][table.label(i)].push_back(
            hash({table.row(i), 1}, 0, table.label(i)));
    }
    std::size_t picked = 0;
    for (std::size_t node = 0; node < tree.size(); ++node) {
        if (tree[node].test) continue;
        std::map<std::uint32_t, std::vector<std::uint64_t>> found;
        for (const PickedRow& row : tree[node].summary->picked) {
            found[row.label].push_back(hash({row.words.data(), 1}, 0, row.label));
            ++picked;
        }
        EXPECT_EQ(tree[node].summary->counts.size(), hashes[node].size());
        for (const auto [label, rows, weight] : tree[node].summary->counts) {
            std::vector<std::uint64_t>& all = hashes[node][label];
            EXPECT_EQ(rows, all.size());
            if (!found.contains(label)) continue;
            const std::set distinct(all.begin(), all.end());
            all.assign(distinct.begin(), std::next(distinct.begin(), distinct.size() > 1 ? 2 : 1));
            EXPECT_EQ(found[label], all);
        }
    }
    return picked;
}

void expect_exact_passes(const Pass& pass, reduction::Strategy strategy = {}) {
    struct Case {
        std::size_t rows;
        std::uint32_t classes;
        std::size_t tile_rows;
        int trees;
    };
    for (const Case one : {Case{1, 1, 1, 2}, Case{2049, 2, 2048, 3}, Case{900, 300, 2, 2},
                           Case{40000, 3, 17000, 5}}) {
        SCOPED_TRACE(one.rows);
        const Table table = mixed_table(one.rows, one.classes, one.tile_rows);
        std::mt19937 random(1);
        SerialExecutor serial;
        CountCache count_cache(table.sample(), strategy);
        std::vector<Tree> trees(one.trees);
        for (Tree& tree : trees) count_cache.ask(tree = random_tree(table, random, 8));
        while (CountingPass* counting_pass = count_cache.next_counting_pass(serial))
            pass(*counting_pass, table);
        std::size_t picked = 0;
        for (const Tree& tree : trees) picked += expect_summaries_of_a_walk(table, tree);
        EXPECT_EQ(picked > 0, one.rows > kMaxSampleRows);
    }
}

TEST(TreePass, CountsAndPicksAsAWalkOfEachRowDoes) {
    testing::on_each_instruction_set([] { expect_exact_passes(on_threads(3)); });
    expect_exact_passes(on_threads(3), reduction::Strategy::atomics);
}

TEST(TreePass, CountsAndPicksAlikeOnAGpu) {
    if (!TestGpu::get().device) GTEST_SKIP() << TestGpu::get().reason;
    expect_exact_passes(on_gpu);
    expect_exact_passes(on_gpu, reduction::Strategy::atomics);
}

TEST(TreePass, LeavesAreCountedOnceAndInAsManyPassesAsMemoryNeeds) {
    const Table table = mixed_table(6000, 5000, 6000);
    std::mt19937 random(2);
    SerialExecutor serial;
    CountCache count_cache(table.sample(), {});
    Tree tree{{}};
    while (leaves_of(tree) < 150) tree = random_tree(table, random, 9);
    count_cache.ask(tree);
    int passes = 0;
    for (; CountingPass* counting_pass = count_cache.next_counting_pass(serial); ++passes)
        counting_pass->count(table.tiles(), serial);
    EXPECT_GT(passes, 1);
    expect_summaries_of_a_walk(table, tree);
    count_cache.ask(tree);
    EXPECT_EQ(count_cache.next_counting_pass(serial), nullptr);

    count_cache.forget();
    std::vector<Tree> trees{Tree{{}}, tree};
    for (Tree& one : trees) count_cache.ask(one);
    count_cache.next_counting_pass(serial)->count(table.tiles(), serial);
    ASSERT_TRUE(count_cache.take_answers());
    count_cache.give_up(trees);
    EXPECT_EQ(rows_under(trees[0]), table.size());
    EXPECT_TRUE(trees[1].empty());
    EXPECT_EQ(count_cache.next_counting_pass(serial), nullptr);
}

// Two float32 features, and then as doubles the variables, whose last is a step in the first
// feature plus a slope in the others, and any weight.
Table number_table(std::size_t rows, std::size_t tile_rows, std::uint32_t variables, bool weighted,
                   bool reversed = false) {
    Problem problem{{{Kind::float32, 1, 0}, {Kind::float32, 1, 1}},
                    std::vector<std::uint64_t>(variables > 0 ? 1 : 3),
                    rows,
                    variables > 0 ? Criterion::squared_error : Criterion::log_loss};
    for (std::uint32_t i = 0; i < variables; ++i)
        problem.variables.push_back({.sent_first = 2 + 2 * i, .mean = kFixedEnd / 2});
    if (weighted) problem.weights = {{.sent_first = 2 + 2 * variables, .mean = kFixedEnd / 2}};
    std::vector<Word> sent;
    for (std::size_t at = 0; at < rows; ++at) {
        std::uint64_t state = reversed ? rows - 1 - at : at;
        const auto next = [&] { return static_cast<double>((state = mix(state, 1)) % kFixedEnd); };
        const auto append = [&](std::size_t words) {
            sent.resize(sent.size() + words);
            return std::span(sent).last(words);
        };
        const double x = next();
        encode_float(static_cast<float>(x), append(1));
        encode_float(static_cast<float>(next()), append(1));
        double target = (x < 1e9 ? 0 : 1e9) + std::floor(next() / 64);
        for (std::uint32_t i = 1; i < variables; ++i) {
            const double value = next();
            target += std::floor(value / 32);
            encode_double(value, append(2));
        }
        if (variables > 0) encode_double(target, append(2));
        if (weighted) encode_double(std::max(next(), 1.0), append(2));
        sent.push_back(variables > 0 ? 0 : static_cast<Word>(next()) % 3);
    }
    return {problem, sent, tile_rows};
}

// The sums are exact, so they are the same doubles.
void expect_moments_of_a_walk(const Table& table, const Tree& tree) {
    const Problem& problem = table.problem();
    const std::size_t variables = problem.variables.size();
    std::map<std::pair<std::size_t, std::uint32_t>, std::vector<__uint128_t>> sums;
    for (std::size_t i = 0; i < table.size(); ++i) {
        const auto number = [&](std::size_t at) {
            return static_cast<__uint128_t>(number_of(Kind::float64, {table.row(i) + 2 * at, 2}));
        };
        auto& own = sums[{leaf_of(tree, problem, table.row(i)), table.label(i)}];
        own.resize((variables + 1) * (variables + 2) / 2);
        for (std::size_t a = 0, at = 0; a <= variables; ++a) {
            for (std::size_t b = 0; b <= a; ++b) {
                own[at++] += (problem.weights ? number(variables + 1) : 1) *
                             (a > 0 ? number(a) : 1) * (b > 0 ? number(b) : 1);
            }
        }
    }
    for (const auto& [cell, expected] : sums) {
        const Summary& found = *tree[cell.first].summary;
        const auto own = std::ranges::find(found.counts, cell.second, &ClassCount::label);
        ASSERT_NE(own, found.counts.end());
        EXPECT_EQ(own->weight, static_cast<double>(expected[0]) * problem.weight_unit());
        for (std::size_t i = 0; variables > 0 && i < expected.size(); ++i)
            ASSERT_EQ(found.moments.at(i),
                      static_cast<double>(expected[i]) * problem.weight_unit());
    }
}

void expect_exact_moments(const Pass& pass) {
    for (const std::uint32_t variables : {0U, 1U, 3U, kMaxRegressors + 1}) {
        for (const bool weighted : {true, false}) {
            if (variables == 0 && !weighted) continue;
            SCOPED_TRACE(concat(variables, " variables, weighted ", weighted));
            const Table table = number_table(2500, 1100, variables, weighted);
            std::mt19937 random(variables);
            SerialExecutor serial;
            CountCache count_cache(table.sample(), {});
            std::vector<Tree> trees{Tree{{}}, random_tree(table, random, 6)};
            for (Tree& tree : trees) count_cache.ask(tree);
            while (CountingPass* counting_pass = count_cache.next_counting_pass(serial))
                pass(*counting_pass, table);
            for (const Tree& tree : trees) expect_moments_of_a_walk(table, tree);
        }
    }
}

TEST(TreePass, SumsMomentsAsAWalkOfEachRowDoes) {
    testing::on_each_instruction_set([] { expect_exact_moments(on_threads(3)); });
}

TEST(TreePass, SumsMomentsAlikeOnAGpu) {
    if (!TestGpu::get().device) GTEST_SKIP() << TestGpu::get().reason;
    expect_exact_moments(on_gpu);
}

Table board_table(const Board& board, std::size_t rows, std::size_t tile_rows,
                  bool reversed = false) {
    std::vector<Word> sent(rows * (board.features + 1));
    for (std::size_t i = 0; i < rows; ++i)
        board.write(reversed ? rows - 1 - i : i, &sent[i * (board.features + 1)]);
    return {board.problem({0, 0}, board.points.seed), sent, tile_rows};
}

Outcome evolve(const Table& table, std::uint32_t patience, const Pass& pass, unsigned threads = 1) {
    testing::ThreadExecutor executor(threads);
    Evolution evolution(table.sample(), {.patience = patience}, Evolution::Clock::now(),
                        [](std::size_t) {});
    while (CountingPass* counting_pass = evolution.next_pass(executor)) pass(*counting_pass, table);
    return evolution.outcome();
}

std::vector<std::uint64_t> fingerprint(const Outcome& outcome) {
    std::vector<std::uint64_t> parts{outcome.effort.generations, outcome.effort.counted};
    for (const Node& node : outcome.tree)
        parts.push_back(node.test ? node.test->hash : node.summary->rows());
    return parts;
}

// The sample alone would leave some rows near each edge on the wrong side.
TEST(TreeEvolution, FindsAChessboardToTheLastRow) {
    const Table table = board_table({{5, 3, 0}}, 200000, 70000);
    const Tree tree = evolve(table, 60, on_threads(1)).tree;
    EXPECT_EQ(leaves_of(tree), 9);
    for (std::size_t i = 0; i < table.size(); ++i) {
        ASSERT_EQ(tree[leaf_of(tree, table.problem(), table.row(i))].summary->majority().label,
                  table.label(i));
    }
}

TEST(TreeEvolution, DependsOnNeitherThreadsNorTilesNorTheOrderOfRows) {
    const Board board{{6, 3, 0.1}, 3};
    const Table table = board_table(board, 30000, 30000);
    const Outcome outcome = evolve(table, 5, on_threads(1));
    EXPECT_EQ(fingerprint(evolve(board_table(board, 30000, 777, true), 5, on_threads(4), 3)),
              fingerprint(outcome));
    for (const Tree& tree = outcome.tree; const Node& node : tree) {
        if (node.test) continue;
        std::uint64_t rows = 0;
        for (std::size_t i = 0; i < table.size(); ++i)
            rows += &tree[leaf_of(tree, table.problem(), table.row(i))] == &node ? 1 : 0;
        EXPECT_EQ(node.summary->rows(), rows);
    }
}

TEST(TreeEvolution, GivesTheSameTreeOnAGpu) {
    if (!TestGpu::get().device) GTEST_SKIP() << TestGpu::get().reason;
    const Table table = board_table({{7, 3, 0}, 3}, 100000, 30000);
    EXPECT_EQ(fingerprint(evolve(table, 10, on_gpu)),
              fingerprint(evolve(table, 10, on_threads(2))));
}

TEST(TreeEvolution, ARegressionDependsOnNeitherThreadsNorTilesNorTheOrderOfRows) {
    for (const std::uint32_t variables : {1U, 3U}) {
        const bool weighted = variables > 1;
        const Outcome outcome =
            evolve(number_table(20000, 20000, variables, weighted), 3, on_threads(1));
        const Outcome other =
            evolve(number_table(20000, 777, variables, weighted, true), 3, on_threads(4), 3);
        EXPECT_EQ(leaves_of(outcome.tree), 2);
        EXPECT_EQ(fingerprint(other), fingerprint(outcome));
        EXPECT_EQ(other.fitness, outcome.fitness);
    }
}

TEST(TreeEvolution, GivesTheSameRegressionOnAGpu) {
    if (!TestGpu::get().device) GTEST_SKIP() << TestGpu::get().reason;
    for (const std::uint32_t variables : {1U, 3U}) {
        const Table table = number_table(100000, 30000, variables, variables > 1);
        const Outcome on_cpu = evolve(table, 10, on_threads(2));
        const Outcome outcome = evolve(table, 10, on_gpu);
        EXPECT_EQ(fingerprint(outcome), fingerprint(on_cpu));
        EXPECT_EQ(outcome.fitness, on_cpu.fitness);
    }
}

TEST(TreeSample, KnowsWhenRepeatedRowsMisleadIt) {
    const auto sample_is_faithful = [](Word distinct, Word repeats_of_one) {
        std::vector<Word> sent;
        for (Word i = 0; i < 100000; ++i)
            sent.insert(sent.end(), {i < repeats_of_one ? 0 : i % distinct, 0});
        return Table({{{Kind::integer}}, {0}}, sent, 50000).sample().faithful();
    };
    EXPECT_TRUE(sample_is_faithful(100000, 0));
    EXPECT_TRUE(sample_is_faithful(100, 50000));
    EXPECT_FALSE(sample_is_faithful(100000, 50000));
}

// Sorted, with each type's extremes and its closest neighbours.
std::vector<Key> ascending_keys(const Feature& feature) {
    std::vector<Key> keys;
    const auto add = [&]() -> Key& { return keys.emplace_back(feature.words); };
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (feature.kind == Kind::float32) {
        for (const float x :
             {-HUGE_VALF, -3.4e38F, -1e-45F, 0.0F, 1e-45F, 1.0F, 1.0000001F, 3.4e38F, HUGE_VALF})
            encode_float(x, add());
    } else if (feature.kind == Kind::float64) {
        for (const double x : {-kInfinity, -1.7e308, -5e-324, 0.0, 5e-324, 1.0,
                               std::nextafter(1.0, 2), 1.7e308, kInfinity}) {
            encode_double(x, add());
        }
    } else if (feature.kind == Kind::decimal) {
        using Digits = std::vector<std::uint16_t>;
        const std::vector<std::pair<int, Digits>> sizes{
            {-4000, {1}},   {-1, {9999, 9999}}, {0, {1}},       {0, {1, 0, 0, 0, 0, 0, 1}},
            {0, {2, 5000}}, {1, {1}},           {32767, {9999}}};
        encode_decimal({true, true}, add());
        for (const auto& [weight, digits] : std::vector(sizes.rbegin(), sizes.rend())) {
            encode_decimal({true, false, weight, digits}, add());
        }
        encode_decimal({}, add());
        for (const auto& [weight, digits] : sizes)
            encode_decimal({false, false, weight, digits}, add());
        encode_decimal({false, true}, add());
    } else {
        for (const std::int64_t x : {INT64_MIN, INT64_MIN + 1, -1L, 0L, 1L << 53, (1L << 53) + 1,
                                     INT64_MAX - 1, INT64_MAX}) {
            EXPECT_TRUE(encode_integer(x, add()));
            EXPECT_EQ(integer_of(keys.back()), x);
        }
    }
    return keys;
}

TEST(TreeKeys, SortAsTheirValuesAndThresholdsFallBetweenThem) {
    for (const Feature feature :
         {Feature{Kind::float32, 1}, Feature{Kind::float64, 2}, Feature{Kind::decimal, 4},
          Feature{Kind::integer, 3}, Feature{Kind::timestamp, 3}}) {
        const std::vector<Key> keys = ascending_keys(feature);
        EXPECT_TRUE(less(keys.back(), any_value(feature)));
        for (std::size_t i = 0; i < keys.size(); ++i) {
            for (std::size_t j = i + 1; j < keys.size(); ++j) {
                ASSERT_TRUE(less(keys[i], keys[j]));
                std::vector<Key> inside =
                    roundings(feature, between(feature, keys[i], keys[j], 0.5), keys[i], keys[j]);
                for (const double share : {0.0, 0.3, 1.0})
                    inside.push_back(between(feature, keys[i], keys[j], share));
                for (const Key& key : inside)
                    EXPECT_TRUE(!less(key, keys[i]) && less(key, keys[j]));
            }
        }
    }
}

TEST(TreeKeys, DecimalsReadBackExactly) {
    const Feature feature{Kind::decimal, 4};
    const std::vector<Key> keys = ascending_keys(feature);
    EXPECT_EQ(number_text(Kind::decimal, keys[4]), "-1000000000000000000000001e-24");
    EXPECT_EQ(number_text(Kind::decimal, keys[9]), "1e-16000");
    EXPECT_EQ(number_text(Kind::decimal, between(feature, keys[11], keys[13], 0.5)), "175e-2");
    EXPECT_EQ(number_of(Kind::decimal, keys[13]), 2.5);
    EXPECT_DOUBLE_EQ(number_of(Kind::decimal, keys[6]), -0.99999999);
    EXPECT_EQ(number_of(Kind::decimal, keys[16]), HUGE_VAL);
    Key short_key(3);
    EXPECT_FALSE(encode_decimal({false, false, 0, std::vector<std::uint16_t>(6, 1)}, short_key));
    EXPECT_FALSE(encode_integer(INT32_MAX, std::span(short_key).first(1)));
}

}  // namespace
}  // namespace quarry::trees
