"""The training loop: fresh simulations feed a pool, and batches are drawn from the pool."""

import math
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from choicefit.training import checkpoints, devices
from choicefit.training.muon import Muon
from choicefit.training.objectives import Objective
from choicefit.training.recipes import Stage

_CHECKPOINTS, _REFILL_EVERY = 20, 10
# The batches that the pool starts with, and the examples that are never trained on.
_FIRST_BATCHES, _HELD_OUT = 20, 4096
# A pool is cut to this many numbers, since a design with many cells has many features.
_MOST_NUMBERS = {"cpu": 2**28, "cuda": 2**31}


@dataclass
class Progress:
    """How far a stage has come."""

    steps: int = 0
    seconds: float = 0.0
    share: float = 0.0
    """Of its steps or of its time, whichever is more."""
    curve: list[list[float]] = field(default_factory=list)
    """At each checkpoint: the step, the median training loss and the held-out loss."""


class _Pool:
    """The latest examples, on the training device. The next ones are simulated meanwhile."""

    def __init__(
        self,
        objective: Objective,
        stage: Stage,
        rng: np.random.Generator,
        device: str,
        ahead: Executor,
    ) -> None:
        def order(count: int) -> Any:
            return ahead.submit(objective.examples, count, rng.spawn(1)[0], device)

        self._order, self._stage, self._added = order, stage, 0
        self._picker = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
        self._coming = order(min(_FIRST_BATCHES * stage.batch, stage.pool))
        first = self._coming.result()
        most = _MOST_NUMBERS[device] // sum(x.shape[1:].numel() for x in first)
        self._size = max(min(stage.pool, most), len(first[0]))
        self._columns = [x.new_empty(self._size, *x.shape[1:]) for x in first]

    def refill(self) -> None:
        fresh, stage = self._coming.result(), self._stage
        self._coming = self._order(_REFILL_EVERY * stage.batch // stage.reuse)
        rows = (self._added + torch.arange(len(fresh[0]), device=fresh[0].device)) % self._size
        for column, part in zip(self._columns, fresh, strict=True):
            column[rows] = part
        self._added += len(rows)

    def batch(self) -> list[Tensor]:
        filled, size = min(self._added, self._size), (self._stage.batch,)
        rows = torch.randint(filled, size, generator=self._picker, device=self._picker.device)
        return [column.index_select(0, rows) for column in self._columns]


class _Learner:
    """A network with its optimisers: Muon for the hidden matrices, and Adam for the rest."""

    def __init__(self, objective: Objective, device: str) -> None:
        self._objective, self._device, network = objective, device, objective.network
        hidden, fast = network.hidden_matrices(), devices.has_bfloat16(device)
        rest = [p for p in network.parameters() if all(p is not q for q in hidden)]
        self._optimisers: list[torch.optim.Optimizer] = [
            Muon(hidden, torch.bfloat16 if fast else torch.float32),
            torch.optim.AdamW(rest, betas=(0.9, 0.99), weight_decay=0.0, fused=True),
        ]
        self.parts: list[Any] = [network, *self._optimisers]
        self._half = objective.half_precision and fast

    def step(self, batch: list[Tensor], rate: float) -> Tensor:
        network = self._objective.network
        network.zero_grad()
        with torch.autocast(self._device, torch.bfloat16, enabled=self._half):
            loss = self._objective.loss(batch).mean()
        loss.backward()
        # One freak example can overflow. Its step is skipped, or it would ruin every weight.
        if torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
            for optimiser in self._optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = rate
                optimiser.step()
        return loss.detach()


def _resumed(learner: _Learner, checkpoint: Path, settings: dict[str, Any]) -> Progress:
    if not (saved := checkpoints.load(checkpoint, settings)):
        return Progress()
    for part, state in zip(learner.parts, saved["states"], strict=True):
        part.load_state_dict(state)
    return Progress(**saved["progress"])


def run(
    objective: Objective,
    stage: Stage,
    seed: int,
    budget: float,
    checkpoint: Path,
    identity: Any,
    title: str | None,
) -> Progress:
    """Train the objective's network, going on from a ``checkpoint`` of the same ``identity``.

    The schedule shrinks to fit a ``budget`` in seconds. With a ``title``, there is a progress bar.
    """
    device = next(objective.network.parameters()).device.type
    settings = {"identity": identity, "seed": seed} | asdict(objective.network.sizes)
    settings, learner = settings | asdict(stage), _Learner(objective, device)
    if (done := _resumed(learner, checkpoint, settings)).share >= 1 or not stage.steps:
        return done
    began, losses = time.monotonic() - done.seconds, []
    held_out = objective.examples(_HELD_OUT, np.random.default_rng([seed, 0]), "cpu")
    held_out, rng = [x.to(device) for x in held_out], np.random.default_rng([seed, 1, done.steps])
    style = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
    with (
        ThreadPoolExecutor(1) as ahead,
        tqdm(None, title, 1, initial=done.share, disable=not title, bar_format=style) as bar,
    ):
        pool, first = _Pool(objective, stage, rng, device, ahead), done.steps
        while done.share < 1:
            if (done.steps - first) % _REFILL_EVERY == 0:
                pool.refill()
            # Warm up over the first 2% of the stage, then fall linearly to zero.
            pace = min(50 * done.share + 0.01, 1 - done.share)
            losses.append(learner.step(pool.batch(), stage.learning_rate * pace))
            before, done.steps, done.seconds = done.share, done.steps + 1, time.monotonic() - began
            done.share = min(max(done.steps / stage.steps, done.seconds / budget), 1.0)
            bar.update(done.share - bar.n)
            if int(_CHECKPOINTS * done.share) > int(_CHECKPOINTS * before):
                with torch.no_grad():
                    both = torch.stack(losses).nanmedian(), objective.loss(held_out).nanmean()
                if not math.isfinite(both[0]):
                    raise FloatingPointError(f"Training diverged before step {done.steps}.")
                done.curve.append([done.steps, *(round(x.item(), 4) for x in both)])
                bar.set_postfix_str("loss {1:.3f}, held out {2:.3f}".format(*done.curve[-1]))
                states, losses = [part.state_dict() for part in learner.parts], []
                checkpoints.save(checkpoint, settings, {"states": states, "progress": asdict(done)})
    return done
