"""Makes a plan real: Mininet, links, captures, the guest, supervision and clean-up."""
