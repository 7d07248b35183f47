"""The limit for a server in Python: HTTP and JSON, with no worker and nothing kept."""

import uvloop
from aiohttp import web
from work import HOST, arguments


async def ready(request):
    return web.Response()


async def predict(request):
    return web.json_response(await request.json())


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.get("/", ready), web.post("/predict", predict)])
    port = arguments("noop").port
    web.run_app(app, host=HOST, port=port, access_log=None, print=None, loop=uvloop.new_event_loop())
