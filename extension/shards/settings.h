// Settings that change an answer, and so travel with a request.
#pragma once

#include <optional>

#include "extension/shards/packet.h"

extern "C" {
#include <utils/guc.h>
}

namespace quarry::shards {

// They hold for as long as this lives, as a function's SET clause does.
class Settings {
public:
    Settings() : level_(NewGUCNestLevel()) {}
    Settings(const Settings&) = delete;
    Settings& operator=(const Settings&) = delete;
    ~Settings() {
        pg::release([&] { AtEOXact_GUC(true, level_); });
    }

    static void set(const char* name, const std::string& value) {
        pg::call(set_config_option, name, value.c_str(), PGC_USERSET, PGC_S_SESSION,
                 GUC_ACTION_SAVE, true, 0, false);
    }

    using Names = std::span<const char* const>;

    static void put(Names names, Packer& out) {
        for (const char* name : names) out.put_text(pg::call(GetConfigOption, name, false, false));
    }
    static void take(Names names, Unpacker& in) {
        for (const char* name : names) set(name, in.get_required_text());
    }

private:
    int level_;
};

}  // namespace quarry::shards
