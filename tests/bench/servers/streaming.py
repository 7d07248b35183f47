"""A chat server that streams `chunks` events, `pause` seconds apart. Each says when it was sent.

It is as cheap as can be, so that on a small machine it takes little from what is measured.
"""

import argparse
import asyncio
import json
import re
import time

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENT = (
    b'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"streaming",'
    b'"choices":[{"index":0,"delta":{"content":"word "},"finish_reason":null}],"number":%d,"sent":%.6f}\n\n'
)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            length = re.search(rb"content-length: *(\d+)", (await reader.readuntil(b"\r\n\r\n")).lower())
            asked = json.loads(await reader.readexactly(int(length[1]))) if length else {}
            began, head = time.monotonic(), HEAD
            for number in range(asked.get("chunks", 0)):
                writer.write(head + chunk(EVENT % (number, time.monotonic())))
                head = b""
                await asyncio.sleep(began + (number + 1) * asked["pause"] - time.monotonic())
            writer.write(head + chunk(b"data: [DONE]\n\n") + chunk(b""))
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main(port: int) -> None:
    await (await asyncio.start_server(serve, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    asyncio.run(main(parser.parse_args().port))
