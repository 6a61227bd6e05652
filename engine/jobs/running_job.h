// One session's part in a job: its memory, its processors and its counts.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>

#include "engine/jobs/engine.h"
#include "engine/jobs/iterative_job.h"
#include "engine/protocol/channel.h"
#include "engine/runtime/work_list.h"

namespace quarry::engine {

class RunningJob final : public Resources {
public:
    RunningJob(Engine& engine, protocol::Channel& channel, protocol::Message&& open);
    // For a parallel worker.
    RunningJob(Engine& engine, protocol::Channel& channel, protocol::JobId id);
    ~RunningJob() override { engine_.note_work(); }

    unsigned width() const override;
    void run(std::size_t count, const std::function<void(std::size_t)>& task) override;
    void checkpoint() override;
    void credit(std::size_t work) override { shared_->work_done += work / sharers_; }

    bool try_hold(std::size_t bytes) override;
    void hold(std::size_t bytes) override;
    std::shared_ptr<DeviceBuffer> device_buffer(Gpu& gpu, std::size_t bytes) override;

    // From the memory that is set aside for jobs.
    std::unique_ptr<HostBuffer> host_buffer(std::size_t bytes);
    // At least one, and no more than a pass may take.
    std::vector<std::unique_ptr<HostBuffer>> host_buffers(std::size_t bytes, std::size_t wanted);

    // The sessions of parallel workers already fill the cores, so while one takes in a tile it runs
    // its tasks itself.
    class TakingIn {
    public:
        explicit TakingIn(RunningJob& job) : job_(job) {
            job.runs_inline_ = job.shared_->has_workers && job.shared_->options.threads == 0;
        }
        TakingIn(const TakingIn&) = delete;
        TakingIn& operator=(const TakingIn&) = delete;
        ~TakingIn() { job_.runs_inline_ = false; }

    private:
        RunningJob& job_;
    };

    // Lets workers attach.
    void share(protocol::JobId id) { engine_.shared_jobs().add(id, shared_); }
    SharedJob& shared() const { return *shared_; }
    bool is_worker() const { return is_worker_; }

    // One that place() has chosen, if any.
    Gpu* some_gpu() const { return gpus_.empty() ? nullptr : gpus_.front(); }

    Job& job() const { return *job_; }
    Cache& cache() const { return engine_.cache(); }
    protocol::JobStats& stats() { return stats_; }

    Placement place(std::uint64_t rows, std::uint32_t dimensions, bool cached);

    // A copy in the job's own buffer, which the next call overwrites.
    EncodedTile encode(const std::shared_ptr<const Layout>& layout, const TileView& tile);
    bool owns(const EncodedTile& copy) const { return copy.host == scratch_; }

    // Runs the work lists at once, and for a single query perhaps in a batch with other jobs'. The
    // marks are indexed by the tiles' origins.
    RowMarks pass(const std::shared_ptr<const Layout>& layout,
                  std::span<const WorkList> work_lists);

    // Likewise, with another function than the job's pass().
    RowMarks run_pass(const std::shared_ptr<const Layout>& layout,
                      std::span<const WorkList> work_lists,
                      const std::function<RowMarks(const PassInput&)>& pass);

    // Rows that no index has.
    void pass_unindexed(const TileView& tile);
    // Rows that the job wanted from codes-only tiles, and an index's recent rows.
    void pass_fetched(const TileView& tile);

    void fill(const protocol::FillRequest& request, std::span<std::byte> tile);

    // The calling thread is about to work for it.
    void wake() { meter_.take(); }
    // The backend has the next word. Gives up what others may be waiting for.
    void rest();

    void put_result();

private:
    double work(std::uint64_t rows, std::uint32_t dimensions) const;
    void pass_uncached(TileView tile, const Placement& placement);
    RowMarks run_work_lists(const std::shared_ptr<const Layout>& layout,
                            std::span<const WorkList> work_lists,
                            const std::function<RowMarks(const PassInput&)>& pass);
    RowMarks pass_in_batch(const std::shared_ptr<const Layout>& layout,
                           std::span<const WorkList> work_lists, search::Ranking& ranking);
    RowMarks pass_alone(const std::shared_ptr<const Layout>& layout,
                        std::span<const WorkList> work_lists);
    void check_own_backend();
    std::unique_lock<std::mutex> await_pass_right();
    Gpu& least_busy_gpu();
    std::optional<Lease> try_reserve(Job::PassBytes bytes);
    Error out_of_memory(std::size_t bytes) const;
    Lease reserve(Job::PassBytes bytes);
    void reserve_state();
    Lease await_copy_right(std::size_t bytes);
    void drop_scratch();

    Engine& engine_;
    protocol::Channel& channel_;
    Engine::ScopedCount open_{engine_.open_jobs};
    Meter meter_;
    Lease parked_;
    std::shared_ptr<SharedJob> shared_;
    std::shared_ptr<Job> job_;  // the shared one, except while this leads a batch
    bool is_worker_ = false;
    bool runs_inline_ = false;
    protocol::JobStats stats_;

    std::vector<Gpu*> gpus_;
    std::map<const Gpu*, Times::Clock::duration> busy_;  // with this job's single tiles

    // These differ from their defaults only while it leads a batch.
    const Batches::Hooks* batch_ = nullptr;
    std::size_t sharers_ = 1;

    std::uint64_t rescored_in_batches_ = 0;

    Lease scratch_right_;
    std::shared_ptr<HostBuffer> scratch_;

    std::mutex channel_mutex_;
    std::chrono::steady_clock::time_point checked_at_ = std::chrono::steady_clock::now();
};

}  // namespace quarry::engine
