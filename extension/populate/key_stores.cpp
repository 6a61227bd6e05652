#include "extension/populate/key_stores.h"

extern "C" {
#include <access/parallel.h>
}

namespace quarry::populate {

void KeyStores::keep_if(std::function<bool(Oid parent)> is_settled) {
    is_settled_ = std::move(is_settled);
    lasting_ = CurrentMemoryContext;
}

std::shared_ptr<const ParentKeys> KeyStores::read(const ParentKeys::Request& request,
                                                  const std::string& columns) {
    const Source& source = request.source;
    if (!request.existing || request.precomputed || source.one_to_one || source.per ||
        !is_settled_ || !is_settled_(source.key->parent))
        return std::make_shared<ParentKeys>(request);
    const std::pair name(source.key->parent, columns);
    if (const auto kept = kept_.find(name); kept != kept_.end()) return kept->second;
    const pg::InContext inside(lasting_);
    auto keys = std::make_shared<const ParentKeys>(request);
    if (kept_bytes_ + keys->bytes() <= maintenance_work_mem * kKiB / 4) {
        kept_bytes_ += keys->bytes();
        kept_.emplace(name, keys);
    }
    return keys;
}

std::shared_ptr<const ParentKeys> KeyStores::get(const ParentKeys::Request& request) {
    const Source& source = request.source;
    std::string columns = concat(source.given, request.existing ? "e" : "",
                                 request.repeats ? "r" : "", source.per ? "p" : "");
    for (const std::size_t place : source.places)
        columns += ' ' + pg::identifier(source.key->parent_columns[place]);
    for (const auto& attribute : request.attributes)
        columns += ',' + pg::identifier(attribute.name);
    const std::string name = concat(request.child.oid(), ' ', pg::identifier(source.key->name), ' ',
                                    source.key->parent, ' ', columns);
    std::shared_ptr<const ParentKeys> keys = in_use_[name].lock();
    if (keys) return keys;
    if (const auto saved = saved_.find(name); saved != saved_.end()) {
        keys = restored_.emplace_back(std::make_shared<ParentKeys>(request, saved->second));
    } else if (IsParallelWorker()) {
        throw std::logic_error("a worker lacks its leader's keys");
    } else {
        keys = read(request, columns);
    }
    in_use_[name] = keys;
    return keys;
}

void KeyStores::save(protocol::Writer& out) const {
    for (const auto& [name, held] : in_use_) {
        const std::shared_ptr<const ParentKeys> keys = held.lock();
        if (!keys) continue;
        protocol::Writer own;
        keys->save(own.begin(protocol::Kind::open));
        out.put_text(name).put_array(own.take().bytes());
    }
    out.put_text("");
}

void KeyStores::restore(protocol::Message& in) {
    for (std::string name; !(name = in.get_text()).empty();) {
        BigVector<std::byte> bytes;
        append(bytes, in.get_array<std::byte>());
        saved_.try_emplace(name, protocol::Kind::open, std::move(bytes));
    }
}

}  // namespace quarry::populate
