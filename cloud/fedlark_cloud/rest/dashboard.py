"""The dashboard's files, and signing in to it."""

from pathlib import Path
from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse

from fedlark_cloud.rest.access import Access

FILES = Path(__file__).parents[1] / "dashboard"
SIGN_IN_PATH = "/sign-in"


def sign_in_page(was_wrong: bool = False) -> Response:
    page = (FILES / "sign-in.html").read_text(encoding="utf-8")
    shown = page.replace('role="alert" hidden', 'role="alert"') if was_wrong else page
    return HTMLResponse(shown, 401, {"WWW-Authenticate": "Bearer"})


def routes(access: Access) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    def sign_in(request: Request, secret: str) -> Response:
        if not access.admits(secret.strip()):
            return sign_in_page(was_wrong=bool(secret))
        response = RedirectResponse("./", 303)
        access.start_session(request, response)
        return response

    @router.get("/")
    async def index() -> Response:
        return FileResponse(FILES / "index.html")

    @router.get(SIGN_IN_PATH)
    async def sign_in_by_link(request: Request, code: str = "") -> Response:
        return sign_in(request, code)

    # The form posts to its page's own address, so that the browser keeps the run named after the #.
    @router.post("/")
    @router.post(SIGN_IN_PATH)
    async def sign_in_by_form(request: Request) -> Response:
        form = parse_qs((await request.body()).decode("latin-1"))
        return sign_in(request, form.get("token", [""])[0])

    @router.post("/sign-out")
    async def sign_out(request: Request) -> Response:
        response = Response(status_code=204)
        access.end_session(request, response)
        return response

    return router
