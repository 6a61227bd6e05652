// The right to use a processor that jobs share.
#pragma once

namespace quarry {

// Lockable. The default is a processor that nobody else wants.
class Turn {
public:
    Turn() = default;
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    virtual ~Turn() = default;

    virtual void lock() {}
    virtual void unlock() {}

    // Whether another job waits. The holder should then unlock at the next cheap moment.
    virtual bool contended() const { return false; }
};

}  // namespace quarry
