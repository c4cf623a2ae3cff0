"""A host's TCP: its settings, and finding, setting and sampling its ranks' sockets."""
