import contextlib
from dataclasses import replace

import pytest

from lifecycle.engine.records.resources import load_resource, name_of_resource, save_resource
from lifecycle.kinds.files.resource import file_resource
from lifecycle.state import tables, vault
from lifecycle.state.store import Store


def large(content=b"a", **options):
    return file_resource("/srv/large", content * 20_000, **options)


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path, None)) as store:
        yield store


def test_equal_large_resources_are_hashed_once_and_encrypted_once_in_all_waves(store, monkeypatch):
    encode, encoded = vault._encode, []
    monkeypatch.setattr(vault, "_encode", lambda value: encoded.append(value) or encode(value))
    names = {name_of_resource(store.vault, large())}
    for _ in range(3):
        names.update(save_resource(store.vault, large()) for _ in range(5))
        store.start_run("digest")
    assert len(encoded) == 2
    assert names == {store.vault.name_of(large().to_json())}


def test_large_resources_that_differ_are_kept_apart_and_share_their_content_when_loaded(store, tmp_path):
    elsewhere = replace(large(), payload=large().payload | {"real_path": "/opt/large"})
    resources = [large(), large(mode="0600"), elsewhere, large(b"b")]
    names = [save_resource(store.vault, resource) for resource in resources]
    assert load_resource(store.vault, names[0]).payload == resources[0].payload
    store.start_run("digest")
    with contextlib.closing(Store(tmp_path, None)) as reopened:
        loaded = [load_resource(reopened.vault, name) for name in names]
    assert [resource.to_json() for resource in loaded] == [resource.to_json() for resource in resources]
    assert len({id(resource.payload["content"]) for resource in loaded}) == 2


def test_a_rollback_in_the_same_command_loads_no_second_copy(store):
    name = save_resource(store.vault, resource := large())
    store.start_run("digest")
    assert load_resource(store.vault, name).payload["content"] is resource.payload["content"]


def test_entries_for_one_large_file_share_its_content():
    one, other = (file_resource("/srv/large", b"a" * 100_000, mode=mode) for mode in ("0644", "0640"))
    assert one.payload["content"] is other.payload["content"]


def test_a_large_resource_is_stored_again_after_it_was_deleted(store):
    name = save_resource(store.vault, large())
    store.start_run("digest")
    with store.database.transaction(writing=True) as connection:
        connection.execute(tables.blobs.delete())
    assert save_resource(store.vault, large()) == name
    store.start_run("digest")
    assert load_resource(store.vault, name).payload == large().payload
