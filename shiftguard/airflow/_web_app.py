"""Serves our pages in Airflow 3's API server, to whoever is logged in to Airflow."""

import hashlib
from base64 import b64encode
from html import escape
from typing import Annotated, Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.base_auth_manager import COOKIE_NAME_JWT_TOKEN
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import get_user
from airflow.models import DagModel
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jwt import InvalidTokenError

from shiftguard.airflow._link import page_path, server_path
from shiftguard.airflow._pages import page
from shiftguard.airflow._sdk import airflow_is

# Airflow 3.0 and early 3.1 keep the login's token in the browser's local storage, which a link
# does not send. This script lends it to our pages in a cookie, for a few seconds only, since
# logging out would not remove that cookie.
_LENT_TOKEN = "shiftguard_token"
_LEND_TOKEN = f"""
const token = localStorage.getItem("token"), here = document.currentScript.dataset;
const secure = location.protocol === "https:" ? "; secure" : "";
if (token) document.cookie = `{_LENT_TOKEN}=${{token}}; max-age=10; samesite=lax${{secure}}`;
if (document.cookie.includes("{_LENT_TOKEN}=")) location.reload();
else location.replace(here.login);
"""


async def _user_before_3_2(request: Request) -> Any:
    """Airflow's `get_user`, with the cookies that it did not always read."""
    bearer = request.headers.get("Authorization", "").partition(" ")[2]
    token = bearer or request.cookies.get(COOKIE_NAME_JWT_TOKEN) or request.cookies.get(_LENT_TOKEN)
    try:
        return await get_auth_manager().get_user_from_token(token or "")
    except InvalidTokenError:
        raise HTTPException(401) from None


async def _to_login(request: Request, _: Exception) -> Response:
    back = f"{page_path(request.path_params.get('name', ''))}?{request.url.query}"
    login = server_path("/api/v2/auth/login", next=back)
    if airflow_is(3, 2) or _LENT_TOKEN in request.cookies:
        return RedirectResponse(login)
    digest = b64encode(hashlib.sha256(_LEND_TOKEN.encode()).digest()).decode()
    headers = {
        "Content-Security-Policy": f"default-src 'none'; script-src 'sha256-{digest}'",
        "Cache-Control": "no-store",
    }
    script = f'<script data-login="{escape(login)}">{_LEND_TOKEN}</script>'
    return HTMLResponse(f'{script}<a href="{escape(login)}">Log in</a>', 401, headers)


User = Annotated[Any, Depends(get_user if airflow_is(3, 2) else _user_before_3_2)]
# Airflow raises these for a login that is missing or expired, and for one that is invalid.
app = FastAPI(openapi_url=None, exception_handlers={401: _to_login, 403: _to_login})


@app.get("/{name:path}")
def show(name: str, request: Request, user: User) -> Any:
    def may_read(dag_id: str) -> bool:
        team = {"team_name": DagModel.get_team_name(dag_id)} if airflow_is(3, 1) else {}
        return get_auth_manager().is_authorized_dag(
            method="GET",
            access_entity=DagAccessEntity.XCOM,
            details=DagDetails(id=dag_id, **team),
            user=user,
        )

    shown = page(name, request.query_params, may_read)
    return Response(shown.body, shown.status, shown.headers)
