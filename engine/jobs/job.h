// What a feature supplies to run in the engine. A job sees tiles, and never where they came from.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "engine/cache/cache.h"
#include "engine/protocol/wire.h"

namespace quarry::search {
class Ranking;
}

namespace quarry::engine {

// Where the rows of one source are to be processed.
struct Placement {
    std::vector<Gpu*> gpus;  // none for the CPU
    std::uint64_t rows = 0;
    std::uint32_t dimensions = 0;
    bool cached = false;  // whether a copy would serve later jobs too

    bool on_gpu() const { return !gpus.empty(); }
};

// What a job may ask for while it is not in a pass.
class Resources : public Executor {
public:
    // Makes the job's hold on host memory `bytes` in all, or what state_bytes() reports if
    // that is more. Returns false, and changes nothing, if other jobs and kept tiles leave too
    // little.
    virtual bool try_hold(std::size_t bytes) = 0;
    // Likewise, but throws the engine's own error.
    virtual void hold(std::size_t bytes) = 0;

    // Memory on a GPU that is the job's alone, unlike the workspace; null if there is no room. A
    // pass may ask for it too.
    virtual std::shared_ptr<DeviceBuffer> device_buffer(Gpu& gpu, std::size_t bytes) = 0;
};

struct PassInput {
    std::shared_ptr<const Layout> layout;  // null if the job asked for none
    std::span<const TileRef> tile_refs;
    GpuTimeSlice* gpu;  // null for the CPU
    Executor& executor;
    std::size_t host_bytes;
};

struct FillInput {
    std::uint64_t first_row;
    std::uint32_t rows;
    std::span<std::byte> tile;
    GpuTimeSlice* gpu;  // null for the CPU
    Resources& executor;
};

// A job overrides what it needs.
class Job {
public:
    Job() = default;
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    virtual ~Job() = default;

    // Host memory that it holds from start to end. Asked before the first pass and after each.
    virtual std::size_t state_bytes() const { return 0; }

    // Of the ring, if its backend may leave it open for any time, as a cursor does. Such a job is
    // refused once these take a quarter of the cache, so its backend must be able to do without it.
    virtual std::size_t parked_bytes() const { return 0; }

    struct PassBytes {
        std::size_t least;
        std::size_t ideal;
    };
    virtual PassBytes pass_bytes() const { return {0, 0}; }

    // Multiply-adds for each value of the source, by which `auto` chooses a processor.
    virtual std::uint64_t intensity() const { return 1; }

    // Nothing means that it reads the plain rows or, of a cached source, that it skips the source.
    virtual std::optional<LayoutId> layout_for(const Placement& /*placement*/) const {
        return std::nullopt;
    }
    virtual std::shared_ptr<const Layout> fit_layout(LayoutId /*id*/,
                                                     const TileView& /*sample*/) const {
        throw protocol::violation("nothing to fit");
    }

    // The layout, if it can be made from the codes that an index stores under this quantizer.
    virtual std::shared_ptr<const Layout> layout_of_codes(
        LayoutId /*id*/, const search::CentringTransform& /*quantizer*/) const {
        return nullptr;
    }

    // About how many rows it will need the values of.
    virtual std::uint64_t rows_to_rerank() const { return UINT32_MAX; }

    // Returns the rows of codes-only tiles that it needs with their values. With several GPUs, one
    // thread for each calls this at once.
    virtual RowMarks pass(const PassInput& /*input*/) {
        throw protocol::violation("nothing to read");
    }

    // Whether fill() reads rows from the start of its tile, as protocol/piped_rows.h lays them out.
    virtual bool reads_piped_rows() const { return false; }

    // For a job that makes rows rather than reading them.
    virtual void fill(const FillInput& /*input*/) { throw protocol::violation("nothing to make"); }

    // Where its hits go, if it is a search that its Spec and its QueryList describe in full. Jobs
    // of one such query share their passes.
    virtual search::Ranking* plain_ranking() { return nullptr; }

    virtual std::uint64_t rows_rescored() const { return 0; }
    // Must not call the executor's checkpoint, which would write into the middle of the frame.
    virtual void put_result(protocol::Writer& /*out*/, Executor& /*executor*/) {}
};

// A feature registers its jobs with objects of this type at namespace scope. The message's unread
// fields are the job's arguments.
struct JobType {
    using Factory = std::unique_ptr<Job> (*)(protocol::Message&& arguments);

    JobType(const char* name, Factory factory) noexcept;

    // The factory of a job whose constructor takes the arguments.
    template <typename T>
    static std::unique_ptr<Job> make(protocol::Message&& arguments) {
        return std::make_unique<T>(std::move(arguments));
    }

    static std::unique_ptr<Job> open(std::string_view name, protocol::Message&& arguments);

private:
    static inline const JobType* first_ = nullptr;

    const char* name_;
    Factory factory_;
    const JobType* next_;
};

inline JobType::JobType(const char* name, Factory factory) noexcept
    : name_(name), factory_(factory), next_(std::exchange(first_, this)) {}

inline std::unique_ptr<Job> JobType::open(std::string_view name, protocol::Message&& arguments) {
    for (const JobType* type = first_; type != nullptr; type = type->next_) {
        if (name == type->name_) return type->factory_(std::move(arguments));
    }
    throw protocol::violation(concat("there is no job named ", name));
}

}  // namespace quarry::engine
