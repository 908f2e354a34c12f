"""The link from a task in Airflow's web page to its report, which `_plugin` serves."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlencode, urlsplit

from airflow.providers.common.compat.sdk import BaseOperatorLink, conf
from airflow.providers.common.compat.version_compat import AIRFLOW_V_3_0_PLUS

URL_PREFIX = "/shiftguard"
#: The XCom key of the folder that holds the task's report.
FOLDER_KEY = "shiftguard_folder"


class ReportLink(BaseOperatorLink):
    name = "Shift report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        base_url = conf.get("api" if AIRFLOW_V_3_0_PLUS else "webserver", "base_url", fallback="")
        task = {
            "dag_id": ti_key.dag_id,
            "run_id": ti_key.run_id,
            "task_id": ti_key.task_id,
            "map_index": -1 if ti_key.map_index is None else ti_key.map_index,
        }
        # Without a host, the link holds under whatever name the user reached the server.
        return f"{urlsplit(base_url).path.rstrip('/')}{URL_PREFIX}/report?{urlencode(task)}"
