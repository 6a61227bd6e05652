#include "kernels/trees/sample.h"

#include <cmath>
#include <numeric>

#include "kernels/generate/math.h"
#include "kernels/trees/counting_pass.h"

namespace quarry::trees {
namespace {

// Wide rows make a smaller sample.
std::uint32_t sample_rows(const Problem& problem) {
    constexpr std::uint32_t kMaxWords = 1 << 20;
    return std::min(kMaxWords / std::max(problem.row_words(), 1U), kMaxSampleRows);
}

// The nats that it takes to name a subset, beyond those for one category. Each category that may
// change sides is one more way to fit noise.
double freedom_of(const Split& split, const Feature& feature) {
    if (feature.ordered()) return 0;
    const Word first = feature.has_missing ? 0 : 1;
    const Word categories = feature.categories - first;
    Word left = 0;
    for (Word category = first; category < feature.categories; ++category)
        left += split.has(category) ? 1 : 0;
    double nats = 0;
    for (Word named = 2; named <= std::min(left, categories - left); ++named)
        nats += generate::math::log((categories + 1.0 - named) / named);
    return nats;
}

}  // namespace

std::uint32_t RowSet::count(std::uint32_t first, std::uint32_t end) const {
    if (first >= end) return 0;
    const std::uint32_t last = (end - 1) / 64;
    const std::array outside{bits_[first / 64] & ~from_bit(first), bits_[last] & ~until_bit(end)};
    return count_bits(std::span(&bits_[first / 64], &bits_[last] + 1)) - count_bits(outside);
}

std::uint32_t RowSet::next(std::uint32_t row) const {
    std::uint64_t wanted = from_bit(row);
    for (std::uint32_t i = row / 64; i < size_; ++i, wanted = kAllBits) {
        if ((bits_[i] & wanted) == 0) continue;
        return 64 * i + static_cast<std::uint32_t>(std::countr_zero(bits_[i] & wanted));
    }
    return kMaxSampleRows;
}

PickedRow Sample::row(std::uint32_t row) const {
    PickedRow picked{labels_[row], std::vector<Word>(problem_.row_words())};
    for (std::uint32_t i = 0; i < picked.words.size(); ++i) picked.words[i] = planes()[i][row];
    return picked;
}

Key Sample::value(std::uint32_t feature, std::uint32_t rank) const {
    const Feature& about = problem_.features[feature];
    Key key(about.words);
    for (std::uint32_t i = 0; i < about.words; ++i) {
        key[i] = planes()[about.first + i][holders_[feature][rank]];
    }
    return key;
}

std::uint32_t Sample::values_up_to(std::uint32_t feature, KeyView key) const {
    const Planes words{planes()[problem_.features[feature].first], rows()};
    const auto at_most = [&](std::uint32_t row) {
        std::uint32_t i = 0;
        while (i + 1 < key.size() && words[i][row] == key[i]) ++i;
        return words[i][row] <= key[i];
    };
    const std::vector<std::uint16_t>& holders = holders_[feature];
    return static_cast<std::uint32_t>(std::ranges::partition_point(holders, at_most) -
                                      holders.begin());
}

TestPtr Sample::make_test(Split split, std::optional<double> freedom) const {
    const Feature& feature = problem_.features[split.feature];
    split.missing_left &= feature.ordered() && feature.has_missing && !is_any_value(split.words);
    auto test = std::make_shared<Test>(Test{std::move(split)});
    test->hash = mix(test->feature, test->missing_left ? 1 : 0);
    for (const Word word : test->words) test->hash = mix(test->hash, word);
    test->freedom = freedom ? *freedom : freedom_of(*test, feature);
    test->sample_left.resize(all_.bits().size());
    mark_left(probe_of(*test, feature), test->words.data(), planes(), test->sample_left);
    return test;
}

RowSet Sample::reaching(TreeView tree, std::size_t node) const {
    RowSet rows = all_;
    for_each_ancestor(tree, node, [&](std::size_t ancestor, bool left) {
        rows = RowSet(rows, *tree[ancestor].test, left);
    });
    return rows;
}

Summary Sample::summary_of(const RowSet& rows) const {
    const MomentPlanes layout = problem_.moment_planes();
    std::array<ExactMoment, kMaxMoments> room;
    const std::span sums = std::span(room).first(layout.moments());
    Summary summary;
    for (std::uint32_t row = rows.next(0); row < labels_.size();) {
        const std::uint32_t label = labels_[row];
        const std::uint32_t end = classes_[label].end;
        if (!sums.empty()) {
            std::ranges::fill(sums, 0);
            std::array<std::uint16_t, kMaxSampleRows> chosen;
            std::size_t count = 0;
            rows.for_each(row, end, [&](std::uint32_t own) { chosen[count++] = own; });
            add_moments(layout, planes(), std::span(chosen).first(count), sums.data());
        }
        summary.add(problem_, label, rows.count(row, end), sums, classes_[label].weight);
        row = rows.next(end);
    }
    return summary;
}

void Sample::rank(std::uint32_t feature, std::span<const Word* const> rows) {
    const Feature& about = problem_.features[feature];
    const auto key = [&](std::uint32_t row) {
        return KeyView(rows[row] + about.first, about.words);
    };
    Rank* ranks = &ranks_[feature * rows.size()];
    std::vector<std::uint16_t> order;
    for (std::uint32_t row = 0; row < rows.size(); ++row) {
        ranks[row] = about.ordered() ? kMissingRank : static_cast<Rank>(key(row)[0]);
        if (about.ordered() && key(row)[0] != kMissing) order.push_back(row);
    }
    std::ranges::sort(order, less, key);
    std::vector<std::uint16_t>& holders = holders_[feature];
    for (const std::uint16_t row : order) {
        if (holders.empty() || less(key(holders.back()), key(row))) holders.push_back(row);
        ranks[row] = static_cast<Rank>(holders.size() - 1);
    }
}

// The planes end with 64 spare words, since tests are tried on as many rows at a time.
void Sample::index(std::span<const Word* const> rows, Executor& executor) {
    planes_.resize(rows.size() * problem_.row_words() + 64);
    all_ = RowSet(ceil_div<std::size_t>(rows.size(), 64));
    for (std::size_t row = 0; row < rows.size(); ++row) {
        all_.bits()[row / 64] |= std::uint64_t{1} << row % 64;
        for (std::size_t i = 0; i < problem_.row_words(); ++i) {
            planes_[i * rows.size() + row] = rows[row][i];
        }
    }
    const MomentPlanes layout = problem_.moment_planes();
    for (std::uint32_t row = 0; row < rows.size(); ++row) {
        weights_.push_back(layout.weight(planes(), row) * problem_.weight_unit() *
                           classes_[labels_[row]].weight);
    }
    ranks_.resize(rows.size() * problem_.features.size());
    holders_.resize(problem_.features.size());
    executor.run(holders_.size(), [&](std::size_t feature) { rank(feature, rows); });
}

// Classes get equal shares, and what the small ones cannot use goes to the others.
Sampler::Sampler(const Problem& problem) : problem_(problem), classes_(problem.classes()) {
    std::vector<std::uint32_t> by_size(classes_.size());
    std::iota(by_size.begin(), by_size.end(), 0);
    std::ranges::stable_sort(by_size, {}, [&](auto label) { return problem.class_rows[label]; });
    std::size_t room = sample_rows(problem);
    for (std::size_t left = by_size.size(); const std::uint32_t label : by_size) {
        Class& one = classes_[label];
        one.quota = std::min<std::uint64_t>(problem.class_rows[label], room / left--);
        if (one.quota == 0) one.limit = 0;
        room -= one.quota;
    }
}

std::size_t Sampler::bytes(const Problem& problem) {
    constexpr std::size_t kEntryBytes = 96;
    const std::size_t rows = std::min<std::uint64_t>(sample_rows(problem), problem.rows());
    return rows * (2 * kEntryBytes + 4 * problem.row_words() * sizeof(Word)) +
           problem.classes() * (sizeof(Class) + sizeof(Sample::Class));
}

// Returns the hashes that stay, in order. The limit only falls, so each of them has had all its
// repeats counted.
std::vector<std::uint64_t> Sampler::Class::trim() {
    std::vector<std::uint64_t> hashes;
    hashes.reserve(drawn.size());
    for (const auto& [hash, row] : drawn) hashes.push_back(hash);
    std::ranges::sort(hashes);
    if (hashes.size() <= quota) return hashes;
    limit = hashes[quota];
    for (const std::uint64_t hash : std::span(hashes).subspan(quota)) drawn.erase(hash);
    hashes.resize(quota);
    return hashes;
}

void Sampler::draw(Class& from, std::uint64_t hash, Planes planes, std::uint32_t row) {
    if (hash >= from.limit) return;
    Drawn& drawn = from.drawn[hash];
    if (drawn.repeats++ > 0) return;
    drawn.words.resize(problem_.row_words());
    for (std::uint32_t i = 0; i < drawn.words.size(); ++i) drawn.words[i] = planes[i][row];
    if (from.drawn.size() > 2 * from.quota) from.trim();
}

// No row weighs nothing, so a leaf that has rows has a mean.
void Sampler::write_variables(std::span<const Word> sent, std::size_t stride,
                              std::span<const std::uint32_t> targets, Word* planes,
                              std::size_t rows) const {
    const auto write = [&](const Variable& variable, Word least) {
        for (std::size_t i = 0; i < targets.size(); ++i) {
            const KeyView key = sent.subspan(i * stride + variable.sent_first, variable.words);
            planes[targets[i]] = std::max(variable.fixed(key), least);
        }
        planes += rows;
    };
    for (const Variable& variable : problem_.variables) write(variable, 0);
    if (problem_.weights) write(problem_.weights->variable, 1);
}

std::size_t Sampler::make_tile(std::span<const Word> sent, const Recoding& recoding,
                               std::span<std::byte> out) {
    const std::size_t stride = recoding.sent_words + 1;
    const auto rows = static_cast<std::uint32_t>(sent.size() / stride);
    const auto label_of = [&](std::size_t row) {
        return recoding.labels[sent[row * stride + stride - 1]];
    };

    // A stable counting sort by class.
    std::vector<std::uint32_t> places(classes_.size());
    for (std::size_t row = 0; row < rows; ++row) ++places[label_of(row)];
    std::vector<Run> runs;
    for (std::uint32_t label = 0, first = 0; label < places.size(); ++label) {
        const std::uint32_t end = first + std::exchange(places[label], first);
        for (; first < end; first = std::min(first + kRunRows, end)) runs.push_back({first, label});
    }

    const std::uint32_t row_words = problem_.row_words();
    const std::size_t count = runs.size();
    const std::span tile(reinterpret_cast<Word*>(out.data()), Tile::words(rows, count, row_words));
    runs.push_back({rows, 0});
    tile[0] = rows;
    tile[1] = static_cast<Word>(count);
    std::memcpy(&tile[2], runs.data(), runs.size() * sizeof(Run));
    std::ranges::fill(tile.last(kRunRows), 0);

    // Rows go in blocks that stay in the cache while each plane takes its word of them.
    Word* words = &tile[Tile::planes_at(count)];
    std::array<std::uint32_t, 512> targets;
    for (std::size_t first = 0; first < rows; first += targets.size()) {
        const std::size_t block = std::min(targets.size(), rows - first);
        for (std::size_t i = 0; i < block; ++i) targets[i] = places[label_of(first + i)]++;
        for (std::size_t plane = 0; plane < problem_.key_words(); ++plane) {
            const Word* from = &sent[first * stride + recoding.sent_planes[plane]];
            const std::vector<Word>& numbers = recoding.numbers[plane];
            for (std::size_t i = 0; i < block; ++i) {
                const Word word = from[i * stride];
                words[plane * rows + targets[i]] = numbers.empty() ? word : numbers[word];
            }
        }
        write_variables(sent.subspan(first * stride), stride, std::span(targets).first(block),
                        words + std::size_t{problem_.key_words()} * rows, rows);
    }

    const Planes planes{words, rows};
    const RowHash hash_of{problem_.seed, row_words};
    std::vector<std::uint64_t> limits(classes_.size());
    std::unique_lock lock(mutex_);
    std::ranges::transform(classes_, limits.begin(), &Class::limit);
    lock.unlock();
    std::vector<std::tuple<std::uint32_t, std::uint32_t, std::uint64_t>> wanted;
    for (std::size_t r = 0; r < count; ++r) {
        const auto [first, label] = runs[r];
        for (std::uint32_t row = first; row < runs[r + 1].first; ++row) {
            const std::uint64_t hash = hash_of(planes, row, label);
            if (hash < limits[label]) wanted.emplace_back(label, row, hash);
        }
        // Threads would queue for the lock if each took it for every run.
        if (wanted.size() < 4096 && r + 1 < count) continue;
        const std::lock_guard drawing(mutex_);
        for (const auto& [own, row, hash] : std::exchange(wanted, {})) {
            draw(classes_[own], hash, planes, row);
            limits[own] = classes_[own].limit;
        }
    }
    return tile.size_bytes();
}

Sample Sampler::finish(Executor& executor) {
    Sample sample(problem_);
    std::vector<const Word*> rows;
    double astray = 0;  // rows that the sample may misrepresent
    double all_rows = 0;
    for (std::uint32_t label = 0; label < classes_.size(); ++label) {
        Class& one = classes_[label];
        const std::vector<std::uint64_t> hashes = one.trim();
        std::uint64_t repeats = 0;
        for (const auto& [hash, drawn] : one.drawn) repeats += drawn.repeats;

        const std::uint64_t size = std::min<std::uint64_t>(repeats, one.quota);
        const auto first = static_cast<std::uint32_t>(rows.size());
        for (std::uint64_t passed = 0; const std::uint64_t hash : hashes) {
            const Drawn& drawn = one.drawn.at(hash);
            passed += drawn.repeats;
            // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): repeats includes this row's
            rows.resize(first + passed * size / repeats, drawn.words.data());
        }
        sample.labels_.resize(rows.size(), label);
        const auto class_rows = static_cast<double>(problem_.class_rows[label]);
        sample.classes_[label] = {first, static_cast<std::uint32_t>(rows.size()),
                                  size == 0 ? 0 : class_rows / static_cast<double>(size)};
        sample.whole_ &= size == problem_.class_rows[label];

        // A share of the hashes should have that share of the rows, to within four deviations.
        all_rows += class_rows;
        if (one.limit == UINT64_MAX) continue;
        const double expected = class_rows * std::ldexp(static_cast<double>(one.limit), -63);
        const double ratio = size == 0 ? 0 : static_cast<double>(repeats) / expected;
        const double chance = size == 0 ? 0 : 4 / std::sqrt(static_cast<double>(one.quota));
        astray += class_rows * std::max(std::abs(ratio - 1) - chance, 0.0);
    }
    sample.faithful_ = astray < 0.01 * all_rows;
    sample.index(rows, executor);
    classes_ = {};
    return sample;
}

}  // namespace quarry::trees
