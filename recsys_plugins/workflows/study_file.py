"""The keys of a study's YAML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from recsys_plugins.console import logger
from recsys_plugins.data.database import as_database
from recsys_plugins.data.loading import DEFAULT_DATASET
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL, PRESETS
from recsys_plugins.errors import UserError
from recsys_plugins.settings import DEFAULT_SEED, MAX_SEED, CommaList, Settings, read_yaml, validate
from recsys_plugins.store.records import HYBRID, MAX_NAME, is_usable_name
from recsys_plugins.urls import is_url
from recsys_plugins.workflows.jobs import MAX_JOBS, ModelReference
from recsys_plugins.workflows.tuning import DEFAULT_TRIALS


def _dotted(values: Any) -> Any:
    """Turn nested settings such as `{"BPR": {"epochs": 5}}` into dotted ones: `{"BPR.epochs": 5}`."""
    if not isinstance(values, Mapping):
        return {} if values is None else values
    dotted: dict[str, Any] = {}
    for key, value in values.items():
        nested = "." not in str(key) and isinstance(value, Mapping)
        dotted |= {f"{key}.{name}": inner for name, inner in value.items()} if nested else {key: value}
    return dotted


DottedSettings = Annotated[dict[str, Any], BeforeValidator(_dotted)]


class StudyDataset(Settings):
    """One dataset of a study, which is a column of its table. A name or path alone stands for `{dataset: ...}`."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    dataset: str | Path | pd.DataFrame = Field(description="As for --dataset.")
    name: str | None = Field(None, description="The column's heading. By default, the dataset's name.")
    protocol: str | None = Field(None, description="A protocol for this dataset, in place of the study's.")
    settings: DottedSettings = Field({}, description="Settings for this dataset, which override the study's.")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping) else {"dataset": value}

    @property
    def heading(self) -> str:
        if self.name:
            return self.name
        name = "dataframe" if isinstance(self.dataset, pd.DataFrame) else Path(self.dataset).stem
        name = database.name if (database := as_database(self.dataset)) else name
        # A file such as `shop/dataset.yaml` is named after its folder.
        name = Path(str(self.dataset)).resolve().parent.name if name == "dataset" else name
        return f"{name} {Path(self.protocol).stem}" if self.protocol else name


class StudyModel(Settings):
    """One model of a study, which is a row of its table. A name or a class alone stands for `{model: ...}`."""

    model: ModelReference = Field(description="A name, `path/to/file.py:Class` or a class.")
    name: str | None = Field(None, description="The name of the row and of its runs. By default, the model's.")
    settings: dict[str, Any] = Field(
        {}, description="This row's settings. They override the study's, and are not searched."
    )
    space: dict[str, Any] | str | Path | None = Field(
        None, description="A search space in place of the model's, or its file, as for `recsys tune --space`."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping) else {"model": value}

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        if name is not None and not is_usable_name(name := name.strip()):
            raise ValueError(f"give a name of 1 to {MAX_NAME} printable characters, other than {HYBRID}")
        return name


class StudyFile(Settings):
    """What a study runs and shows: its datasets, models, metrics, number of trials and seeds."""

    datasets: Annotated[list[StudyDataset], CommaList] = Field(
        [StudyDataset(dataset=DEFAULT_DATASET)], min_length=1, description="The table's columns."
    )
    protocol: str = Field(DEFAULT_PROTOCOL, description="As for --protocol.")
    models: Annotated[list[StudyModel], CommaList] = Field(min_length=1, description="The table's rows.")
    metrics: Annotated[list[str], CommaList] = Field(
        [],
        description="The metrics that the table shows, such as `recall@20`. By default it shows "
        "`protocol.valid_metric`, which tuning follows in any case.",
    )
    trials: int = Field(
        DEFAULT_TRIALS, ge=0, le=MAX_JOBS, description="The trials for each model on each dataset. 0 or 1 skips tuning."
    )
    seeds: list[Annotated[int, Field(ge=0, le=MAX_SEED)]] = Field(
        [DEFAULT_SEED],
        min_length=1,
        max_length=MAX_JOBS,
        description="How many seeds, counted up from 2020, or a list of them.",
    )
    settings: DottedSettings = Field({}, description="The keys of --set. A model's setting is then not searched.")

    @field_validator("seeds", mode="before")
    @classmethod
    def _seeds_from_count(cls, seeds: Any) -> Any:
        if type(seeds) is not int:
            return seeds
        if not 1 <= seeds <= MAX_JOBS:
            raise ValueError(f"give a number of seeds from 1 to {MAX_JOBS:,}, or a list such as [1, 2, 3]")
        return list(range(DEFAULT_SEED, DEFAULT_SEED + seeds))

    @model_validator(mode="after")
    def _refuse_duplicates(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is listed twice")
        headings = [dataset.heading for dataset in self.datasets]
        if twice := [heading for heading in headings if headings.count(heading) > 1]:
            raise ValueError(f"two datasets are called '{twice[0]}'. Write one as {{dataset: ..., name: ...}}")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a study's file. Relative paths in it are looked for beside it first, then in the working directory."""
        if not path.is_file():
            raise UserError(f"The study file {path} does not exist.")
        plan = validate(cls, read_yaml(path), "study")
        logger.info(f"Read the study from {path}.")

        def beside(name: Any) -> str:
            return str(path.parent / name) if not is_url(name) and (path.parent / name).exists() else str(name)

        def protocol(name: str) -> str:
            return name if name.lower() in PRESETS else beside(name)

        def model(entry: StudyModel) -> StudyModel:
            file, _, class_name = str(entry.model).rpartition(":")
            paths = {"model": f"{beside(file)}:{class_name}"} if file.endswith(".py") else {}
            paths |= {"space": beside(entry.space)} if isinstance(entry.space, str) else {}
            return entry.model_copy(update=paths)

        def dataset(entry: StudyDataset) -> StudyDataset:
            paths = {"dataset": beside(entry.dataset), "protocol": entry.protocol and protocol(entry.protocol)}
            return entry.model_copy(update=paths)

        datasets, models = [dataset(entry) for entry in plan.datasets], [model(entry) for entry in plan.models]
        return plan.model_copy(update={"datasets": datasets, "protocol": protocol(plan.protocol), "models": models})
