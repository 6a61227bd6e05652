// quarry.reduce and quarry.centroid. A parallel plan replicates the reduction object: each process
// folds into a copy of its own, and the leader merges them.
#include <array>
#include <bit>

#include "extension/pg/aggregate.h"
#include "extension/pg/excerpt.h"
#include "extension/pg/varlena.h"
#include "extension/pg/vectors.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/array.h>
#include <utils/float.h>
}

namespace quarry::reduction {
namespace {

// 800 MB, so that a state and a result each fit in one value.
constexpr int kMaxCells = 100000000;

enum class Operation : std::uint8_t { sum, min, max };
constexpr std::array<std::string_view, 3> kOperations{"sum", "min", "max"};

// Marks a cell of a minimum or a maximum that has no value yet. It is a NaN that no cell is given.
constexpr std::uint64_t kEmpty = UINT64_MAX;

bool is_empty(double cell) { return std::bit_cast<std::uint64_t>(cell) == kEmpty; }

// A bytea with the cells at its end. It lives in the aggregate's memory context, where a hash
// aggregate counts it against work_mem, and it travels between processes as it is.
struct State {
    std::uint32_t varlena_header;
    Operation operation;
    std::uint64_t rows;

    std::span<double> cells() {
        return {reinterpret_cast<double*>(this + 1),
                (VARSIZE(this) - sizeof *this) / sizeof(double)};
    }
    std::string_view operation_name() const {
        return kOperations[static_cast<std::size_t>(operation)];
    }

    void fold(std::size_t index, double value) {
        double& cell = cells()[index];
        if (operation == Operation::sum) {
            const double sum = cell + value;
            if (std::isinf(sum) && std::isfinite(cell) && std::isfinite(value)) {
                throw Error(
                    sqlstate::numeric_value_out_of_range,
                    {concat("the sum in cell ", index + 1, " is out of range for type float8")});
            }
            cell = sum;
        } else if (is_empty(cell)) {
            cell = value;
        } else {
            cell = operation == Operation::min ? float8_min(cell, value) : float8_max(cell, value);
        }
    }
};

State* state_in(pg::Value value) {
    return reinterpret_cast<State*>(DatumGetPointer(value.value_or(0)));
}

Datum or_null(const pg::Call& call, const State* state) {
    call.info()->isnull = state == nullptr;
    return PointerGetDatum(state);
}

State* new_state(const pg::Call& call, Operation operation, std::size_t cells) {
    MemoryContext context = pg::group_context(call);
    const std::size_t bytes = sizeof(State) + cells * sizeof(double);
    auto* state = static_cast<State*>(pg::call(MemoryContextAllocZero, context, bytes));
    SET_VARSIZE(state, bytes);
    state->operation = operation;
    if (operation != Operation::sum) {
        std::ranges::fill(state->cells(), std::bit_cast<double>(kEmpty));
    }
    return state;
}

Operation parse_operation(Datum datum) {
    const std::string_view name = pg::detoasted_bytes(datum);
    const auto* found = std::ranges::find(kOperations, name);
    if (found != kOperations.end()) return static_cast<Operation>(found - kOperations.begin());
    throw Error(sqlstate::invalid_parameter_value,
                {.message = concat("there is no op named ", pg::excerpt(name)),
                 .hint = "Use sum, min or max."});
}

void check_same_arguments(State& state, Operation operation, std::size_t cells) {
    if (operation == state.operation && cells == state.cells().size()) return;
    throw Error(sqlstate::invalid_parameter_value,
                {"cells and op must be the same in every row of a group",
                 concat("One row has ", state.cells().size(), " and ", state.operation_name(),
                        ", and another has ", cells, " and ",
                        kOperations[static_cast<std::size_t>(operation)], ".")});
}

void check_same_length(State& state, Operation /*operation*/, std::size_t length) {
    if (length == state.cells().size()) return;
    throw pg::length_mismatch("vector", length, "another in its group", state.cells().size());
}

Datum combine(pg::Call& call, void (&check)(State&, Operation, std::size_t)) {
    State* state = state_in(call.next());
    State* other = state_in(call.next());
    if (other == nullptr) return or_null(call, state);
    const std::span<const double> cells = other->cells();
    if (state == nullptr) state = new_state(call, other->operation, cells.size());
    check(*state, other->operation, cells.size());
    state->rows += other->rows;
    for (std::size_t i = 0; i < cells.size(); ++i) {
        if (!is_empty(cells[i])) state->fold(i, cells[i]);
    }
    return PointerGetDatum(state);
}

}  // namespace

// (state, cell, value, cells [, op])
QUARRY_FUNCTION(reduce_step) {
    State* state = state_in(call.next());
    const pg::Value cell = call.next();
    const pg::Value value = call.next();
    const int cells = DatumGetInt32(call.next_required("cells"));
    const Operation operation =
        call.info()->nargs > 4 ? parse_operation(call.next_required("op")) : Operation::sum;
    if (cells < 1 || cells > kMaxCells) {
        throw Error(
            cells < 1 ? sqlstate::invalid_parameter_value : sqlstate::program_limit_exceeded,
            {concat("cells must be between 1 and ", kMaxCells, ", not ", cells)});
    }
    if (!cell || !value) return or_null(call, state);

    const int number = DatumGetInt32(*cell);
    if (number < 1 || number > cells) {
        throw Error(sqlstate::invalid_parameter_value,
                    {.message = concat("cell must be between 1 and ", cells, ", not ", number),
                     .hint = "Cells count from 1."});
    }
    if (state == nullptr) state = new_state(call, operation, cells);
    check_same_arguments(*state, operation, cells);
    const double x = DatumGetFloat8(*value);
    state->fold(number - 1, std::isnan(x) ? std::numeric_limits<double>::quiet_NaN() : x);
    return PointerGetDatum(state);
}

QUARRY_FUNCTION(reduce_combine) { return combine(call, check_same_arguments); }

QUARRY_FUNCTION(reduce_final) {
    static_assert(FLOAT8PASSBYVAL, "cells serve as Datums");
    const std::span<double> cells = state_in(call[0])->cells();
    auto* nulls = static_cast<bool*>(pg::call(palloc, cells.size()));
    std::ranges::transform(cells, nulls, is_empty);
    int length = static_cast<int>(cells.size());
    int first = 1;
    return PointerGetDatum(pg::call(construct_md_array, reinterpret_cast<Datum*>(cells.data()),
                                    nulls, 1, &length, &first, FLOAT8OID, int{sizeof(double)}, true,
                                    TYPALIGN_DOUBLE));
}

// (state, vector)
QUARRY_FUNCTION(centroid_step) {
    State* state = state_in(call.next());
    const pg::Value value = call.next();
    if (!value) return or_null(call, state);
    const Vector vector = pg::real_vector(*value);
    if (state == nullptr) state = new_state(call, Operation::sum, vector.size());
    check_same_length(*state, Operation::sum, vector.size());
    std::ranges::transform(state->cells(), vector, state->cells().begin(), std::plus<double>());
    ++state->rows;
    return PointerGetDatum(state);
}

QUARRY_FUNCTION(centroid_combine) { return combine(call, check_same_length); }

QUARRY_FUNCTION(centroid_final) {
    State* state = state_in(call[0]);
    const pg::NewArray mean = pg::new_real_array(state->cells().size());
    std::ranges::transform(state->cells(), mean.elements.begin(), [&](double sum) {
        return static_cast<float>(sum / static_cast<double>(state->rows));
    });
    return mean.datum;
}

// Both serializes and deserializes: a copy is aligned, and has a header of four bytes.
QUARRY_FUNCTION(copy_cells) {
    return PointerGetDatum(
        pg::call(pg_detoast_datum_copy, reinterpret_cast<varlena*>(DatumGetPointer(call[0]))));
}

}  // namespace quarry::reduction
