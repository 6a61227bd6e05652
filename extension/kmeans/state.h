// quarry.kmeans_state: what one iteration has gathered from some rows. It is a bytea that holds no
// OID and no pointer, so it can travel between servers of one byte order.
#pragma once

#include "extension/kmeans/model.h"

namespace quarry::kmeans {

Error not_a_state();

// A view of the bytes, which it changes in place.
class State {
public:
    // It begins with the varlena's length. The cells and the farthest rows' distances follow as
    // float64, and then the centroids and those rows as float32. Any change to that needs a new
    // format.
    struct Header {
        std::uint32_t length = 0;
        std::uint32_t format = 0;
        std::uint32_t cosine = 0;
        std::uint32_t clusters = 0;
        std::uint32_t dimensions = 0;
        std::uint32_t iterations = 0;
        std::uint64_t fingerprint = 0;
        std::uint64_t nulls = 0;  // rows that were skipped
        std::uint64_t zeros = 0;
    };

    // Without rows, in the current memory context.
    explicit State(const LocalModel& model);

    // Checks the header. A value that is toasted or misaligned is copied to the current context.
    explicit State(Datum value);

    // Checks the numbers too, for a state that may have come from anywhere.
    static State checked(Datum value);

    Datum datum() const { return PointerGetDatum(header_); }
    Header& header() const { return *header_; }
    Metric metric() const { return header_->cosine != 0 ? Metric::cosine : Metric::l2; }
    Step step() const { return {metric(), {centroids_, header_->dimensions}, cells_}; }
    Farthest farthest() const { return {metric(), distances_, far_rows_}; }
    bool has_rows() const { return step().empty_clusters() < header_->clusters; }

    // Both throw if the other model is not this state's.
    void add(LocalModel& model, Vector row);
    void merge(const State& other);

private:
    static std::size_t bytes(const Header& header);
    void lay_out();
    void require_model(const Header& other) const;

    Header* header_;
    std::span<double> cells_;
    std::span<double> distances_;
    std::span<float> centroids_;
    std::span<float> far_rows_;
};

}  // namespace quarry::kmeans
