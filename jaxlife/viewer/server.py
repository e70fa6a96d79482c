"""A live game for the browser on this machine, and for no other page or host."""

import asyncio
import contextlib
import json
import logging
import secrets
import socket
import webbrowser
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from jaxlife.errors import UsageError, require
from jaxlife.viewer.live import LiveGame, agent_for
from jaxlife.viewer.page import page

LOOPBACK = "127.0.0.1"
LARGEST_MESSAGE = 2**24  # bytes
# The library would log a traceback for each request that is not HTTP.
QUIET = logging.Logger("jaxlife.viewer", logging.CRITICAL)


def serve_game(
    source: Any, *, port: int = 0, browser: bool = True, seed: int = 0, **settings: Any
) -> None:
    """Play in the browser until Ctrl-C, as `jaxlife play` does. In a notebook, use `play_game`.

    Args:
        source: `snake`, `life`, an agent as for `evaluate_policy`, or an env that has `render`.
        port: 0 takes any that is free.
        browser: Whether to open the page. Its address is printed either way.
        seed: Chooses the games, which are those of an evaluation with this seed.
        **settings: Change the game or add a search, as for `load_policy`.

    Returns:
        Nothing.
    """
    require(port in range(2**16), f"port is {port}: choose one from 0 to 65535")
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise UsageError(f"cannot use port {port} ({error.strerror}): choose another") from None
    with listener:
        name, policy = agent_for(source, settings)
        LiveGame(name, policy, seed).answer({"type": "move"})  # compiles, so that no key must wait
        asyncio.run(_serve(listener, lambda: LiveGame(name, policy, seed), browser))


async def _serve(listener: socket.socket, new_game: Callable[[], LiveGame], browser: bool) -> None:
    port, path = listener.getsockname()[1], f"/?token={secrets.token_urlsafe(24)}"
    hosts = [f"{host}:{port}".removesuffix(":80") for host in (LOOPBACK, "localhost")]
    content = page("jaxlife", "playOverSocket(root)")

    def admit(connection: ServerConnection, request: Request) -> Response | None:
        """The token keeps out other programs, the host a site that renames itself to this
        address, and the origin any other page."""
        host, origins = (request.headers.get_all(name) for name in ("Host", "Origin"))
        wants_socket = "Upgrade" in request.headers
        is_ours = len(host) == 1 and host[0] in hosts
        is_ours = is_ours and secrets.compare_digest(ascii(request.path), ascii(path))
        if not is_ours or ((wants_socket or origins) and origins != [f"http://{host[0]}"]):
            return connection.respond(HTTPStatus.FORBIDDEN, "Use the address that was printed.\n")
        if wants_socket:
            return None
        response = connection.respond(HTTPStatus.OK, content)
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = "text/html; charset=utf-8"
        response.headers.update({"X-Frame-Options": "DENY", "Cache-Control": "no-store"})
        return response

    async def play(connection: ServerConnection) -> None:
        game = new_game()  # each tab has its own
        with contextlib.suppress(ConnectionClosed):
            async for text in connection:
                try:
                    answer = game.answer(_parsed(text))
                except Exception as error:  # an env of the user's own may fail
                    logging.getLogger("jaxlife").exception("the game failed")
                    answer = {"error": f"the game failed: {error}"}
                await connection.send(json.dumps(answer))

    options: Any = {"max_size": LARGEST_MESSAGE, "compression": None, "logger": QUIET}
    # A browser keeps spare connections open, and closing waits for those to time out.
    options |= {"open_timeout": 2, "close_timeout": 1, "ping_interval": None}
    async with serve(play, sock=listener, process_request=admit, **options) as server:
        address = f"http://{hosts[0]}{path}"
        print(f"{address}\nOpen that address to play. Ctrl-C stops.", flush=True)
        if browser:  # a browser in the terminal would not return
            await asyncio.to_thread(webbrowser.open, address)
        await server.serve_forever()


def _parsed(text: str | bytes) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return None
