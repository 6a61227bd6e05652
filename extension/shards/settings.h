// Settings that change an answer, and so travel with a request.
#pragma once

#include "extension/pg/settings.h"
#include "extension/shards/packet.h"

namespace quarry::shards {

inline void put_settings(std::span<const char* const> names, Packer& out) {
    for (const char* name : names) out.put_text(pg::call(GetConfigOption, name, false, false));
}

// Within the life of a Settings.
inline void take_settings(std::span<const char* const> names, Unpacker& in) {
    for (const char* name : names) pg::Settings::set(name, in.get_required_text());
}

}  // namespace quarry::shards
