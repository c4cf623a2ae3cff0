"""An exact processor-sharing queue, to set flows' completion times against."""

import math


def sojourn_times(arrivals, services):
    """Of customers that arrive in this order, and share one server equally."""
    times, left, now = [None] * len(arrivals), {}, 0
    for number, arrival in enumerate([*arrivals, math.inf]):
        while left:
            first = min(left, key=left.get)
            served = min(left[first], (arrival - now) / len(left))
            now += served * len(left)
            left = {other: work - served for other, work in left.items()}
            if left[first] > 0:
                break
            del left[first]
            times[first] = now - arrivals[first]
        if arrival < math.inf:
            now, left[number] = arrival, services[number]
    return times
