"""Lets a plain test drive an `AsyncClient`: each call is made and awaited on one real event loop."""

import asyncio
import contextlib
import inspect
import threading

from shepherd.client import AsyncClient, AsyncGroup, AsyncJob, AsyncReply, AsyncStream


@contextlib.contextmanager
def event_loop():
    """Gives a function that takes the arguments of `AsyncClient`."""
    loop, made = asyncio.new_event_loop(), []
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()

    def connect(*arguments, **options):
        made.append(Awaited(AsyncClient(*arguments, **options), loop))
        return made[-1]

    try:
        yield connect
    finally:
        for client in made:
            client.close()
        asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Awaited:
    def __init__(self, real, loop):
        self._real, self._loop = real, loop

    def __getattr__(self, name):
        value = getattr(self._real, name)
        if not callable(value):
            return self._wrapped(value)
        return lambda *arguments, **options: self._call(value, *arguments, **options)

    def __enter__(self):
        return self._call(self._real.__aenter__)

    def __exit__(self, *error):
        self._call(self._real.__aexit__, *error)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self._call(anext, self._real)
        except StopAsyncIteration:
            raise StopIteration from None

    def _call(self, method, *arguments, **options):
        async def call():
            real = {name: each._real if isinstance(each, Awaited) else each for name, each in options.items()}
            value = method(*arguments, **real)
            return await value if inspect.isawaitable(value) else value

        return self._wrapped(asyncio.run_coroutine_threadsafe(call(), self._loop).result())

    def _wrapped(self, value):
        is_async = isinstance(value, AsyncClient | AsyncGroup | AsyncJob | AsyncReply | AsyncStream)
        return Awaited(value, self._loop) if is_async or inspect.isasyncgen(value) else value
