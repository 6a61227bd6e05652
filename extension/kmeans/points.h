// The rows that k-means takes: vectors, or arrays of integers. One with a NULL in it is skipped.
#pragma once

#include "extension/pg/vectors.h"
#include "extension/source/source.h"
#include "kernels/kmeans/model.h"

namespace quarry::kmeans {

struct PointColumns {
    pg::Column vector;
    std::optional<pg::Column> key = std::nullopt;

    // For Source::select().
    std::vector<AttrNumber> numbers() const;
};

// With no name, the one column of vectors or, if there is none, of arrays of integers.
pg::Column point_column(Relation relation, const pg::ColumnArgument& given);

// What reading a column has cost it.
struct Losses {
    std::uint64_t skipped = 0;  // rows, for a NULL
    double rounding = 0;        // the inertia that rounding to float32 has given the rest

    Losses& operator+=(const Losses& other) {
        skipped += other.skipped;
        rounding += other.rounding;
        return *this;
    }
};

// Throws if rounding has changed the model, which then could not hold the true centroids either.
void check_precision(const Model& model, double rounding, std::string_view values);
void check_precision(const Model& model, double rounding, const pg::Column& vector);

// An error that a vector causes, in add_point() too if it is about the data, names the row.
class PointEncoder : public source::Encoder {
public:
    PointEncoder(Relation relation, PointColumns columns);
    explicit PointEncoder(client::Worker& worker);

    void add(const source::Row& row) final;
    void share(protocol::Writer& out) const override;

    // This process's, and those that have been added.
    Losses losses() const;
    void add_losses(const Losses& more) { losses_ += more; }

protected:
    virtual void add_point(Vector point, const source::Row& row) = 0;

    static pg::Value key_of(const source::Row& row) { return row.values[1]; }

private:
    struct RoundingErrors {
        double sum = 0;
        double squares = 0;
    };

    std::optional<Vector> read(Datum value);
    std::span<const double> exact_values(Datum array);

    pg::OpenRelation relation_;
    PointColumns columns_;
    Oid element_type_;  // of an array
    pg::VectorReader reader_;
    std::vector<double> exact_;
    std::vector<RoundingErrors> errors_;  // by dimension
    std::uint64_t rounded_rows_ = 0;
    Losses losses_;
};

// In this process alone.
Losses read_points(const source::Source& source, const PointColumns& columns,
                   const std::function<void(Vector)>& receive);

}  // namespace quarry::kmeans
