"""A mock S3 server on loopback, which records what it is asked."""

from contextlib import contextmanager
from dataclasses import dataclass
from threading import Thread
from urllib.parse import parse_qs


@dataclass
class Bucket:
    endpoint: str
    # The method of each request, and the key or the listed prefix that it names.
    requests: list

    def url(self, key, bucket="bucket"):
        return f"s3://{bucket}/{key}?endpoint_override={self.endpoint}&scheme=http&region=us-east-1"


@contextmanager
def serve_bucket(monkeypatch):
    """With credentials, region and endpoint given, the clients look nowhere else."""
    import boto3
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    moto, requests = DomainDispatcherApplication(create_backend_app), []

    def recording(environ, respond):
        key = environ["PATH_INFO"].removeprefix("/bucket").removeprefix("/")
        requests.append((environ["REQUEST_METHOD"], key or parse_qs(environ["QUERY_STRING"]).get("prefix", [""])[0]))
        return moto(environ, respond)

    server = make_server("127.0.0.1", 0, recording, threaded=True)
    Thread(target=server.serve_forever, daemon=True).start()
    endpoint = f"127.0.0.1:{server.port}"
    client = boto3.client("s3", endpoint_url=f"http://{endpoint}")
    client.create_bucket(Bucket="bucket")
    requests.clear()
    try:
        yield Bucket(endpoint, requests)
    finally:
        # moto keeps its objects for as long as the process lives.
        for found in client.list_objects_v2(Bucket="bucket").get("Contents", []):
            client.delete_object(Bucket="bucket", Key=found["Key"])
        server.shutdown()
