"""A request that is refused, over HTTP or on the bus."""

from http import HTTPStatus

from aiohttp import web

from longturn.core.model.values import encode, repair_text
from longturn.core.rules.draft import Refusal
from longturn.views import Problem

_STATUS = {"missing": 404, "conflict": 409, "invalid": 422}


class Refused(Exception):
    """Becomes a problem document, or a message on `longturn.rejected`."""

    def __init__(self, status: int, code: str, detail: str, field: str | None = None) -> None:
        super().__init__(repair_text(detail))
        self.status = status
        self.code = code
        self.field = field

    @classmethod
    def by_rule(cls, refusal: Refusal) -> "Refused":
        return cls(_STATUS[refusal.kind], refusal.code, refusal.message, refusal.field)

    @classmethod
    def invalid(cls, field: str, problem: str) -> "Refused":
        return cls(422, "invalid_request", f"{field}: {problem}", field)

    def response(self) -> web.Response:
        problem = Problem(
            title=HTTPStatus(self.status).phrase,
            status=self.status,
            detail=str(self),
            code=self.code,
            field=self.field,
        )
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
        return web.Response(
            status=self.status,
            body=encode(problem),
            content_type="application/problem+json",
            headers=headers.get(self.status),
        )
