"""Puts a CE far away: a relay on a second loopback address delays all that passes through it."""

import asyncio
import multiprocessing
from contextlib import contextmanager, suppress

FAR = "127.0.0.2"
# The CE tells its clients to come through the relay. Its own daemons do not.
CE_CONFIG = f"BIND_ALL_INTERFACES = false\nTCP_FORWARDING_HOST = {FAR}\nPRIVATE_NETWORK_NAME = far\n"


async def carry(reader, writer, delay):
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            loop.call_later(delay, writer.write, data)
    await asyncio.sleep(delay * 1.1)
    writer.close()


async def serve(port, round_trip, ready):
    async def relay(reader, writer):
        await asyncio.sleep(round_trip)  # the handshake
        with suppress(ConnectionError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(
                carry(reader, far_writer, round_trip / 2), carry(far_reader, writer, round_trip / 2)
            )

    async with await asyncio.start_server(relay, FAR, port, backlog=1000) as server:
        ready.set()
        await server.serve_forever()


@contextmanager
def relay(port, round_trip):
    processes = multiprocessing.get_context("fork")
    ready = processes.Event()
    process = processes.Process(target=lambda: asyncio.run(serve(port, round_trip, ready)))
    process.start()
    try:
        assert ready.wait(30)
        yield
    finally:
        process.kill()
        process.join()
