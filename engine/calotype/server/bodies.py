"""What the requests of both APIs share: nulls count as left out, and unknown fields are named."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class Body(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data

    def ignored(self, prefix: str = "") -> Iterator[str]:
        extras = (self.model_extra or {}).items()
        return (prefix + name for name, value in extras if not self.is_harmless(name, value))

    def is_harmless(self, name: str, value: object) -> bool:
        """Whether nothing is lost by leaving out this unknown field."""
        return not value
