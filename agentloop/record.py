"""The base of every value that is logged or crosses a process boundary."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Frozen and closed, and NaN and infinity survive JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings", defer_build=True)
