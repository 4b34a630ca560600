"""The base of every group of settings. One class is the Python argument, the flags and the stored JSON."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from bodeb.support.errors import BodebError, did_you_mean

# In no group, since groups are stored with a model, and a model must not be able to vouch for itself.
TRUST_FLAG, TRUST_VARIABLE = "--trust-remote-code", "BODEB_TRUST_REMOTE_CODE"


def describe_invalid(error: ValidationError) -> str:
    """Pydantic's findings as one line, without its links and type codes."""
    findings = []
    for finding in error.errors():
        place = ".".join(str(part) for part in finding["loc"])
        message = finding["msg"].removeprefix("Value error, ")
        findings.append(f"{place}: {message} (got {finding['input']!r})" if place else message)
    return "; ".join(findings)


class Settings(BaseModel):
    """Typed, frozen and validated. The docstring under a field is its flag's help."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise BodebError(describe_invalid(error)) from None

    @classmethod
    def names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def taken_from(cls, values: Mapping[str, Any]) -> Self:
        """From those of the values that are this group's."""
        return cls(**{name: values[name] for name in cls.names() if name in values})


def grouped(values: Mapping[str, Any], *groups: type[Settings]) -> list[Any]:
    """Keyword arguments, as one of each group. Any that is in no group is an error."""
    known = [name for group in groups for name in group.names()]
    for name in values.keys() - known:
        raise BodebError(f"there is no setting {name!r}.{did_you_mean(name, known)}")
    return [group.taken_from(values) for group in groups]
