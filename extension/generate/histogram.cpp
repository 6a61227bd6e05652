// The aggregate quarry.histogram.
#include "kernels/generate/histogram.h"

#include "extension/generate/range.h"
#include "extension/pg/aggregate.h"

namespace quarry::generate {
namespace {

// All of it lives in a memory context, where a hash aggregate counts it against work_mem. So it
// needs no destructor.
class State final : public std::pmr::memory_resource {
public:
    static State* make(MemoryContext context, std::int32_t bins) {
        return new (pg::call(MemoryContextAlloc, context, sizeof(State))) State(context, bins);
    }

    Histogram& histogram() { return histogram_; }

private:
    State(MemoryContext context, std::int32_t bins) : context_(context), histogram_(bins, this) {}

    void* do_allocate(std::size_t bytes, std::size_t /*alignment*/) override {
        return pg::call(MemoryContextAlloc, context_, bytes);
    }
    void do_deallocate(void* memory, std::size_t /*bytes*/, std::size_t /*alignment*/) override {
        pfree(memory);
    }
    bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
    }

    MemoryContext context_;
    Histogram histogram_;
};

State* state_in(Datum datum) { return reinterpret_cast<State*>(DatumGetPointer(datum)); }

// The aggregate's state, which is made if this is the first value.
State* state_for(const pg::Call& call, std::int32_t bins) {
    if (!call.info()->args[0].isnull) {
        const std::int32_t before = state_in(call[0])->histogram().bins();
        if (bins == before) return state_in(call[0]);
        throw invalid(concat("bins must be the same in every row, but is ", before, " and ", bins));
    }
    if (bins < 1 || bins > Histogram::kMaxBins) {
        throw invalid(concat("bins must be from 1 to ", Histogram::kMaxBins, ", not ", bins));
    }
    MemoryContext context = pg::group_context(call);
    return State::make(context, bins);
}

Datum unchanged(const pg::Call& call) {
    call.info()->isnull = call.info()->args[0].isnull;
    return call[0];
}

}  // namespace

QUARRY_FUNCTION(histogram_add) {
    call.next();
    const pg::Value value = call.next();
    const std::int32_t bins = DatumGetInt32(call.next_required("bins"));
    if (!value) return unchanged(call);
    State* state = state_for(call, bins);
    state->histogram().add(DatumGetFloat8(*value));
    return PointerGetDatum(state);
}

QUARRY_FUNCTION(histogram_merge) {
    if (call.info()->args[1].isnull) return unchanged(call);
    const Histogram& other = state_in(call[1])->histogram();
    State* state = state_for(call, other.bins());
    state->histogram().merge(other);
    return PointerGetDatum(state);
}

QUARRY_FUNCTION(histogram_send) { return pg::text_datum(state_in(call[0])->histogram().bytes()); }

QUARRY_FUNCTION(histogram_receive) {
    State* state = State::make(CurrentMemoryContext, 0);
    state->histogram().restore(pg::detoasted_bytes(call[0]));
    return PointerGetDatum(state);
}

QUARRY_FUNCTION(histogram_draw) { return pg::text_datum(state_in(call[0])->histogram().draw()); }

}  // namespace quarry::generate
