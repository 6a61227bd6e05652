// The right to use a processor that jobs share.
#pragma once

namespace quarry {

// Lockable. The default is a processor that nobody else wants.
class TimeSlice {
public:
    TimeSlice() = default;
    TimeSlice(const TimeSlice&) = delete;
    TimeSlice& operator=(const TimeSlice&) = delete;
    virtual ~TimeSlice() = default;

    virtual void lock() {}
    virtual void unlock() {}

    // Whether another job waits. The holder should then unlock at the next cheap moment.
    virtual bool contended() const { return false; }
};

}  // namespace quarry
