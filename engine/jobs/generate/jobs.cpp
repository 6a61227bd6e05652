// The engine's side of generating rows. A GPU draws from the distributions; the rest of a program,
// which is cheap or makes text, always runs on CPU threads.
#include <atomic>

#include "engine/jobs/job.h"
#include "engine/protocol/generate.h"

namespace quarry::generate {
namespace {

class GenerateJob final : public engine::Job {
public:
    explicit GenerateJob(protocol::Message&& arguments)
        : wants_gpu_(arguments.get<bool>()), machine_(get_program(arguments)) {}

    std::size_t state_bytes() const override {
        return std::span(machine_.program().instructions).size_bytes() +
               machine_.program().data.size() + machine_.samplers().size_bytes();
    }

    std::size_t parked_bytes() const override {
        return protocol::kRingSlots * tile_bytes(machine_);
    }

    PassBytes pass_bytes() const override {
        const std::size_t block_bytes =
            machine_.scratch_lines() * sizeof(Line) +
            machine_.samplers().size() * machine_.block_rows() * sizeof(std::uint64_t);
        const std::size_t bytes = blocks_per_tile(machine_) * block_bytes;
        return {bytes, bytes};
    }

    // The backend has weighed the work already.
    std::uint64_t intensity() const override { return wants_gpu_ ? UINT32_MAX : 0; }

    void fill(const engine::FillInput& input) override {
        const std::size_t block_rows = machine_.block_rows();
        const std::size_t blocks = ceil_div<std::size_t>(input.rows, block_rows);
        if (blocks > blocks_per_tile(machine_)) throw protocol::violation("a tile is too large");
        const BigVector<std::uint64_t> drawn = draw_ahead(input);

        auto* head = reinterpret_cast<TileHead*>(input.tile.data());
        auto* lines = reinterpret_cast<Line*>(head + 1);
        std::atomic<std::size_t> next{0};
        std::atomic<std::size_t> good{blocks};
        input.executor.run(std::min<std::size_t>(input.executor.width(), blocks), [&](std::size_t) {
            const Lines scratch = uninitialized_lines(machine_.scratch_lines());
            for (std::size_t block = next++; block < good; block = next++) {
                const std::size_t at = block * block_rows;
                try {
                    machine_.run({input.first_row + at, std::min(block_rows, input.rows - at),
                                  lines + block * machine_.block_lines(), scratch.get(),
                                  drawn.empty() ? nullptr : &drawn[at], input.rows});
                } catch (const RowError&) {
                    for (std::size_t seen = good; block < seen;) {
                        if (good.compare_exchange_weak(seen, block)) break;
                    }
                }
            }
        });
        head->good_blocks = good;
    }

private:
    BigVector<std::uint64_t> draw_ahead(const engine::FillInput& input) const {
        BigVector<std::uint64_t> drawn;
        if (input.gpu == nullptr) return drawn;
        drawn.resize(machine_.samplers().size() * input.rows);
        const engine::Gpu& gpu = input.gpu->gpu();
        auto* draw = gpu.library().function<GpuDraw>(kGpuDrawToHost);
        const std::lock_guard time_slice(*input.gpu);

        for (std::size_t i = 0; const Sampler& sampler : machine_.samplers()) {
            draw(gpu.device(), sampler, input.first_row,
                 std::span(drawn).subspan(i++ * input.rows, input.rows));
        }
        return drawn;
    }

    bool wants_gpu_;
    Machine machine_;
};

const engine::JobType generate_job(kGenerateJob, engine::JobType::make<GenerateJob>);

}  // namespace
}  // namespace quarry::generate
