"""An HTTP model that does what `models/in_flight` does."""

import asyncio
import os

from aiohttp import web


async def predict(request):
    body = await request.read()
    await asyncio.sleep(0.5)
    return web.Response(body=body)


app = web.Application()
app.router.add_post("/", predict)
web.run_app(app, host="127.0.0.1", port=int(os.environ["PORT"]), access_log=None)
