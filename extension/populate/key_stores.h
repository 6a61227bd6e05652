// The parents' keys that are in use. A load reads each once, and its workers get copies.
#pragma once

#include "extension/populate/parent_keys.h"

namespace quarry::populate {

class KeyStores {
public:
    std::shared_ptr<const ParentKeys> get(const ParentKeys::Request& request);

    // Those of a parent that can no longer change are kept for later loads, within a quarter of
    // maintenance_work_mem, and in the memory context that is current now.
    void keep_if(std::function<bool(Oid parent)> is_settled);

    void save(protocol::Writer& out) const;
    void restore(protocol::Message& in);

private:
    std::shared_ptr<const ParentKeys> read(const ParentKeys::Request& request,
                                           const std::string& columns);

    std::function<bool(Oid)> is_settled_;
    MemoryContext lasting_ = nullptr;
    std::map<std::pair<Oid, std::string>, std::shared_ptr<const ParentKeys>> kept_;
    std::uint64_t kept_bytes_ = 0;

    std::map<std::string, std::weak_ptr<const ParentKeys>> in_use_;
    std::map<std::string, protocol::Message> saved_;
    std::vector<std::shared_ptr<const ParentKeys>> restored_;
};

}  // namespace quarry::populate
