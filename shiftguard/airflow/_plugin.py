"""Mounts our pages in Airflow's own web server, behind its login, and registers the macros.

Airflow finds it by the `airflow.plugins` entry point, and loads it in every process. So whatever
only the web server needs is imported on the first request.
"""

from __future__ import annotations

from typing import Any

from shiftguard.airflow._alerts import email_alert, slack_alert
from shiftguard.airflow._link import URL_PREFIX, page_path
from shiftguard.airflow._sdk import AirflowPlugin, airflow_is


async def _asgi_app(scope: Any, receive: Any, send: Any) -> None:
    from shiftguard.airflow._web_app import app

    await app(scope, receive, send)


def _flask_blueprint() -> Any:
    from flask import Blueprint, Response, redirect, request

    blueprint = Blueprint("shiftguard", __name__, url_prefix=URL_PREFIX)

    @blueprint.get("/", defaults={"name": ""})
    @blueprint.get("/<name>")
    def show(name: str) -> Any:
        from airflow.auth.managers.models.resource_details import DagAccessEntity, DagDetails
        from airflow.www.extensions.init_auth_manager import get_auth_manager

        from shiftguard.airflow._pages import page

        def may_read(dag_id: str) -> bool:
            return get_auth_manager().is_authorized_dag(
                method="GET", access_entity=DagAccessEntity.XCOM, details=DagDetails(id=dag_id)
            )

        if not get_auth_manager().is_logged_in():
            return redirect(get_auth_manager().get_url_login(next_url=request.url))
        shown = page(name, request.args, may_read)
        return Response(shown.body, shown.status, shown.headers)

    return blueprint


class ReportPlugin(AirflowPlugin):
    name = "shiftguard"
    macros = [slack_alert, email_alert]  # noqa: RUF012
    _menu_item = {"name": "Shift gates", "href": page_path("overview"), "category": "Browse"}  # noqa: RUF012
    if airflow_is(3):
        fastapi_apps = [{"name": "shiftguard", "app": _asgi_app, "url_prefix": URL_PREFIX}]
        external_views = [{**_menu_item, "destination": "nav", "category": "browse"}]
    else:
        flask_blueprints = [_flask_blueprint()]
        appbuilder_menu_items = [_menu_item]
