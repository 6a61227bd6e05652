// SQL values as vectors. Every vector that enters quarry is checked here.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "extension/pg/guard.h"
#include "kernels/vector/distance.h"

namespace quarry::pg {

// As users write them. Case does not matter.
const char* metric_name(Metric metric);
std::optional<Metric> find_metric(const std::string& name);

// The elements of a real[], which may be detoasted into the current memory context. Throws unless
// it has one dimension, no NULL, and a length within the limit.
Vector real_elements(Datum array);

// Throws for NaN or infinity.
void check_finite(Vector vector);

inline Vector real_vector(Datum array) {
    const Vector vector = real_elements(array);
    check_finite(vector);
    return vector;
}

// Likewise, but nothing for an array that has a NULL in it.
std::optional<Vector> complete_real_vector(Datum array);

// "vector has 299 dimensions, but <other> has 300"
Error length_mismatch(const char* subject, std::size_t length, std::string_view other,
                      std::size_t expected);

struct NewArray {
    Datum datum;
    std::span<float> elements;
};

// A real[] in the current memory context, for the caller to fill.
NewArray new_real_array(std::size_t length);

// Whether it is `vector` or `halfvec` itself, and no domain.
bool is_pgvector_type(Oid type);
bool is_halfvec_type(Oid type);

// A value of such a type. The result may point into the current memory context.
Vector read_pgvector(Oid type, Datum value);

// Reads the values of a column of any type that can hold vectors.
class VectorReader {
public:
    static std::optional<VectorReader> for_type(Oid type);

    // The result lasts until the next call, or until the current memory context is reset.
    Vector read(Datum value);
    // Likewise, but nothing for an array that has a NULL in it.
    std::optional<Vector> read_complete(Datum value);

private:
    enum class Type : std::uint8_t { reals, doubles, numerics, pgvector, pgvector_halves };

    explicit VectorReader(Type type) : type_(type) {}

    Vector read_doubles(Datum value);
    Vector read_numerics(Datum value);

    Type type_;
    std::vector<float> converted_;
};

}  // namespace quarry::pg
