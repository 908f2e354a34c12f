"""Adds the users of test_scheduler.py to the FAB auth manager's tables.

The `outsider` is a viewer who may read only one DAG.
"""

import json
import os
from pathlib import Path

from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

ROLES = {"admin": "Admin", "maria": "Op", "outsider": "OneDag"}

with get_application_builder() as builder:
    security = builder.sm
    security.sync_roles()
    one_dag = security.add_role("OneDag")
    for permission in security.find_role("Viewer").permissions:
        if permission.resource.name != "DAGs" or permission.action.name == "menu_access":
            security.add_permission_to_role(one_dag, permission)
    security.add_permission_to_role(one_dag, security.create_permission("can_read", "DAG:approved"))
    passwords = {name: f"{name}-word" for name in ROLES}
    for name, role in ROLES.items():
        email = f"{name}@example.invalid"
        security.add_user(name, name, "", email, security.find_role(role), passwords[name])
    Path(os.environ["AIRFLOW_HOME"], "passwords.json").write_text(json.dumps(passwords))
