"""The checks as Great Expectations. Importing this package registers them with GX."""

from sensorleak_dagster.expectations.generated import *  # noqa: F403
from sensorleak_dagster.expectations.stored import PluginLoader as PluginLoader
from sensorleak_dagster.expectations.stored import RequirePlugin as RequirePlugin
from sensorleak_dagster.expectations.stored import register_plugin as register_plugin
from sensorleak_dagster.expectations.suites import ExpectSplitsToBeLeakFree as ExpectSplitsToBeLeakFree
from sensorleak_dagster.expectations.suites import build_leakage_checkpoint as build_leakage_checkpoint
from sensorleak_dagster.expectations.suites import build_leakage_suite as build_leakage_suite
