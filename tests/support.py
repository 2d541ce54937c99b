"""Helpers that tests share."""

import os

import numpy as np
import pytest

from sensorleak_dagster import Policy, audit


def skip_unless_ci(reason):
    """CI provides everything, so there a skip would hide a test."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def fifth(frame):
    """Rows 4, 9, 14, … are test, and the rest train."""
    return frame.assign(split=np.where(np.arange(len(frame)) % 5 == 4, "test", "train"))


def finding(check, data, **policy):
    """Run one check."""
    return audit(data, Policy(**policy), checks=[check])[check]


def local_spark():
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    return (
        SparkSession.builder.master("local[2]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", "2")
        # Not UTC, so that a dependence on the session's zone would show.
        .config("spark.sql.session.timeZone", "America/New_York")
        .getOrCreate()
    )
