"""The program of a worker process: `python -m agentloop.agents.worker RUNTIME DEVICE THREADS`."""

import importlib
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Sequence

from agentloop.agents.wire import HEADER, Order, Report, frame
from agentloop.events.jobs import JobResult


def _listen(frames: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes however the parent dies, `kill -9` included, and then so does this process."""
    while header := sys.stdin.buffer.read(HEADER):
        frames.put(sys.stdin.buffer.read(int.from_bytes(header)))
    os._exit(0)


def carry_out(
    run_job: Callable[..., tuple[JobResult, bytes | None]],
    order: Order,
    weights: Sequence[bytes],
    device: str,
    threads: int,
    send: Callable[..., None],
) -> None:
    result, trained = run_job(
        order.source,
        order.job,
        dict(zip(order.models, weights, strict=True)),
        device=device,
        threads=threads,
        progress=lambda fraction: send(Report(state="working", fraction=fraction)),
    )
    send(Report(state="done", result=result), trained or b"")


def crash_report(error: Exception) -> Report:
    traceback.print_exception(error)
    # An OSError's own text may hold a path, which must stay out of the log.
    text = error.strerror if isinstance(error, OSError) else error
    return Report(state="crashed", error=f"{type(error).__name__}: {text}"[:300])


def main(runtime: str, device: str, threads: str) -> None:
    # Whatever a library prints must not land among the frames.
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send(*contents: bytes | Report) -> None:
        try:
            pipe.writelines(map(frame, contents))
            pipe.flush()
        except BrokenPipeError:
            os._exit(0)

    frames: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(frames,), daemon=True).start()
    try:
        run_job = importlib.import_module(runtime).run_job
        send(Report(state="ready"))
        while True:
            order = Order.model_validate_json(frames.get())
            carry_out(run_job, order, [frames.get() for _ in order.models], device, int(threads), send)
    except Exception as error:
        send(crash_report(error))
        os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
