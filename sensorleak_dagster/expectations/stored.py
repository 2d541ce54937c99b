"""Keeping stored suites whole. GX drops the expectations that it does not know, and passes the rest of the suite.

GX has no plugin hook, so importing this module wraps the two methods by which its store writes and reads every suite.
"""

import json
from typing import Any, Literal

from great_expectations.checkpoint.actions import ValidationAction
from great_expectations.data_context.data_context.abstract_data_context import AbstractDataContext
from great_expectations.data_context.store.expectations_store import ExpectationsStore
from great_expectations.data_context.store.store import Store
from great_expectations.expectations.registry import get_expectation_impl, list_registered_expectation_implementations

from sensorleak_dagster.expectations.base import LeakageExpectation

# A key in the suite's file. GX by itself refuses a key that it does not know, and quotes it.
_MARKER = "import sensorleak_dagster.expectations first"
_gx_serialize, _gx_deserialize = ExpectationsStore.serialize, ExpectationsStore.deserialize


def register_plugin(context: AbstractDataContext) -> None:
    """Make GX import this package whenever it opens the project. Storing a leakage expectation calls this."""
    # A store is the only part of a project's configuration whose module GX imports at once.
    if "sensorleak" not in context.stores:
        context.add_store("sensorleak", {"module_name": __package__, "class_name": PluginLoader.__name__})  # type: ignore[typeddict-item]


class PluginLoader(Store):
    """Stores nothing: see `register_plugin`."""


class RequirePlugin(ValidationAction):
    """Does nothing. Where this package was not imported, GX refuses the checkpoint and quotes this `type`."""

    type: Literal["import sensorleak_dagster.expectations first"] = "import sensorleak_dagster.expectations first"
    name: str = "require the leakage expectations"

    def run(self, checkpoint_result: Any, action_context: Any = None) -> dict[str, Any]:
        return {}


def _serialize(store: ExpectationsStore, value: Any) -> Any:
    text = _gx_serialize(store, value)  # type: ignore[no-untyped-call]
    # GX Cloud takes a mapping, and keeps neither the marker nor a project's stores.
    if store.cloud_mode:
        return text
    suite, ours = json.loads(text), list_registered_expectation_implementations(LeakageExpectation)
    if not any(expectation["type"] in ours for expectation in suite["expectations"]):
        return text
    if store.data_context is not None:
        register_plugin(store.data_context)
    return json.dumps({**suite, _MARKER: True}, indent=2, sort_keys=True)


def _deserialize(store: ExpectationsStore, value: Any) -> Any:
    if isinstance(value, str) and _MARKER in value:
        value = json.loads(value)
        value.pop(_MARKER, None)
        for expectation in value["expectations"]:
            # Raises for one that GX would drop, such as a check of a later release or a user's own subclass.
            get_expectation_impl(expectation["type"])
    return _gx_deserialize(store, value)  # type: ignore[no-untyped-call]


ExpectationsStore.serialize, ExpectationsStore.deserialize = _serialize, _deserialize  # type: ignore[method-assign]
