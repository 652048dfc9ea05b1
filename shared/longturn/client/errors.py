"""The one error that the clients raise."""


class ClientError(Exception):
    """The gateway refused a request, or could not be reached.

    `code` is stable, and `field` names the one at fault, if any. With no reply, `status` is None.
    """

    def __init__(self, status: int | None, code: str, detail: str, field: str | None = None):
        super().__init__(status, code, detail, field)
        self.status = status
        self.code = code
        self.detail = detail
        self.field = field

    def __str__(self) -> str:
        return self.detail

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later."""
        return self.code == "unreachable" or self.status in (502, 503, 504)
