"""Long lists of built-in values are digested in bulk, and every edit must still show."""

import pytest

from fuel_stream.fingerprint import describe


def chats(last):
    return [[{"role": "user", "content": f"text {n}"}] for n in range(2000)] + [last]


def test_every_value_and_type_counts():
    lasts = [1, 1.0, True, "1", b"1", [1], (1,), {1: 1}, {1}, range(1, 2), 2**70, "\ud800", 0.0]
    lasts += [-0.0, None, bytearray(b"1"), {"a": 1, "b": 2}, {"b": 2, "a": 1}, [[1]], [(1,)]]
    for make in (chats, lambda last: [0] * 2000 + [last]):
        found = [describe(make(last)) for last in lasts]
        assert not any(each.unknown for each in found)
        assert len({repr(each.facts) for each in found}) == len(lasts)


def test_equal_rows_are_equal_whether_or_not_their_strings_are_shared():
    shared, apart = chats(["word " * 3] * 2), chats(["".join(["word "] * 3) for _ in range(2)])
    assert describe(shared).facts == describe(apart).facts


@pytest.mark.parametrize("shape", ["cycle", "repeated"])
def test_rows_that_would_expand_without_bound_are_described(shape):
    row = [0] * 100_000
    if shape == "cycle":
        row.append(row)
    before = describe([row] * 100_000).facts
    row[0] = 1
    assert describe([row] * 100_000).facts != before
