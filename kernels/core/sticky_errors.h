#pragma once

#include <algorithm>
#include <array>

namespace quarry {

// Whether a CUDA error leaves the process unable to use the GPU again. By number, since older
// toolkits lack some of the names and a newer driver can return them all the same.
inline bool is_sticky(int error) {
    constexpr std::array kSticky{
        214,  // ECCUncorrectable
        226,  // Contained
        700,  // IllegalAddress
        702,  // LaunchTimeout
        709,  // ContextIsDestroyed
        710,  // Assert
        714,  // HardwareStackError
        715,  // IllegalInstruction
        716,  // MisalignedAddress
        717,  // InvalidAddressSpace
        718,  // InvalidPc
        719,  // LaunchFailure
        721,  // TensorMemoryLeak
        810,  // MpsClientTerminated
        911,  // ExternalDevice
        999,  // Unknown
    };
    return std::ranges::count(kSticky, error) > 0;
}

}  // namespace quarry
