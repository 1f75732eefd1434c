import pytest
import torch

from recsys_plugins.testing import planted_data


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The folder of an untrained DistilBERT that knows the planted data's words."""
    from transformers import DistilBertConfig, DistilBertModel, DistilBertTokenizer

    words = sorted(set(" ".join(planted_data().items.frame["title"]).split()))
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    folder = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(0)
    config = DistilBertConfig(vocab_size=len(vocabulary), dim=32, n_layers=1, n_heads=2, hidden_dim=32)
    DistilBertModel(config).save_pretrained(folder)
    DistilBertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module", autouse=True)
def text_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECSYS_CACHE", str(folder))
        yield folder
