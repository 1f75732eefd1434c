import pytest
import torch

from recsys_plugins.bridge.optimizers import OPTIMIZERS


@pytest.mark.parametrize(("name", "torchs"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_steps_equal_torchs(name, torchs):
    def trained(kind):
        always, sometimes = (torch.linspace(-1, 2, 6).requires_grad_() for _ in range(2))
        optimizer = kind([always, sometimes], lr=0.1, weight_decay=0.3)
        for step in range(5):
            optimizer.param_groups[0]["lr"] = 0.1 / (step + 1)
            optimizer.zero_grad()
            (always.sin() * (sometimes if step % 2 else 1)).sum().backward()
            optimizer.step()
        return torch.cat([always, sometimes])

    assert torch.allclose(trained(OPTIMIZERS[name]), trained(torchs), atol=1e-6)


@pytest.mark.parametrize(("name", "decay"), [("adam", 0.0), ("adam", 0.1), ("adamw", 0.3)])
def test_sparse_gradients_end_where_dense_adam_does(name, decay):
    def trained(kind, sparse):
        torch.manual_seed(0)
        table = torch.nn.Embedding(40, 3, sparse=sparse)
        optimizer = kind(table.parameters(), lr=0.02, weight_decay=decay)
        for step in range(400):
            optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / 400)
            optimizer.zero_grad()
            rows = (torch.rand(3) ** 4 * 39).long()  # some rows in most steps, some rarely, and one never
            (table(rows) * torch.randn(3, 3)).sum().backward()
            optimizer.step()
            if sparse and step in (100, 399):
                optimizer.catch_up()
        return table.weight

    torchs = torch.optim.Adam if name == "adam" else torch.optim.AdamW
    assert torch.allclose(trained(OPTIMIZERS[name], sparse=True), trained(torchs, sparse=False), atol=1e-4)


def test_a_step_leaves_rows_outside_the_batch_alone():
    table = torch.nn.Embedding(5, 3, sparse=True)
    optimizer = OPTIMIZERS["adamw"](table.parameters(), lr=0.1, weight_decay=0.1)
    for row in (1, 3):
        before = table.weight.detach().clone()
        optimizer.zero_grad()
        table(torch.tensor([row])).sum().backward()
        optimizer.step()
        assert (table.weight != before).any(dim=1).nonzero().tolist() == [[row]]
