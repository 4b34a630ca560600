"""The libraries that only the servers need."""

from importlib.util import find_spec

from bodeb.support.errors import BodebError


def require_serve_extra(command: str) -> None:
    if missing := [name for name in ("fastapi", "uvicorn", "prometheus_client") if find_spec(name) is None]:
        raise BodebError(
            f"`bodeb {command}` needs the serve extra, and {missing[0]} is not installed. "
            "In bodeb's clone, run: pip install '.[serve]'"
        )
