#include "kernels/itemsets/apriori.h"

#include "kernels/itemsets/count_cpu.h"

namespace quarry::itemsets {
namespace {

// Their cells are numbered in 32 bits, and so are the nodes of a trie.
constexpr std::uint64_t kMaxCandidates = std::uint64_t{kNoRank} * (kNoRank - 1) / 2;

constexpr const char* kEngineMemory = "quarry.host_memory";

Error support_too_low(std::string detail, std::size_t size, const char* setting) {
    return {sqlstate::configuration_limit_exceeded,
            {"min_support is too low for the available memory", std::move(detail),
             concat("Raise min_support, or set max_size to ", std::max<std::size_t>(size, 2) - 1,
                    " or less, or raise ", setting, ".")}};
}

Error too_many_frequent(std::size_t bytes, std::size_t size, const char* setting) {
    return support_too_low(concat("At least ", bytes / Level::kNodeBytes, " itemsets of up to ",
                                  size, " items are frequent."),
                           size, setting);
}

}  // namespace

struct Apriori::Pass {
    Candidates candidates;
    std::unique_ptr<Plan> plan = nullptr;
    std::vector<Slice> slices = {};
    std::unique_ptr<CpuCounter> cpu = nullptr;
    std::unique_ptr<Counts> counts = nullptr;
    std::size_t bytes = 0;  // of the candidates and their counts
};

Apriori::Apriori(const Spec& spec, std::span<const std::uint32_t> item_counts, Hold hold)
    : spec_(spec), hold_(std::move(hold)), lattice_{single_items(item_counts)} {}

Apriori::~Apriori() = default;

std::size_t Apriori::lattice_bytes() const { return itemsets_in(lattice_) * Level::kNodeBytes; }

bool Apriori::try_hold(std::size_t bytes, Need need) const {
    return lattice_bytes() + bytes <= spec_.memory_bytes && hold_(lattice_bytes() + bytes, need);
}

Error Apriori::too_many_candidates(std::uint64_t count) const {
    return support_too_low(concat("At least ", count, " itemsets of ", lattice_.size() + 1,
                                  " items would have to be counted."),
                           lattice_.size() + 1, kEngineMemory);
}

bool Apriori::next_level(std::span<const Profile> gpus, Executor& executor) {
    if (pass_) end_level(executor);
    if (lattice_.size() < spec_.max_size && lattice_.back().size() > lattice_.size()) {
        begin_level(gpus, executor);
    }
    if (pass_) return true;
    if (lattice_.back().size() == 0) lattice_.pop_back();
    // Room for a message that holds the result, as it grows.
    if (!try_hold(2 * lattice_bytes())) {
        throw too_many_frequent(lattice_bytes(), lattice_.size(), kEngineMemory);
    }
    return false;
}

void Apriori::begin_level(std::span<const Profile> gpus, Executor& executor) {
    // A last item, in a vector that may be doubling.
    const auto candidate_bytes = [&](std::uint64_t count) {
        return lattice_.size() == 1 ? 0 : 3 * count * sizeof(Rank);
    };
    const auto growth = [&](std::uint64_t count) {
        if (count > kMaxCandidates ||
            !try_hold(candidate_bytes(count) + count * sizeof(std::uint32_t))) {
            throw too_many_candidates(count);
        }
    };
    pass_ = std::make_unique<Pass>(Pass{{lattice_, executor, growth}});
    const Candidates& candidates = pass_->candidates;
    if (candidates.count() == 0) return pass_.reset();

    const Profile profile =
        gpus.empty() ? cpu_profile() : std::ranges::min(gpus, {}, &Profile::most_rows);
    pass_->plan = std::make_unique<Plan>(lattice_, candidates, spec_, profile, executor);
    pass_->bytes = candidate_bytes(candidates.count());
    const reduction::Plan sharing = hold_counts(gpus.empty() ? executor.width() : 0);
    pass_->bytes += Counts::bytes(sharing);
    pass_->slices = pass_->plan->cut(executor);
    pass_->counts = std::make_unique<Counts>(sharing, executor);
    if (gpus.empty()) {
        pass_->cpu = std::make_unique<CpuCounter>(*pass_->plan, pass_->slices, sharing.threads);
    }
}

// Threads get no more than half of the memory that is left, since the frequent candidates need room
// too. Short of that, they first share one copy of the counts, and then get fewer.
reduction::Plan Apriori::hold_counts(unsigned cpu_threads) const {
    const Plan& plan = *pass_->plan;
    const std::size_t cells = pass_->candidates.count();
    const std::size_t scratch =
        cpu_threads > 0 ? CpuCounter::bytes_per_thread(plan, pass_->candidates) : 0;
    const std::size_t spare = (spec_.memory_bytes - lattice_bytes()) / 2;
    reduction::Plan sharing{.cells = cells,
                            .strategy = spec_.strategy,
                            .threads = std::max(cpu_threads, 1U),
                            .memory_bytes = spare / 2,
                            .folds = plan.folds(),
                            .run_cells = plan.method() == Method::bitmaps ? cells : 1};
    while (true) {
        const std::size_t bytes = Counts::bytes(sharing) + sharing.threads * scratch;
        const bool modest = sharing.threads == 1 || bytes - cells * sizeof(std::uint32_t) <= spare;
        const Need need = sharing.threads == 1 ? Need::least : Need::ideal;
        if (modest && try_hold(pass_->bytes + plan.slice_bytes() + bytes, need)) return sharing;
        if (sharing.threads == 1) throw too_many_candidates(cells);
        if (std::exchange(sharing.memory_bytes, 0) == 0) sharing.threads /= 2;
    }
}

void Apriori::end_level(Executor& executor) {
    pass_->cpu.reset();
    pass_->slices.clear();
    const std::size_t size = lattice_.size() + 1;
    const std::size_t most = std::min(spec_.result_bytes, kMaxItemsets * Level::kNodeBytes);
    Level level = pass_->candidates.frequent(
        *pass_->counts, spec_.min_count, executor, [&](std::uint64_t count) {
            const std::size_t bytes = lattice_bytes() + count * Level::kNodeBytes;
            if (bytes > most) throw too_many_frequent(bytes, size, "maintenance_work_mem");
            if (!try_hold(pass_->bytes + 2 * count * Level::kNodeBytes)) {
                throw too_many_frequent(bytes, size, kEngineMemory);
            }
        });
    pass_ = nullptr;
    lattice_.push_back(std::move(level));
}

void Apriori::count(std::span<const EncodedRef> tiles, Executor& executor) {
    pass_->cpu->count(tiles, *pass_->counts, executor);
}

// Counts stay on the device from batch to batch, unless another job waits for it.
void Apriori::count(std::span<const EncodedRef> tiles, GpuCounter& gpu, TimeSlice& time_slice,
                    Executor& executor) {
    constexpr double kBatchNanoseconds = 1e7;
    constexpr double kMinBatchBytes = 8 * kMiB;  // which give every multiprocessor some baskets
    const Plan& plan = *pass_->plan;
    const auto receive = [&](std::size_t first, std::span<const std::uint32_t> counts) {
        pass_->counts->with_cells([&](auto& cells) { cells.fold_run(first, counts); });
    };
    for (std::span<const Slice> slices = pass_->slices; !slices.empty();) {
        std::size_t loaded = slices.size();
        for (std::span<const EncodedRef> rest = tiles; !rest.empty();) {
            const std::lock_guard lock(time_slice);
            loaded = gpu.load(slices, spec_.strategy);
            const double share =
                static_cast<double>(loaded) / static_cast<double>(pass_->slices.size());
            const double bytes =
                kBatchNanoseconds / (share * plan.nanoseconds_per_item()) * sizeof(Rank);
            const std::unique_ptr<Feed> feed =
                gpu.feed(rest, static_cast<std::size_t>(std::max(bytes, kMinBatchBytes)));
            do {
                const std::span<const std::byte* const> batch = feed->next();
                std::size_t items = 0;
                for (const EncodedRef& tile : rest.first(batch.size())) {
                    items += tile.bytes / sizeof(Rank);
                }
                gpu.count(batch, static_cast<double>(items) * plan.folds_per_item() /
                                     pass_->candidates.count());
                rest = rest.subspan(batch.size());
                executor.checkpoint();
            } while (!rest.empty() && !time_slice.contended());
            gpu.unload(receive);
        }
        slices = slices.subspan(loaded);
    }
}

}  // namespace quarry::itemsets
