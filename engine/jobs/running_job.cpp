#include "engine/jobs/running_job.h"

#include <future>
#include <thread>

#include "engine/protocol/search.h"

namespace quarry::engine {
namespace {

using namespace std::chrono_literals;

// Below this many multiply-adds, the CPU has finished before a GPU's launches have.
constexpr double kGpuWork = 4e6;

void pause() {
    const Timed timed(&Times::waiting);
    std::this_thread::sleep_for(2ms);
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

bool is_one_tile_ref(std::span<const WorkList> work_lists) {
    return work_lists.size() == 1 && work_lists.front().tile_refs.size() == 1;
}

bool streams(const WorkList& work_list) {
    return work_list.gpu != nullptr &&
           std::ranges::any_of(work_list.tile_refs,
                               [](const TileRef& tile_ref) { return !tile_ref.copy.on_device; });
}

}  // namespace

RunningJob::RunningJob(Engine& engine, protocol::Channel& channel, protocol::Message&& open)
    : engine_(engine), channel_(channel), shared_(std::make_shared<SharedJob>()) {
    shared_->options = open.get<protocol::JobOptions>();
    shared_->name = open.get_text();
    job_ = shared_->job = JobType::open(shared_->name, std::move(open));
    reserve_state();
    if (const std::size_t bytes = job_->parked_bytes(); bytes > 0) {
        std::optional<Lease> lease = cache().lease_for_parked_job(bytes);
        if (!lease)
            throw Error(sqlstate::out_of_memory, {"quarry's engine has no room for a ring"});
        parked_ = std::move(*lease);
    }
    if (shared_->options.processor == protocol::Processor::gpu) {
        stats_.used_gpu = place(0, 0, false).on_gpu();
    }
}

RunningJob::RunningJob(Engine& engine, protocol::Channel& channel, protocol::JobId id)
    : engine_(engine), channel_(channel), shared_(engine.shared_jobs().find(id)), is_worker_(true) {
    if (!shared_) throw protocol::Disconnected();
    job_ = shared_->job;
}

unsigned RunningJob::width() const {
    const unsigned size = engine_.threads().size();
    return shared_->options.threads == 0 ? size : std::min(shared_->options.threads, size);
}

void RunningJob::run(std::size_t count, const std::function<void(std::size_t)>& task) {
    if (runs_inline_) return SerialExecutor().run(count, task);
    std::unique_lock lock(shared_->threads_mutex, std::defer_lock);
    if (shared_->has_workers && shared_->options.threads != 0) lock.lock();
    engine_.threads().run(width(), count, task);
}

// Its holder is working, and not waiting for any backend.
std::unique_lock<std::mutex> RunningJob::await_pass_right() {
    if (!shared_->has_workers) return {};
    const Timed timed(&Times::waiting);
    return std::unique_lock(shared_->pass_mutex);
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
    // A backend does not read while it sends tiles, and its session does not read while it cannot
    // write. If reports of progress filled the socket, each would wait for the other.
    if (!channel_.flush() || !channel_.has_room()) return;
    channel_.send(protocol::Kind::progress).put(shared_->work_done.load());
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

Error RunningJob::out_of_memory(std::size_t bytes) const {
    return {sqlstate::out_of_memory,
            {"quarry's engine is out of memory",
             concat("The job needs ", ceil_div(bytes, kKiB), " kB more, and open jobs hold the ",
                    engine_.settings().host_bytes / kMiB, " MB that the engine may use."),
             "Raise quarry.host_memory."}};
}

Lease RunningJob::reserve(Job::PassBytes bytes) {
    if (std::optional<Lease> lease = try_reserve(bytes)) return std::move(*lease);
    throw out_of_memory(bytes.least);
}

bool RunningJob::try_hold(std::size_t bytes) {
    const std::lock_guard lock(shared_->state_mutex);
    Lease& state = shared_->state;
    if (bytes <= state.bytes()) {
        state.shrink(bytes);
        return true;
    }
    std::optional<Lease> more = try_reserve({bytes - state.bytes(), bytes - state.bytes()});
    if (more) state.absorb(std::move(*more));
    return more.has_value();
}

void RunningJob::hold(std::size_t bytes) {
    if (try_hold(bytes)) return;
    const std::lock_guard lock(shared_->state_mutex);
    throw out_of_memory(bytes - std::min(bytes, shared_->state.bytes()));
}

void RunningJob::reserve_state() {
    const std::size_t bytes = job_->state_bytes();
    const std::lock_guard lock(shared_->state_mutex);
    const std::size_t more = bytes - std::min(bytes, shared_->state.bytes());
    if (more > 0) shared_->state.absorb(reserve({more, more}));
}

std::shared_ptr<DeviceBuffer> RunningJob::device_buffer(Gpu& gpu, std::size_t bytes) {
    return cache().reserve(gpu, bytes);
}

std::unique_ptr<HostBuffer> RunningJob::host_buffer(std::size_t bytes) {
    return std::make_unique<HostBuffer>(reserve({bytes, bytes}));
}

std::vector<std::unique_ptr<HostBuffer>> RunningJob::host_buffers(std::size_t bytes,
                                                                  std::size_t wanted) {
    std::vector<std::unique_ptr<HostBuffer>> buffers;
    buffers.push_back(host_buffer(bytes));
    while (buffers.size() <
               std::min<std::size_t>(wanted, engine_.settings().pass_bytes() / bytes) &&
           engine_.host_room() >= 2 * bytes) {
        std::optional<Lease> lease = cache().lease_for_job(bytes);
        if (!lease) break;
        buffers.push_back(std::make_unique<HostBuffer>(std::move(*lease)));
    }
    return buffers;
}

double RunningJob::work(std::uint64_t rows, std::uint32_t dimensions) const {
    return static_cast<double>(rows) * dimensions * static_cast<double>(job_->intensity());
}

Placement RunningJob::place(std::uint64_t rows, std::uint32_t dimensions, bool cached) {
    Placement placement{{}, rows, dimensions, cached};
    const bool forced = shared_->options.processor == protocol::Processor::gpu;

    if (forced || (shared_->options.processor == protocol::Processor::automatic &&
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

EncodedTile RunningJob::encode(const std::shared_ptr<const Layout>& layout, const TileView& tile) {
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
                          std::span<const WorkList> work_lists) {
    const std::unique_lock right = await_pass_right();
    search::Ranking* ranking = layout && !shared_->has_workers ? job_->plain_ranking() : nullptr;
    if (ranking != nullptr && Batches::suits(*ranking, work_lists)) {
        return pass_in_batch(layout, work_lists, *ranking);
    }
    return pass_alone(layout, work_lists);
}

RowMarks RunningJob::pass_alone(const std::shared_ptr<const Layout>& layout,
                                std::span<const WorkList> work_lists) {
    return run_pass(layout, work_lists, [&](const PassInput& input) { return job_->pass(input); });
}

RowMarks RunningJob::pass_in_batch(const std::shared_ptr<const Layout>& layout,
                                   std::span<const WorkList> work_lists, search::Ranking& ranking) {
    RowMarks own;
    bool led = false;
    const auto lead = [&](const search::Spec& spec, const search::QueryList& queries,
                          const Batches::Hooks& hooks) {
        protocol::Writer arguments;
        search::SearchArguments{spec, {}, queries}.put(arguments.begin(protocol::Kind::open));
        std::shared_ptr<Job> batch = JobType::open(shared_->name, arguments.take());
        const Swapped job(job_, std::move(batch));
        const Swapped hooked(batch_, &hooks);
        const Swapped sharers(sharers_, queries.ends.size());
        led = true;
        RowMarks wanted = pass_alone(layout, work_lists);
        Batches::Answers answers{{}, std::move(wanted), job_->rows_rescored()};
        for (std::size_t query = 0; query < sharers_; ++query) {
            const std::span<const Hit> hits = job_->plain_ranking()->best(query).hits();
            answers.hits.emplace_back(hits.begin(), hits.end());
        }
        return answers;
    };
    const auto [answers, query] =
        engine_.batches().run({ranking, work_lists, width(), [&] { check_own_backend(); },
                               [&] { own = pass_alone(layout, work_lists); }, lead});
    if (!answers) return own;

    for (const Hit& hit : answers->hits[query]) ranking.offer(0, hit.rank, hit.payload);
    for (const WorkList& work_list : work_lists.first(led ? 0 : work_lists.size())) {
        for (const TileRef& tile_ref : work_list.tile_refs) credit(tile_ref.tile.rows());
    }
    stats_.used_gpu |= work_lists.front().gpu != nullptr;
    stats_.batch_size = std::max(stats_.batch_size, answers->hits.size());
    rescored_in_batches_ += answers->rows_scored / answers->hits.size();
    reserve_state();
    for (const auto& [tile, rows] : answers->wanted) {
        if (tile.query == query) own.emplace(tile, rows);
    }
    return own;
}

RowMarks RunningJob::run_pass(const std::shared_ptr<const Layout>& layout,
                              std::span<const WorkList> work_lists,
                              const std::function<RowMarks(const PassInput&)>& pass) {
    if (work_lists.empty()) return {};
    stats_.used_gpu |= work_lists.front().gpu != nullptr;
    RowMarks marks;
    if (is_one_tile_ref(work_lists) && streams(work_lists.front())) {
        WorkList work_list = work_lists.front();
        work_list.gpu = &least_busy_gpu();
        const auto started = Times::Clock::now();
        marks = run_work_lists(layout, std::span(&work_list, 1), pass);
        busy_[work_list.gpu] += Times::Clock::now() - started;
    } else {
        marks = run_work_lists(layout, work_lists, pass);
    }
    reserve_state();
    return marks;
}

// For tiles that come one at a time. Each GPU gets the same time, so a faster one gets more tiles.
Gpu& RunningJob::least_busy_gpu() {
    return **std::ranges::min_element(gpus_, {}, [&](const Gpu* gpu) { return busy_[gpu]; });
}

RowMarks RunningJob::run_work_lists(const std::shared_ptr<const Layout>& layout,
                                    std::span<const WorkList> work_lists,
                                    const std::function<RowMarks(const PassInput&)>& pass) {
    std::optional<WorkStealingQueue> shared_work;
    if (gpus_.size() > 1 && !is_one_tile_ref(work_lists) &&
        std::ranges::any_of(work_lists, streams)) {
        shared_work.emplace(work_lists, gpus_);
    }
    const std::size_t devices = shared_work ? shared_work->devices() : work_lists.size();
    const auto [least, ideal] = job_->pass_bytes();
    const std::size_t most =
        std::min<std::size_t>(ideal * devices, engine_.settings().pass_bytes());
    const Lease memory = reserve({least * devices, std::max(most, least * devices)});
    const Engine::ScopedCount running(engine_.running_passes);

    RowMarks marks;
    std::mutex mutex;
    const auto run_one = [&](const WorkList& work_list) {
        std::optional<GpuTimeSlice> time_slice;
        if (work_list.gpu != nullptr) {
            time_slice.emplace(*work_list.gpu, batch_ != nullptr ? &batch_->gpu_is_free : nullptr);
        }
        RowMarks own = pass({layout, work_list.tile_refs, time_slice ? &*time_slice : nullptr,
                             *this, memory.bytes() / devices});
        const std::lock_guard lock(mutex);
        for (auto& [tile_ref, rows] : own)
            marks[{work_list.origins[tile_ref.tile], tile_ref.query}] = std::move(rows);
        if (time_slice) stats_.bytes_copied += time_slice->bytes_fed();
    };
    const auto run_all = [&](std::size_t device) {
        if (!shared_work) return run_one(work_lists[device]);
        try {
            for (WorkList work_list; !(work_list = shared_work->claim(device)).tile_refs.empty();)
                run_one(work_list);
        } catch (...) {
            shared_work->clear();
            throw;
        }
    };
    std::vector<std::future<Times>> others;
    for (std::size_t device = 1; device < devices; ++device) {
        others.push_back(std::async(std::launch::async, [&run_all, device] {
            Meter meter;
            run_all(device);
            return meter.take();
        }));
    }
    run_all(0);
    const Timed idle(nullptr);
    for (auto& other : others) stats_.times += other.get();
    return marks;
}

void RunningJob::pass_unindexed(const TileView& tile) {
    stats_.rows += tile.rows();
    ++stats_.tiles_streamed;
    pass_uncached(tile, place(tile.rows(), tile.mean_length(), false));
}

// A few rows are scored sooner than they reach a GPU.
void RunningJob::pass_fetched(const TileView& tile) {
    const bool few = work(tile.rows(), tile.dimensions()) < kGpuWork;
    pass_uncached(tile, few ? Placement{{}, tile.rows(), tile.dimensions()}
                            : place(tile.rows(), tile.dimensions(), false));
}

void RunningJob::pass_uncached(TileView tile, const Placement& placement) {
    if (tile.rows() == 0) return;
    tile.drop_codes();
    const std::optional<LayoutId> id = job_->layout_for(placement);
    if (!id) {
        const PlacedTileRef tile_ref{{tile}};
        pass(nullptr, assign_tiles(std::span(&tile_ref, 1), {}));
        return;
    }
    std::unique_lock lock(shared_->mutex);
    if (!shared_->unindexed_layout || shared_->unindexed_id != *id)
        shared_->unindexed_layout = job_->fit_layout(shared_->unindexed_id = *id, tile);
    const std::shared_ptr<const Layout> layout = shared_->unindexed_layout;
    lock.unlock();
    const EncodedTile copy = encode(layout, tile);
    const PlacedTileRef tile_ref{{tile, copy.ref, &copy.metadata}, nullptr, copy.host.get()};
    pass(layout, assign_tiles(std::span(&tile_ref, 1), placement.gpus));
}

void RunningJob::fill(const protocol::FillRequest& request, std::span<std::byte> tile) {
    const std::unique_lock right = await_pass_right();
    const Placement placement = place(request.rows, 1, false);
    const Lease memory = reserve(job_->pass_bytes());
    const Engine::ScopedCount running(engine_.running_passes);
    std::optional<GpuTimeSlice> time_slice;
    if (placement.on_gpu()) time_slice.emplace(least_busy_gpu());
    const auto started = Times::Clock::now();
    job_->fill({request.first_row, request.rows, tile, time_slice ? &*time_slice : nullptr, *this});
    if (time_slice) busy_[&time_slice->gpu()] += Times::Clock::now() - started;
    stats_.used_gpu |= placement.on_gpu();
    stats_.rows += request.rows;
    ++stats_.tiles_streamed;
}

void RunningJob::put_result() {
    if (!is_worker_) stats_.rows_rescored = job_->rows_rescored() + rescored_in_batches_;
    stats_.times += meter_.take();
    protocol::Writer& out = channel_.send(protocol::Kind::result).put(stats_);
    if (!is_worker_) job_->put_result(out, *this);
}

}  // namespace quarry::engine
