"""The mixers, which combine the lists of a hybrid's members into one list.

To add a mixer, write a class of settings and add it to `Mixer`. Tuning, the command line, settings files and bundles
all take their mixers from there. The class needs the following, some of which `WeightedMixer` provides:

- `method`: a literal field with its name in `--method` and in saved files.
- `members`: the names of the models that it mixes.
- `mix(lists, k, context)`: the mixed lists of k items, from each member's lists.
- `describe()`: a few words for tables and notes.
- `pruned()`: the same mixer without the members that have no effect on its lists.
- `serving_depth(saved_depth)` and `tuning_depth(split)`: how many items of each member's list it reads.
- `proposals(data, folds)`: for each fold, a list of mixers to choose from, made without the users of that fold.
  Each list starts with every member alone, the strongest first, so that a mix has to beat its members and cannot
  win by a tie.
"""

from typing import Annotated, get_args

from pydantic import Field

from recsys_plugins.pipeline.mixers.boosted import Boosted
from recsys_plugins.pipeline.mixers.fusion import Fusion
from recsys_plugins.pipeline.mixers.logistic import Logistic
from recsys_plugins.pipeline.mixers.shares import Shares

Mixer = Annotated[Shares | Fusion | Logistic | Boosted, Field(discriminator="method")]
# Maps each method's name to its class.
METHODS: dict[str, type[Mixer]] = {cls.model_fields["method"].default: cls for cls in get_args(get_args(Mixer)[0])}
# Maps the tag under which a bundle saves a mixer to its class. A tag stays the same if the class is renamed.
MIXERS = {method.capitalize(): cls for method, cls in METHODS.items()}
