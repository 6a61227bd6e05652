// Settings that hold for a while.
#pragma once

#include "extension/pg/guard.h"

extern "C" {
#include <utils/guc.h>
}

namespace quarry::pg {

// They hold for as long as this lives, as a function's SET clause does.
class Settings {
public:
    Settings() : level_(NewGUCNestLevel()) {}
    Settings(const Settings&) = delete;
    Settings& operator=(const Settings&) = delete;
    ~Settings() {
        release([&] { AtEOXact_GUC(true, level_); });
    }

    static void set(const char* name, const std::string& value) {
        call(set_config_option, name, value.c_str(), PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
             true, 0, false);
    }

    // Under these, text reads back as the same value under any others.
    static void write_portably() {
        set("datestyle", "ISO");
        set("intervalstyle", "postgres");
        set("extra_float_digits", "3");
    }

private:
    int level_;
};

}  // namespace quarry::pg
