import great_expectations as gx
import pytest


@pytest.fixture
def context():
    return gx.get_context(mode="ephemeral")


@pytest.fixture
def frames(context):
    """The batch definition for pandas frames."""
    return (
        context.data_sources.add_pandas("pandas")
        .add_dataframe_asset("frame")
        .add_batch_definition_whole_dataframe("all")
    )


@pytest.fixture
def validate(frames):
    """Validate an expectation or a suite on a pandas frame."""
    return lambda what, frame, **options: frames.get_batch({"dataframe": frame}).validate(what, **options)
