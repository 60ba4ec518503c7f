from tests.kit.side_server import server  # noqa: F401
