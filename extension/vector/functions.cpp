// Distances and norms of single vectors.
#include <algorithm>
#include <cmath>

#include "extension/pg/function.h"
#include "extension/pg/vectors.h"

namespace quarry::vector {
namespace {

// NaN or infinity in either vector makes the result one too, so only then are they searched for.
template <typename Function>
Datum of_two(const pg::Call& call, const Function& function) {
    const Vector a = pg::real_elements(call[0]);
    const Vector b = pg::real_elements(call[1]);
    if (a.size() != b.size()) throw pg::length_mismatch("vector", a.size(), "the other", b.size());
    const double result = function(a, b);
    if (!std::isfinite(result)) {
        pg::check_finite(a);
        pg::check_finite(b);
    }
    return Float8GetDatum(result);
}

Datum distance_of(const pg::Call& call, Metric metric) {
    return of_two(call, [metric](Vector a, Vector b) { return distance(metric, a, b); });
}

}  // namespace

QUARRY_FUNCTION(cosine_distance) { return distance_of(call, Metric::cosine); }
QUARRY_FUNCTION(l2_distance) { return distance_of(call, Metric::l2); }
QUARRY_FUNCTION(negative_inner_product) { return distance_of(call, Metric::ip); }
QUARRY_FUNCTION(cosine_similarity) { return of_two(call, cosine_similarity); }
QUARRY_FUNCTION(inner_product) { return of_two(call, inner_product); }
QUARRY_FUNCTION(norm) { return Float8GetDatum(norm(pg::real_vector(call[0]))); }

QUARRY_FUNCTION(normalize) {
    const Vector vector = pg::real_vector(call[0]);
    const double length = norm(vector);
    const pg::NewArray unit = pg::new_real_array(vector.size());
    std::ranges::transform(vector, unit.elements.begin(), [&](float x) {
        return length > 0 ? static_cast<float>(x / length) : x;
    });
    return unit.datum;
}

}  // namespace quarry::vector
