"""The typed form of conf/config.yaml, which explains each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from kregbayes.errors import InputError


class _Section(BaseModel):
    # A directory or an experiment may have a numeric name, such as 2024.
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Tracking(_Section):
    uri: str | None
    experiment: str = Field(min_length=1)


class Save(_Section):
    model: bool
    estimates: bool
    figures: bool | None


class Settings(_Section):
    dataset: dict[str, Any]
    filter: dict[str, Any]
    stage: Literal["all", "train", "evaluate", "predict", "log"]
    model: str | None
    seed: int = Field(ge=0, lt=2**32)
    output_dir: str | None
    overwrite: bool
    smooth: bool
    forecast: int = Field(ge=0, le=1_000_000)
    validation_share: float = Field(ge=0, le=0.5)
    objective: Literal["validation_nmse", "validation_mse"]
    tune: dict[str, dict[str, Annotated[list[Any], Field(min_length=1)]]] | None
    threads: int = Field(ge=1)
    save: Save
    tracking: Tracking
    resume: bool | str
    report: str | None

    @property
    def trains(self) -> bool:
        return self.stage in ("all", "train")

    @model_validator(mode="after")
    def _check_stage(self) -> Self:
        if self.stage in ("evaluate", "predict") and self.model is None:
            raise InputError(f"stage={self.stage} needs a saved model, as in model=out/model.")
        if self.trains and self.model is not None:
            raise InputError(
                f"stage={self.stage} trains a new model. To use model={self.model}, add "
                "stage=evaluate or stage=predict."
            )
        if self.stage == "train" and (self.forecast or not self.save.model):
            key = "forecast" if self.forecast else "save.model=false"
            raise InputError(f"{key} cannot be used with stage=train, which only saves a model.")
        if self.stage == "log" and self.output_dir is None:
            raise InputError("stage=log needs the directory of the results, as in output_dir=out.")
        return self


def read_settings(config: dict[str, Any]) -> Settings:
    try:
        return Settings.model_validate(config)
    except ValidationError as error:
        first = error.errors()[0]
        raise convert_validation_error(".".join(map(str, first["loc"])), error) from None


def convert_validation_error(key: str, error: ValidationError) -> InputError:
    """Convert pydantic's first validation error for `key` to an InputError."""
    first = error.errors()[0]
    if first["type"] == "value_error":
        return InputError(first["ctx"]["error"])
    if first["type"] == "extra_forbidden":
        return InputError(f"There is no key {key}.")
    if first["type"] == "missing":
        return InputError(f"The key {key} is missing.")
    return InputError(f"{key}={first['input']} is invalid. {first['msg']}.")
