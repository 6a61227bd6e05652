// What the shard_* functions are asked and what they answer, as bytes. Anyone may call them, and a
// server may be anything, so both sides check all that they read.
//
// Numbers travel in the sender's byte order. Text travels in the encoding of the caller's database,
// which postgres_fdw makes the client encoding on the shard.
#pragma once

#include <deque>
#include <functional>

#include "engine/protocol/messages.h"
#include "extension/shards/calls.h"

namespace quarry::shards {

template <typename T>
concept Number = std::is_arithmetic_v<T> && !std::is_same_v<T, bool>;

class Packer {
public:
    Packer() = default;
    Packer(const Packer&) = delete;
    Packer& operator=(const Packer&) = delete;
    virtual ~Packer() = default;

    template <Number T>
    void put(T value) {
        write({reinterpret_cast<const char*>(&value), sizeof value});
    }
    // Seven bits to a byte.
    void put_count(std::uint64_t count);
    template <Number T>
    void put_array(std::span<const T> values) {
        put_count(values.size());
        write({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    }
    void put_text(const std::optional<std::string>& text);
    void put_stats(const protocol::JobStats& stats);

private:
    virtual void write(std::string_view bytes) = 0;
    virtual std::string_view converted(const std::string& text) const { return text; }
};

class Unpacker {
public:
    Unpacker() = default;
    Unpacker(const Unpacker&) = delete;
    Unpacker& operator=(const Unpacker&) = delete;
    virtual ~Unpacker() = default;

    template <Number T>
    T get() {
        T value{};
        read({reinterpret_cast<char*>(&value), sizeof value});
        return value;
    }
    std::uint64_t get_count(std::uint64_t most = UINT64_MAX);
    bool get_flag() { return get_count(1) == 1; }
    template <typename Values>
    void get_array(Values& values) {
        fill(values, get_count());
    }
    std::optional<std::string> get_text();
    std::string get_required_text();
    protocol::JobStats get_stats();

    virtual Error malformed() const = 0;

protected:
    // Returns empty bytes at the end.
    virtual std::string_view more() = 0;
    virtual const char* converted(const std::string& text) const = 0;

private:
    void read(std::span<char> bytes);

    // Grows as the bytes come, so that a false count allocates nothing.
    template <typename Values>
    void fill(Values& values, std::uint64_t count) {
        values.clear();
        while (values.size() < count) {
            const std::size_t have = values.size();
            values.resize(have + std::min<std::uint64_t>(count - have, 64 * kKiB));
            read({reinterpret_cast<char*>(&values[have]),
                  (values.size() - have) * sizeof values[0]});
        }
    }

    std::string_view unread_;
};

// ---- For the caller

class Request final : public Packer {
public:
    Request();

    // In the current memory context. Any number of calls may share it.
    Parameter parameter() const;

private:
    void write(std::string_view bytes) override { bytes_ += bytes; }

    std::string bytes_;
};

// Of quarry.FUNCTION(source, columns, request). The columns have their names here.
Call call_of(const Shard& shard, const char* function, std::span<const std::string> columns,
             const Parameter& request);
// Of any function of the shard's, which is written as in "f($1::int4)".
std::string query_for(std::string_view call);

class Answer final : public Unpacker {
public:
    Answer(Calls& calls, std::size_t call, const Shard& shard)
        : calls_(calls), call_(call), shard_(shard) {}

    const Shard& shard() const { return shard_; }
    Error malformed() const override;

private:
    std::string_view more() override;
    const char* converted(const std::string& text) const override;

    Calls& calls_;
    std::size_t call_;
    const Shard& shard_;
    std::string chunk_;
};

// Calls that have been started, and their answers, which may be read in any order.
class Exchange {
public:
    explicit Exchange(std::span<const Call> calls, int fetch_rows = 64);

    std::deque<Answer>& answers() { return answers_; }
    void close() { calls_.close(); }

private:
    Calls calls_;
    std::deque<Answer> answers_;
};

// ---- For the shard

class Received final : public Unpacker {
public:
    // Throws for a request of another format.
    explicit Received(Datum request);

    Error malformed() const override;

private:
    std::string_view more() override { return std::exchange(bytes_, {}); }
    const char* converted(const std::string& text) const override;

    std::string_view bytes_;
};

// The arguments (source, columns, request).
struct Arguments {
    // Throws unless there are so many columns.
    Arguments(pg::Call& call, std::size_t least_columns);

    Oid source;
    std::vector<std::string> columns;
    Received request;
};

// The result of a function that returns SETOF bytea.
class Reply final : public Packer {
public:
    // In chunks, which spill past work_mem.
    explicit Reply(const pg::Call& call);
    // All in the one value that done() returns.
    Reply() = default;

    // What the function then returns.
    Datum done();

private:
    void write(std::string_view bytes) override;
    std::string_view converted(const std::string& text) const override;
    void flush();

    FunctionCallInfo chunks_ = nullptr;
    std::string bytes_;
};

}  // namespace quarry::shards
