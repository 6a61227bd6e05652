#include "engine/running_job.h"

#include <future>
#include <thread>

#include "engine/search/arguments.h"

namespace quarry::engine {
namespace {

using namespace std::chrono_literals;

// Below this many multiply-adds, the CPU has finished before a GPU's launches have.
constexpr double kGpuWork = 4e6;

void pause() {
    const Timed timed(&Times::waiting);
    std::this_thread::sleep_for(2ms);
}

// As a backend would have sent them.
protocol::Message message_of(const search::SearchArguments& arguments) {
    protocol::Writer out;
    arguments.put(out.begin(protocol::Kind::open));
    out.sent(sizeof(protocol::FrameHeader));
    BigVector<std::byte> body;
    for (; !out.unsent().empty(); out.sent(out.unsent().size())) append(body, out.unsent());
    return {protocol::Kind::open, std::move(body)};
}

// Gives a variable another value for as long as it lives.
template <typename T>
class Swapped {
public:
    Swapped(T& variable, T value)
        : variable_(variable), own_(std::exchange(variable, std::move(value))) {}
    Swapped(const Swapped&) = delete;
    Swapped& operator=(const Swapped&) = delete;
    ~Swapped() { variable_ = std::move(own_); }

private:
    T& variable_;
    T own_;
};

bool is_one_piece(std::span<const Hand> hands) {
    return hands.size() == 1 && hands.front().pieces.size() == 1;
}

bool streams(const Hand& hand) {
    return hand.gpu != nullptr && std::ranges::any_of(hand.pieces, [](const Piece& piece) {
               return !piece.copy.on_device;
           });
}

}  // namespace

RunningJob::RunningJob(Engine& engine, protocol::Channel& channel, protocol::Message&& open)
    : engine_(engine),
      channel_(channel),
      options_(open.get<protocol::JobOptions>()),
      name_(open.get_text()) {
    job_ = JobType::open(name_, std::move(open));
    reserve_state();
    if (const std::size_t bytes = job_->parked_bytes(); bytes > 0) {
        std::optional<Lease> lease = cache().lease_for_parked_job(bytes);
        if (!lease)
            throw Error(sqlstate::out_of_memory, {"quarry's engine has no room for a ring"});
        parked_ = std::move(*lease);
    }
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
    if (batch_ != nullptr) return batch_->checkpoint();
    check_own_backend();
}

void RunningJob::check_own_backend() {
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
    for (int quiet = 0; quiet < kQuietTries; pause()) {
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
        placement.gpus = gpus_ = engine_.gpus().usable();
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
        pause();
    }
}

void RunningJob::drop_scratch() {
    scratch_ = nullptr;
    scratch_right_ = {};
}

void RunningJob::rest() {
    stats_.times += meter_.take();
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
    search::Ranking* ranking = layout ? job_->plain_ranking() : nullptr;
    if (ranking != nullptr && Batches::suits(*ranking, hands)) {
        return pass_in_batch(layout, hands, *ranking);
    }
    return pass_alone(layout, hands);
}

RowMarks RunningJob::pass_alone(const std::shared_ptr<const Layout>& layout,
                                std::span<const Hand> hands) {
    return play(layout, hands, [&](const PassInput& input) { return job_->pass(input); });
}

RowMarks RunningJob::pass_in_batch(const std::shared_ptr<const Layout>& layout,
                                   std::span<const Hand> hands, search::Ranking& ranking) {
    RowMarks own;
    bool led = false;
    const auto lead = [&](const search::Spec& spec, search::QueryList queries,
                          const Batches::Hooks& hooks) {
        std::unique_ptr<Job> batch = JobType::open(name_, message_of({spec, {}, queries}));
        const Swapped job(job_, std::move(batch));
        const Swapped hooked(batch_, &hooks);
        const Swapped sharers(sharers_, queries.ends.size());
        led = true;
        RowMarks wanted = pass_alone(layout, hands);
        Batches::Answers answers{{}, std::move(wanted), job_->rows_rescored()};
        for (std::size_t query = 0; query < sharers_; ++query) {
            const std::span<const Hit> hits = job_->plain_ranking()->best(query).hits();
            answers.hits.emplace_back(hits.begin(), hits.end());
        }
        return answers;
    };
    const auto [answers, query] =
        engine_.batches().run({ranking, hands, width(), [&] { check_own_backend(); },
                               [&] { own = pass_alone(layout, hands); }, lead});
    if (!answers) return own;

    for (const Hit& hit : answers->hits[query]) ranking.offer(0, hit.rank, hit.extra);
    for (const Hand& hand : hands.first(led ? 0 : hands.size())) {
        for (const Piece& piece : hand.pieces) credit(piece.tile.rows());
    }
    stats_.used_gpu |= hands.front().gpu != nullptr;
    stats_.batch_size = std::max(stats_.batch_size, answers->hits.size());
    rescored_in_batches_ += answers->rows_scored / answers->hits.size();
    reserve_state();
    return answers->wanted;
}

RowMarks RunningJob::play(const std::shared_ptr<const Layout>& layout, std::span<const Hand> hands,
                          const std::function<RowMarks(const PassInput&)>& pass) {
    if (hands.empty()) return {};
    stats_.used_gpu |= hands.front().gpu != nullptr;
    RowMarks marks;
    if (is_one_piece(hands) && streams(hands.front())) {
        Hand hand = hands.front();
        hand.gpu = &least_busy_gpu();
        const auto started = Times::Clock::now();
        marks = play_hands(layout, std::span(&hand, 1), pass);
        busy_[hand.gpu] += Times::Clock::now() - started;
    } else {
        marks = play_hands(layout, hands, pass);
    }
    reserve_state();
    return marks;
}

// For tiles that come one at a time. Each GPU gets the same time, so a faster one gets more tiles.
Gpu& RunningJob::least_busy_gpu() {
    return **std::ranges::min_element(gpus_, {}, [&](const Gpu* gpu) { return busy_[gpu]; });
}

RowMarks RunningJob::play_hands(const std::shared_ptr<const Layout>& layout,
                                std::span<const Hand> hands,
                                const std::function<RowMarks(const PassInput&)>& pass) {
    std::optional<Table> table;
    if (gpus_.size() > 1 && !is_one_piece(hands) && std::ranges::any_of(hands, streams)) {
        table.emplace(hands, gpus_);
    }
    const std::size_t players = table ? table->players() : hands.size();
    const auto [least, ideal] = job_->pass_bytes();
    const std::size_t most =
        std::min<std::size_t>(ideal * players, engine_.settings().pass_bytes());
    const Lease memory = reserve({least * players, std::max(most, least * players)});
    const Engine::Tally running(engine_.running_passes);

    RowMarks marks;
    std::mutex mutex;
    const auto play_one = [&](const Hand& hand) {
        std::optional<GpuTurn> turn;
        if (hand.gpu != nullptr) {
            turn.emplace(*hand.gpu, batch_ != nullptr ? &batch_->gpu_is_free : nullptr);
        }
        RowMarks own =
            pass({layout, hand.pieces, turn ? &*turn : nullptr, *this, memory.bytes() / players});
        const std::lock_guard lock(mutex);
        for (auto& [piece, rows] : own) marks[hand.origins[piece]] = std::move(rows);
        if (turn) stats_.bytes_copied += turn->bytes_fed();
    };
    const auto play_all = [&](std::size_t player) {
        if (!table) return play_one(hands[player]);
        try {
            for (Hand hand; !(hand = table->claim(player)).pieces.empty();) play_one(hand);
        } catch (...) {
            table->clear();
            throw;
        }
    };
    std::vector<std::future<Times>> others;
    for (std::size_t player = 1; player < players; ++player) {
        others.push_back(std::async(std::launch::async, [&play_all, player] {
            Meter meter;
            play_all(player);
            return meter.take();
        }));
    }
    play_all(0);
    const Timed idle(nullptr);
    for (auto& other : others) stats_.times += other.get();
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

void RunningJob::fill(const protocol::FillRequest& request, std::span<std::byte> tile) {
    const Placement placement = place(request.rows, 1, false);
    const Lease memory = reserve(job_->pass_bytes());
    const Engine::Tally running(engine_.running_passes);
    std::optional<GpuTurn> turn;
    if (placement.on_gpu()) turn.emplace(least_busy_gpu());
    const auto started = Times::Clock::now();
    job_->fill({request.first_row, request.rows, tile, turn ? &*turn : nullptr, *this});
    if (turn) busy_[&turn->gpu()] += Times::Clock::now() - started;
    stats_.used_gpu |= placement.on_gpu();
    stats_.rows += request.rows;
    ++stats_.tiles_streamed;
}

void RunningJob::put_result() {
    stats_.rows_rescored = job_->rows_rescored() + rescored_in_batches_;
    stats_.times += meter_.take();
    job_->put_result(channel_.send(protocol::Kind::result).put(stats_), *this);
}

}  // namespace quarry::engine
