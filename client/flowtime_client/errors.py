"""The client's exceptions, and which one each error reply raises."""

import httpx
import msgspec


class FlowtimeError(Exception):
    """`code` is stable, and `detail` names the cause and the place."""

    code = "error"

    def __init__(self, detail: str, *, code: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        if code is not None:
            self.code = code


class InvalidInputError(FlowtimeError):
    code = "invalid_input"


class TooLargeError(InvalidInputError):
    code = "too_large"


class NotFoundError(FlowtimeError):
    code = "not_found"


class ConflictError(FlowtimeError):
    code = "conflict"


class UnauthorizedError(FlowtimeError):
    """The bearer token is missing or wrong. With the code `forbidden`, it lacks the right."""

    code = "unauthorized"


class ServiceError(FlowtimeError):
    """The service failed, or what answered is not Flowtime."""

    code = "service_error"


class UnavailableError(ServiceError):
    """The retries ran out. A write may have happened: repeat it with `idempotency_key`."""

    code = "unavailable"
    idempotency_key: str | None = None


class _Problem(msgspec.Struct):
    code: str
    detail: str
    request_id: str | None = None


_BY_STATUS: dict[int, type[FlowtimeError]] = {
    401: UnauthorizedError,
    403: UnauthorizedError,
    404: NotFoundError,
    409: ConflictError,
    413: TooLargeError,
}


def quoted(value: object, limit: int = 80) -> str:
    """A user's value for a message: short, and with control characters escaped."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def error_of(reply: httpx.Response) -> FlowtimeError:
    try:
        problem = msgspec.json.decode(reply.content, type=_Problem)
    except (msgspec.DecodeError, UnicodeError):
        return ServiceError(
            f"{reply.request.url.path} answered {reply.status_code}, and not as Flowtime does: "
            f"{quoted(reply.text)}"
        )
    if reply.is_client_error:
        refusal = _BY_STATUS.get(reply.status_code, InvalidInputError)
        return refusal(problem.detail, code=problem.code)
    in_log = f" (request {problem.request_id})" if problem.request_id else ""
    return ServiceError(problem.detail + in_log, code=problem.code)
