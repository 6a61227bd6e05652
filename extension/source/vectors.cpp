#include "extension/source/vectors.h"

#include "extension/storage/tensor_datum.h"
#include "kernels/tensor/corpus.h"

namespace quarry::source {
namespace {

class VectorReceiver final : public VectorEncoder {
public:
    VectorReceiver(Relation relation, const VectorColumns& columns, const ReceiveVector& receive)
        : VectorEncoder(relation, columns), receive_(receive) {}

private:
    void add_vector(Vector vector, const Row& row) override {
        receive_({row.id, 0, vector, columns().key ? payload_of(row) : ""});
    }

    const ReceiveVector& receive_;
};

}  // namespace

Vector read_tensor(Datum value) { return tensor::as_row(tensor::view_of(value)); }

std::vector<AttrNumber> VectorColumns::numbers() const {
    std::vector numbers{vector.number};
    if (key) numbers.push_back(key->number);
    if (label) numbers.push_back(label->number);
    return numbers;
}

VectorEncoder::VectorEncoder(Relation relation, VectorColumns columns)
    : relation_(RelationGetRelid(relation)), columns_(std::move(columns)) {
    prepare();
}

VectorEncoder::VectorEncoder(client::Worker& worker) : relation_(worker.arguments().get<Oid>()) {
    columns_.kind = worker.arguments().get<VectorColumns::Kind>();
    const auto numbers = worker.arguments().get_array<AttrNumber>();
    columns_.vector = pg::column_at(relation_.get(), numbers[0]);
    if (numbers.size() > 1) columns_.key = pg::column_at(relation_.get(), numbers[1]);
    if (numbers.size() > 2) columns_.label = pg::column_at(relation_.get(), numbers[2]);
    prepare();
}

void VectorEncoder::share(protocol::Writer& out) const {
    out.put(RelationGetRelid(relation_.get()))
        .put(columns_.kind)
        .put_array<AttrNumber>(columns_.numbers());
}

void VectorEncoder::prepare() {
    reader_ = pg::VectorReader::for_type(columns_.vector.type);
    if (columns_.key) key_storage_ = pg::Storage::of(columns_.key->type);
    if (columns_.label) label_storage_ = pg::Storage::of(columns_.label->type);
}

Vector VectorEncoder::read(Datum value) {
    return reader_ ? reader_->read(value) : read_tensor(value);
}

void VectorEncoder::add(const Row& row) {
    use_vector(
        row, relation_.get(), columns_.key, [&](Datum value) { return read(value); },
        [&](Vector vector) { add_vector(vector, row); });
}

std::string_view VectorEncoder::payload_of(const Row& row) {
    payload_.clear();
    if (columns_.label) pg::append_payload(payload_, label_storage_, row.values[2]);
    pg::append_payload(payload_, key_storage_, key_of(row));
    return payload_;
}

void read_vectors(const Source& source, const VectorColumns& columns,
                  const ReceiveVector& receive) {
    VectorReceiver receiver(source.relation(), columns, receive);
    source.feed(receiver);
}

}  // namespace quarry::source
