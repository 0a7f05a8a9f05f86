"""The caller's CUDA streams. Each has a pool of its own, so that no scratch is ever used by two at once."""

import ctypes
import functools
import sys
from collections import OrderedDict
from collections.abc import Callable
from ctypes import byref, c_int, c_uint64, c_void_p
from typing import Any

from taichi_canny.runtime.cuda.driver import driver
from taichi_canny.runtime.device import Stream
from taichi_canny.runtime.pool import IDLE_BYTES, Buffer, Pool

MAX_STREAMS = 64  # with a pool. Those used longest ago lose theirs
_NO_DESTRUCTOR_SYNC = _MOVE_REFERENCE = 1


class Capture(Stream):
    """A stream while it is captured into one graph. What the graph's launches use is kept until the graph is gone."""

    is_capturing = True

    def __init__(self, handle: int, graph: int, pools: tuple[Pool, Pool]) -> None:
        super().__init__(pools[0], handle)
        self.table_pool = pools[1]  # apart from scratch, which every replay overwrites
        self.held: list[Any] = []
        for pool in pools:
            pool.may_free = False
        # The driver calls a destructor once the graph and its replays are gone, on a thread of its own and maybe after
        # Python has ended. C's `time` serves as one: it stores a number that is not 0 in the word that it is given.
        cuda, libc = driver(), ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
        libc.calloc.restype = c_void_p
        self._gone = c_uint64.from_address(libc.calloc(1, 8))
        destructor = libc._time64 if sys.platform == "win32" else libc.time
        watcher = cuda.get(c_void_p, cuda.cuUserObjectCreate, byref(self._gone), destructor, 1, _NO_DESTRUCTOR_SYNC)
        cuda.cuGraphRetainUserObject(graph, watcher, 1, _MOVE_REFERENCE)

    @property
    def graph_is_gone(self) -> bool:
        return bool(self._gone.value)

    def hold(self, owner: Any) -> None:
        self.held.append(owner)


class Streams:
    """Those of one GPU, apart from its default stream."""

    def __init__(self, new_pool: Callable[[], Pool], take_over: Callable[[Stream, Buffer], None]) -> None:
        self._new_pool, self._take_over = new_pool, take_over
        self._live: OrderedDict[int, Stream] = OrderedDict()
        self._captures: dict[tuple[int, int], Capture] = {}
        self._retired: list[Pool] = []  # until their last buffers have come back
        self._status, self._id = c_int(), c_uint64()

    def get(self, handle: int) -> Stream:
        cuda, stream = driver(), c_void_p(handle)
        if status := cuda.cuStreamIsCapturing(stream, byref(self._status)):
            cuda.check(status, cuda.cuStreamIsCapturing)
        if self._status.value:
            return self._capture(handle)
        # A destroyed stream's handle can name a new one while its work still runs. Its id cannot.
        self._id.value = handle
        if cuda.cuStreamGetId:
            cuda.cuStreamGetId(stream, byref(self._id))
        if found := self._live.get(key := self._id.value):
            self._live.move_to_end(key)
            return found
        found = self._live[key] = Stream(self._new_pool(), handle)
        found.pool.take_over = functools.partial(self._take_over, found)
        if len(self._live) > MAX_STREAMS:
            self._retired.append(self._live.popitem(last=False)[1].pool)
            if len(self._retired) > MAX_STREAMS:  # freeing waits for every stream, so it is seldom done
                self._empty_retired()
        return found

    def trim_others(self, default_pool: Pool, growing: Pool) -> None:
        """Keep the idle memory of all the other pools within one pool's limit, starting with the least recent."""
        pools = [*self._retired, *(stream.pool for stream in self._live.values()), default_pool]
        others = [pool for pool in pools if pool is not growing]
        for pool in others:
            pool.collect()
        for pool in others:
            if (excess := sum(each.idle_bytes for each in others) - IDLE_BYTES) <= 0:
                break
            pool.trim(max(pool.idle_bytes - excess, 0))

    def empty_pools(self) -> None:
        while pools := self._pools_of_a_gone_graph():
            self._retired += pools
        self._empty_retired()
        for stream in list(self._live.values()):
            stream.pool.empty()

    def _empty_retired(self) -> None:
        for pool in list(self._retired):
            pool.may_free = True
            pool.empty()
        self._retired = [pool for pool in self._retired if pool.total_bytes]

    def _capture(self, handle: int) -> Capture:
        cuda, capture, graph = driver(), c_uint64(), c_void_p()
        cuda.cuStreamGetCaptureInfo(handle, byref(self._status), byref(capture), byref(graph), None, None)
        if not graph.value:
            raise RuntimeError("An earlier error has ended the capture of the current CUDA stream.")
        if (key := (handle, capture.value)) not in self._captures:
            # Nothing can be freed during a capture, so a program that captures again and again reuses memory instead.
            pools = self._pools_of_a_gone_graph() or (self._new_pool(), self._new_pool())
            self._captures[key] = Capture(handle, graph.value, pools)
        return self._captures[key]

    def _pools_of_a_gone_graph(self) -> tuple[Pool, Pool] | None:
        for key, capture in self._captures.items():
            if capture.graph_is_gone:
                del self._captures[key]
                capture.held.clear()
                return capture.pool, capture.table_pool
        return None
