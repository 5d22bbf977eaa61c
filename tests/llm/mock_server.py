"""An LLM server on loopback that speaks Anthropic's and OpenAI's dialects, for tests through the real SDKs.

with MockServer() as server:
    server.script = [Raw(429, {...}), Says("...", stop="truncated")]  # then `respond` takes over
    ...  # use server.url as the base URL, and read server.seen
"""

import json
import threading
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.llm.samples import proposal_text

_ANTHROPIC_STOPS = {"complete": "end_turn", "truncated": "max_tokens", "refused": "refusal"}
_OPENAI_STOPS = {"complete": "stop", "truncated": "length", "refused": "content_filter"}


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict

    @property
    def user_text(self):
        return self.body["messages"][-1]["content"]


@dataclass
class Raw:
    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)
    delay: float = 0.0
    """Seconds for which blank lines come first, as from a busy provider."""


@dataclass
class Says:
    """A reply, in the dialect of the request. `stop` is a meaning, or a provider's own word."""

    text: str | None
    stop: str = "complete"
    input_tokens: int = 3000
    output_tokens: int = 200
    extra: dict = field(default_factory=dict)
    delay: float = 0.0

    def raw(self, seen):
        if seen.path.endswith("/messages"):
            thinking = {"type": "thinking", "thinking": "Hmm.", "signature": ""}
            body = {
                "content": None if self.text is None else [thinking, {"type": "text", "text": self.text}],
                "stop_reason": _ANTHROPIC_STOPS.get(self.stop, self.stop),
                "usage": {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens},
            }
        else:
            stop = _OPENAI_STOPS.get(self.stop, self.stop)
            body = {
                "choices": [{"message": {"role": "assistant", "content": self.text}, "finish_reason": stop}],
                "usage": {"prompt_tokens": self.input_tokens, "completion_tokens": self.output_tokens},
            }
        return Raw(200, {"model": f"{seen.body['model']}-dated"} | body | self.extra, delay=self.delay)


HANG_UP = Raw(0)


def small_designs(seen):
    """A directive, or a tiny network. Each follows from its prompt, and is a mutation of any other."""
    if '{"directive"' in seen.user_text:
        return Says(json.dumps({"directive": "Try a higher rate."}))
    rate = (1000 + zlib.crc32(seen.user_text.encode()) % 9000) / 1e6
    spec = {
        "network": {"kind": "mlp", "params": [{"name": "depth", "value": 1}, {"name": "width", "value": 4}]},
        "sampling": {"kind": "sobol", "params": [{"name": "points", "value": 32}]},
        "stages": [{"optimizer": {"kind": "adam", "params": [{"name": "learning_rate", "value": rate}]}}],
    }
    return Says(proposal_text(spec))


class MockServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, respond=small_designs):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.respond = respond
        self.script = []
        self.seen = []
        self.pages = {}
        """What a GET of each path gives."""
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server.pages.get(self.path)
        self._send(Raw(404, "not found") if page is None else Raw(200, page))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        seen = Seen(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.seen.append(seen)
        response = self.server.script.pop(0) if self.server.script else self.server.respond(seen)
        if response is not HANG_UP:
            self._send(response.raw(seen) if isinstance(response, Says) else response)

    def _send(self, raw):
        is_text = isinstance(raw.body, str)
        self.send_response(raw.status)
        for name, value in (
            {"content-type": "text/html" if is_text else "application/json"} | raw.headers
        ).items():
            self.send_header(name, value)
        self.end_headers()
        try:
            for _ in range(round(raw.delay / 0.02)):
                self.wfile.write(b"\n")
                self.server.closing.wait(0.02)
            self.wfile.write((raw.body if is_text else json.dumps(raw.body)).encode())
        except ConnectionError:
            """The client gave up, as some tests want."""

    def log_message(self, *_):
        """Keep the terminal for the program under test."""
