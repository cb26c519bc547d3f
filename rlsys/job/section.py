"""What all sections of a job file have in common."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    # A misspelt key must stop the run, or it would train on the default unnoticed.
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)
