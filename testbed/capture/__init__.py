"""Captures a host, a link or the OpenFlow channel as pcapng. A `tap` takes the packets, and a `writer` labels them."""
