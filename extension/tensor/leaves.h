// The keys and scalars of jsonb as canonical text.
#pragma once

#include "extension/storage/tensor_datum.h"
#include "kernels/tensor/tree.h"

extern "C" {
#include <utils/jsonb.h>
#include <utils/numeric.h>
}

namespace quarry::tensor {

// No leaf of a written tree has a colon outside quotes, so none equals one of these.
inline std::string json_leaf(JsonbIteratorToken token, const JsonbValue& value) {
    if (value.type == jbvNull) return "null:null";
    if (value.type == jbvBool) return value.val.boolean ? "boolean:true" : "boolean:false";
    if (value.type == jbvNumeric) {
        return std::string("number:") + pg::call(numeric_normalize, value.val.numeric);
    }
    std::string leaf = token == WJB_KEY ? "key:" : "string:";
    append_quoted(leaf, to_utf8({value.val.string.val, std::size_t(value.val.string.len)}));
    return leaf;
}

}  // namespace quarry::tensor
