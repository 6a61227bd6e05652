// Reading a column of vectors or tensors.
#pragma once

#include "extension/pg/payload.h"
#include "extension/pg/vectors.h"
#include "extension/source/source.h"
#include "kernels/core/tile.h"

namespace quarry::source {

// A tensor as a ragged row. It may point into the current memory context.
Vector read_tensor(Datum value);

struct VectorColumns {
    enum class Kind : std::uint8_t { vectors, tensors };

    pg::Column vector;
    std::optional<pg::Column> key = std::nullopt;
    std::optional<pg::Column> label = std::nullopt;
    Kind kind = Kind::vectors;

    // For Source::select().
    std::vector<AttrNumber> numbers() const;
};

// Calls use(read(value)) for a row's first value, and returns whether there was a vector. An error
// of read(), or one of use() about the data, gets the row for its detail. Its key comes second.
template <typename Read, typename Use>
bool use_vector(const Row& row, Relation relation, const std::optional<pg::Column>& key,
                const Read& read, const Use& use) {
    bool reading = true;
    try {
        const pg::Value stored = row.values[0];
        const std::optional<Vector> vector = stored ? read(*stored) : std::optional<Vector>();
        reading = false;
        if (vector) use(*vector);
        return vector.has_value();
    } catch (Error& error) {
        const bool about_row = error.sqlstate() == sqlstate::data_exception ||
                               error.sqlstate() == sqlstate::program_limit_exceeded;
        if (reading || (about_row && error.text().detail.empty())) {
            error.set_detail(key ? pg::describe_row(relation, *key, row.values[1])
                                 : concat("A row of ", pg::name_of(relation), "."));
        }
        throw;
    }
}

// Skips NULL vectors. An error that a vector causes, in add_vector() too if it is a data_exception,
// names the row.
class VectorEncoder : public Encoder {
public:
    VectorEncoder(Relation relation, VectorColumns columns);
    explicit VectorEncoder(client::Worker& worker);

    void add(const Row& row) final;
    void share(protocol::Writer& out) const override;

protected:
    virtual void add_vector(Vector vector, const Row& row) = 0;

    const VectorColumns& columns() const { return columns_; }
    static pg::Value key_of(const Row& row) { return row.values[1]; }

    // The label, if there is one, and the key. It lasts until the next call.
    std::string_view payload_of(const Row& row);

private:
    void prepare();
    Vector read(Datum value);

    pg::OpenRelation relation_;
    VectorColumns columns_;
    std::optional<pg::VectorReader> reader_;
    pg::Storage key_storage_{};
    pg::Storage label_storage_{};
    std::string payload_;
};

// In this process alone, as the rows of tiles.
using ReceiveVector = std::function<void(const quarry::Row&)>;
void read_vectors(const Source& source, const VectorColumns& columns, const ReceiveVector& receive);

}  // namespace quarry::source
