#include "extension/pg/text_cast.h"

#include "extension/pg/varlena.h"

extern "C" {
#include <access/transam.h>
#include <catalog/pg_type.h>
#include <parser/parse_coerce.h>
#include <utils/lsyscache.h>
}

namespace quarry::pg {

TextCast::TextCast(Oid type) {
    guard([&] {
        const Oid base = getBaseType(type);
        Oid function = InvalidOid;
        const CoercionPathType path =
            find_coercion_pathway(TEXTOID, base, COERCION_EXPLICIT, &function);
        if (path == COERCION_PATH_RELABELTYPE) {
            way_ = Way::as_it_is;
            return;
        }
        if (path == COERCION_PATH_FUNC && function < FirstNormalObjectId) {
            way_ = Way::cast;
        } else {
            bool is_varlena = false;
            getTypeOutputInfo(base, &function, &is_varlena);
        }
        fmgr_info(function, &function_);
    });
}

std::string_view TextCast::operator()(Datum value) const {
    if (way_ == Way::output) return call(OutputFunctionCall, &function_, value);
    return detoasted_bytes(
        way_ == Way::cast ? call(FunctionCall1Coll, &function_, InvalidOid, value) : value);
}

}  // namespace quarry::pg
