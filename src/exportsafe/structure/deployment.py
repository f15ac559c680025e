"""What an ONNX file records about the target that it was made for."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

METADATA_KEY = "exportsafe.deployment"
FAILED_CHECK = "failed_check"
CHECK_SIZE = 1_000_000  # where no node is named, check n fails by asking for a Reshape to CHECK_SIZE + n
# What a file may take for granted.
FINITE, CHECKS_PASS = "finite values", "checks pass"


@dataclass
class Deployment:
    """`checks[n - 1]` is the message of check number n."""

    target: str = "cpu"
    assumed: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)

    def to_metadata(self) -> dict[str, str]:
        return {} if self == Deployment() else {METADATA_KEY: json.dumps(dataclasses.asdict(self))}

    @classmethod
    def from_metadata(cls, props: Mapping[str, str]) -> Deployment:
        try:
            data = json.loads(props.get(METADATA_KEY, "{}"))
            return cls(**{name: data[name] for name in cls.__dataclass_fields__ if name in data})
        except (ValueError, TypeError) as error:
            raise ValueError(f"the file's {METADATA_KEY} metadata is damaged: {error!r}") from error
