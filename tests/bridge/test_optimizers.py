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
