import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from recsys_plugins.errors import UserError
from recsys_plugins.models.text import DEFAULT_ENCODER, centred, text_vectors
from recsys_plugins.testing import planted_data
from tests.helpers import clustered_events, query_of, split_of
from tests.models.fitting import fit, valid_ndcg, with_titles


def test_a_plain_transformer_is_mean_pooled(tiny_encoder):
    from transformers import AutoModel, AutoTokenizer

    texts = ["music", "", "cooking guide story", "music", "  "]
    vectors = text_vectors(texts, tiny_encoder)
    model, tokenizer = AutoModel.from_pretrained(tiny_encoder), AutoTokenizer.from_pretrained(tiny_encoder)
    for row in (0, 2, 3):
        states = model(input_ids=torch.tensor([tokenizer.encode(texts[row])])).last_hidden_state
        np.testing.assert_allclose(vectors[row], states[0].mean(dim=0).detach(), atol=1e-5)
    assert not vectors[[1, 4]].any()


def test_the_default_encoder_knows_what_is_alike():
    titles = ["Galaxy Wars. Sci-Fi", "Alien Planet. Sci-Fi", "A June Wedding. Romance", "First Kiss. Romance"]
    vectors = centred(text_vectors(titles, DEFAULT_ENCODER), 8)
    assert np.argsort(-vectors @ vectors.T, axis=1)[:, 1].tolist() == [1, 0, 3, 2]


def test_only_new_texts_and_changed_encoders_are_encoded(tiny_encoder, capsys):
    shutil.copytree(tiny_encoder, "copy")
    first = text_vectors(["music guide", "football"], "copy")
    assert "Encoding 2 texts" in capsys.readouterr().err
    np.testing.assert_array_equal(text_vectors(["football", "music guide"], "copy"), first[::-1])
    assert capsys.readouterr().err == ""
    text_vectors(["football", "story"], "copy")
    assert "Encoding 1 texts" in capsys.readouterr().err
    Path("copy/model.safetensors").touch()
    text_vectors(["football", "story"], "copy")
    assert "Encoding 2 texts" in capsys.readouterr().err


def test_an_encoder_without_a_padding_token_gives_each_text_its_own_vector():
    from transformers import GPT2Config, GPT2Model, GPT2Tokenizer

    model = GPT2Model(GPT2Config(vocab_size=4, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)).eval()
    model.save_pretrained("gpt")
    tokenizer = GPT2Tokenizer(vocab={"<|endoftext|>": 0, "a": 1, "b": 2, "c": 3}, merges=[])
    tokenizer.save_pretrained("gpt")
    assert tokenizer.pad_token is None
    for vector, tokens in zip(text_vectors(["a", "abcb"], "gpt"), [[1], [1, 2, 3, 2]], strict=True):
        last_state = model(input_ids=torch.tensor([tokens])).last_hidden_state[0]
        np.testing.assert_allclose(vector, last_state.mean(dim=0).detach(), atol=1e-5)


def test_each_revision_of_a_hub_model_has_its_own_vectors(tiny_encoder, tmp_path, monkeypatch):
    from transformers import AutoModel

    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository, old, new = tmp_path / "models--shop--titles", "a" * 40, "b" * 40
    for commit in (old, new):
        shutil.copytree(tiny_encoder, repository / "snapshots" / commit)
    AutoModel.from_config(AutoModel.from_pretrained(tiny_encoder).config).save_pretrained(
        repository / "snapshots" / new
    )
    (repository / "refs").mkdir()
    for commit in (old, new):
        (repository / "refs" / "main").write_text(commit)
        expected = text_vectors(["music"], str(repository / "snapshots" / commit))
        np.testing.assert_array_equal(text_vectors(["music"], "shop/titles"), expected)
    pinned = text_vectors(["music"], f"shop/titles@{old}")
    np.testing.assert_allclose(pinned, text_vectors(["music"], tiny_encoder), atol=1e-5)
    assert not np.allclose(pinned, expected, atol=0.01)


def test_encoding_draws_no_random_numbers(tiny_encoder):
    before = torch.get_rng_state()
    text_vectors(["astronomy astronomy"], tiny_encoder)
    assert torch.equal(before, torch.get_rng_state())


def test_a_folder_without_a_model_is_named():
    Path("empty").mkdir()
    with pytest.raises(UserError, match="'empty' could not be loaded"):
        text_vectors(["music"], "empty")


def test_a_damaged_cache_is_named(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("RECSYS_CACHE", str(tmp_path))
    text_vectors(["music"], tiny_encoder)
    next(tmp_path.rglob("*.sqlite")).write_text("not a database" * 100)
    with pytest.raises(UserError, match="Delete it"):
        text_vectors(["music"], tiny_encoder)


def test_centring_keeps_angles_and_zero_rows():
    vectors = np.random.default_rng(0).normal(5, 1, (6, 4)) * np.array([0, 1, 1, 1, 0, 1])[:, None]
    result, present = centred(vectors, 7), [1, 2, 3, 5]
    spread = vectors[present] - vectors[present].mean(axis=0)
    spread /= np.linalg.norm(spread, axis=1, keepdims=True)
    np.testing.assert_allclose(result[present] @ result[present].T, spread @ spread.T, atol=1e-6)
    assert result.shape == (6, 7) and not result[[0, 4]].any()


def test_new_items_are_scored_by_a_ridge_on_the_trained_ones(tiny_encoder):
    split = split_of(planted_data(), "cold-items")
    trained = fit("ContentBased", split, text_encoder=tiny_encoder, embedding_size=8, regularization=2)
    vectors, sold = centred(text_vectors(split.items.texts, tiny_encoder), 8), trained.dataset.popularity > 0
    query = trained.dataset.query(np.array([3]))
    chosen = query.history.matrix(len(vectors)).toarray()[0]
    regression = Ridge(alpha=2 * sold.sum() / 8, fit_intercept=False).fit(vectors[sold], chosen[sold])
    np.testing.assert_allclose(trained.scores(query)[0], regression.predict(vectors), atol=1e-5)
    assert valid_ndcg("ContentBased", split, text_encoder=tiny_encoder) > 1.5 * valid_ndcg("Random", split)


def test_items_without_text(tiny_encoder):
    data = planted_data()
    split = split_of(with_titles(data, data.items.frame["title"].where(data.items.frame["topic"] != "music")))
    trained = fit("ContentBased", split, text_encoder=tiny_encoder)
    assert f"{split.items.texts[1:].count('')} of {len(split.item_ids)} items have no text" in trained.model.notes[0]
    scores = trained.scores(query_of(split, history=["i3"]))[0, 1:]
    assert np.corrcoef(scores, trained.dataset.popularity[1:])[0, 1] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("data", [clustered_events(), with_titles(planted_data(), "music")])
def test_data_without_telling_text_is_refused(data, tiny_encoder):
    with pytest.raises(UserError, match="needs item text"):
        fit("ContentBased", split_of(data), text_encoder=tiny_encoder)
