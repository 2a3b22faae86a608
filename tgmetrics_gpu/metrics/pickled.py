"""What a pickle holds of a metric, beside its public class and the attributes that torchmetrics and users give it.

It is one dict of the user's options, tensors and built-in types, so the library's internals can change freely.
"""

from collections.abc import Mapping
from typing import Any

from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.core.scorer import Scorer
from tgmetrics_gpu.core.signature import revision_of, scorer_digest, signature_of
from tgmetrics_gpu.kernels.constants import OUTDATED
from tgmetrics_gpu.metrics import checkpoint
from tgmetrics_gpu.metrics.origin import TOTAL, UNKNOWN, Origin, Share, own_share
from tgmetrics_gpu.metrics.state import State
from tgmetrics_gpu.stored import old_pickles

# A release that changes the dict raises this, and reads the older ones.
VERSION = 1


def pack(options: Mapping[str, Any], state: State, unsynced: State | None) -> dict[str, Any]:
    """`unsynced` is this rank's own state while `state` is that of all ranks."""
    return {
        "version": VERSION,
        "options": options,
        "digest": scorer_digest(state.scorer),
        "revision": revision_of(state.scorer),
        "share": tuple(own_share(None)),
        "state": state.as_dict(),
        "unsynced": unsynced and unsynced.as_dict(),
    }


def options_in(packed: Mapping[str, Any]) -> dict[str, Any]:
    if packed["version"] > VERSION:
        raise ValueError("This metric was pickled by a newer release of tgmetrics-gpu. Upgrade to open it.")
    return packed["options"]


def states_in(packed: Mapping[str, Any], scorer: Scorer, syncs: bool, is_in_use: bool) -> tuple[State, State | None]:
    """The `state` and `unsynced` with which the metric goes on in this process.

    Args:
        scorer: Made from the pickled options.
        syncs: Whether the metric adds up its state over all processes.
        is_in_use: Whether it was updated or made persistent. If not, the pickle only passes on its options.
    """
    state, unsynced = (each and State.from_dict(scorer, each) for each in (packed["state"], packed["unsynced"]))
    _check_scorer(packed, scorer, [state] if unsynced is None else [state, unsynced])
    share, own = Share(*packed["share"]), own_share(None)
    if syncs and unsynced is not None:  # It holds the rows of all ranks. After `unsync`, rank 0 alone has them.
        return state, checkpoint.resumed(State.from_dict(scorer, state.as_dict()), TOTAL, 0, own.rank == 0)
    is_foreign = syncs and share not in (UNKNOWN, own)
    fingerprint = state.origin.fingerprint or state.fingerprint(share, is_foreign and is_in_use and not state.is_reset)
    state.origin = Origin(share, max(fingerprint, 0)) if is_foreign else state.origin._replace(fingerprint=fingerprint)
    return state, unsynced


def _check_scorer(packed: Mapping[str, Any], scorer: Scorer, states: list[State]) -> None:
    """The scorer was made anew, so it may differ from the one that scored the rows."""
    if packed["version"] == old_pickles.VERSION:
        old_pickles.check_rebuilt(scorer, packed["digest"])
        for state in states:
            checkpoint.mark_if_outdated(state)
    elif packed["revision"] != revision_of(scorer):
        for state in states:
            state.sums[OUTDATED] += state.has_rows()
    elif packed["digest"] != scorer_digest(scorer) and states[0].has_rows():
        warn(
            f"A tokenizer or a file among the options of {scorer.name} has changed since the metric was made. "
            f"It keeps its rows, and goes on as {signature_of(scorer)}."
        )
