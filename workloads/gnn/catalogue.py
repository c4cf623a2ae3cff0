"""The largest graphs that are read, and the public counts of those that are too large."""

from typing import NamedTuple

MOST_NODES = 10_000_000
MOST_EDGES = 50_000_000  # as listed, before any are dropped
MOST_FEATURE_VALUES = 500_000_000
MOST_CLASSES = 10_000


class Profile(NamedTuple):
    name: str
    nodes: int
    edges: int  # undirected, each once
    features: int
    classes: int
    train_nodes: int
    credit: str


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("ogbn-products", 2_449_029, 61_859_140, 100, 47, 196_615, "Open Graph Benchmark, Hu et al., 2020"),
        Profile("reddit", 232_965, 57_307_946, 602, 41, 153_431, "Hamilton, Ying and Leskovec, 2017, as DGL has it"),
    )
}
