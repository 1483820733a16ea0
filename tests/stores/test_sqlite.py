import asyncio
import sqlite3
import stat
from contextlib import closing

import pytest

from a2a_aio import StoreError, UsageError
from a2a_aio.stores import store_for
from a2a_aio.testing import Clock
from tests.stores.records import head_of, save


async def test_the_default_is_a_private_file_in_the_working_directory(connect, tmp_path):
    store = await connect(None)
    await store.write(save())
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    assert modes == dict.fromkeys(["a2a-tasks.db", "a2a-tasks.db-wal", "a2a-tasks.db-shm"], 0o600)


async def test_paths_come_from_the_url_or_the_environment(connect, tmp_path, monkeypatch):
    monkeypatch.setenv("A2A_STORE", "sqlite:///data/from env.db")
    await connect(None)
    await connect(f"sqlite:///{tmp_path}/absolute.db")
    assert (tmp_path / "data/from env.db").exists()
    assert (tmp_path / "absolute.db").exists()


@pytest.mark.parametrize(
    "url", ["tasks.db", "sqlite://tasks.db", "sqlite:///", "sqlite:///:memory:", "ftp://a:secret@b"]
)
def test_a_wrong_url_shows_the_right_forms_and_no_password(url):
    with pytest.raises(UsageError, match="sqlite:///relative") as refusal:
        store_for(url, "chef")
    assert "secret" not in str(refusal.value)


async def test_many_may_create_the_file_at_once(connect):
    stores = await asyncio.gather(*(connect(None) for _ in range(8)))
    await asyncio.gather(*(store.write(save(store.node)) for store in stores))
    assert all([await head_of(stores[0], store.node) for store in stores])


async def test_a_file_that_is_no_database_is_named_and_left_alone(connect, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("soup " * 100)
    with pytest.raises(StoreError, match=r"notes\.txt.*not a database"):
        await connect("sqlite:///notes.txt")
    assert notes.read_text() == "soup " * 100


async def test_a_lock_fails_writes_without_stopping_reads_and_then_passes(connect):
    store = await connect(None, clock=Clock(speed=15))
    await store.write(save())
    with closing(sqlite3.connect("a2a-tasks.db", isolation_level=None)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        write = asyncio.create_task(store.write(save("t2")))
        await asyncio.sleep(0)
        assert await head_of(store, "t1")
        with pytest.raises(StoreError, match="locked"):
            await write
    assert await head_of(store, "t2") is None
    assert await store.write(save("t2"))
