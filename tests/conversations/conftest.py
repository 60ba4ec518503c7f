from tests.kit.quick_recipes import offline, quick_interpolations  # noqa: F401
from tests.kit.side_server import server  # noqa: F401
