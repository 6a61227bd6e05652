#include "extension/job/workers.h"

#include "extension/client/settings.h"
#include "extension/job/job.h"

extern "C" {
#include <access/xact.h>
#include <storage/latch.h>
#include <storage/proc.h>
#include <utils/snapmgr.h>
#include <utils/wait_event.h>
}

namespace quarry::client {
namespace {

using protocol::Kind;

constexpr std::uint64_t kControlKey = 1;
constexpr std::uint64_t kSharedKey = 2;
constexpr std::uint64_t kQueuesKey = 3;
constexpr std::size_t kQueueBytes = 256 * kKiB;

protocol::Message framed(Kind kind, const Put& put) {
    protocol::Writer out;
    put(out.begin(kind));
    return out.take();
}

protocol::Message copied(Kind kind, std::span<const std::byte> bytes) {
    BigVector<std::byte> body;
    append(body, bytes);
    return {kind, std::move(body)};
}

}  // namespace

// The engine needs a worker slot too, and one is the logical replication launcher's.
unsigned Workers::wanted(std::uint64_t bytes, bool temporary) {
    if (temporary || !IsUnderPostmaster || IsParallelWorker() || !ActiveSnapshotSet()) return 0;
    const unsigned count = workers_for(bytes);
    if (count == 0 || engine_running()) return count;
    return std::min(count, static_cast<unsigned>(std::max(max_worker_processes - 2, 0)));
}

Workers::Workers(const char* name, unsigned count, std::size_t shared_bytes) {
    const std::string library = library_path();
    const std::string function = concat("quarry_worker_", name);
    const std::array sizes{sizeof(WorkerControl), shared_bytes, count * kQueueBytes};
    pg::guard([&] {
        EnterParallelMode();
        context_ =
            CreateParallelContext(library.c_str(), function.c_str(), static_cast<int>(count));
        for (const std::size_t bytes : sizes) shm_toc_estimate_chunk(&context_->estimator, bytes);
        shm_toc_estimate_keys(&context_->estimator, sizes.size());
        InitializeParallelDSM(context_);
        const auto add = [&](std::uint64_t key) {
            void* memory = shm_toc_allocate(context_->toc, sizes[key - 1]);
            shm_toc_insert(context_->toc, key, memory);
            return memory;
        };
        control_ = new (add(kControlKey)) WorkerControl{};
        shared_ = static_cast<std::byte*>(std::memset(add(kSharedKey), 0, shared_bytes));
        queue_memory_ = static_cast<char*>(add(kQueuesKey));
    });
}

Workers::~Workers() {
    pg::release([&] {
        control_->stop = true;
        for (shm_mq_handle* queue : queues_) {
            if (queue != nullptr) shm_mq_detach(queue);
        }
        WaitForParallelWorkersToFinish(context_);
        if (arguments_ != nullptr) dsm_detach(arguments_);
        DestroyParallelContext(context_);
        ExitParallelMode();
    });
}

// The arguments have a segment of their own, since the leader may have read rows to learn them.
void Workers::launch(EngineJob* job, const Put& put_arguments, Receive receive) {
    job_ = job;
    receive_ = std::move(receive);
    if (job != nullptr) control_->job = job->share();
    const protocol::Message arguments = framed(Kind::open, put_arguments);
    queues_.reserve(static_cast<std::size_t>(context_->nworkers));
    pg::guard([&] {
        // The caller may be in a context that lasts for one row.
        MemoryContext outer = MemoryContextSwitchTo(GetMemoryChunkContext(context_));
        arguments_ = dsm_create(arguments.bytes().size() + 1, 0);
        copy_to(arguments.bytes(), static_cast<std::byte*>(dsm_segment_address(arguments_)));
        control_->arguments = dsm_segment_handle(arguments_);
        control_->argument_bytes = arguments.bytes().size();
        for (int i = 0; i < context_->nworkers; ++i)
            shm_mq_set_receiver(shm_mq_create(queue_memory_ + i * kQueueBytes, kQueueBytes),
                                MyProc);
        LaunchParallelWorkers(context_);
        for (int i = 0; i < context_->nworkers_launched; ++i) {
            auto* queue = reinterpret_cast<shm_mq*>(queue_memory_ + i * kQueueBytes);
            queues_.push_back(shm_mq_attach(queue, context_->seg, context_->worker[i].bgwhandle));
        }
        MemoryContextSwitchTo(outer);
        ereport(DEBUG1,
                errmsg_internal("%s: launched %d of %d parallel workers", context_->function_name,
                                context_->nworkers_launched, context_->nworkers));
    });
}

// A report is its Kind, and then its fields.
void Workers::take(std::size_t worker, std::span<const std::byte> bytes) {
    Kind kind{};
    std::memcpy(&kind, bytes.data(), sizeof kind);
    protocol::Message report = copied(kind, bytes.subspan(sizeof(std::uint64_t)));
    if (kind == Kind::result) return receive_(worker, report);
    if (kind != Kind::error) return job_->take_report(report);
    if (report.exhausted()) throw protocol::Disconnected();
    throw report.get_error();
}

void Workers::poll() {
    for (std::size_t i = 0; i < queues_.size(); ++i) {
        while (queues_[i] != nullptr) {
            Size size = 0;
            void* data = nullptr;
            const shm_mq_result result = pg::call(shm_mq_receive, queues_[i], &size, &data, true);
            if (result == SHM_MQ_WOULD_BLOCK) break;
            if (result == SHM_MQ_SUCCESS) {
                take(i + 1, {static_cast<const std::byte*>(data), size});
            } else {
                pg::call(shm_mq_detach, std::exchange(queues_[i], nullptr));
            }
        }
    }
}

// A worker that has left its queue may have failed, which the last call here finds out.
void Workers::finish(const std::function<void()>& meanwhile) {
    const auto open = [](const shm_mq_handle* queue) { return queue != nullptr; };
    for (poll(); std::ranges::any_of(queues_, open); poll()) {
        meanwhile();
        pg::guard([] {
            WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 100,
                      WAIT_EVENT_PARALLEL_FINISH);
            ResetLatch(MyLatch);
            CHECK_FOR_INTERRUPTS();
        });
    }
    pg::call(WaitForParallelWorkersToFinish, context_);
    meanwhile();
}

std::uint64_t Workers::take_progress() {
    const std::uint64_t done = control_->done;
    return done - std::exchange(progress_, done);
}

Worker::Worker(dsm_segment* segment, shm_toc* toc) {
    dsm_segment* arguments = pg::guard([&] {
        control_ = static_cast<WorkerControl*>(shm_toc_lookup(toc, kControlKey, false));
        shared_ = static_cast<std::byte*>(shm_toc_lookup(toc, kSharedKey, false));
        auto* queue =
            reinterpret_cast<shm_mq*>(static_cast<char*>(shm_toc_lookup(toc, kQueuesKey, false)) +
                                      ParallelWorkerNumber * kQueueBytes);
        shm_mq_set_sender(queue, MyProc);
        queue_ = shm_mq_attach(queue, segment, nullptr);
        dsm_segment* attached = dsm_attach(control_->arguments);
        if (attached == nullptr) elog(ERROR, "the leader of quarry's workers has gone");
        return attached;
    });
    arguments_ = copied(Kind::open, {static_cast<const std::byte*>(dsm_segment_address(arguments)),
                                     control_->argument_bytes});
    pg::call(dsm_detach, arguments);
}

// quarry's own errors go to the leader as reports, since it can recover from some of them.
void Worker::run(dsm_segment* segment, shm_toc* toc, void (*work)(Worker&)) {
    pg::entry([&] {
        Worker worker(segment, toc);
        const auto engine_lost = [&] { worker.report([](protocol::Writer&) {}, Kind::error); };
        try {
            if (!worker.stopped()) work(worker);
        } catch (const protocol::Disconnected&) {
            engine_lost();
        } catch (const EngineUnavailable&) {
            engine_lost();
        } catch (const Error& error) {
            worker.report([&](protocol::Writer& out) { out.put_error(error); }, Kind::error);
        }
        pg::call(shm_mq_detach, worker.queue_);
    });
}

// If the leader has stopped listening, nothing more is wanted.
void Worker::report(const Put& put, Kind kind) {
    const protocol::Message report = framed(kind, put);
    const auto head = static_cast<std::uint64_t>(kind);
    std::array<shm_mq_iovec, 2> parts{
        {{reinterpret_cast<const char*>(&head), sizeof head},
         {reinterpret_cast<const char*>(report.bytes().data()), report.bytes().size()}}};
    pg::call(shm_mq_sendv, queue_, parts.data(), 2, false, true);
}

}  // namespace quarry::client
