#include "engine/running_job.h"

#include <future>
#include <thread>

namespace quarry::engine {
namespace {

using namespace std::chrono_literals;

// Below this many multiply-adds, the CPU has finished before a GPU's launches have.
constexpr double kGpuWork = 4e6;

}  // namespace

RunningJob::RunningJob(Engine& engine, protocol::Channel& channel, protocol::Message&& open)
    : engine_(engine), channel_(channel), options_(open.get<protocol::JobOptions>()) {
    const std::string name(open.get_text());
    job_ = JobType::open(name, std::move(open));
    reserve_state();
    if (options_.processor == protocol::Processor::gpu) {
        stats_.used_gpu = place(0, 0, false).on_gpu();
    }
}

unsigned RunningJob::width() const {
    const unsigned size = engine_.threads().size();
    return options_.threads == 0 ? size : std::min(options_.threads, size);
}

void RunningJob::run(std::size_t count, const std::function<void(std::size_t)>& task) {
    engine_.threads().run(width(), count, task);
}

void RunningJob::checkpoint() {
    const std::lock_guard lock(channel_mutex_);
    const auto now = std::chrono::steady_clock::now();
    if (now - checked_at_ < 50ms) return;
    checked_at_ = now;
    if (channel_.peer_closed()) throw protocol::Disconnected();
    if (!channel_.flush()) return;
    channel_.send(protocol::Kind::progress).put(work_done_.load());
    channel_.flush();
}

// Settles for less than the ideal before it waits, and waits only for passes that are running.
std::optional<Lease> RunningJob::try_reserve(Job::PassBytes bytes) {
    // A pass holds its memory a moment longer than it counts as running.
    constexpr int kQuietTries = 25;
    if (bytes.ideal == 0) return Lease();
    if (bytes.least > engine_.settings().host_bytes) return std::nullopt;
    for (int quiet = 0; quiet < kQuietTries; std::this_thread::sleep_for(2ms)) {
        const std::size_t room = std::clamp(engine_.host_room(), bytes.least, bytes.ideal);
        if (auto lease = cache().lease_for_job(room)) return lease;
        quiet = engine_.running_passes == 0 ? quiet + 1 : 0;
        checkpoint();
    }
    return std::nullopt;
}

Lease RunningJob::reserve(Job::PassBytes bytes) {
    if (std::optional<Lease> lease = try_reserve(bytes)) return std::move(*lease);
    throw Error(
        sqlstate::out_of_memory,
        {"quarry's engine is out of memory",
         concat("The job needs ", ceil_div(bytes.least, kKiB), " kB more, and open jobs hold the ",
                engine_.settings().host_bytes / kMiB, " MB that the engine may use."),
         "Raise quarry.host_memory."});
}

bool RunningJob::try_hold(std::size_t bytes) {
    if (bytes <= state_.bytes()) {
        state_.shrink(bytes);
        return true;
    }
    std::optional<Lease> more = try_reserve({bytes - state_.bytes(), bytes - state_.bytes()});
    if (more) state_.absorb(std::move(*more));
    return more.has_value();
}

void RunningJob::hold(std::size_t bytes) {
    if (bytes <= state_.bytes()) return state_.shrink(bytes);
    state_.absorb(reserve({bytes - state_.bytes(), bytes - state_.bytes()}));
}

void RunningJob::reserve_state() { hold(std::max(job_->state_bytes(), state_.bytes())); }

std::shared_ptr<DeviceBuffer> RunningJob::device_buffer(Gpu& gpu, std::size_t bytes) {
    return cache().reserve(gpu, bytes);
}

std::unique_ptr<HostBuffer> RunningJob::host_buffer(std::size_t bytes) {
    return std::make_unique<HostBuffer>(reserve({bytes, bytes}));
}

double RunningJob::work(std::uint64_t rows, std::uint32_t dimensions) const {
    return static_cast<double>(rows) * dimensions * static_cast<double>(job_->intensity());
}

Placement RunningJob::place(std::uint64_t rows, std::uint32_t dimensions, bool cached) {
    Placement placement{{}, rows, dimensions, cached};
    const bool forced = options_.processor == protocol::Processor::gpu;

    if (forced || (options_.processor == protocol::Processor::automatic &&
                   work(rows, dimensions) >= kGpuWork)) {
        placement.gpus = engine_.gpus().usable();
    }
    if (forced && !placement.on_gpu()) {
        throw Error(
            sqlstate::object_not_in_prerequisite_state,
            {"quarry.processor is gpu, but no GPU is usable",
             concat("Reason: ", engine_.gpus().reason(), "."),
             "Set quarry.processor to auto or cpu. The view quarry.devices lists the GPUs."});
    }
    return placement;
}

// Safe to wait for, since jobs that rest leave enough for one copy.
Lease RunningJob::await_copy_right(std::size_t bytes) {
    while (true) {
        if (auto right = engine_.copy_rights().lease(bytes)) return std::move(*right);
        checkpoint();
        std::this_thread::sleep_for(2ms);
    }
}

void RunningJob::drop_scratch() {
    scratch_ = nullptr;
    scratch_right_ = {};
}

void RunningJob::rest() {
    if (engine_.copy_rights().room() < kMaxCopyBytes) drop_scratch();
}

Copy RunningJob::encode(const std::shared_ptr<const Layout>& layout, const TileView& tile) {
    const std::size_t bytes = layout->bytes(tile);
    if (!scratch_ || scratch_->bytes().size() < bytes) {
        drop_scratch();
        scratch_right_ = await_copy_right(bytes);
        scratch_ = std::make_shared<HostBuffer>(reserve({bytes, bytes}));
    }
    const std::span<std::byte> copy = scratch_->bytes().first(bytes);
    return {layout, layout->encode(tile, copy, *this), {copy.data(), bytes}, nullptr, scratch_};
}

RowMarks RunningJob::pass(const std::shared_ptr<const Layout>& layout,
                          std::span<const Hand> hands) {
    return play(layout, hands, [&](const PassInput& input) { return job_->pass(input); });
}

RowMarks RunningJob::play(const std::shared_ptr<const Layout>& layout, std::span<const Hand> hands,
                          const std::function<RowMarks(const PassInput&)>& pass) {
    if (hands.empty()) return {};
    stats_.used_gpu |= hands.front().gpu != nullptr;
    RowMarks marks = play_hands(layout, hands, pass);
    reserve_state();
    return marks;
}

RowMarks RunningJob::play_hands(const std::shared_ptr<const Layout>& layout,
                                std::span<const Hand> hands,
                                const std::function<RowMarks(const PassInput&)>& pass) {
    const auto [least, ideal] = job_->pass_bytes();
    const std::size_t most =
        std::min<std::size_t>(ideal * hands.size(), engine_.settings().pass_bytes());
    const Lease memory = reserve({least * hands.size(), std::max(most, least * hands.size())});
    const Engine::Tally running(engine_.running_passes);

    RowMarks marks;
    std::mutex mutex;
    const auto play_one = [&](const Hand& hand) {
        std::optional<GpuTurn> turn;
        if (hand.gpu != nullptr) turn.emplace(*hand.gpu);
        RowMarks own = pass(
            {layout, hand.pieces, turn ? &*turn : nullptr, *this, memory.bytes() / hands.size()});
        const std::lock_guard lock(mutex);
        for (auto& [piece, rows] : own) marks[hand.origins[piece]] = std::move(rows);
        if (turn) stats_.bytes_copied += turn->bytes_fed();
    };
    std::vector<std::future<void>> others;
    for (const Hand& hand : hands.subspan(1)) {
        others.push_back(std::async(std::launch::async, play_one, std::cref(hand)));
    }
    play_one(hands.front());
    for (auto& other : others) other.get();
    return marks;
}

void RunningJob::pass_loose(const TileView& tile) {
    stats_.rows += tile.rows();
    ++stats_.tiles_streamed;
    pass_uncached(tile, place(tile.rows(), tile.mean_length(), false));
}

// Their first pass has been made, and a few rows are scored sooner than they reach a GPU.
void RunningJob::pass_fetched(const TileView& tile) {
    const bool few = work(tile.rows(), tile.dimensions()) < kGpuWork;
    pass_uncached(tile, few ? Placement{{}, tile.rows(), tile.dimensions()}
                            : place(tile.rows(), tile.dimensions(), false));
}

void RunningJob::pass_uncached(const TileView& tile, const Placement& placement) {
    if (tile.rows() == 0) return;
    const std::optional<LayoutId> id = job_->layout_for(placement);
    if (!id) {
        const PlacedPiece piece{{tile}};
        pass(nullptr, deal(std::span(&piece, 1), {}));
        return;
    }
    if (!loose_layout_ || loose_id_ != *id) loose_layout_ = job_->fit_layout(loose_id_ = *id, tile);
    const Copy copy = encode(loose_layout_, tile);
    const PlacedPiece piece{{tile, copy.ref, &copy.remarks}, nullptr, copy.host.get()};
    pass(loose_layout_, deal(std::span(&piece, 1), placement.gpus));
}

// Tiles go round the GPUs.
void RunningJob::fill(const protocol::FillRequest& request, std::span<std::byte> tile) {
    const Placement placement = place(request.rows, 1, false);
    const Lease memory = reserve(job_->pass_bytes());
    const Engine::Tally running(engine_.running_passes);
    std::optional<GpuTurn> turn;
    if (placement.on_gpu()) {
        turn.emplace(*placement.gpus[stats_.tiles_streamed % placement.gpus.size()]);
    }
    job_->fill({request.first_row, request.rows, tile, turn ? &*turn : nullptr, *this});
    stats_.used_gpu |= placement.on_gpu();
    stats_.rows += request.rows;
    ++stats_.tiles_streamed;
}

void RunningJob::put_result() {
    stats_.rows_rescored = job_->rows_rescored();
    job_->put_result(channel_.send(protocol::Kind::result).put(stats_), *this);
}

}  // namespace quarry::engine
