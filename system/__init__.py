"""Thin adapters to Linux: netlink, namespaces, processes and timers."""
