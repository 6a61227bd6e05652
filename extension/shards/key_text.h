// Keys travel as text, as postgres_fdw's values do, so a column may have another type on a shard.
#pragma once

#include "extension/pg/function.h"

extern "C" {
#include <utils/lsyscache.h>
}

namespace quarry::shards {

// Both directions allocate in the current memory context.
class KeyText {
public:
    explicit KeyText(Oid type, std::int32_t modifier = -1) : modifier_(modifier) {
        pg::guard([&] {
            Oid function = InvalidOid;
            bool is_varlena = false;
            getTypeOutputInfo(type, &function, &is_varlena);
            fmgr_info(function, &output_);
            getTypeInputInfo(type, &function, &input_argument_);
            fmgr_info(function, &input_);
        });
    }

    std::optional<std::string> write(pg::Value key) {
        if (!key) return std::nullopt;
        return pg::call(OutputFunctionCall, &output_, *key);
    }

    // Input functions may write to their argument.
    pg::Value read(std::optional<std::string> text) {
        if (!text) return std::nullopt;
        return pg::call(InputFunctionCall, &input_, text->data(), input_argument_, modifier_);
    }

private:
    FmgrInfo output_{};
    FmgrInfo input_{};
    Oid input_argument_ = InvalidOid;
    std::int32_t modifier_;
};

}  // namespace quarry::shards
