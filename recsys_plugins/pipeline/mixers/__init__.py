"""The ways to mix several members' lists into one."""

from typing import Annotated

from pydantic import Field

from recsys_plugins.pipeline.mixers.boosted import Boosted
from recsys_plugins.pipeline.mixers.fusion import Fusion
from recsys_plugins.pipeline.mixers.logistic import Logistic
from recsys_plugins.pipeline.mixers.shares import Shares

# A mixer has `members`, `describe()`, `pruned()` and `mix(lists by member, k, context)`.
Mixer = Annotated[Shares | Fusion | Logistic | Boosted, Field(discriminator="method")]
# Each mixer by the tag under which a bundle saves it.
MIXERS = {"Shares": Shares, "Fusion": Fusion, "Logistic": Logistic, "Boosted": Boosted}
