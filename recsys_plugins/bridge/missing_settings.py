"""Name the setting that a model's own code has failed for lack of."""

from collections.abc import Iterator
from contextlib import contextmanager

from recsys_plugins.bridge.config import Config, stock_defaults
from recsys_plugins.bridge.loaders import require_negatives
from recsys_plugins.errors import UserError


@contextmanager
def explain_missing_settings(config: Config) -> Iterator[None]:
    """Turn an error of the model that is built or trained in this block into a UserError, if a setting explains it.

    RecBole's Config gives None for a key that nobody set. That cannot be refused in advance, because many models read
    optional keys, as in `config["size"] or 32`. Nor does a model declare whether it reads sampled negatives.
    """
    try:
        yield
    except KeyError as error:
        if error.args and error.args[0] in (config["NEG_PREFIX"] + config["ITEM_ID_FIELD"], config["LABEL_FIELD"]):
            require_negatives(config)
        raise
    except (TypeError, ValueError, AttributeError, RuntimeError, AssertionError) as error:
        unset, model = _unset_keys(config), config["model"]
        if "None" not in str(error) or not unset:
            raise
        options = " ".join(f"--set {model}.{key}=VALUE" for key in unset)
        reads = ", ".join(f"config['{key}']" for key in unset)
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"{model} reads {reads}, for which no value was given, and then fails with {type(error).__name__}: {cause}"
            f"\nAdd {options}, or put {'that key' if len(unset) == 1 else 'those keys'} in a --config file."
        ) from error


def _unset_keys(config: Config) -> list[str]:
    """Return the keys that a user's model reads and that have no value. RecBole's general keys may be None."""
    read = getattr(config.model_class, "keys_read", ())
    return [key for key in read if key in config and config[key] is None and key not in stock_defaults("overall")]
