#include "kernels/trees/counting_pass.h"

#include <atomic>

namespace quarry::trees {

static_assert(kMaxSlots >= kMaxDepth);

CountingPass::CountingPass(const Problem& problem, reduction::Strategy strategy)
    : problem_(problem),
      strategy_(strategy),
      questions_{.hash = {problem.seed, problem.row_words()},
                 .layout = problem.moment_planes(),
                 .classes = problem.classes(),
                 .slices = {{0, 0}},
                 .starts = {0}} {}

// A cell has a count, a pick's number and limbs, and a pick has two hashes, two rows and a lock.
std::size_t CountingPass::device_bytes() const {
    const Questions& asked = questions_;
    const std::size_t words = 2 * asked.pick_of.size() * (1 + asked.cell_limbs()) +
                              asked.picks * (5 + 2 * asked.hash.words) + asked.words.size() +
                              asked.conditions.size() + asked.starts.size();
    return words * sizeof(Word) + asked.probes.size() * sizeof(Probe);
}

bool CountingPass::full() const {
    constexpr std::size_t kMaxLeavesAtOnce = 16384;  // which keeps a unit of work short
    return device_bytes() >= kMaxBytes || questions_.starts.size() > kMaxLeavesAtOnce;
}

void CountingPass::close_slice() {
    std::ranges::sort(std::span(questions_.probes).subspan(questions_.slices.back().first_probe),
                      {}, &Probe::plane);
    questions_.slices.push_back({static_cast<std::uint32_t>(questions_.probes.size()),
                                 static_cast<std::uint32_t>(questions_.starts.size() - 1)});
    questions_.most_slots =
        std::max(questions_.most_slots, static_cast<std::uint32_t>(slots_.size()));
    slots_.clear();
}

void CountingPass::add(const Leaf& leaf) {
    const auto unknown = std::ranges::count_if(
        leaf.conditions, [&](const Condition& one) { return !slots_.contains(one.test->hash); });
    if (slots_.size() + static_cast<std::size_t>(unknown) > kMaxSlots) close_slice();
    for (const auto [test, left] : leaf.conditions) {
        const auto [slot, is_new] = slots_.try_emplace(test->hash, slots_.size());
        questions_.conditions.push_back(2 * slot->second + (left ? 0 : 1));
        if (!is_new) continue;
        Probe probe = probe_of(*test, problem_.features[test->feature]);
        probe.at = static_cast<std::uint32_t>(questions_.words.size());
        probe.slot = static_cast<std::uint16_t>(slot->second);
        questions_.probes.push_back(probe);
        questions_.words.insert(questions_.words.end(), test->words.begin(), test->words.end());
    }
    questions_.starts.push_back(static_cast<std::uint32_t>(questions_.conditions.size()));
    const std::size_t first_cell = questions_.pick_of.size();
    questions_.pick_of.resize(first_cell + questions_.classes, kNoPick);
    for (const std::uint32_t label : leaf.pick) {
        questions_.pick_of[first_cell + label] = questions_.picks++;
    }
}

void CountingPass::begin(Executor& executor) {
    close_slice();
    reduction::Plan plan{.cells = questions_.pick_of.size(),
                         .strategy = strategy_,
                         .threads = executor.width(),
                         .memory_bytes = kMaxBytes,
                         .folds = problem_.rows() / kRunRows * questions_.starts.size()};
    counts_ = std::make_unique<Counts>(plan, executor);
    bytes_ = device_bytes() + Counts::bytes(plan);
    if (questions_.cell_limbs() > 0) {
        plan.cells *= questions_.cell_limbs();
        plan.folds *= questions_.cell_limbs();
        limbs_ = std::make_unique<Counts>(plan, executor);
        bytes_ += Counts::bytes(plan);
    }
    pick_hashes_.assign(2 * questions_.picks, kNoRow);
    pick_rows_.resize(pick_hashes_.size() * questions_.hash.words);
}

void CountingPass::fold_moments(std::size_t first_cell, std::span<const ExactMoment> sums) {
    limbs_->with_cells([&](auto& cells) {
        for (std::size_t at = first_cell * questions_.cell_limbs(); const ExactMoment sum : sums) {
            for (std::uint32_t i = 0; sum != 0 && i < kLimbs; ++i)
                cells.fold(at + i, limb_of(sum, i));
            at += kLimbs;
        }
    });
}

// A pick's hashes only fall, so a row that is no better than stale ones needs no lock.
void CountingPass::offer(std::uint32_t pick, std::uint64_t hash, Planes planes, std::uint32_t row) {
    const auto held = [&](int i) { return std::atomic_ref(pick_hashes_[2 * pick + i]); };
    if (place_in_pick(hash, held(0), held(1)) < 0) return;
    const std::lock_guard lock(picking_);
    const int place = place_in_pick(hash, held(0), held(1));
    if (place < 0) return;
    held(place) = hash;
    const std::uint32_t words = questions_.hash.words;
    for (std::uint32_t i = 0; i < words; ++i) {
        pick_rows_[(2 * pick + place) * words + i] = planes[i][row];
    }
}

// Counts stay on the device from batch to batch, unless another job waits for it.
void CountingPass::count(std::span<const EncodedRef> tiles, GpuCounter& gpu, TimeSlice& time_slice,
                         Executor& executor) {
    // A batch is about 10 ms of an H100, which takes a step for 2e12 rows a second.
    constexpr std::size_t kBatchSteps = 20'000'000'000;
    constexpr std::size_t kMaxRows = std::size_t{1} << 30;  // of a batch; a load takes twice that
    // Each class ends a run in each tile, and a short run takes as long as a whole one.
    const std::size_t padding =
        1 +
        std::min(questions_.classes * kRunRows / sent_tile_rows(questions_.hash.words), kRunRows);
    const std::size_t steps =
        padding * (1 + questions_.probes.size() + questions_.conditions.size() / 8 +
                   questions_.starts.size() * questions_.layout.moments());
    const std::size_t row_bytes = std::max(questions_.hash.words, 1U) * sizeof(Word);
    const std::size_t batch_bytes = std::min(kBatchSteps / steps, kMaxRows) * row_bytes;
    while (!tiles.empty()) {
        const std::lock_guard lock(time_slice);
        gpu.load(questions_, strategy_);
        const std::unique_ptr<Feed> feed = gpu.feed(tiles, batch_bytes);
        std::size_t bytes = 0;
        do {
            const std::span<const std::byte* const> batch = feed->next();
            gpu.count(batch);
            for (const EncodedRef& tile : tiles.first(batch.size())) bytes += tile.bytes;
            tiles = tiles.subspan(batch.size());
            executor.checkpoint();
        } while (!tiles.empty() && !time_slice.contended() && bytes < kMaxRows * row_bytes);

        const GpuCounter::Answers answers = gpu.unload();
        counts_->with_cells([&](auto& cells) { cells.fold_run(0, std::span(answers.counts)); });
        std::vector<ExactMoment> sums(answers.limbs.size() / kLimbs);
        for (std::size_t i = 0; i < sums.size(); ++i)
            sums[i] = from_limbs(&answers.limbs[i * kLimbs]);
        if (limbs_) fold_moments(0, sums);
        for (std::uint32_t i = 0; i < answers.pick_hashes.size(); ++i) {
            offer(i / 2, answers.pick_hashes[i],
                  {answers.pick_rows.data() + i * questions_.hash.words, 1}, 0);
        }
    }
}

Summary CountingPass::summary(std::size_t leaf) {
    std::vector<std::uint64_t> rows(questions_.classes);
    counts_->read(leaf * rows.size(), rows);
    std::vector<std::uint64_t> limbs(questions_.cell_limbs());
    std::vector<ExactMoment> sums(questions_.layout.moments());
    Summary summary;
    for (std::uint32_t label = 0; label < rows.size(); ++label) {
        if (rows[label] == 0) continue;
        if (limbs_) limbs_->read((leaf * rows.size() + label) * limbs.size(), limbs);
        for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = from_limbs(&limbs[i * kLimbs]);
        summary.add(problem_, label, rows[label], sums);
        const std::uint32_t pick = questions_.pick_of[leaf * rows.size() + label];
        if (pick == kNoPick) continue;
        const std::uint32_t least = pick_hashes_[2 * pick + 1] < pick_hashes_[2 * pick] ? 1 : 0;
        for (const std::size_t at : {2 * pick + least, 2 * pick + 1 - least}) {
            if (pick_hashes_[at] == kNoRow) continue;
            const Word* row = pick_rows_.data() + at * questions_.hash.words;
            summary.picked.push_back({label, {row, row + questions_.hash.words}});
        }
    }
    return summary;
}

}  // namespace quarry::trees
