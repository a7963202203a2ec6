import re

import numpy as np
import pytest

from calotype.prompts import Chunk, Embedding, clip_chunks, emphasise
from calotype.prompts.chunks import mentioned

COMMA = 7


def tokenize(text):
    return [COMMA if word == "," else 100 + len(word) for word in re.findall(r"[\w-]+|,", text)]


def counts(prompt, embeddings=()):
    return [chunk.count for chunk in clip_chunks(prompt, tokenize, embeddings)]


def embedding(name, length):
    vectors = np.arange(length * 4, dtype=np.float32).reshape(length, 4) + 1
    return Embedding(name, name, {"clip_l": vectors})


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("", [0]),
        ("a " * 75, [75]),
        ("a " * 76, [75, 1]),
        ("a " * 151, [75, 75, 1]),
        ("a " * 55 + "," + " a" * 20, [56, 20]),
        ("a " * 54 + "," + " a" * 21, [75, 1]),
        ("a " * 60 + "," + " a" * 14 + ",", [75, 1]),
        ("a BREAK b c", [1, 2]),
        ("a BREAK", [1]),
        ("a BREAK BREAK b", [1, 0, 1]),
    ],
)
def test_chunk_sizes(prompt, expected):
    assert counts(prompt) == expected


def test_ids_and_weights_line_up():
    (chunk,) = clip_chunks("a (cat:1.5)", tokenize)
    assert chunk.ids(1, 2, 0) == [1, 101, 103, 2] + [0] * 73
    assert chunk.weights().tolist() == [1, 1, 1.5] + [1] * 74
    assert chunk.end == 3
    assert Chunk().ids(1, 2, 2) == [1] + [2] * 76


@pytest.mark.parametrize("word", ["BadHands", "badhands", "embedding:BadHands"])
def test_an_embedding_takes_the_place_of_its_name(word):
    hands = embedding("BadHands", 2)
    (chunk,) = clip_chunks(f"a ({word}:2), badhands-v5", tokenize, [hands])
    spliced = chunk.splice(np.zeros((77, 4), np.float32), "clip_l")
    assert np.array_equal(spliced[2:4], hands.vectors["clip_l"])
    assert spliced.sum() == hands.vectors["clip_l"].sum()
    assert chunk.token_weights == (1, 2, 2, 1, 1)
    assert mentioned(f"a ({word}:2)", ["bad", "BadHands"]) == ["BadHands"]


def test_an_embedding_is_cut_only_if_longer_than_a_chunk():
    assert counts("a " * 70 + "long", [embedding("long", 8)]) == [70, 8]
    assert counts("a long b", [embedding("long", 160)]) == [1, 75, 75, 11]


def test_emphasis_restores_a_solid_mean():
    (chunk,) = clip_chunks("a (cat:1.3)", tokenize)
    encoded = np.random.default_rng(0).normal(-0.1, 1, (77, 768)).astype(np.float32)
    result = emphasise(encoded, chunk.weights())
    assert result.mean() == pytest.approx(encoded.mean(), rel=1e-5)
    assert result[2] / encoded[2] == pytest.approx(1.3 * result[1] / encoded[1], rel=1e-5)


@pytest.mark.parametrize("zero_mean", ["before", "after"])
def test_emphasis_never_divides_by_a_mean_near_zero(zero_mean):
    (chunk,) = clip_chunks("(cat:1.3)", tokenize)
    weights = chunk.weights()[:, None]
    encoded = np.random.default_rng(0).normal(0, 1, (77, 64)).astype(np.float32)
    encoded[1] += 1
    encoded -= (
        encoded.mean() if zero_mean == "before" else (encoded * weights).mean() / weights.mean()
    )
    assert np.array_equal(emphasise(encoded, chunk.weights()), encoded * weights)
