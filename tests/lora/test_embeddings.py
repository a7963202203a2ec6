import numpy as np
import pytest

from calotype import library
from calotype.adapters.lora import embedding_family, open_embedding
from calotype.errors import InputError
from calotype.formats import open_tensors
from calotype.formats.writers import write_safetensors
from calotype.models import open_model
from calotype.models.text import clip_tokenizer
from calotype.prompts import clip_chunks
from calotype.runtime import Runtime
from tests.lora import cases
from tests.support import flow_models, models

TABLE = "text_model.embeddings.token_embedding.weight"


@pytest.mark.parametrize(
    ("family", "names"),
    [
        ("sd1", {"clip_l": "emb_params"}),
        ("sd1", {"clip_l": "<anything>"}),
        ("sd2", {"clip_h": "emb_params"}),
        ("sdxl", {"clip_l": "clip_l", "clip_g": "clip_g"}),
    ],
)
def test_an_embedding_of_two_words_vectors_reads_as_those_words(family, names):
    model, run = open_model(models.checkpoint(family)), Runtime("cpu").run
    ids = list(clip_tokenizer.built_in()("red fox"))
    vectors = {name: model.parts[role].tensors[TABLE].array()[ids] for role, name in names.items()}
    embedding = open_embedding(cases.write(vectors, name="My_Pet-v2"), model)
    spliced = model.text(("a (my_pet-v2:1.3), asleep",), None, (embedding,)).encode(run)
    written = model.text(("a (red fox:1.3), asleep",)).encode(run)
    assert spliced.keys() == written.keys()
    assert all(np.array_equal(spliced[key], written[key]) for key in written)


@pytest.mark.parametrize(
    ("family", "shapes", "made_for", "message"),
    [
        ("sdxl", {"emb_params": (2, 768)}, "sd1", "an embedding for SD1"),
        ("sd1", {"<word>": (1024,)}, "sd2", "an embedding for SD2"),
        ("sd1", {"clip_l": (2, 16), "clip_g": (2, 16)}, "sdxl", "an embedding for SDXL"),
        ("sdxl", {"clip_l": (2, 16), "clip_g": (3, 16)}, "sdxl", "as many for each"),
        ("sd1", {"emb_params": (1025, 16)}, None, "1 to 1,024 vectors"),
        ("sd1", {"emb_params": (0, 16)}, None, "1 to 1,024 vectors"),
        ("sd1", {"emb_params": (1, 16)}, None, "not finite"),
        ("flux1", {"emb_params": (1, 16)}, None, "not an embedding for this model"),
    ],
)
def test_refusals(family, shapes, made_for, message):
    path = cases.write({name: np.full(shape, np.nan, "f2") for name, shape in shapes.items()})
    model = flow_models.model(family) if family == "flux1" else models.checkpoint(family)
    assert embedding_family(open_tensors(path)) == made_for
    with pytest.raises(InputError, match=message):
        open_embedding(path, open_model(model))


def test_an_embedding_answers_to_the_name_that_the_library_lists(tmp_path):
    model = open_model(models.checkpoint("sd1"))
    (tmp_path / "my-pet").mkdir()
    vectors = {"<pet>": np.ones((5, models.TEXT_WIDTH), "f2")}
    path = write_safetensors(tmp_path / "my-pet" / "learned_embeds.safetensors", vectors)
    embedding = open_embedding(path, model)
    for word in (library.examine(path).name, "learned_embeds"):
        (chunk,) = clip_chunks(word, clip_tokenizer.built_in(), [embedding])
        assert chunk.splice(np.zeros((77, models.TEXT_WIDTH), "f4"), "clip_l")[1:6].all()
