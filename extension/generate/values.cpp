// One value of a distribution, as a function of its row's number.
#include <optional>

#include "extension/generate/range.h"
#include "extension/pg/memory.h"
#include "kernels/generate/permutation.h"
#include "kernels/generate/step.h"

namespace quarry::generate {
namespace {

// A Datum has the bits of its int64 or float64, as parameters and drawn values do.
static_assert(sizeof(Datum) == sizeof(std::uint64_t) && FLOAT8PASSBYVAL);

// What was set up for a call site's last arguments, which seldom change from row to row.
template <typename T, typename Make>
const T& remembered(const pg::Call& call, std::array<Datum, 3> arguments, const Make& make) {
    struct Memo {
        std::array<Datum, 3> arguments;
        std::optional<T> value;
    };
    Memo& memo = pg::kept_between_calls<Memo>(call);
    if (memo.value && memo.arguments == arguments) return *memo.value;
    memo.value.reset();
    memo.arguments = arguments;
    return memo.value.emplace(make());
}

// The arguments are the row, the parameters and the seed.
Datum draw(const pg::Call& call, Distribution distribution) {
    const int last = call.info()->nargs - 1;
    const auto& sampler = remembered<Sampler>(call, {call[1], call[2], call[last]}, [&] {
        return Sampler(distribution, {call[1], call[2]}, call[last]);
    });
    const Datum value = sampler.draw(call[0]);
    if (!signature(distribution).whole && std::isinf(DatumGetFloat8(value))) throw_overflow();
    return value;
}

}  // namespace

QUARRY_FUNCTION(uniform) { return draw(call, Distribution::uniform); }
QUARRY_FUNCTION(uniform_int) { return draw(call, Distribution::uniform_int); }
QUARRY_FUNCTION(zipf) { return draw(call, Distribution::zipf); }
QUARRY_FUNCTION(poisson) { return draw(call, Distribution::poisson); }
QUARRY_FUNCTION(normal) { return draw(call, Distribution::normal); }
QUARRY_FUNCTION(lognormal) { return draw(call, Distribution::lognormal); }
QUARRY_FUNCTION(exponential) { return draw(call, Distribution::exponential); }
QUARRY_FUNCTION(gamma) { return draw(call, Distribution::gamma); }
QUARRY_FUNCTION(beta) { return draw(call, Distribution::beta); }
QUARRY_FUNCTION(pareto) { return draw(call, Distribution::pareto); }
QUARRY_FUNCTION(binomial) { return draw(call, Distribution::binomial); }
QUARRY_FUNCTION(bernoulli) { return draw(call, Distribution::bernoulli); }

// quarry.permute(i, n, seed)
QUARRY_FUNCTION(permute) {
    const std::int64_t i = DatumGetInt64(call[0]);
    const std::int64_t n = DatumGetInt64(call[1]);
    if (n < 1) throw invalid(concat("n of permute must be at least 1, not ", n));
    if (i < 1 || i > n) throw invalid(concat("i of permute must be from 1 to ", n, ", not ", i));
    const auto& permutation = remembered<Permutation>(
        call, {call[1], call[2], 0}, [&] { return Permutation(call[1], call[2]); });
    return 1 + permutation(call[0] - 1);
}

}  // namespace quarry::generate
