#include "extension/generate/blocks.h"

#include "engine/protocol/generate.h"
#include "extension/client/settings.h"

namespace quarry::generate {
namespace {

using protocol::Processor;

// All times are in nanoseconds, and rough.

// The backend works this long by itself first, so that a LIMIT or a small table starts no engine,
constexpr double kWorkBeforeEngine = 1e6;
// and then calls it only for more work than a job costs to open.
constexpr double kWorkForEngine = 2e7;
// The backend takes at least this long over a row, so values made faster would only wait.
constexpr double kRowTime = 30;
// What a GPU must save to be worth opening, and what one of its values costs to fetch.
constexpr double kWorkForGpu = 1e9;
constexpr double kFetchTime = 1.5;

double draw_time(const Program& program) {
    double time = 0;
    for (const Instruction& instruction : program.instructions) {
        if (instruction.op == Op::draw && instruction.inputs[0] == kNoRegister) {
            time += signature(static_cast<Distribution>(instruction.numbers[2])).cost;
        }
    }
    return time;
}

double row_time(const Program& program) {
    double time = draw_time(program);
    for (const Instruction& instruction : program.instructions) time += instruction.width / 8.0;
    return time;
}

}  // namespace

Blocks::Blocks(Program program, RowRange range, const char* job)
    : machine_(std::move(program)),
      first_row_(static_cast<std::uint64_t>(range.first)),
      total_(static_cast<std::uint64_t>(range.rows)),
      own_(uninitialized_lines(machine_.block_lines() + machine_.scratch_lines())),
      options_(client::session_options()),
      row_time_(row_time(machine_.program())) {
    if (job != nullptr) activity_.emplace(job, "generating").begin("generating", total_);
}

void Blocks::seek(std::uint64_t rows, std::optional<std::uint64_t> end) {
    job_ = nullptr;
    made_ = rows;
    pause_ = end;
}

bool Blocks::engine_pays() const {
    if (options_.processor == Processor::gpu) return true;
    return static_cast<double>(made_) * row_time_ > kWorkBeforeEngine &&
           static_cast<double>(total_ - made_) * row_time_ > kWorkForEngine;
}

bool Blocks::gpu_pays() const {
    const std::uint32_t most = client::cluster_settings().max_threads;
    const double threads = options_.threads == 0 ? most : std::min(options_.threads, most);
    const double on_cpu = draw_time(machine_.program()) / threads;
    const double on_gpu = kFetchTime * static_cast<double>(machine_.samplers().size());
    return (on_cpu - std::max(kRowTime, on_gpu)) * static_cast<double>(total_ - made_) >
           kWorkForGpu;
}

void Blocks::order_tiles() {
    const std::uint64_t tile_rows = blocks_per_tile(machine_) * machine_.block_rows();
    while (ordered_ < total_ && ordered_ - made_ < protocol::kRingSlots * tile_rows) {
        const std::uint64_t rows = std::min(tile_rows, total_ - ordered_);
        job_->buffer(tile_bytes(machine_));
        job_->order_tile(row(ordered_), static_cast<std::uint32_t>(rows));
        ordered_ += rows;
    }
    tile_end_ = std::min(made_ + tile_rows, total_);
}

// Null if the backend is to make this block.
const Line* Blocks::from_engine() {
    if (!job_) {
        if (engine_given_up_ || pause_ || !activity_ || !engine_pays()) return nullptr;
        job_ = std::make_unique<client::EngineJob>(
            kGenerateJob,
            [&](protocol::Writer& out) { put_program(out.put(gpu_pays()), machine_.program()); },
            *activity_);
        ordered_ = tile_end_ = made_;
    }
    if (made_ < tile_end_) return made_ < good_end_ ? block_ + machine_.block_lines() : nullptr;
    order_tiles();
    const auto* head = reinterpret_cast<const TileHead*>(job_->take_tile().data());
    good_end_ = made_ + head->good_blocks * machine_.block_rows();
    return made_ < good_end_ ? reinterpret_cast<const Line*>(head + 1) : nullptr;
}

std::size_t Blocks::next() {
    pg::check_interrupts();
    if (activity_) activity_->reach(made_);
    rows_ = std::min<std::uint64_t>(machine_.block_rows(), pause_.value_or(total_) - made_);
    try {
        if (rows_ == 0) {
            if (activity_ && !pause_) finish();
            return 0;
        }
        block_ = from_engine();
    } catch (const Error& error) {
        const bool stopped = dynamic_cast<const protocol::Disconnected*>(&error) != nullptr;
        const bool full = error.sqlstate() == sqlstate::out_of_memory;
        if (options_.processor == Processor::gpu && !stopped && !full) throw;
        block_ = nullptr;
        job_ = nullptr;
        engine_given_up_ = true;
        return next();
    }
    if (block_ == nullptr) {
        machine_.run({row(made_), rows_, own_.get(), own_.get() + machine_.block_lines()});
        block_ = own_.get();
    }
    made_ += rows_;
    return rows_;
}

void Blocks::complete(const Machine::External& external) {
    if (!machine_.has_external_steps()) return;
    if (block_ != own_.get()) std::copy_n(block_, machine_.block_lines(), own_.get());
    machine_.resume({first_row(), rows_, own_.get(), own_.get() + machine_.block_lines()},
                    external);
}

void Blocks::extend(std::int64_t rows) {
    [[maybe_unused]] const RowRange checked(rows + 1, static_cast<std::int64_t>(row(total_ - 1)));
    total_ += rows;
    if (activity_) activity_->begin("generating", total_);
}

void Blocks::finish() {
    client::JobRecord record;
    if (job_) job_->finish(record.stats);
    job_ = nullptr;
    record.stats.rows = total_;
    record.time = std::chrono::steady_clock::now() - started_;
    const client::JobTimer publish(record);
}

}  // namespace quarry::generate
