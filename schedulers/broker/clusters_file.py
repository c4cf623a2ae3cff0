"""Reads the broker's clusters file: the GPUs of each cluster, their prices, and what moving data costs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from trainbed.core.dates import DATE_ORDERS
from trainbed.core.documents import Document, in_lower_case, parse_yaml, read_text
from trainbed.core.errors import InputError, KeyPath, suggest
from trainbed.core.spelling import spelled
from trainbed.core.units import parse_rate, parse_size, parse_span
from trainbed.schedulers.broker.amounts import parse_dollars
from trainbed.schedulers.broker.market import Market, Offer, Site
from trainbed.schedulers.broker.price_tables import read_instance, read_price_table
from trainbed.schedulers.broker.prices import Prices
from trainbed.schedulers.cluster.defaults import gpu_name
from trainbed.schedulers.cluster.hardware import Pool

T = TypeVar("T")
Default = TypeVar("Default")
DEFAULT_CLUSTERS = Path(__file__).with_name("default_clusters.yaml")
_MOST_GPUS = 100_000
_SHORTEST_REPEAT_S = 60
_Starts = dict[float, str]  # the date on which the price tables begin, and the first of them


def read_market(path: Path) -> Market:
    document = parse_yaml(read_text(path), str(path), in_lower_case)
    document.folder = path.parent
    root = _Value(document, (), document.data).with_keys("clusters", "restart", "data", "transfer")
    transfer = _transfer(root["transfer"], parse_rate("5Gbit/s"), 0.02)
    sites: dict[str, Site] = {}
    starts: _Starts = {}
    for entry in root["clusters"].entries("[{name: east, gpus: [{type: V100, count: 32, price: 2.50}]}]"):
        site = _site(entry, transfer, starts)
        # `East` beside `east` would otherwise pay to move data that is already there.
        site = replace(site, region=spelled(site.region, (other.region for other in sites.values())))
        if sites.setdefault(site.name, site) is not site:
            raise entry["name"].error(f"another cluster is named '{site.name}'. Rename one.")
    data = root["data"].with_keys("size", "region")
    regions = [*(site.region for site in sites.values()), "elsewhere"]
    region = spelled(data["region"].get(str, regions[0]), regions)
    if region not in regions:
        raise data["region"].error(f"no cluster is in '{region}'. {suggest(region, dict.fromkeys(regions))}")
    restart = root["restart"].get(parse_span, 30.0)
    return Market(tuple(sites.values()), restart, region, data["size"].get(parse_size, None))


@dataclass(frozen=True)
class _Value:
    """A part of the file, which may be absent."""

    document: Document
    path: KeyPath
    data: Any

    def __getitem__(self, key: str) -> "_Value":
        return _Value(self.document, (*self.path, key), (self.data or {}).get(key))

    def error(self, message: str) -> InputError:
        return InputError(self.document.describe(self.path, message))

    def with_keys(self, *known: str) -> "_Value":
        if not isinstance(self.data, dict | None):
            raise self.error(f"this is not a set of keys. Write it as {{{known[0]}: ...}}, with a space after a colon.")
        for key in self.data or ():
            if key not in known:
                raise self[key].error(f"unknown key. {suggest(key, known)}")
        return self

    def entries(self, example: str) -> list["_Value"]:
        if not isinstance(self.data, list) or not self.data:
            raise self.error(f"it needs a list of one or more entries, as in '{example}'.")
        return [_Value(self.document, (*self.path, index), entry) for index, entry in enumerate(self.data)]

    def get(self, parse: Callable[[str], T], default: Default) -> T | Default:
        return default if self.data is None else self.read(parse)

    def read(self, parse: Callable[[str], T]) -> T:
        if self.data in (None, ""):
            raise self.error("it is missing. Add it.")
        if not isinstance(self.data, str):
            raise self.error("it takes one value. Remove the brackets.")
        try:
            return parse(self.data)
        except (ValueError, InputError) as error:
            raise self.error(str(error)) from None


def _check_start(table: _Value, start: float, starts: _Starts) -> None:
    """Time 0 is one date for all of a file's price tables."""
    first = next(iter(starts), start)
    first_table = starts.setdefault(first, table.data)
    if start != first:
        problem = f"'{table.data}' begins at {_date(start)} and '{first_table}' at {_date(first)}"
        raise table.error(f"{problem}, so their prices would not line up. Make both begin at the same date and time.")


def _date(seconds: float) -> str:
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (ValueError, OverflowError, OSError):
        return f"{seconds:.0f}s"


def _transfer(value: _Value, rate: int, price: float) -> tuple[int, float]:
    rate = value.with_keys("rate", "price")["rate"].get(parse_rate, rate)
    if not rate:
        raise value["rate"].error("no data would arrive at a rate of 0. Write it as in '5Gbit/s'.")
    return rate, value["price"].get(parse_dollars, price)


def _site(value: _Value, default_transfer: tuple[int, float], starts: _Starts) -> Site:
    name = value.with_keys("name", "region", "gpus", "transfer")["name"].read(str)
    offers: dict[str, Offer] = {}
    for entry in value["gpus"].entries("[{type: V100, count: 32, price: 2.50}]"):
        entry.with_keys("type", "count", "per_node", "price")
        gpu_type, count = gpu_name(entry["type"].read(str)), entry["count"].read(_count)
        per_node = entry["per_node"].get(_count, min(count, 8))
        offer = Offer(Pool(name, gpu_type, count, per_node), _prices(entry["price"], gpu_type, starts))
        if offers.setdefault(gpu_type, offer) is not offer:
            raise entry["type"].error(f"'{name}' already has {gpu_type}. Add up the counts, or make a second cluster.")
    rate, price = _transfer(value["transfer"], *default_transfer)
    return Site(name, value["region"].get(str, name), tuple(offers.values()), rate, price)


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= _MOST_GPUS:
        raise ValueError(f"'{text}' is not a count from 1 to {_MOST_GPUS}. Write digits only, as in '32'.")
    return int(text)


def _prices(value: _Value, gpu_type: str, starts: _Starts) -> Prices:
    if not isinstance(value.data, dict):
        return Prices([(0.0, value.read(parse_dollars))])
    if "from" in value.data:
        steps = _inline_steps(value.with_keys("from", "repeat")["from"])
    else:
        value.with_keys("from", "table", "column", "instances", "gpus", "dates", "repeat")
        steps = _table_steps(value, gpu_type, starts)
    repeat = value["repeat"].read(parse_span) if "repeat" in value.data else None
    last, _ = steps[-1]
    if repeat is not None and (repeat <= last or repeat < _SHORTEST_REPEAT_S):
        raise value["repeat"].error(f"use a minute or more, and more than the last price's {last / 3600:g}h.")
    return Prices(steps, repeat)


def _inline_steps(value: _Value) -> list[tuple[float, float]]:
    if not isinstance(value.data, dict):
        raise value.error("it needs a price for each time, as in '{0h: 1.20, 8h: 2.50}'.")
    steps: dict[float, float] = {}
    for key in value.data:
        time = _Value(value.document, (*value.path, key), key).read(parse_span)
        if time in steps:
            raise value[key].error("this time already has a price. Keep one of the two.")
        steps[time] = value[key].read(parse_dollars)
    if 0 not in steps:
        raise value.error("it has no price to begin with. Add one for '0h'.")
    return sorted(steps.items())


def _table_steps(value: _Value, gpu_type: str, starts: _Starts) -> list[tuple[float, float]]:
    folder, column = value.document.folder, value["column"].get(str, gpu_type)
    order = value["dates"].get(str.lower, None)
    if order not in (None, *DATE_ORDERS):
        raise value["dates"].error(f"'{order}' is not a choice here. {suggest(order, DATE_ORDERS)}")
    steps = value["table"].read(lambda file: read_price_table(folder / file, column, order))
    start, _ = steps[0]
    if start:
        _check_start(value["table"], start, starts)
    if "instances" in value.data:
        if "gpus" in value.data:
            raise value["gpus"].error("`instances` already gives the count. Keep one of the two.")
        its_type, gpus = value["instances"].read(lambda file: read_instance(folder / file, column))
        if gpu_name(its_type) != gpu_type:
            raise value["column"].error(f"'{column}' has {its_type} GPUs, not {gpu_type}. Change one of the two.")
    elif "gpus" in value.data or gpu_name(column) == gpu_type:
        gpus = value["gpus"].get(_count, 1)
    else:
        raise value["column"].error(f"how many GPUs does '{column}' pay for? Add 'gpus: N' or 'instances: FILE'.")
    return [(time - start, price / gpus) for time, price in steps]
