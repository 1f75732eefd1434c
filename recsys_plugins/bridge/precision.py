"""Whether training in bfloat16 is faster on this hardware."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` computes in bfloat16 natively, without slow emulation."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
