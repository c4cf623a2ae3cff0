"""The emulated network: Mininet, Open vSwitch, links, their faults, and the count of their packets."""
