"""Divide users between bundles for an A/B test. Each bundle in a test is called an arm."""

import math
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Self

from recsys_plugins.errors import UserError

# This lets three arms have the share 0.33 each.
_SUM_TOLERANCE = 0.011


@dataclass(frozen=True)
class TrafficSplit:
    """The option `--split`, which assigns each user to one arm.

    Attributes:
        shares: The share of the users that each arm gets, by the name of its bundle. The first arm is the control.
    """

    shares: dict[str, float]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a split such as "current=0.9,new=0.1". Raise a `UserError` unless its shares add up to 1."""
        shares: dict[str, float] = {}
        for part in text.split(","):
            name, _, number = (piece.strip() for piece in part.partition("="))
            try:
                share = float(number)
            except ValueError:
                share = math.nan
            if not 0 <= share <= 1:
                raise UserError(f"--split needs shares from 0 to 1, as in current=0.5,new=0.5, but got '{part}'.")
            if name in shares:
                raise UserError(f"--split names '{name}' twice. Give each bundle one share.")
            shares[name] = share
        if abs((total := sum(shares.values())) - 1) > _SUM_TOLERANCE:
            raise UserError(f"The shares in --split add up to {total:g}. Make them add up to 1.")
        return cls(shares)

    @cached_property
    def text(self) -> str:
        """The split in the form that `parse` reads."""
        return ",".join(f"{name}={share}" for name, share in self.shares.items())

    @cached_property
    def arms(self) -> list[str]:
        """The names of the bundles that get any users."""
        return [name for name, share in self.shares.items() if share]

    def arm_of(self, user_id: str) -> str:
        """Return the arm of a user or a visitor. It depends only on the id and on the arms' names and shares.

        This is weighted rendezvous hashing. When one arm's share grows at the others' expense, its users all stay.
        The hash must never change, or an upgrade would move users between the arms of a running test.
        """

        def distance(name: str) -> float:
            digest = blake2b(f"{name}={user_id}".encode(), digest_size=6).digest()
            return -math.log((int.from_bytes(digest) + 0.5) / 2**48) / self.shares[name]

        return min(self.arms, key=distance)
