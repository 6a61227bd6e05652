// The aggregates of tensors, and quarry.tensor_weigh, which applies what tensor_idf finds.
#include <map>

#include "extension/pg/aggregate.h"
#include "extension/pg/excerpt.h"
#include "extension/pg/varlena.h"
#include "extension/storage/fetched_tensor.h"
#include "extension/storage/tensor_datum.h"
#include "kernels/tensor/match.h"
#include "kernels/tensor/text.h"

namespace quarry::tensor {
namespace {

// All of it lies in a memory context, where a hash aggregate counts it against work_mem. It goes
// with the context, and is never destroyed.
class State final : private std::pmr::memory_resource {
public:
    static State* make(MemoryContext context) {
        return new (pg::call(MemoryContextAlloc, context, sizeof(State))) State(context);
    }

    Sum& sum() { return sum_; }

private:
    explicit State(MemoryContext context) : context_(context), sum_(this) {}

    void* do_allocate(std::size_t bytes, std::size_t /*alignment*/) override {
        return pg::call(MemoryContextAllocHuge, context_, bytes);
    }
    void do_deallocate(void* memory, std::size_t /*bytes*/, std::size_t /*alignment*/) override {
        pfree(memory);
    }
    bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
    }

    MemoryContext context_;
    Sum sum_;
};

// The rows of several groups may come mixed, each with its group's query.
class Queries {
public:
    View view(Datum datum) {
        const Fetched::Key key = Fetched::key_of(datum);
        if (const auto found = fetched_.find(key); found != fetched_.end()) {
            return found->second.view(datum);
        }
        if (bytes_ > maintenance_work_mem * kKiB) {
            fetched_.clear();
            bytes_ = 0;
        }
        const View query = fetched_[key].view(datum);
        bytes_ += fetched_[key].capacity();
        return query;
    }

private:
    std::map<Fetched::Key, Fetched> fetched_;
    std::size_t bytes_ = 0;
};

// In a tensor of weights, the term that stands for all that it lacks. In the state of tensor_idf it
// counts the rows.
constexpr Hash kOtherTerms = 0;

State* state_in(Datum datum) { return reinterpret_cast<State*>(DatumGetPointer(datum)); }

// The first argument, or a new state if that is NULL.
State* own_state(const pg::Call& call) {
    if (!call.info()->args[0].isnull) return state_in(call[0]);
    MemoryContext context = pg::group_context(call);
    return State::make(context);
}

// Whether the row has a NULL, and so leaves the state as it is.
bool is_skipped(const pg::Call& call) {
    const std::span arguments(call.info()->args, call.info()->nargs);
    return std::ranges::any_of(arguments.subspan(1), &NullableDatum::isnull);
}

Datum same_state(const pg::Call& call) {
    return call.info()->args[0].isnull ? null_result(call) : call[0];
}

// From (state, term, coefficient, ...).
Term term_in(const pg::Call& call) {
    const std::string_view text = utf8_of(call[1]);
    const double coefficient = DatumGetFloat8(call[2]);
    if (std::isfinite(coefficient)) return {hash_of(text), coefficient};
    const char* value = std::isnan(coefficient) ? "NaN"
                        : coefficient > 0       ? "Infinity"
                                                : "-Infinity";
    throw Error(sqlstate::invalid_parameter_value,
                {concat("coefficient must be finite, not ", value),
                 concat("The term is \"", pg::clipped(from_utf8(text)), "\"."),
                 "Leave such rows out with WHERE or FILTER."});
}

}  // namespace

// (state, term, coefficient)
QUARRY_FUNCTION(tensor_agg_term) {
    if (is_skipped(call)) return same_state(call);
    Work work("tensor_agg");
    State* state = own_state(call);
    state->sum().add(term_in(call), work);
    return PointerGetDatum(state);
}

// (state, tensor)
QUARRY_FUNCTION(tensor_agg_tensor) {
    if (is_skipped(call)) return same_state(call);
    Work work("tensor_agg");
    State* state = own_state(call);
    state->sum().add(view_of(call[1]), work);
    return PointerGetDatum(state);
}

QUARRY_FUNCTION(tensor_agg_combine) {
    if (is_skipped(call)) return same_state(call);
    Work work("tensor_agg");
    State* state = own_state(call);
    for (const Term& term : state_in(call[1])->sum().settle(work)) state->sum().add(term, work);
    return PointerGetDatum(state);
}

// Not as a tensor, since a part of a sum may have a length that the whole may not.
QUARRY_FUNCTION(tensor_agg_serialize) {
    Work work("tensor_agg");
    const std::span<const Term> terms = state_in(call[0])->sum().settle(work);
    return pg::text_datum({reinterpret_cast<const char*>(terms.data()), terms.size_bytes()});
}

QUARRY_FUNCTION(tensor_agg_deserialize) {
    Work work("tensor_agg");
    const std::string_view bytes = pg::detoasted_bytes(call[0]);
    const std::size_t count = bytes.size() / sizeof(Term);
    State* state = State::make(CurrentMemoryContext);
    state->sum().expect(count);
    for (std::size_t i = 0; i < count; ++i) {
        Term term{};
        memcpy(&term, bytes.data() + i * sizeof term, sizeof term);
        state->sum().add(term, work);
    }
    return PointerGetDatum(state);
}

QUARRY_FUNCTION(tensor_agg_final) {
    Work work("tensor_agg");
    return datum_of(state_in(call[0])->sum().settle(work), work);
}

// (state, tensor)
QUARRY_FUNCTION(tensor_idf_step) {
    if (is_skipped(call)) return same_state(call);
    Work work("tensor_idf");
    State* state = own_state(call);
    const View tensor = view_of(call[1]);
    state->sum().add({kOtherTerms, 1}, work);
    for (const Hash hash : std::span(tensor.hashes, tensor.size)) {
        if (hash != kOtherTerms) state->sum().add({hash, 1}, work);
        work.spend();
    }
    return PointerGetDatum(state);
}

// The state stays as it is, since a window may add more rows to it.
QUARRY_FUNCTION(tensor_idf_final) {
    Work work("tensor_idf");
    const std::span<const Term> counts = state_in(call[0])->sum().settle(work);
    std::vector<Term> weights(counts.begin(), counts.end());
    for (Term& term : weights) {
        term.coefficient = inverse_frequency(term.hash == kOtherTerms ? 0 : term.coefficient,
                                             counts.front().coefficient);
        work.spend();
    }
    return datum_of(weights, work);
}

// (tensor, weights)
QUARRY_FUNCTION(tensor_weigh) {
    Work work("tensor_weigh");
    const View tensor = view_of(call[0]);
    const View weights = pg::kept_between_calls<Fetched>(call).view(call[1]);
    const bool has_default = weights.size > 0 && weights.hashes[0] == kOtherTerms;
    Sum sum;
    sum.expect(tensor.size);
    sum.add(tensor, work);
    sum.transform(
        [&](const Term& term) {
            const std::optional<std::uint32_t> at = find(weights, term.hash);
            return term.coefficient *
                   (at || has_default ? weights.coefficients[at.value_or(0)] : 1);
        },
        work);
    return datum_of(sum.normalize(work), work);
}

// (score, term, coefficient, query)
QUARRY_FUNCTION(tensor_match_step) {
    if (is_skipped(call)) return same_state(call);
    double score = call.info()->args[0].isnull ? 0 : DatumGetFloat8(call[0]);
    const Term term = term_in(call);
    const View query = Fetched::suits(call[3]) ? pg::kept_between_calls<Queries>(call).view(call[3])
                                               : view_of(call[3]);
    if (const std::optional<std::uint32_t> at = find(query, term.hash)) {
        score = add_product(score, term.coefficient, query.coefficients[*at]);
    }
    if (std::isfinite(score)) return Float8GetDatum(score);
    throw Error(sqlstate::numeric_value_out_of_range,
                {.message = "the match is out of range for type float8",
                 .hint = "Scale the coefficients."});
}

}  // namespace quarry::tensor
