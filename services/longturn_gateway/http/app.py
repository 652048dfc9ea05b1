"""Puts the routes together, and turns every failure into a problem document."""

import functools
import logging

from aiohttp import web
from aiohttp.typedefs import Handler

from longturn.engine.apply import NoSuchJob
from longturn.engine.submissions import NotAccepted
from longturn.service.errors import Busy, Unavailable
from longturn.service.probes import Probes
from longturn.store.faults import Faulty
from longturn_gateway import console
from longturn_gateway.context import Gateway
from longturn_gateway.http import cors, openapi
from longturn_gateway.http.access import Access
from longturn_gateway.http.problems import Refused
from longturn_gateway.http.routing import EXTRA_HEADERS
from longturn_gateway.routes import (
    commands,
    deliveries,
    forks,
    lists,
    memory,
    overview,
    owners,
    queries,
    schedules,
    signals,
    triggers,
    writes,
)

log = logging.getLogger(__name__)

ROUTES = [*commands.routes, *queries.routes, *lists.routes, *deliveries.routes, *writes.routes]
ROUTES += [*schedules.routes, *triggers.routes, *signals.routes, *owners.routes, *overview.routes]
ROUTES += [*forks.routes, *memory.routes]


def build(gateway: Gateway, probes: Probes) -> web.Application:
    app = web.Application(middlewares=[_as_problem])
    access = Access(gateway.settings, gateway.engine)
    for route in ROUTES:
        # A file's name may contain braces, which aiohttp's default pattern would not match.
        path = route.path.replace("{name}", "{name:[^/]+}").replace("{path}", "{path:.+}")
        app.router.add_route(route.method, path, functools.partial(route.serve, gateway, access))
    app.add_routes(probes.routes())
    app.add_routes(console.routes())
    app.add_routes(openapi.routes(ROUTES))
    app.on_response_prepare.append(_add_headers)
    cors.allow(app, gateway.settings.origins)
    return app


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(request.get(EXTRA_HEADERS, {}))
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers.setdefault("Cache-Control", "no-store")


@web.middleware
async def _as_problem(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refused as refused:
        return refused.response()
    except NotAccepted as why:
        return Refused.by_rule(why.refusal).response()
    except NoSuchJob as missing:
        return Refused(404, "job_not_found", f"There is no job {missing}.").response()
    except Faulty as outage:
        return Refused(503, "unavailable", str(outage.fault)).response()
    except Busy:
        detail = "The gateway has no memory for this just now (LONGTURN_IN_FLIGHT_MEGABYTES)."
        return Refused(503, "busy", f"{detail} Try again shortly.").response()
    except Unavailable as outage:
        detail = f"{outage.dependency} is unavailable. Try again shortly."
        return Refused(503, "unavailable", detail).response()
    except web.HTTPClientError as error:
        detail = f"{error.reason}: {request.method} {request.path[:200]}"
        response = Refused(error.status, "route_not_found", detail).response()
        if allowed := error.headers.get("Allow"):
            response.headers["Allow"] = allowed
        return response
    except (web.RequestPayloadError, ConnectionError):
        return Refused(400, "invalid_json", "The body could not be read.").response()
    except web.HTTPException:
        raise
    except Exception:
        log.exception("request_failed", extra={"method": request.method})
        return Refused(500, "internal", "The gateway failed. Its log says where.").response()
