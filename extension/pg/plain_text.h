// Values as text that is the same in every session, for models that store it.
#pragma once

#include "extension/pg/guard.h"

extern "C" {
#include <pgtime.h>
#include <utils/bytea.h>
#include <utils/float.h>
}

namespace quarry::pg {

// The settings that output functions read. They are put aside for one value at a time, and not for
// a whole scan, since a view may depend on them.
class PlainSettings {
public:
    PlainSettings() { swap(); }
    PlainSettings(const PlainSettings&) = delete;
    PlainSettings& operator=(const PlainSettings&) = delete;
    ~PlainSettings() { swap(); }

private:
    static pg_tz* utc() {
        static pg_tz* const zone = call(pg_tzset, "GMT");
        return zone;
    }

    void swap() {
        std::swap(DateStyle, dates_);
        std::swap(IntervalStyle, intervals_);
        std::swap(extra_float_digits, digits_);
        std::swap(bytea_output, bytes_);
        std::swap(session_timezone, zone_);
    }

    int dates_ = USE_ISO_DATES;
    int intervals_ = INTSTYLE_POSTGRES;
    int digits_ = 1;
    int bytes_ = BYTEA_OUTPUT_HEX;
    pg_tz* zone_ = utc();
};

// 2.50 as 2.5, and 7.0 as 7. Text that is no plain decimal stays as it is.
inline std::string_view without_trailing_zeros(std::string_view number) {
    if (number.find('.') == number.npos || number.find_first_not_of("-.0123456789") != number.npos)
        return number;
    number = number.substr(0, number.find_last_not_of('0') + 1);
    return number.substr(0, number.size() - (number.ends_with('.') ? 1 : 0));
}

}  // namespace quarry::pg
