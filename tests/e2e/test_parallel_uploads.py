"""A quota or a cooldown holds against parallel uploads to several web processes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.support.deployment import make_invalid_sources
from tests.support.installation import API


def test_one_of_twenty_parallel_uploads_is_accepted(installation, backend, request):
    if backend == "postgresql":
        installation.environment["KERNELRANK_DATABASE_URL"] = request.getfixturevalue(
            "postgres"
        ).create_database()
    installation.environment["KERNELRANK_BROKER_URL"] = request.getfixturevalue("redis").url
    with ExitStack() as stack:
        servers = [stack.enter_context(installation.start_server(command="web")) for _ in range(2)]
        staff_token = installation.add_user("staff1@example.edu", "--role=staff")["token"]
        staff = stack.enter_context(servers[0].client(staff_token))
        for index, limits in enumerate(({"quota": 1}, {"quota": None, "cooldown_minutes": 60})):
            staff.patch(API, json=limits).raise_for_status()
            token = installation.add_user(f"student{index}@example.edu")["token"]
            clients = [stack.enter_context(server.client(token)) for server in servers]
            with ThreadPoolExecutor(20) as pool:
                statuses = pool.map(upload, clients * 10)
            assert sorted(statuses) == [202] + [429] * 19


def upload(client):
    return client.post(
        f"{API}/submissions", files=[("files", item) for item in make_invalid_sources().items()]
    ).status_code
