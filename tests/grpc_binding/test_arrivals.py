import asyncio

from a2a_aio.server.grpc.arrivals import Arrivals


async def test_calls_go_on_when_the_first_of_them_is_cancelled():
    arrivals = Arrivals()
    first, second, third = (asyncio.create_task(arrivals.join()) for _ in range(3))
    await asyncio.sleep(0)
    first.cancel()
    second.cancel()
    done, _ = await asyncio.wait([third, asyncio.create_task(arrivals.join())], timeout=10)
    assert [task.result() for task in done] == [None, None]


async def test_calls_that_never_stop_coming_do_not_hold_the_first_back():
    arrivals = Arrivals()
    async with asyncio.timeout(10), asyncio.TaskGroup() as calls:
        first = calls.create_task(arrivals.join())
        while not first.done():
            last = calls.create_task(arrivals.join())
            await asyncio.sleep(0)
    assert last.done()
