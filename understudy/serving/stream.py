"""Keep one simulator's telemetry flowing. It has no timer: each reply that it gets yields one new message."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from understudy.serving import wire

NUDGE_S = 1.0
SETTLE_S = 0.25  # for every message in flight to arrive
SURPLUS_CHECKS = 3
MOST_HELD = 200  # messages; a stall of minutes brings fewer

Reply = tuple[str, dict[str, str]]


class Stream:
    def __init__(self, answer: Callable[[Any], Reply], send: Callable[..., Awaitable[None]]) -> None:
        self.answer, self.send = answer, send
        self.heard = asyncio.Event()
        self.held: deque[Any] | None = None  # while replies are paused

    async def receive(self, telemetry: Any) -> None:
        self.heard.set()
        if self.held is None:
            await self.send(*self.answer(telemetry))
        else:
            self.held.append(telemetry)

    async def start(self) -> None:
        """A simulator that connects while it is still loading misses its cue, and waits for any reply."""
        nudges = 0
        while not await self._heard_within(NUDGE_S):
            self.held = deque(maxlen=MOST_HELD)
            await self.send(*wire.NUDGE)
            nudges += 1
        for _ in range(SURPLUS_CHECKS):
            if nudges:
                nudges -= await self._shed_surplus(nudges)
                await asyncio.sleep(NUDGE_S)

    async def _heard_within(self, seconds: float) -> bool:
        try:
            return await asyncio.wait_for(self.heard.wait(), seconds)
        except TimeoutError:
            return self.heard.is_set()

    async def _shed_surplus(self, most: int) -> int:
        """A simulator that was only stalled answers every nudge, and keeps that many more messages in flight for good.

        Each adds lag. So replies pause until all that are in flight have come, and the surplus goes unanswered.
        """
        self.held = self.held or deque(maxlen=MOST_HELD)
        await asyncio.sleep(SETTLE_S)
        burst, self.held = list(self.held), None
        surplus = max(0, min(most, len(burst) - wire.USUAL_IN_FLIGHT))
        for telemetry in burst[surplus:]:
            await self.send(*self.answer(telemetry))
        return surplus
