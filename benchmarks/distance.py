"""A relay on loopback that makes a server seem far away."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tests.support.servers import free_port


async def _carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    loop, queue = asyncio.get_running_loop(), asyncio.Queue(64)

    async def deliver() -> None:
        while (item := await queue.get())[1]:
            await asyncio.sleep(max(0, item[0] - loop.time()))
            sink.write(item[1])
            await sink.drain()
        sink.close()

    delivering = asyncio.create_task(deliver())
    with suppress(OSError):
        while data := await source.read(1 << 20):
            await queue.put((loop.time() + delay, data))
    await queue.put((0, b""))
    with suppress(OSError):
        await delivering


@contextmanager
def far_away(url: str, round_trip: float) -> Iterator[str]:
    real, port, loop = urlsplit(url).port, free_port(), asyncio.new_event_loop()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        back, on = await asyncio.open_connection("127.0.0.1", real, limit=1 << 20)
        await asyncio.gather(
            _carry(reader, on, round_trip / 2), _carry(back, writer, round_trip / 2)
        )

    server = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", port, limit=1 << 20))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield url.replace(f":{real}/", f":{port}/")
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
