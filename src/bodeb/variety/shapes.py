"""Replies that are JSON to a schema."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import regex

from bodeb.support.errors import BodebError

_PATTERN_SECONDS = 0.02


def checker(schema: Mapping[str, Any]) -> Callable[[str], bool]:
    """Whether a text fits. An engine's grammar leaves out some keywords, such as `uniqueItems`."""
    import jsonschema
    import referencing.exceptions

    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise BodebError(
            f"the schema is not valid at {error.json_path}: {error.message}. Correct it."
        ) from None

    def pattern(_: object, wanted: str, value: object, __: object) -> Iterator[Exception]:
        """With a time limit, since the schema may be a stranger's."""
        if isinstance(value, str) and not regex.search(wanted, value, timeout=_PATTERN_SECONDS):
            yield jsonschema.ValidationError(wanted)

    kind = jsonschema.validators.extend(kind, {"pattern": pattern})
    validator = kind(schema, registry=referencing.Registry())  # an empty one, so that no `$ref` is fetched

    def fits(text: str) -> bool:
        try:
            return bool(validator.is_valid(json.loads(text)))
        except (ValueError, TimeoutError):
            return False
        except RecursionError:
            raise BodebError("the schema refers to itself without end. Correct its $ref.") from None
        except referencing.exceptions.Unresolvable as error:
            raise BodebError(
                f"the schema refers to {error.ref}, which it does not hold. Put it under $defs."
            ) from None

    return fits


def values_in(text: str) -> dict[str, Any]:
    """Each plain value, by its path, such as `address city`. There are none if the text is not JSON."""

    def leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict | list):
            for name, inner in value.items() if isinstance(value, dict) else enumerate(value, 1):
                yield from leaves(f"{path} {name}".strip(), inner)
        else:
            yield path, value

    try:
        return dict(leaves("", json.loads(text)))
    except ValueError:
        return {}


def content_of(text: str) -> str:
    """Without the names of the fields, which all replies share."""
    return " ".join(map(str, values_in(text).values())) or text
