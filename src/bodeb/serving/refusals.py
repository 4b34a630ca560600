"""A request that is turned down, and OpenAI's shape for saying so."""

from typing import Any

from pydantic import ValidationError


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.code, self.param = status, message, code, param

    @staticmethod
    def of_invalid(error: ValidationError) -> "Refusal":
        """The first finding. The value is not quoted, as it may be as large as the body."""
        finding = error.errors(include_input=False, include_url=False)[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in finding["loc"])
        param = place.removeprefix(".") or None
        message = finding["msg"].removeprefix("Value error, ")
        code = "invalid_json" if finding["type"] == "json_invalid" else "invalid_value"
        return Refusal(400, f"{param or 'The request body'}: {message}.", code, param)

    @property
    def body(self) -> dict[str, Any]:
        kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
        kind = "server_error" if self.status >= 500 else kinds.get(self.status, "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}

    @property
    def headers(self) -> dict[str, str]:
        if self.status == 401:
            return {"WWW-Authenticate": "Bearer"}
        return {"Retry-After": "1"} if self.status in (429, 503) else {}
