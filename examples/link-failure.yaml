# Two jobs cross a leaf-spine network. An uplink fails and comes back, and then a host is unplugged for a moment.
topology: {kind: leaf-spine, leaves: 2, spines: 2, hosts_per_leaf: 2, rate: 1Gbit/s}
jobs:
  - {name: a, kind: allreduce, hosts: [h0, h2], bytes: 2MB, compute: 5ms, iterations: 20}
  - {name: b, kind: allreduce, hosts: [h1, h3], bytes: 2MB, compute: 5ms, iterations: 20}
events:
  - {at: 100ms, link: s0:s2, state: down}  # the controller moves its connections to the other spine
  - {at: 250ms, link: s0:s2, state: up}
  - {at: 350ms, link: h3, state: down}     # there is no other way to h3, so job b waits
  - {at: 400ms, link: h3, state: up}
