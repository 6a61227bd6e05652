#include "extension/generate/texts.h"

#include "kernels/generate/regex.h"
#include "kernels/generate/text.h"

namespace quarry::generate {
namespace {

constexpr std::int64_t kMaxWords = 100'000;
constexpr std::int64_t kMaxBytes = 1'000'000;

Register made_up(Call& call, Op op, std::size_t capacity, std::string_view data = {}) {
    return call.builder().add({.op = op, .kind = Kind::bytes, .seed = call.seed()}, data, capacity);
}

// So many words, letters or bytes as the call's first two arguments say.
Register counted_out(Call& call, Instruction instruction, std::int64_t limit,
                     std::size_t bytes_each) {
    const Count number = count(call, 0, limit);
    instruction.kind = Kind::bytes;
    instruction.inputs[0] = number.value;
    instruction.seed = call.seed();
    return call.builder().add(
        instruction, {},
        number.most * bytes_each + (instruction.op == Op::bytes ? 0 : kWordsSlack));
}

Register entry(Builder& builder, WordList list, std::uint64_t seed) {
    return builder.table(draw_between(builder, 0, std::ssize(entries(list)) - 1, seed),
                         entries(list));
}

Term spelled_key(Call& call, const Spelling& spelling) {
    return {Type::text, spell(call.builder(), spelling, key_digit(call, spelling.size()))};
}

}  // namespace

Term words(Call& call) {
    return {Type::text, counted_out(call, {Op::words}, kMaxWords, kLongestWord + 1)};
}

Term title(Call& call) {
    return {Type::text,
            counted_out(call, {.op = Op::words, .numbers = {1}}, kMaxWords, kLongestWord + 1)};
}

Term sentence(Call& call) {
    return {Type::text, counted_out(call, {Op::sentence}, kMaxWords, kLongestVocable + 1)};
}
Term letters(Call& call) { return {Type::text, counted_out(call, {Op::letters}, kMaxBytes, 1)}; }
Term bytes(Call& call) { return {Type::bytes, counted_out(call, {Op::bytes}, kMaxBytes, 1)}; }

Term pattern(Call& call) {
    const std::string text = call.constant_text(0);
    if (call.keyed()) return spelled_key(call, Spelling::of_pattern(text));
    return {Type::text, made_up(call, Op::pattern, text.size(), text)};
}

Term regex(Call& call) {
    const Regex regex(letters_of(call.constant_text(0)));
    // This refuses one that is too long, before its places are listed.
    const Register any = made_up(call, Op::regex, regex.most_bytes(), regex.packed());
    return call.keyed() ? spelled_key(call, regex.spelling()) : Term{Type::text, any};
}

Term phone(Call& call) { return {Type::text, made_up(call, Op::phone, kPhoneBytes)}; }
Term uuid(Call& call) { return {Type::uuid, made_up(call, Op::uuid, kUuidBytes)}; }

Term uuid7(Call& call) {
    Builder& builder = call.builder();
    const Term time = call.terms().settled(call.term(0));
    if (!is_moment(time.type)) call.refuse(0, "a date or a timestamp");
    const Register from_1970 =
        builder.combine(Op::add, call.terms().as(time, Type::timestamptz).value,
                        builder.whole((POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * kDay));
    const Register checked = builder.check(from_1970, 0, (std::int64_t{1} << 48) * 1000 - 1,
                                           "uuid7, which counts from 1970");
    return {
        Type::uuid,
        builder.add({Op::uuid, Kind::bytes, {checked, kNoRegister, kNoRegister}, {}, call.seed()},
                    {}, kUuidBytes)};
}

Term first_name(Call& call) {
    return {Type::text, entry(call.builder(), WordList::first_names, call.seed())};
}
Term last_name(Call& call) {
    return {Type::text, entry(call.builder(), WordList::last_names, call.seed())};
}
Term city(Call& call) { return {Type::text, entry(call.builder(), WordList::cities, call.seed())}; }

// A founder or a place, then a trade or a partner, and in half of the rows a legal form.
Term company(Call& call) {
    Builder& builder = call.builder();
    const auto any = [&](WordList list, std::string_view stream) {
        return entry(builder, list, derive_seed(call.seed(), stream));
    };
    const auto one_of = [&](std::initializer_list<Register> options, std::string_view stream) {
        return builder.select(
            draw_between(builder, 0, std::ssize(options) - 1, derive_seed(call.seed(), stream)),
            options);
    };
    const Register space = builder.text(" ");
    const Register founder = any(WordList::last_names, "founder");
    const Register trade = builder.join(space, any(WordList::trades, "trade"));
    const Register name =
        one_of({builder.join(founder, trade), builder.join(any(WordList::cities, "place"), trade),
                builder.join(builder.join(founder, builder.text(" & ")),
                             any(WordList::last_names, "partner"))},
               "name");
    return {
        Type::text,
        one_of({name, builder.join(builder.join(name, space), any(WordList::legal_forms, "form"))},
               "ending")};
}

Term email(Call& call) {
    Builder& builder = call.builder();
    const auto name = [&](std::size_t i, WordList list, std::string_view stream) {
        return call.has(i) ? call.text(i) : entry(builder, list, derive_seed(call.seed(), stream));
    };
    const Register first = name(0, WordList::first_names, "first");
    const Register last = name(1, WordList::last_names, "last");
    return {Type::text,
            builder.add({Op::email, Kind::bytes, {first, last, kNoRegister}, {}, call.seed()}, {},
                        builder.capacity(first) + builder.capacity(last) + kEmailBytes)};
}

}  // namespace quarry::generate
