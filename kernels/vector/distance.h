// The float64 arithmetic that defines every distance. Operators and searches both call it.
//
// Element i adds to partial sum i mod 16, and the 16 fold in halves, so a result has the same bits
// on every processor. Float32 inputs can neither overflow nor underflow a float64 sum of products.
#pragma once

#include <cstdint>
#include <span>

namespace quarry {

enum class Metric : std::uint8_t { cosine, l2, ip };

using Vector = std::span<const float>;

// Both vectors of a call have the same length.
double inner_product(Vector a, Vector b);
double l2_distance(Vector a, Vector b);
double cosine_similarity(Vector a, Vector b);  // within [-1, 1]; NaN if either is zero
double norm(Vector a);

// Smaller is nearer: 1 - cosine, the Euclidean distance, or the negated inner product.
double distance(Metric metric, Vector a, Vector b);

bool all_finite(Vector a);

}  // namespace quarry
