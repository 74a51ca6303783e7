"""The web application, put together."""

from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Security
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from fedlark_cloud.rest import (
    dashboard,
    fleet_routes,
    model_routes,
    output_routes,
    run_routes,
    settings_routes,
)
from fedlark_cloud.rest.access import Access
from fedlark_cloud.rest.errors import documented, handle_errors
from fedlark_cloud.rest.guard import MAX_BODY_BYTES, Guard
from fedlark_cloud.rest.models import Error
from fedlark_cloud.rest.monitor import Monitor
from fedlark_cloud.rest.output_routes import RenderReport
from fedlark_cloud.rest.status_routes import event_routes, open_routes
from fedlark_cloud.runs.queue import RunQueue
from fedlark_cloud.runs.schedules import Schedules
from fedlark_cloud.runs.served import Served


def create_app(queue: RunQueue, monitor: Monitor, access: Access, render_report: RenderReport) -> FastAPI:
    app = FastAPI(
        title="fedlark",
        version=version("fedlark"),
        summary="Run and watch federated learning across wireless edge devices.",
        description="Accuracies are fractions. Energy and radio time are modelled, not measured.",
        docs_url=None,  # FastAPI's viewers load from a CDN.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={429: {"model": Error, "description": "A rate limit was passed."}},
    )
    app.state.access = access
    app.state.events = monitor.events
    app.state.served, app.state.schedules = Served(queue, monitor.fleet), Schedules(queue)
    # Guard checks the token. This dependency only tells OpenAPI which routes need it.
    bearer = HTTPBearer(scheme_name="token", description="The admin token.", auto_error=False)
    guarded = APIRouter(dependencies=[Security(bearer)], responses=documented(401, 403, 422, 503))
    guarded.include_router(run_routes.routes(queue, monitor.events))
    guarded.include_router(settings_routes.routes())
    guarded.include_router(event_routes(queue, monitor, access))
    guarded.include_router(output_routes.routes(queue, monitor.absences, render_report))
    guarded.include_router(fleet_routes.routes(queue, monitor))
    guarded.include_router(model_routes.routes(app.state.served, app.state.schedules))
    for router in (open_routes(queue, monitor), guarded, dashboard.routes(access)):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=dashboard.FILES))
    handle_errors(app)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)  # for chunked bodies
    app.add_middleware(Guard, access=access)
    return app
