"""What each rank was doing, from any table with the columns of steps.csv."""

import pandas
from pandas import DataFrame


def activities(steps: DataFrame) -> DataFrame:
    """Compute steps and collectives as they are, and each send lasting until its receive has ended.

    Neither end of a message shows its travel: a send ends once it is in the socket, and a receive is posted early.
    """
    keys = ["job", "iteration", "rank", "peer", "label"]
    sends = steps[steps.kind == "send"].sort_values("start_s", kind="stable")
    # A script's receive from any rank does not say whose message it took.
    arrivals = steps[(steps.kind == "receive") & steps.peer.notna()].sort_values("end_s", kind="stable")
    arrivals = arrivals.assign(rank=arrivals.peer, peer=arrivals["rank"]).astype({"rank": int, "peer": float})
    sends, arrivals = (side.assign(turn=side.groupby(keys).cumcount()) for side in (sends, arrivals))
    messages = sends.drop(columns="end_s").merge(arrivals[[*keys, "turn", "end_s"]], on=[*keys, "turn"])
    rest = steps[~steps.kind.isin(["send", "receive", "iteration"])]
    both = pandas.concat([rest, messages[list(steps.columns)]]) if len(messages) else rest
    return both[both.end_s > both.start_s].sort_values("start_s", kind="stable")
