"""`sensorleak init`: a proposed policy as commented YAML."""

import json
from collections.abc import Sequence

from sensorleak_dagster.cli.audit_files import labelled_files
from sensorleak_dagster.inferring import suggest_policy
from sensorleak_dagster.policy import GOAL_ROLES, Policy

_UNSET = {
    "time": "when each row was measured",
    "entity": "the subject, device or machine that each row is from",
    "target": "the label",
}


def policy_yaml(files: Sequence[str], known: Policy) -> str:
    """JSON's way to write a value is valid YAML, and keeps a name such as `no` or `1.0` text."""
    policy = suggest_policy(files[0] if len(files) == 1 else labelled_files(files, known), known)
    lines = ["# A proposed policy. Check each line, then pass it with --policy."]
    for name, value in (policy.to_dict() or {"split": policy.split}).items():
        reason = f"  # {policy.reasons[name]}" if name in policy.reasons else ""
        lines.append(f"{name}: {json.dumps(value, ensure_ascii=False)}{reason}")
    lines += [f"# {role}: COLUMN  # {meaning}" for role, meaning in _UNSET.items() if not getattr(policy, role)]
    if not policy.goals:
        goals = [goal for goal, role in GOAL_ROLES.items() if getattr(policy, role)] or list(GOAL_ROLES)
        lines.append(f"# generalize_to: [{', '.join(goals)}]  # Keep what the model must work for. A leak then blocks.")
    return "\n".join(lines)
