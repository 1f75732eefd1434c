"""Our users' and items' features as RecBole's fields, for the stock models that read them."""

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType

from recsys_plugins.bridge.dataset import TrainingSet


def declare_features(dataset: TrainingSet) -> dict[str, str]:
    """Fill RecBole's `user_feat` and `item_feat`, and return a mapping from item feature name to RecBole's field.

    Numeric features are already divided into buckets, so every feature is a token or a sequence of tokens. The rating
    and the time are float fields, which RecBole's models do not use as features by default.
    """
    sides = ("user", dataset.uid_field, dataset.users), ("item", dataset.iid_field, dataset.items)
    for side, id_field, table in sides:
        dataset.field2source[id_field] = FeatureSource(f"{side}_id")
        columns = {id_field: torch.arange(dataset.num(id_field))}
        # The prefix keeps a feature such as `rating` or `label` apart from the interaction field of that name.
        fields = {feature.name: f"{side}.{feature.name}" for feature in table.features}
        for feature in table.features:
            field, codes = fields[feature.name], torch.tensor(table.codes[feature.name], dtype=torch.long)
            kind = FeatureType.TOKEN_SEQ if feature.separator else FeatureType.TOKEN
            dataset.set_field_property(field, kind, FeatureSource(side), codes.shape[1])
            dataset.field2id_token[field] = np.arange(feature.size)
            columns[field] = codes if feature.separator else codes[:, 0]
        setattr(dataset, f"{side}_feat", Interaction(columns))
    return fields
