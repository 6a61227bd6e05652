// The type quarry.tensor, and the functions of whole tensors.
#include "extension/storage/fetched_tensor.h"
#include "extension/storage/tensor_datum.h"
#include "kernels/tensor/forms.h"
#include "kernels/tensor/match.h"

extern "C" {
#include <lib/stringinfo.h>
}

namespace quarry::tensor {
namespace {

std::pair<View, View> pair_of(const pg::Call& call) {
    if (!Fetched::suits(call[0]) && !Fetched::suits(call[1]))
        return {view_of(call[0]), view_of(call[1])};
    auto& [a, b] = pg::kept_between_calls<std::array<Fetched, 2>>(call);
    return {a.view(call[0]), b.view(call[1])};
}

}  // namespace

QUARRY_FUNCTION(tensor_in) {
    Work work("tensor_in");
    const std::string_view text = to_utf8(DatumGetCString(call[0]));
    return datum_of(parse_utf8([&] { return read_text(text, work); }), work);
}

QUARRY_FUNCTION(tensor_out) {
    Work work("tensor_out");
    const View tensor = view_of(call[0]);
    auto* text = static_cast<char*>(pg::call(palloc, most_text_bytes(tensor) + 1));
    *write_text(tensor, text, work) = '\0';
    return CStringGetDatum(text);
}

QUARRY_FUNCTION(tensor_recv) {
    Work work("tensor_recv");
    auto* message = reinterpret_cast<StringInfo>(DatumGetPointer(call[0]));
    const int begin = std::exchange(message->cursor, message->len);
    return datum_of(read_binary({message->data + begin, message->data + message->len}, work), work);
}

QUARRY_FUNCTION(tensor_send) {
    const View tensor = view_of(call[0]);
    const std::size_t bytes = VARHDRSZ + binary_bytes(tensor.size);
    auto* result = static_cast<bytea*>(pg::call(palloc, bytes));
    SET_VARSIZE(result, bytes);
    write_binary(tensor, VARDATA(result));
    return PointerGetDatum(result);
}

QUARRY_FUNCTION(tensor_match) {
    const auto [a, b] = pair_of(call);
    return Float8GetDatum(match(a, b));
}

QUARRY_FUNCTION(tensor_distance) {
    const auto [a, b] = pair_of(call);
    return Float8GetDatum(cosine_distance(match(a, b), a.squared_norm, b.squared_norm));
}

QUARRY_FUNCTION(tensor_normalize) {
    Work work("tensor_normalize");
    const View tensor = view_of(call[0]);
    Sum sum;
    sum.expect(tensor.size);
    sum.add(tensor, work);
    return datum_of(sum.normalize(work), work);
}

QUARRY_FUNCTION(tensor_size) { return Int32GetDatum(static_cast<int32>(size_of(call[0]))); }

}  // namespace quarry::tensor
