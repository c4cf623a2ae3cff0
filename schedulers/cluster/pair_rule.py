"""Castor's rule for two jobs: A waits and needs `a` alone; B runs and has `b` left. Sharing slows them by xa and xb."""

TIE = 1e-9


def mean_if_waiting(a: float, b: float) -> float:
    """Their mean completion time, from now, if A starts when B ends."""
    return b + a / 2


def mean_if_sharing(a: float, b: float, xa: float, xb: float) -> float:
    """The same if A starts now. Whichever ends last runs at full speed once it is alone."""
    if xa * a >= xb * b:
        return a / 2 + (1 - 1 / (2 * xa)) * xb * b
    return b / 2 + (1 - 1 / (2 * xb)) * xa * a


def value_of_sharing(a: float, b: float, xa: float, xb: float) -> float | None:
    """The mean if A starts now; None if waiting is no worse. No start between the two beats both."""
    sharing = mean_if_sharing(a, b, xa, xb)
    return sharing if sharing < mean_if_waiting(a, b) * (1 - TIE) else None
