import asyncio

from lifecycle.owners.pulumi_desk import DESK_VARIABLE, Desk, Item
from lifecycle.owners.pulumi_provider import _ask


def test_more_questions_at_once_than_the_sockets_backlog_are_all_answered(tmp_path, monkeypatch):
    """A preview reads all resources side by side."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(DESK_VARIABLE, "desk")

    async def ask_all():
        return await asyncio.gather(*(_ask("read", str(number)) for number in range(200)))

    with Desk([Item(str(number), None, number, print) for number in range(200)]).open_at("desk"):
        assert asyncio.run(ask_all()) == list(map(str, range(200)))
